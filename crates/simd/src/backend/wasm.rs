//! WebAssembly's 128-bit vectors. They have no exact fused multiply-add, so that goes through `f64`.

use std::arch::wasm32::*;

use super::pair::Pair;
use super::wide::Wide;
use super::{F32Register, Register, intrinsics, token};

/// An engine without the vectors refuses the whole module.
macro_rules! is_in_module {
    ($feature:tt) => {
        true
    };
}

token! {
    /// WebAssembly's vectors.
    Simd128: is_in_module!("simd128");
    const REGISTERS: usize = 4;
    type F32 = Wide<Pair<Pair<Singles>>>;
    type F64 = Wide<Pair<Pair<Doubles>>>;
    const PARTS: usize = 2;
    type F32Part = Wide<Pair<Singles>>;
    type F64Part = Wide<Pair<Doubles>>;
}

#[derive(Clone, Copy, Debug)]
pub struct Singles(v128);

#[derive(Clone, Copy, Debug)]
pub struct Doubles(v128);

/// The products of `f32` are exact in `f64`. Rounding their sums twice goes wrong only halfway
/// between two `f32`, or where those are subnormal.
#[inline]
#[target_feature(enable = "simd128")]
fn fused([left, right, addend]: [v128; 3]) -> v128 {
    let sum = |[left, right, addend]: [v128; 3]| {
        let product = f64x2_mul(f64x2_promote_low_f32x4(left), f64x2_promote_low_f32x4(right));
        f64x2_add(product, f64x2_promote_low_f32x4(addend))
    };
    let upper = |lanes: v128| i64x2_shuffle::<1, 1>(lanes, lanes);
    let (low, high) = (sum([left, right, addend]), sum([upper(left), upper(right), upper(addend)]));
    let (tails, heads) =
        (i32x4_shuffle::<0, 2, 4, 6>(low, high), i32x4_shuffle::<1, 3, 5, 7>(low, high));
    let is_halfway = i32x4_eq(i32x4_shl(tails, 3), i32x4_splat(i32::MIN));
    let is_tiny =
        u32x4_lt(i32x4_sub(i32x4_shl(heads, 1), i32x4_splat(1)), u32x4_splat(0x7020_0000));
    if v128_any_true(v128_or(is_halfway, is_tiny)) {
        return fused_with_care([left, right, addend]);
    }
    i64x2_shuffle::<0, 2>(f32x4_demote_f64x2_zero(low), f32x4_demote_f64x2_zero(high))
}

/// Rounds each sum to an odd `f64` unless it is exact, which the second rounding cannot mistake.
#[cold]
#[inline(never)]
#[target_feature(enable = "simd128")]
fn fused_with_care(operands: [v128; 3]) -> v128 {
    // SAFETY: any bits are four floats.
    let [left, right, addend] =
        unsafe { std::mem::transmute::<[v128; 3], [[f32; 4]; 3]>(operands) };
    let lane = |at: usize| {
        let (product, addend) = (f64::from(left[at]) * f64::from(right[at]), f64::from(addend[at]));
        let sum = product + addend;
        let error = (product - (sum - (sum - product))) + (addend - (sum - product));
        match sum.to_bits() % 2 {
            0 if error > 0.0 => sum.next_up() as f32,
            0 if error < 0.0 => sum.next_down() as f32,
            _ => sum as f32,
        }
    };
    f32x4(lane(0), lane(1), lane(2), lane(3))
}

impl Register for Singles {
    type Element = f32;
    const LANES: usize = 4;

    intrinsics! {
        @unsafe fn broadcast(value: f32) -> Self { Self(f32x4_splat(value)) }
        @unsafe fn read(from: *const f32) -> Self { Self(v128_load(from.cast())) }
        @unsafe fn write(self, to: *mut f32) { v128_store(to.cast(), self.0) }
        fn add(self, other: Self) -> Self { Self(f32x4_add(self.0, other.0)) }
        fn sub(self, other: Self) -> Self { Self(f32x4_sub(self.0, other.0)) }
        fn mul(self, other: Self) -> Self { Self(f32x4_mul(self.0, other.0)) }
        fn div(self, other: Self) -> Self { Self(f32x4_div(self.0, other.0)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(fused([self.0, factor.0, addend.0])) }
        fn at_least(self, bound: Self) -> Self { Self(f32x4_pmax(self.0, bound.0)) }
        fn at_most(self, bound: Self) -> Self { Self(f32x4_pmin(self.0, bound.0)) }
        fn transpose(square: &mut [Self; 16]) {
            for _ in 0..2 {
                let [a, b, c, d] = [square[0].0, square[1].0, square[2].0, square[3].0];
                square[0].0 = i32x4_shuffle::<0, 4, 1, 5>(a, c);
                square[1].0 = i32x4_shuffle::<2, 6, 3, 7>(a, c);
                square[2].0 = i32x4_shuffle::<0, 4, 1, 5>(b, d);
                square[3].0 = i32x4_shuffle::<2, 6, 3, 7>(b, d);
            }
        }
    }
}

impl Register for Doubles {
    type Element = f64;
    const LANES: usize = 2;

