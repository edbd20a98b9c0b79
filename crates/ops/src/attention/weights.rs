//! The exponential that turns scores into weights.
//!
//! With shallow heads it takes a tenth of all the time. So it is shorter than the library's `exp`,
//! at the cost of digits that a weighted sum loses anyway, and it takes several vectors through each
//! step together, since one alone waits for its own long chain of operations.

use std::f32::consts::LOG2_E;

use bandwise_simd::F32x16;

/// A minimax fit of `2^r` on `|r| <= 1/2`, from the constant term on. Its error is 1.1e-7.
#[allow(clippy::approx_constant, reason = "the fit is better than with `LN_2` itself")]
const EXP2: [f32; 6] =
    [1.0, 0.693_147, 0.240_222_42, 0.055_507_336, 0.009_671_513, 0.001_326_472_7];
/// The number of bits below an `f32`'s exponent field.
const MANTISSA_BITS: u32 = 23;
/// What an `f32`'s exponent field holds for `2^0`.
const EXPONENT_BIAS: f32 = 127.0;
/// Floats of this size are 1 apart. So adding it rounds a number to an integer, and leaves that
/// integer's exponent field in the low bits of the sum.
const ROUNDER: f32 = 1.5 * (1 << MANTISSA_BITS) as f32 + EXPONENT_BIAS;
/// At this argument the exponent field is zero, and so is the weight.
const FLOOR: f32 = -88.0;

/// Computes `e^(score - offset)` for scores of at most `offset`. A score more than 87.7 below it
/// gives exactly zero, and NaN gives NaN.
///
/// The power is written as `2^n * 2^r`, for a whole `n` and a small `r`.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
pub(super) fn weights<V: F32x16, const N: usize>(scores: [V; N], offset: V) -> [V; N] {
    let log2_e = offset.filled(LOG2_E);
    let rounder = offset.filled(ROUNDER);

    // The scores only fill these arrays until they are overwritten.
    let mut biased_n = scores;
    let mut r = scores;
    for index in 0..N {
        let x = (scores[index] - offset).at_least(offset.filled(FLOOR));
        biased_n[index] = x.mul_add(log2_e, rounder);
        r[index] = x.mul_add(log2_e, rounder - biased_n[index]);
    }

    let mut powers = [offset.filled(EXP2[EXP2.len() - 1]); N];
    for degree in (0..EXP2.len() - 1).rev() {
        for index in 0..N {
            powers[index] = powers[index].mul_add(r[index], offset.filled(EXP2[degree]));
        }
    }
    for index in 0..N {
        powers[index] = powers[index] * biased_n[index].bits_shl(MANTISSA_BITS);
    }
    powers
}
