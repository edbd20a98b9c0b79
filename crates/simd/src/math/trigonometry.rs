//! Sine and cosine, worked in `f64` so that one path serves arguments of every size.

use super::{inverse_factorials, lane_by_lane, polynomial_f64};
use crate::F32x16;

/// The first 196 bits of `2 / pi`, in pieces whose products with an `f32` are exact.
const TWO_OVER_PI: [f64; 7] = {
    let digits: [u32; 7] =
        [0xa2f_9836, 0xe4e_4415, 0x29f_c275, 0x7d1_f534, 0xddc_0db6, 0x295_993c, 0x439_041f];
    let mut pieces = [0.0; 7];
    let (mut index, mut scale) = (0, 1.0);
    while index < pieces.len() {
        scale /= (1u32 << 28) as f64;
        pieces[index] = digits[index] as f64 * scale;
        index += 1;
    }
    pieces
};

/// `x` less the nearest multiple of four.
#[inline(always)]
fn modulo_four(x: f64) -> f64 {
    x - 4.0 * (x * 0.25).round_ties_even()
}

/// `sin(x + quarters * pi / 2)`.
#[inline(always)]
fn shifted_sine(x: f32, mut quarters: f64) -> f32 {
    // Whole quarter turns are taken out piece by piece, so a tiny rest keeps all its digits.
    let mut rest = 0.0;
    for piece in TWO_OVER_PI {
        rest += modulo_four(f64::from(x) * piece);
        let whole = rest.round_ties_even();
        rest -= whole;
        quarters += whole;
    }
    let angle = rest * std::f64::consts::FRAC_PI_2;
    let sine = angle * polynomial_f64(-angle * angle, const { inverse_factorials::<6>(1, 2) });
    let cosine = polynomial_f64(-angle * angle, const { inverse_factorials::<7>(0, 2) });
    let quarters = modulo_four(quarters);
    let odd = quarters.abs() == 1.0;
    (if odd { quarters * cosine } else { (1.0 - quarters.abs()) * sine }) as f32
}

/// The sine, within 0.51 ULP for arguments of every size. An infinity gives NaN.
#[inline(always)]
pub fn sin<V: F32x16>(x: V) -> V {
    let sine = lane_by_lane(x, x, always_inline!(|x, _| shifted_sine(x, 0.0)));
    V::select(x.equal(x.filled(0.0)), x, sine)
}

/// The cosine, within 0.51 ULP for arguments of every size. An infinity gives NaN.
#[inline(always)]
pub fn cos<V: F32x16>(x: V) -> V {
    lane_by_lane(x, x, always_inline!(|x, _| shifted_sine(x, 1.0)))
}
