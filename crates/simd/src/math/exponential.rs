//! `exp` and the functions that are built on it.
//!
//! Each writes its argument as `n ln 2 + r` for a whole `n` and a small `r`, so that
//! `e^x = 2^n * e^r`. A polynomial gives `e^r`, and shifting `n` into the exponent field gives
//! `2^n`.

use std::f32::consts::{LN_2, LOG2_E};

use super::{EXPONENT_BIAS, MANTISSA_BITS, ROUNDER, polynomial, with_sign};
use crate::F32x16;

/// What `LN_2` lacks of the true `ln 2`.
pub(super) const LN_2_REST: f32 = -1.904_654_2e-9;

/// A minimax fit of `exp` on `|r| <= ln 2 / 2`.
const EXP: [f32; 7] =
    [1.0, 1.0, 0.499_999_94, 0.166_665_21, 0.041_668_266, 0.008_368_676, 0.001_382_074_4];

/// A minimax fit of `exp(-r)` on `|r| <= ln 2 / 2`.
const EXP_NEGATED: [f32; 7] = [EXP[0], -EXP[1], EXP[2], -EXP[3], EXP[4], -EXP[5], EXP[6]];

/// An argument after [`reduce`].
struct Reduced<V> {
    /// The remainder, which is at most `ln 2 / 2` in size.
    r: V,
    /// A vector whose low bits hold the integer `n + bias`.
    biased_n: V,
}

/// Writes `sign * x` as `n ln 2 + sign * r`. The sign is folded into constants, so `exp(-x)` costs
/// no more than `exp(x)`.
#[inline(always)]
fn reduce<V: F32x16>(x: V, sign: f32, bias: f32) -> Reduced<V> {
    let rounder = x.filled(ROUNDER + bias);
    let biased_n = x.mul_add(x.filled(sign * LOG2_E), rounder);
    let n = biased_n - rounder;
    let rough_r = n.mul_add(x.filled(-sign * LN_2), x);
    let r = n.mul_add(x.filled(-sign * LN_2_REST), rough_r);
    Reduced { r, biased_n }
}

/// `e^x`, within 1.5 ULP, subnormal results included.
#[inline(always)]
pub fn exp<V: F32x16>(x: V) -> V {
    // Beyond these bounds the result is already zero or infinity.
    let x = x.at_least(x.filled(-104.0)).at_most(x.filled(89.0));
    let Reduced { r, biased_n } = reduce(x, 1.0, 2.0 * EXPONENT_BIAS);
    // 2^n is out of range at both ends, so it is applied in two halves.
    let half = biased_n.bits_sar(1);
    let rest = biased_n.bits_sub(half);
    polynomial(r, EXP) * half.bits_shl(MANTISSA_BITS) * rest.bits_shl(MANTISSA_BITS)
}

/// A cheaper [`exp`] for `x <= 0`, as softmax needs it. The bits are the same down to
/// `x = -87.6`, where the result is subnormal already; from -87.7 on it is zero.
#[inline(always)]
pub fn exp_of_negative<V: F32x16>(x: V) -> V {
    let Reduced { r, biased_n } = reduce(x.at_least(x.filled(-88.0)), 1.0, EXPONENT_BIAS);
    polynomial(r, EXP) * biased_n.bits_shl(MANTISSA_BITS)
}

/// At this argument the power of two in [`one_plus_exp_of_minus`] is exactly infinity.
const SIGMOID_FLOOR: f32 = -88.5;

/// `1 + e^-x` for `x >= SIGMOID_FLOOR`. No intermediate is subnormal.
#[inline(always)]
fn one_plus_exp_of_minus<V: F32x16>(x: V) -> V {
    // Past 32, `e^-x` is lost beside the one, and would only risk being subnormal.
    let Reduced { r, biased_n } = reduce(x.at_most(x.filled(32.0)), -1.0, EXPONENT_BIAS);
    polynomial(r, EXP_NEGATED).mul_add(biased_n.bits_shl(MANTISSA_BITS), x.filled(1.0))
}

/// `1 / (1 + e^-x)`, within 3.0 ULP. Below `x = -88.3` the true result is subnormal, and
/// this gives zero.
#[inline(always)]
pub fn sigmoid<V: F32x16>(x: V) -> V {
    x.filled(1.0) / one_plus_exp_of_minus(x.at_least(x.filled(SIGMOID_FLOOR)))
}

/// `x * sigmoid(x)`, within 4.0 ULP. Below `x = -88.3` the true result is under `4e-37` in
/// size, and this gives zero.
#[inline(always)]
pub fn silu<V: F32x16>(x: V) -> V {
    let x = x.at_least(x.filled(SIGMOID_FLOOR));
    x / one_plus_exp_of_minus(x)
}

