//! Sine and cosine, worked in `f64` so that one path serves arguments of every size.

use super::{inverse_factorials, lane_by_lane, polynomial_f64};
use crate::F32x16;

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

/// Computes `sin(x + quarter_turns * pi / 2)`.
#[inline(always)]
fn shifted_sine(x: f32, mut quarter_turns: f64) -> f32 {
    // Whole quarter turns are taken out piece by piece, so a tiny fraction keeps all its digits.
    let mut fraction = 0.0;
    for piece in TWO_OVER_PI {
        fraction += modulo_four(f64::from(x) * piece);
        let whole = fraction.round_ties_even();
        fraction -= whole;
        quarter_turns += whole;
    }

    let angle = fraction * std::f64::consts::FRAC_PI_2;
    let sine = angle * polynomial_f64(-angle * angle, SINE_SERIES);
    let cosine = polynomial_f64(-angle * angle, COSINE_SERIES);

    // After 0, 1, -1 and ±2 quarter turns, the result is sine, cosine, -cosine and -sine.
    let quadrant = modulo_four(quarter_turns);
    let is_odd = quadrant.abs() == 1.0;
    let result = if is_odd { quadrant * cosine } else { (1.0 - quadrant.abs()) * sine };
    result as f32
}

/// The sine, within 0.51 ULP for arguments of every size. An infinity gives NaN.
#[inline(always)]
pub fn sin<V: F32x16>(x: V) -> V {
    let sine = lane_by_lane(
        x,
        x,
        #[inline(always)]
        |x, _| shifted_sine(x, 0.0),
    );
    // A zero is passed through, so that it keeps its sign.
    V::select(x.equal(x.filled(0.0)), x, sine)
}

/// The cosine, within 0.51 ULP for arguments of every size. An infinity gives NaN.
#[inline(always)]
pub fn cos<V: F32x16>(x: V) -> V {
    lane_by_lane(
        x,
        x,
        #[inline(always)]
        |x, _| shifted_sine(x, 1.0),
    )
}
