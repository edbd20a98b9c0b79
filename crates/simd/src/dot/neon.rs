//! The dot product of AArch64.

use std::arch::aarch64::{int32x4_t, vdupq_n_s32};

use super::Lane;
use super::native::native_dot;

native_dot! {
    /// `sdot`: four signed bytes times four signed ones.
    SignedDot {
        features: is_aarch64_feature_detected!("neon", "dotprod"),
        lane: Lane::I8,
        registers: [int32x4_t; 4],
        splat: |word| vdupq_n_s32(word as i32),
        step: |sums, left, right| signed_dot(sums, left, right),
    }
}

/// The `sdot` instruction, in assembly because its intrinsic is not stable.
#[inline]
#[target_feature(enable = "neon,dotprod")]
pub(super) fn signed_dot(mut sums: int32x4_t, left: int32x4_t, right: int32x4_t) -> int32x4_t {
    // SAFETY: the feature is enabled, and the instruction touches only these registers.
    unsafe {
        std::arch::asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) left, in(vreg) right,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
