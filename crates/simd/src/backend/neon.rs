//! NEON on AArch64.

use std::arch::aarch64::{
    float32x4_t, float64x2_t, uint32x4_t, vaddq_f32, vaddq_f64, vaddq_s32, vaddvq_u32, vandq_s32,
    vandq_u32, vbslq_f32, vbslq_f64, vceqq_f32, vcgtq_f32, vcgtq_f64, vcleq_f32, vcltq_f32,
    vcltq_f64, vcreate_u8, vcvtq_f32_s32, vdivq_f32, vdivq_f64, vdupq_n_f32, vdupq_n_f64,
    vdupq_n_s32, veorq_s32, vfmaq_f32, vfmaq_f64, vget_low_u16, vld1_u16, vld1q_f32, vld1q_f64,
    vld1q_u32, vmovl_u8, vmovl_u16, vmovn_u16, vmulq_f32, vmulq_f64, vmvnq_u32, vorrq_s32,
    vorrq_u32, vreinterpretq_f32_s32, vreinterpretq_f32_u32, vreinterpretq_s32_f32,
    vreinterpretq_u16_f32, vrndmq_f32, vrndnq_f32, vrndpq_f32, vshll_n_u16, vshlq_s32, vsqrtq_f32,
    vst1_u8, vst1q_f32, vst1q_f64, vsubq_f32, vsubq_f64, vsubq_s32, vuzp1q_u16, vzip1q_f32,
    vzip2q_f32,
};
use std::arch::is_aarch64_feature_detected;

use super::macros::{intrinsics, token};
use super::pair::Pair;
use super::wide::Wide;
use super::{F32Register, MAX_LANES, Register};

token! {
    /// Proof that the CPU has NEON.
    Neon requires is_aarch64_feature_detected!("neon");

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
        unsafe fn broadcast(value: f32) -> Self { vdupq_n_f32(value) }
        unsafe fn read(from: *const f32) -> Self { vld1q_f32(from) }
        unsafe fn write(self, to: *mut f32) { vst1q_f32(to, self) }

        fn add(self, other: Self) -> Self { vaddq_f32(self, other) }
        fn sub(self, other: Self) -> Self { vsubq_f32(self, other) }
        fn mul(self, other: Self) -> Self { vmulq_f32(self, other) }
        fn div(self, other: Self) -> Self { vdivq_f32(self, other) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { vfmaq_f32(addend, self, factor) }

        // NEON's own maximum and minimum differ from these for NaN and for zeros.
        fn at_least(self, bound: Self) -> Self { vbslq_f32(vcgtq_f32(bound, self), bound, self) }
        fn at_most(self, bound: Self) -> Self { vbslq_f32(vcltq_f32(bound, self), bound, self) }

        fn transpose(square: &mut [Self; MAX_LANES]) {
            // Two rounds of interleaving transpose four rows.
            let low_02 = vzip1q_f32(square[0], square[2]);
            let low_13 = vzip1q_f32(square[1], square[3]);
            let high_02 = vzip2q_f32(square[0], square[2]);
            let high_13 = vzip2q_f32(square[1], square[3]);
            square[0] = vzip1q_f32(low_02, low_13);
            square[1] = vzip2q_f32(low_02, low_13);
            square[2] = vzip1q_f32(high_02, high_13);
            square[3] = vzip2q_f32(high_02, high_13);
        }
    }
}

impl Register for float64x2_t {
    type Element = f64;
    const LANES: usize = 2;

    intrinsics! {
        unsafe fn broadcast(value: f64) -> Self { vdupq_n_f64(value) }
        unsafe fn read(from: *const f64) -> Self { vld1q_f64(from) }
        unsafe fn write(self, to: *mut f64) { vst1q_f64(to, self) }

        fn add(self, other: Self) -> Self { vaddq_f64(self, other) }
        fn sub(self, other: Self) -> Self { vsubq_f64(self, other) }
        fn mul(self, other: Self) -> Self { vmulq_f64(self, other) }
        fn div(self, other: Self) -> Self { vdivq_f64(self, other) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { vfmaq_f64(addend, self, factor) }

        // NEON's own maximum and minimum differ from these for NaN and for zeros.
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
            let bit_of_each_lane = vld1q_u32([1, 2, 4, 8].as_ptr());
            vaddvq_u32(vandq_u32(mask, bit_of_each_lane)) as u16
        }

        fn sqrt(self) -> Self { vsqrtq_f32(self) }
        fn floor(self) -> Self { vrndmq_f32(self) }
        fn ceil(self) -> Self { vrndpq_f32(self) }
        fn round_ties_even(self) -> Self { vrndnq_f32(self) }

        fn bits_and(self, other: Self) -> Self {
            let result = vandq_s32(vreinterpretq_s32_f32(self), vreinterpretq_s32_f32(other));
            vreinterpretq_f32_s32(result)
        }
        fn bits_or(self, other: Self) -> Self {
            let result = vorrq_s32(vreinterpretq_s32_f32(self), vreinterpretq_s32_f32(other));
            vreinterpretq_f32_s32(result)
        }
        fn bits_xor(self, other: Self) -> Self {
            let result = veorq_s32(vreinterpretq_s32_f32(self), vreinterpretq_s32_f32(other));
            vreinterpretq_f32_s32(result)
        }
        fn bits_add(self, other: Self) -> Self {
            let result = vaddq_s32(vreinterpretq_s32_f32(self), vreinterpretq_s32_f32(other));
            vreinterpretq_f32_s32(result)
        }
        fn bits_sub(self, other: Self) -> Self {
            let result = vsubq_s32(vreinterpretq_s32_f32(self), vreinterpretq_s32_f32(other));
            vreinterpretq_f32_s32(result)
        }
        fn bits_shl(self, count: u32) -> Self {
            let counts = vdupq_n_s32(count as i32);
            vreinterpretq_f32_s32(vshlq_s32(vreinterpretq_s32_f32(self), counts))
        }
        fn bits_sar(self, count: u32) -> Self {
            // NEON shifts right when the count of a left shift is negative.
            let counts = vdupq_n_s32(-(count as i32));
            vreinterpretq_f32_s32(vshlq_s32(vreinterpretq_s32_f32(self), counts))
        }
        fn bits_to_float(self) -> Self { vcvtq_f32_s32(vreinterpretq_s32_f32(self)) }

        unsafe fn read_bytes(from: *const u8) -> Self {
            let bytes = vcreate_u8(from.cast::<u32>().read_unaligned().into());
            let halves = vget_low_u16(vmovl_u8(bytes));
            vreinterpretq_f32_u32(vmovl_u16(halves))
        }

        unsafe fn read_bf16(from: *const u16) -> Self {
            vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(from)))
        }
        unsafe fn read_f16(from: *const u16) -> Self {
            // The conversion's intrinsic is not stable.
            let widened: Self;
            std::arch::asm!(
                "fcvtl {0:v}.4s, {1:v}.4h",
                lateout(vreg) widened, in(vreg) vld1_u16(from),
                options(pure, nomem, nostack, preserves_flags),
            );
            widened
        }

        unsafe fn write_bytes(registers: &[Self], to: *mut u8) {
            // Every vector is made of pairs of registers, so none is left over.
            let (pairs, _) = registers.as_chunks::<2>();
            for (index, pair) in pairs.iter().enumerate() {
                let first = vreinterpretq_u16_f32(pair[0]);
                let second = vreinterpretq_u16_f32(pair[1]);
                let low_halves = vuzp1q_u16(first, second);
                vst1_u8(to.add(2 * Self::LANES * index), vmovn_u16(low_halves));
            }
        }
    }
}
