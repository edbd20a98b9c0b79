//! Rounds `f32` to `bf16`.
//!
//! A value goes to the nearest `bf16`, and a tie to the even one. Below 2⁻⁵⁶ it becomes zero. Every
//! product is then a multiple of 2⁻¹²⁶, so no sum is subnormal, which CPUs treat differently.

use bandwise_simd::F32x16;

/// The low bits of an `f32`, which a `bf16` lacks.
pub(super) const DROPPED_BITS: u32 = 16;
/// The bits of an `f32` that a `bf16` keeps.
const KEPT_MASK: u32 = u32::MAX << DROPPED_BITS;
/// Just under half of the last place that is kept. Adding the lowest kept bit as well carries a tie
/// upwards only from an odd value.
const UNDER_HALF: u32 = 0x7fff;
/// The bits of 2⁻⁵⁶, the least magnitude that is not flushed to zero.
const LEAST_MAGNITUDE: u32 = (127 - 56) << 23;

/// Returns the bits of the rounded value, as a `bf16`.
#[inline(always)]
pub(crate) fn to_bf16(value: f32) -> u16 {
    (to_wide_bf16(value) >> DROPPED_BITS) as u16
}

/// Returns the bits of the rounded value, as an `f32`.
#[inline(always)]
pub(crate) fn to_wide_bf16(value: f32) -> u32 {
    let bits = value.to_bits();
    let magnitude = value.abs().to_bits();
    let lowest_kept_bit = (bits >> DROPPED_BITS) & 1;
    let rounded = bits.wrapping_add(UNDER_HALF + lowest_kept_bit);

    let is_nan = magnitude > f32::INFINITY.to_bits();
    let result = if is_nan { f32::NAN.to_bits() } else { rounded };
    if magnitude < LEAST_MAGNITUDE { 0 } else { result & KEPT_MASK }
}

/// Rounds each lane as [`to_wide_bf16`] does.
#[inline(always)]
pub(crate) fn to_wide_bf16_lanes<V: F32x16>(values: V) -> V {
    let one = values.filled(f32::from_bits(1));
    let under_half = values.filled(f32::from_bits(UNDER_HALF));
    let kept_mask = values.filled(f32::from_bits(KEPT_MASK));
    let least_magnitude = values.filled(f32::from_bits(LEAST_MAGNITUDE));

    let lowest_kept_bit = values.bits_sar(DROPPED_BITS).bits_and(one);
    let rounded = values.bits_add(lowest_kept_bit.bits_add(under_half)).bits_and(kept_mask);
    let result = V::select(values.is_nan(), values.filled(f32::NAN), rounded);
    V::select(values.abs().less(least_magnitude), values.filled(0.0), result)
}
