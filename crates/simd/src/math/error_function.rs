//! The error function, and the gelu that is defined by it.
//!
//! Away from zero, `log2(erfc(x)) / x` is nearly a straight line, so both functions fit that and
//! take a power of two.

use super::{EXPONENT_BIAS, MANTISSA_BITS, ROUNDER, polynomial, with_sign};
use crate::F32x16;

/// The number `fraction * power`, left unmultiplied so that the caller can fuse the product.
struct Scaled<V> {
    /// A factor near one.
    fraction: V,
    /// A whole power of two. It is zero in place of `2^-127`.
    power: V,
}

/// Computes `2^(x * slope + shift)` for a whole `shift`.
#[inline(always)]
fn exp2_of_product<V: F32x16>(x: V, slope: V, shift: f32) -> Scaled<V> {
    // A minimax fit of `2^r` on `|r| <= 1/2`.
    const EXP2: [f32; 7] = [
        1.0,
        std::f32::consts::LN_2,
        0.240_226_48,
        0.055_503_6,
        0.009_618_506,
        0.001_339_080_6,
        0.000_153_264_61,
    ];

    let rounder = x.filled(ROUNDER + EXPONENT_BIAS + shift);
    let biased_n = x.mul_add(slope, rounder);
    let r = x.mul_add(slope, rounder - biased_n);
    Scaled { fraction: polynomial(r, EXP2), power: biased_n.bits_shl(MANTISSA_BITS) }
}

/// The error function, within 1.5 ULP.
#[inline(always)]
pub fn erf<V: F32x16>(x: V) -> V {
    // A minimax fit of `erf(x) / x - 1` in `x^2`, for `x <= 1`.
    const NEAR_ZERO: [f32; 7] = [
        0.128_379_17,
        -0.376_126_26,
        0.112_835_79,
        -0.026_853_347,
        0.005_187_162,
        -0.000_799_785_3,
        7.806_903e-5,
    ];
    // A minimax fit of `log2(erfc(x)) / x`, for `1 <= x <= 4`.
    const SLOPE: [f32; 6] = [
        -1.628_046_2,
        -0.917_332_35,
        -0.151_622_53,
        0.032_873_407,
        -0.004_592_269,
        0.000_303_227_54,
    ];

    let one = x.filled(1.0);
    let magnitude = x.abs().at_most(x.filled(4.0));
    let near = polynomial(magnitude * magnitude, NEAR_ZERO).mul_add(magnitude, magnitude);
    let Scaled { fraction, power } = exp2_of_product(magnitude, polynomial(magnitude, SLOPE), 0.0);
    let far = (-fraction).mul_add(power, one);
    with_sign(V::select(magnitude.less(one), near, far), x)
}

/// `x/2 * (1 + erf(x / sqrt(2)))`, within 2.5 ULP.
///
/// For negative `x` the unit is that of `x/2`, the scale at which the formula's terms cancel: the
/// vanishing tail has a small absolute error, not a small relative one.
#[inline(always)]
pub fn gelu<V: F32x16>(x: V) -> V {
    // A minimax fit of `log2(erfc(-t / sqrt(2))) / t` for `-6 <= t <= 0`, weighted by erfc.
    const SLOPE: [f32; 8] = [
        1.151_106_1,
        -0.459_196_84,
        0.052_541_65,
        0.007_145_822,
        0.000_213_440_73,
        -0.000_148_677_31,
        -3.020_018_3e-5,
        -1.956_702e-6,
    ];
    // At this argument the fit reaches -126, so that the power of two is exactly zero.
    const FLOOR: f32 = -10.478;

    // With t = -|x|, gelu(x) = max(x, 0) + t/2 * erfc(-t / sqrt(2)).
    let negative_zero = x.filled(-0.0);
    let t = x.bits_or(negative_zero).at_least(x.filled(FLOOR));
    let Scaled { fraction, power } = exp2_of_product(t, polynomial(t, SLOPE), -1.0);
    (fraction * t).mul_add(power, x.at_least(negative_zero))
}
