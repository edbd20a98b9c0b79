//! The level dot products of AArch64. Its instructions take two signed operands. A nibble is valid
//! as one, and a byte is once it is centred.

use std::arch::aarch64::{
    int32x4_t, vdupq_n_s32, veorq_s32, vget_low_s8, vmull_high_s8, vmull_s8, vpadalq_s16,
    vpaddq_s16, vreinterpretq_s8_s32,
};

use super::native::native_level_dot;
use crate::backend::neon::Neon;
use crate::dot::neon::signed_dot;

/// The bits whose inversion subtracts 128 from each byte of a word.
const SIGN_BITS: i32 = 0x8080_8080_u32.cast_signed();

native_level_dot! {
    /// `sdot`.
    SignedDot {
        features: is_aarch64_feature_detected!("neon", "dotprod"),
        simd: Neon,
        registers: [int32x4_t; 4],
        nibble_step: signed_dot,
        byte_step: centred_dot,
        byte_origin: 128,
    }
}

native_level_dot! {
    /// `smull` and pairwise additions, for CPUs without `sdot`.
    LongMultiply {
        features: is_aarch64_feature_detected!("neon"),
        simd: Neon,
        registers: [int32x4_t; 4],
        nibble_step: long_multiply,
        byte_step: centred_long_multiply,
        byte_origin: 128,
    }
}

#[inline]
#[target_feature(enable = "neon,dotprod")]
fn centred_dot(sums: int32x4_t, levels: int32x4_t, factors: int32x4_t) -> int32x4_t {
    signed_dot(sums, veorq_s32(levels, vdupq_n_s32(SIGN_BITS)), factors)
}

/// Does what `sdot` does. A pair of products is at most 2 × 128 × 127, which fits 16 bits.
#[inline]
#[target_feature(enable = "neon")]
fn long_multiply(sums: int32x4_t, levels: int32x4_t, factors: int32x4_t) -> int32x4_t {
    let levels = vreinterpretq_s8_s32(levels);
    let factors = vreinterpretq_s8_s32(factors);
    let low = vmull_s8(vget_low_s8(levels), vget_low_s8(factors));
    let high = vmull_high_s8(levels, factors);
    vpadalq_s16(sums, vpaddq_s16(low, high))
}

#[inline]
#[target_feature(enable = "neon")]
fn centred_long_multiply(sums: int32x4_t, levels: int32x4_t, factors: int32x4_t) -> int32x4_t {
    long_multiply(sums, veorq_s32(levels, vdupq_n_s32(SIGN_BITS)), factors)
}