    intrinsics! {
        @unsafe fn broadcast(value: f64) -> Self { Self(f64x2_splat(value)) }
        @unsafe fn read(from: *const f64) -> Self { Self(v128_load(from.cast())) }
        @unsafe fn write(self, to: *mut f64) { v128_store(to.cast(), self.0) }
        fn add(self, other: Self) -> Self { Self(f64x2_add(self.0, other.0)) }
        fn sub(self, other: Self) -> Self { Self(f64x2_sub(self.0, other.0)) }
        fn mul(self, other: Self) -> Self { Self(f64x2_mul(self.0, other.0)) }
        fn div(self, other: Self) -> Self { Self(f64x2_div(self.0, other.0)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            let [left, right, addend] = std::mem::transmute::<[v128; 3], [[f64; 2]; 3]>([self.0, factor.0, addend.0]);
            Self(f64x2(left[0].mul_add(right[0], addend[0]), left[1].mul_add(right[1], addend[1])))
        }
        fn at_least(self, bound: Self) -> Self { Self(f64x2_pmax(self.0, bound.0)) }
        fn at_most(self, bound: Self) -> Self { Self(f64x2_pmin(self.0, bound.0)) }
    }
}

impl F32Register for Singles {
    type Mask = v128;

    intrinsics! {
        fn less(self, other: Self) -> v128 { f32x4_lt(self.0, other.0) }
        fn less_or_equal(self, other: Self) -> v128 { f32x4_le(self.0, other.0) }
        fn equal(self, other: Self) -> v128 { f32x4_eq(self.0, other.0) }
        fn select(mask: v128, yes: Self, no: Self) -> Self { Self(v128_bitselect(yes.0, no.0, mask)) }
        fn mask_and(left: v128, right: v128) -> v128 { v128_and(left, right) }
        fn mask_or(left: v128, right: v128) -> v128 { v128_or(left, right) }
        fn mask_not(mask: v128) -> v128 { v128_not(mask) }
        fn mask_bits(mask: v128) -> u16 { i32x4_bitmask(mask).into() }
        fn sqrt(self) -> Self { Self(f32x4_sqrt(self.0)) }
        fn floor(self) -> Self { Self(f32x4_floor(self.0)) }
        fn ceil(self) -> Self { Self(f32x4_ceil(self.0)) }
        fn round_ties_even(self) -> Self { Self(f32x4_nearest(self.0)) }
        fn bits_and(self, other: Self) -> Self { Self(v128_and(self.0, other.0)) }
        fn bits_or(self, other: Self) -> Self { Self(v128_or(self.0, other.0)) }
        fn bits_xor(self, other: Self) -> Self { Self(v128_xor(self.0, other.0)) }
        fn bits_add(self, other: Self) -> Self { Self(i32x4_add(self.0, other.0)) }
        fn bits_sub(self, other: Self) -> Self { Self(i32x4_sub(self.0, other.0)) }
        fn bits_shl(self, count: u32) -> Self { Self(i32x4_shl(self.0, count)) }
        fn bits_sar(self, count: u32) -> Self { Self(i32x4_shr(self.0, count)) }
        fn bits_to_float(self) -> Self { Self(f32x4_convert_i32x4(self.0)) }
        @unsafe fn read_bytes(from: *const u8) -> Self {
            Self(u32x4_extend_low_u16x8(u16x8_extend_low_u8x16(v128_load32_zero(from.cast()))))
        }
        @unsafe fn write_bytes(registers: &[Self], to: *mut u8) {
            for (at, register) in registers.iter().enumerate() {
                let bytes = u8x16_swizzle(register.0, u32x4_splat(0x0c08_0400));
                v128_store32_lane::<0>(bytes, to.add(4 * at).cast());
            }
        }
    }
}
