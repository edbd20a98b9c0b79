//! WebAssembly's 128-bit vectors. They have no exact fused multiply-add, so that goes through
//! `f64`.

use std::arch::wasm32::{
    f32x4, f32x4_add, f32x4_ceil, f32x4_convert_i32x4, f32x4_demote_f64x2_zero, f32x4_div,
    f32x4_eq, f32x4_floor, f32x4_le, f32x4_lt, f32x4_mul, f32x4_nearest, f32x4_pmax, f32x4_pmin,
    f32x4_splat, f32x4_sqrt, f32x4_sub, f64x2, f64x2_add, f64x2_div, f64x2_mul, f64x2_pmax,
    f64x2_pmin, f64x2_promote_low_f32x4, f64x2_splat, f64x2_sub, i32x4_add, i32x4_bitmask,
    i32x4_eq, i32x4_shl, i32x4_shr, i32x4_shuffle, i32x4_splat, i32x4_sub, i64x2_shuffle,
    u8x16_swizzle, u16x8_extend_low_u8x16, u32x4_extend_low_u16x8, u32x4_lt, u32x4_splat, v128,
    v128_and, v128_any_true, v128_bitselect, v128_load, v128_load32_zero, v128_not, v128_or,
    v128_store, v128_store32_lane, v128_xor,
};
use std::mem::transmute;

use super::macros::{intrinsics, token};
use super::pair::Pair;
use super::wide::Wide;
use super::{F32Register, MAX_LANES, Register};

/// Stands in for feature detection. An engine that lacks the vectors refuses the whole module, so
/// code that runs at all has them.
macro_rules! is_in_module {
    ($feature:tt) => {
        true
    };
}

token! {
    /// Proof that the engine has WebAssembly's vectors.
    Simd128 requires is_in_module!("simd128");

    const REGISTERS: usize = 4;
    type F32 = Wide<Pair<Pair<Singles>>>;
    type F64 = Wide<Pair<Pair<Doubles>>>;
    const PARTS: usize = 2;
    type F32Part = Wide<Pair<Singles>>;
    type F64Part = Wide<Pair<Doubles>>;
}

/// A register of four `f32`.
#[derive(Clone, Copy, Debug)]
pub struct Singles(v128);

/// A register of two `f64`.
#[derive(Clone, Copy, Debug)]
pub struct Doubles(v128);

/// Computes `left * right + addend` on four `f32`, rounded once.
///
/// A product of two `f32` is exact in `f64`, so this works in `f64` and then narrows the sum. That
/// rounds twice, which goes wrong only if the `f64` sum lies exactly halfway between two `f32`, or
/// where `f32` is subnormal. Those rare cases take the slow path.
#[inline]
#[target_feature(enable = "simd128")]
pub(crate) fn fused_mul_add(left: v128, right: v128, addend: v128) -> v128 {
    /// The number of bits of an `f64`'s low word that the nearest `f32` keeps.
    const KEPT_LOW_BITS: u32 = 3;
    /// The high word of `f32::MIN_POSITIVE` as an `f64`.
    const MIN_NORMAL_HIGH_WORD: u32 = 0x3810_0000;

    let low_sums = mul_add_low_lanes(left, right, addend);
    let high_sums = mul_add_low_lanes(high_lanes(left), high_lanes(right), high_lanes(addend));
    let low_words = i32x4_shuffle::<0, 2, 4, 6>(low_sums, high_sums);
    let high_words = i32x4_shuffle::<1, 3, 5, 7>(low_sums, high_sums);

    // A sum is halfway if the bits that narrowing drops are a one and then only zeros.
    let dropped_bits = i32x4_shl(low_words, KEPT_LOW_BITS);
    let is_halfway = i32x4_eq(dropped_bits, i32x4_splat(i32::MIN));
    // The shift drops the sign. Subtracting one wraps a zero round, so that it does not count.
    let magnitudes = i32x4_sub(i32x4_shl(high_words, 1), i32x4_splat(1));
    let is_subnormal = u32x4_lt(magnitudes, u32x4_splat(MIN_NORMAL_HIGH_WORD << 1));
    if v128_any_true(v128_or(is_halfway, is_subnormal)) {
        return fused_mul_add_by_lane(left, right, addend);
    }
    i64x2_shuffle::<0, 2>(f32x4_demote_f64x2_zero(low_sums), f32x4_demote_f64x2_zero(high_sums))
}

/// Computes `left * right + addend` on the low two `f32` lanes, as two `f64`.
#[inline]
#[target_feature(enable = "simd128")]
fn mul_add_low_lanes(left: v128, right: v128, addend: v128) -> v128 {
    let product = f64x2_mul(f64x2_promote_low_f32x4(left), f64x2_promote_low_f32x4(right));
    f64x2_add(product, f64x2_promote_low_f32x4(addend))
}

/// Moves the high two `f32` lanes down to the low two.
#[inline]
#[target_feature(enable = "simd128")]
fn high_lanes(lanes: v128) -> v128 {
    i64x2_shuffle::<1, 1>(lanes, lanes)
}

