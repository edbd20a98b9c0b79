//! Sine and cosine, worked in `f64`.
//!
//! An argument of moderate size takes a short path: one subtraction of half turns, and one
//! polynomial. A larger one needs far more digits of pi. Each lane's own argument chooses its path,
//! so a result never depends on its neighbours.

use std::f64::consts::{FRAC_1_PI, FRAC_PI_2};

use super::{inverse_factorials, lane_by_lane, polynomial_f64};
use crate::{F32x16, Mask};

/// The largest argument that counts as moderate. Its number of quarter turns has at most 20 bits.
const LARGEST_MODERATE: f32 = (1 << 20) as f32;

/// The first 32 bits of pi. Their product with a number of 20 bits is exact in `f64`.
const PI_HEAD: f64 = 3_373_259_426.0 / (1u32 << 30) as f64;
/// What [`PI_HEAD`] lacks of the true pi.
const PI_REST: f64 = 1.215_420_101_301_238_4e-10;

/// A minimax fit of `sin(x) / x` in `x^2`, for `|x| <= pi / 2`.
const SINE_FIT: [f64; 6] = [
    1.0,
    -0.166_666_666_261_449,
    0.008_333_331_108_395_545,
    -1.984_086_818_187_253_5e-4,
    2.752_538_294_520_899_5e-6,
    -2.388_888_254_312_854_2e-8,
];

/// The number of bits in a piece of `2 / pi`. Its product with an `f32` is then exact in `f64`.
const PIECE_BITS: u32 = 28;

/// The first 196 bits of `2 / pi`, as pieces that add up to it.
const TWO_OVER_PI: [f64; 7] = {
    let digits: [u32; 7] =
        [0xa2f_9836, 0xe4e_4415, 0x29f_c275, 0x7d1_f534, 0xddc_0db6, 0x295_993c, 0x439_041f];
    let mut pieces = [0.0; 7];
    let mut scale = 1.0;
    let mut index = 0;
    while index < pieces.len() {
        scale /= (1u32 << PIECE_BITS) as f64;
        pieces[index] = digits[index] as f64 * scale;
        index += 1;
    }
    pieces
};

/// The Taylor series of `sin(x) / x` in `-x^2`.
const SINE_SERIES: [f64; 6] = inverse_factorials(1, 2);
/// The Taylor series of `cos(x)` in `-x^2`.
const COSINE_SERIES: [f64; 7] = inverse_factorials(0, 2);

/// Subtracts the nearest multiple of four from `x`, which leaves a number from -2 to 2.
#[inline(always)]
fn modulo_four(x: f64) -> f64 {
    x - 4.0 * (x * 0.25).round_ties_even()
}

/// Computes `sin(x + quarter_turns * pi / 2)` for a moderate `x`.
#[inline(always)]
fn shifted_sine_of_moderate(x: f32, quarter_turns: f64) -> f32 {
    /// Adding this rounds a number to an integer, which the sum's low bits then hold.
    const ROUNDER: f64 = 1.5 * (1u64 << 52) as f64;

    let x = f64::from(x);
    let shift = quarter_turns / 2.0;
    let biased_half_turns = x * FRAC_1_PI + shift + ROUNDER;
    let multiple = biased_half_turns - ROUNDER - shift;
    let angle = x - multiple * PI_HEAD - multiple * PI_REST;
    let sine = angle * polynomial_f64(angle * angle, SINE_FIT);

    // Each half turn changes the sign, so the lowest bit of their number becomes a sign bit.
    let sign = biased_half_turns.to_bits() << (u64::BITS - 1);
    f64::from_bits(sine.to_bits() ^ sign) as f32
}

/// Computes `sin(x + quarter_turns * pi / 2)` for an `x` of any size.
#[inline(always)]
fn shifted_sine_of_large(x: f32, mut quarter_turns: f64) -> f32 {
    // Whole quarter turns are taken out piece by piece, so a tiny fraction keeps all its digits.
    let mut fraction = 0.0;
    for piece in TWO_OVER_PI {
        fraction += modulo_four(f64::from(x) * piece);
        let whole = fraction.round_ties_even();
        fraction -= whole;
        quarter_turns += whole;
    }

    let angle = fraction * FRAC_PI_2;
    let sine = angle * polynomial_f64(-angle * angle, SINE_SERIES);
    let cosine = polynomial_f64(-angle * angle, COSINE_SERIES);

    // After 0, 1, -1 and ±2 quarter turns, the result is sine, cosine, -cosine and -sine.
    let quadrant = modulo_four(quarter_turns);
    let is_odd = quadrant.abs() == 1.0;
    let result = if is_odd { quadrant * cosine } else { (1.0 - quadrant.abs()) * sine };
    result as f32
}

/// Computes `sin(x + quarter_turns * pi / 2)` in each lane, by the path that suits its size.
#[inline(always)]
fn shifted_sine<V: F32x16>(x: V, quarter_turns: f64) -> V {
    let of_moderate = lane_by_lane(
        x,
        x,
        #[inline(always)]
        |x, _| shifted_sine_of_moderate(x, quarter_turns),
    );
    let is_large = x.filled(LARGEST_MODERATE).less(x.abs());
    if !is_large.any() {
        return of_moderate;
    }
    let of_large = lane_by_lane(
        x,
        x,
        #[inline(always)]
        |x, _| shifted_sine_of_large(x, quarter_turns),
    );
    V::select(is_large, of_large, of_moderate)
}

/// The sine, within 0.51 ULP for arguments of every size. An infinity gives NaN.
#[inline(always)]
pub fn sin<V: F32x16>(x: V) -> V {
    shifted_sine(x, 0.0)
}

/// The cosine, within 0.51 ULP for arguments of every size. An infinity gives NaN.
#[inline(always)]
pub fn cos<V: F32x16>(x: V) -> V {
    shifted_sine(x, 1.0)
}
