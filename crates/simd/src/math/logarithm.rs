//! The natural logarithm, and softplus.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2};

use super::exponential::LN_2_REST;
use super::{MANTISSA_BITS, exp_of_negative, polynomial};
use crate::F32x16;

/// The natural logarithm, within 1.5 ULP. Zero gives minus infinity, and a negative number NaN.
#[inline(always)]
pub fn log<V: F32x16>(x: V) -> V {
    // A minimax fit of `(ln(1 + f) - f) / f^2` for `1 + f` between `sqrt(1/2)` and `sqrt(2)`.
    const CURVE: [f32; 9] = [
        -0.499_999_88,
        0.333_333_22,
        -0.250_016_1,
        0.200_022_25,
        -0.166_085_99,
        0.141_762_27,
        -0.132_414_04,
        0.129_423_11,
        -0.076_742_54,
    ];
    // The bits of a subnormal number, read as an integer, are the number times 2^149.
    const SUBNORMAL_SHIFT: f32 = 149.0;

    let zero = x.filled(0.0);
    let infinity = x.filled(f32::INFINITY);
    let is_subnormal = x.less(x.filled(f32::MIN_POSITIVE));
    let normal = V::select(is_subnormal, x.bits_to_float(), x);

    // Write x as 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    let exponent = normal.bits_sub(x.filled(FRAC_1_SQRT_2)).bits_sar(MANTISSA_BITS);
    let f = normal.bits_sub(exponent.bits_shl(MANTISSA_BITS)) - x.filled(1.0);
    let n = exponent.bits_to_float() - V::select(is_subnormal, x.filled(SUBNORMAL_SHIFT), zero);

    // Then ln x = n ln 2 + f + f^2 CURVE(f). The small terms are added first.
    let small_terms = (polynomial(f, CURVE) * f).mul_add(f, n * x.filled(LN_2_REST));
    let finite = n.mul_add(x.filled(LN_2), f + small_terms);

    let if_not_positive = V::select(x.equal(zero), -infinity, x.filled(f32::NAN));
    let if_positive = V::select(x.less(infinity), finite, x);
    V::select(zero.less(x), if_positive, if_not_positive)
}

/// `ln(1 + e^x)`, within 2.5 ULP. Below `x = -87.6` the true result is subnormal, and this
/// gives zero.
#[inline(always)]
pub fn softplus<V: F32x16>(x: V) -> V {
    // A minimax fit of `(ln(1 + t) - t) / t^2` for `0 <= t <= 1`.
    const CURVE: [f32; 9] = [
        -0.499_999_3,
        0.333_304_67,
        -0.249_580_74,
        0.196_924_9,
        -0.153_462_6,
        0.106_638_69,
        -0.057_488_006,
        0.020_104_5,
        -0.003_294_917,
    ];

    // With t = e^-|x|, the result is max(x, 0) + ln(1 + t). Past 32 the second term is lost in x,
    // and would only risk being subnormal.
    let clamped = x.at_most(x.filled(32.0));
    let sign_bit = x.filled(-0.0);
    let minus_magnitude = clamped.bits_or(sign_bit);
    let t = exp_of_negative(minus_magnitude);
    x.at_least(x.filled(0.0)) + (polynomial(t, CURVE) * t).mul_add(t, t)
}