/// The slow path of [`fused_mul_add`], which is right for every input.
#[cold]
#[inline(never)]
#[target_feature(enable = "simd128")]
fn fused_mul_add_by_lane(left: v128, right: v128, addend: v128) -> v128 {
    // SAFETY: any bits are four floats.
    let to_array = |register| unsafe { transmute::<v128, [f32; 4]>(register) };
    let left = to_array(left);
    let right = to_array(right);
    let addend = to_array(addend);
    let lane = |lane: usize| mul_add_rounding_to_odd(left[lane], right[lane], addend[lane]);
    f32x4(lane(0), lane(1), lane(2), lane(3))
}

/// Computes `left * right + addend` as if it were rounded once.
///
/// An inexact `f64` sum is moved to the neighbour whose last bit is odd. That is never halfway
/// between two `f32`, so the second rounding goes the way that the exact sum would.
#[inline]
fn mul_add_rounding_to_odd(left: f32, right: f32, addend: f32) -> f32 {
    let product = f64::from(left) * f64::from(right);
    let addend = f64::from(addend);
    let sum = product + addend;

    // Knuth's two-sum gives the rounding error of the addition exactly.
    let addend_in_sum = sum - product;
    let product_in_sum = sum - addend_in_sum;
    let error = (product - product_in_sum) + (addend - addend_in_sum);

    let is_even = sum.to_bits().is_multiple_of(2);
    if is_even && error > 0.0 {
        sum.next_up() as f32
    } else if is_even && error < 0.0 {
        sum.next_down() as f32
    } else {
        sum as f32
    }
}

impl Register for Singles {
    type Element = f32;
    const LANES: usize = 4;

    intrinsics! {
        unsafe fn broadcast(value: f32) -> Self { Self(f32x4_splat(value)) }
        unsafe fn read(from: *const f32) -> Self { Self(v128_load(from.cast())) }
        unsafe fn write(self, to: *mut f32) { v128_store(to.cast(), self.0) }

        fn add(self, other: Self) -> Self { Self(f32x4_add(self.0, other.0)) }
        fn sub(self, other: Self) -> Self { Self(f32x4_sub(self.0, other.0)) }
        fn mul(self, other: Self) -> Self { Self(f32x4_mul(self.0, other.0)) }
        fn div(self, other: Self) -> Self { Self(f32x4_div(self.0, other.0)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            Self(fused_mul_add(self.0, factor.0, addend.0))
        }
        fn at_least(self, bound: Self) -> Self { Self(f32x4_pmax(self.0, bound.0)) }
        fn at_most(self, bound: Self) -> Self { Self(f32x4_pmin(self.0, bound.0)) }

        fn transpose(square: &mut [Self; MAX_LANES]) {
            // Two rounds of interleaving transpose four rows.
            for _ in 0..2 {
                let rows = [square[0].0, square[1].0, square[2].0, square[3].0];
                square[0].0 = i32x4_shuffle::<0, 4, 1, 5>(rows[0], rows[2]);
                square[1].0 = i32x4_shuffle::<2, 6, 3, 7>(rows[0], rows[2]);
                square[2].0 = i32x4_shuffle::<0, 4, 1, 5>(rows[1], rows[3]);
                square[3].0 = i32x4_shuffle::<2, 6, 3, 7>(rows[1], rows[3]);
            }
        }
    }
}

impl Register for Doubles {
    type Element = f64;
    const LANES: usize = 2;

    intrinsics! {
        unsafe fn broadcast(value: f64) -> Self { Self(f64x2_splat(value)) }
        unsafe fn read(from: *const f64) -> Self { Self(v128_load(from.cast())) }
        unsafe fn write(self, to: *mut f64) { v128_store(to.cast(), self.0) }

        fn add(self, other: Self) -> Self { Self(f64x2_add(self.0, other.0)) }
        fn sub(self, other: Self) -> Self { Self(f64x2_sub(self.0, other.0)) }
        fn mul(self, other: Self) -> Self { Self(f64x2_mul(self.0, other.0)) }
        fn div(self, other: Self) -> Self { Self(f64x2_div(self.0, other.0)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            let left = transmute::<v128, [f64; 2]>(self.0);
            let right = transmute::<v128, [f64; 2]>(factor.0);
            let addend = transmute::<v128, [f64; 2]>(addend.0);
            let low = left[0].mul_add(right[0], addend[0]);
            let high = left[1].mul_add(right[1], addend[1]);
            Self(f64x2(low, high))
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
        fn select(mask: v128, yes: Self, no: Self) -> Self {
            Self(v128_bitselect(yes.0, no.0, mask))
        }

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

        unsafe fn read_bytes(from: *const u8) -> Self {
            let bytes = v128_load32_zero(from.cast());
            Self(u32x4_extend_low_u16x8(u16x8_extend_low_u8x16(bytes)))
        }

        unsafe fn write_bytes(registers: &[Self], to: *mut u8) {
            // This swizzle gathers the lowest bytes of the four lanes into one word.
            let lowest_bytes = u32x4_splat(0x0c08_0400);
            for (index, register) in registers.iter().enumerate() {
                let bytes = u8x16_swizzle(register.0, lowest_bytes);
                v128_store32_lane::<0>(bytes, to.add(Self::LANES * index).cast());
            }
        }
    }
}
