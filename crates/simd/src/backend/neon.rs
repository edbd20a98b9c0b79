//! NEON on AArch64.

use std::arch::aarch64::*;
use std::arch::is_aarch64_feature_detected;

use super::pair::Pair;
use super::wide::Wide;
use super::{F32Register, Register, intrinsics, token};

token! {
    /// Proof that the CPU has NEON.
    Neon: is_aarch64_feature_detected!("neon");
    const REGISTERS: usize = 8;
    type F32 = Wide<Pair<Pair<float32x4_t>>>;
    type F64 = Wide<Pair<Pair<float64x2_t>>>;
    const PARTS: usize = 2;
    type F32Part = Wide<Pair<float32x4_t>>;
    type F64Part = Wide<Pair<float64x2_t>>;
}

impl Register for float32x4_t {
    type Element = f32;
    const LANES: usize = 4;

    intrinsics! {
        @unsafe fn broadcast(value: f32) -> Self { vdupq_n_f32(value) }
        @unsafe fn read(from: *const f32) -> Self { vld1q_f32(from) }
        @unsafe fn write(self, to: *mut f32) { vst1q_f32(to, self) }
        fn add(self, other: Self) -> Self { vaddq_f32(self, other) }
        fn sub(self, other: Self) -> Self { vsubq_f32(self, other) }
        fn mul(self, other: Self) -> Self { vmulq_f32(self, other) }
        fn div(self, other: Self) -> Self { vdivq_f32(self, other) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { vfmaq_f32(addend, self, factor) }
        // NEON's own maximum orders zeros and treats NaN otherwise.
        fn at_least(self, bound: Self) -> Self { vbslq_f32(vcgtq_f32(bound, self), bound, self) }
        fn at_most(self, bound: Self) -> Self { vbslq_f32(vcltq_f32(bound, self), bound, self) }
        fn transpose(square: &mut [Self; 16]) {
            let low = [vzip1q_f32(square[0], square[2]), vzip1q_f32(square[1], square[3])];
            let high = [vzip2q_f32(square[0], square[2]), vzip2q_f32(square[1], square[3])];
            square[0] = vzip1q_f32(low[0], low[1]);
            square[1] = vzip2q_f32(low[0], low[1]);
            square[2] = vzip1q_f32(high[0], high[1]);
            square[3] = vzip2q_f32(high[0], high[1]);
        }
    }
}

impl Register for float64x2_t {
    type Element = f64;
    const LANES: usize = 2;

    intrinsics! {
        @unsafe fn broadcast(value: f64) -> Self { vdupq_n_f64(value) }
        @unsafe fn read(from: *const f64) -> Self { vld1q_f64(from) }
        @unsafe fn write(self, to: *mut f64) { vst1q_f64(to, self) }
        fn add(self, other: Self) -> Self { vaddq_f64(self, other) }
        fn sub(self, other: Self) -> Self { vsubq_f64(self, other) }
        fn mul(self, other: Self) -> Self { vmulq_f64(self, other) }
        fn div(self, other: Self) -> Self { vdivq_f64(self, other) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { vfmaq_f64(addend, self, factor) }
        // NEON's own maximum orders zeros and treats NaN otherwise.
        fn at_least(self, bound: Self) -> Self { vbslq_f64(vcgtq_f64(bound, self), bound, self) }
        fn at_most(self, bound: Self) -> Self { vbslq_f64(vcltq_f64(bound, self), bound, self) }
    }
}

impl F32Register for float32x4_t {
    type Mask = uint32x4_t;

    intrinsics! {
        fn less(self, other: Self) -> uint32x4_t { vcltq_f32(self, other) }
        fn less_or_equal(self, other: Self) -> uint32x4_t { vcleq_f32(self, other) }
        fn equal(self, other: Self) -> uint32x4_t { vceqq_f32(self, other) }
        fn select(mask: uint32x4_t, yes: Self, no: Self) -> Self { vbslq_f32(mask, yes, no) }
        fn mask_and(left: uint32x4_t, right: uint32x4_t) -> uint32x4_t { vandq_u32(left, right) }
        fn mask_or(left: uint32x4_t, right: uint32x4_t) -> uint32x4_t { vorrq_u32(left, right) }
        fn mask_not(mask: uint32x4_t) -> uint32x4_t { vmvnq_u32(mask) }
        fn mask_bits(mask: uint32x4_t) -> u16 {
            vaddvq_u32(vandq_u32(mask, vld1q_u32([1, 2, 4, 8].as_ptr()))) as u16
        }
        fn sqrt(self) -> Self { vsqrtq_f32(self) }
        fn floor(self) -> Self { vrndmq_f32(self) }
        fn ceil(self) -> Self { vrndpq_f32(self) }
        fn round_ties_even(self) -> Self { vrndnq_f32(self) }
        fn bits_and(self, other: Self) -> Self {
            vreinterpretq_f32_s32(vandq_s32(vreinterpretq_s32_f32(self), vreinterpretq_s32_f32(other)))
        }
        fn bits_or(self, other: Self) -> Self {
            vreinterpretq_f32_s32(vorrq_s32(vreinterpretq_s32_f32(self), vreinterpretq_s32_f32(other)))
        }
        fn bits_xor(self, other: Self) -> Self {
            vreinterpretq_f32_s32(veorq_s32(vreinterpretq_s32_f32(self), vreinterpretq_s32_f32(other)))
        }
        fn bits_add(self, other: Self) -> Self {
            vreinterpretq_f32_s32(vaddq_s32(vreinterpretq_s32_f32(self), vreinterpretq_s32_f32(other)))
        }
        fn bits_sub(self, other: Self) -> Self {
            vreinterpretq_f32_s32(vsubq_s32(vreinterpretq_s32_f32(self), vreinterpretq_s32_f32(other)))
        }
        fn bits_shl(self, count: u32) -> Self {
            vreinterpretq_f32_s32(vshlq_s32(vreinterpretq_s32_f32(self), vdupq_n_s32(count as i32)))
        }
        fn bits_sar(self, count: u32) -> Self {
            vreinterpretq_f32_s32(vshlq_s32(vreinterpretq_s32_f32(self), vdupq_n_s32(-(count as i32))))
        }
        fn bits_to_float(self) -> Self { vcvtq_f32_s32(vreinterpretq_s32_f32(self)) }
        @unsafe fn read_bytes(from: *const u8) -> Self {
            let bytes = vcreate_u8(from.cast::<u32>().read_unaligned().into());
            vreinterpretq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(bytes))))
        }
        @unsafe fn write_bytes(registers: &[Self], to: *mut u8) {
            for (at, pair) in registers.as_chunks::<2>().0.iter().enumerate() {
                let halves = vuzp1q_u16(vreinterpretq_u16_f32(pair[0]), vreinterpretq_u16_f32(pair[1]));
                vst1_u8(to.add(8 * at), vmovn_u16(halves));
            }
        }
    }
}