/// `x/2 * (1 + tanh(sqrt(2/pi) * (x + 0.044715 x^3)))`, within 3.0 ULP. For negative `x`
/// the unit is that of `x/2`, as in [`gelu`](super::gelu).
#[inline(always)]
pub fn gelu_tanh<V: F32x16>(x: V) -> V {
    // Since (1 + tanh(u)) / 2 = sigmoid(2u), these are the coefficients of 2u.
    const LINEAR: f64 = 1.595_769_121_605_730_8;
    const CUBIC: f64 = LINEAR * 0.044_715;

    let x = x.at_least(x.filled(-11.0));
    let inner = x * polynomial(x * x, [LINEAR as f32, CUBIC as f32]);
    x / one_plus_exp_of_minus(inner.at_least(x.filled(SIGMOID_FLOOR)))
}

/// The hyperbolic tangent, within 1.5 ULP.
#[inline(always)]
pub fn tanh<V: F32x16>(x: V) -> V {
    // A minimax fit of `x^3 / (x - tanh(x))` in `x^2`, for `x <= 1`.
    const NEAR_DIVISOR: [f32; 4] = [3.0, 1.199_996_8, -0.005_698_63, 0.000_229_897_98];
    // A minimax fit of `2^f` on `|f| <= 1/2`. Little of its error reaches the result, so it is
    // shorter than `EXP`.
    #[allow(clippy::approx_constant, reason = "the fitted slope is not exactly ln 2")]
    const EXP2: [f32; 6] =
        [1.0, 0.693_147, 0.240_222_47, 0.055_507_112, 0.009_671_296, 0.001_326_943_2];

    // With a = min(|x|, 1), the result's magnitude is a - a^3 / divisor. Below 1 the divisor is a
    // polynomial, and from there on it is (1 + e^2x) / 2. So one division serves both ranges.
    let magnitude = x.abs().at_most(x.filled(10.0));
    let a = magnitude.at_most(x.filled(1.0));
    let square = a * a;
    let near_divisor = polynomial(square, NEAR_DIVISOR);

    // e^2x = 2^n * 2^f for a whole n. A bias that is one too small halves the power of two.
    let to_exponent = x.filled(2.0 * LOG2_E);
    let rounder = x.filled(ROUNDER + EXPONENT_BIAS - 1.0);
    let biased_n = magnitude.mul_add(to_exponent, rounder);
    let f = magnitude.mul_add(to_exponent, rounder - biased_n);
    let far_divisor = polynomial(f, EXP2).mul_add(biased_n.bits_shl(MANTISSA_BITS), x.filled(0.5));

    let divisor = V::select(magnitude.less(x.filled(1.0)), near_divisor, far_divisor);
    with_sign((-a).mul_add(square / divisor, a), x)
}

/// `x * tanh(softplus(x))`, within 5.0 ULP. Below `x = -87.6` the true result is under `8e-37`
/// in size, and this gives zero.
#[inline(always)]
pub fn mish<V: F32x16>(x: V) -> V {
    let x = x.at_least(x.filled(-88.0));
    let capped = x.at_most(x.filled(20.0));
    let Reduced { r, biased_n } = reduce(capped, 1.0, EXPONENT_BIAS);
    let two = x.filled(2.0);

    // With e = e^x and d = e (e + 2) + 2, the tangent is e (e + 2) / d. For a positive x it is more
    // accurately 1 - 2 / d, which makes the result x + x * (-2 / d).
    let e = polynomial(r, EXP) * biased_n.bits_shl(MANTISSA_BITS);
    let denominator = e.mul_add(e + two, two);
    let is_negative = x.less_or_equal(x.filled(0.0));
    let ratio = V::select(is_negative, e.mul_add(e, e + e), -two) / denominator;
    capped.mul_add(ratio, V::select(is_negative, x.filled(-0.0), x))
}

/// `x` if it is not negative, else `alpha * (e^x - 1)`; within 1.5 ULP for `alpha = 1`.
#[inline(always)]
pub fn elu<V: F32x16>(x: V, alpha: f32) -> V {
    // A minimax fit of `(e^r - 1 - r) / r^2`, weighted for the relative error of `e^r - 1`.
    const CURVE: [f32; 5] =
        [0.499_999_97, 0.166_665_46, 0.041_667_435, 0.008_366_259, 0.001_387_064_6];

    let zero = x.filled(0.0);
    let clamped = x.at_least(x.filled(-32.0)).at_most(zero);
    let Reduced { r, biased_n } = reduce(clamped, 1.0, EXPONENT_BIAS);
    let power = biased_n.bits_shl(MANTISSA_BITS);

    // e^x - 1 = (e^r - 1) 2^n + (2^n - 1), in which nothing cancels near zero.
    let exp_r_minus_one = (polynomial(r, CURVE) * r).mul_add(r, r);
    let negative_side = exp_r_minus_one.mul_add(power, power - x.filled(1.0)) * x.filled(alpha);
    V::select(x.less(zero), negative_side, x)
}
