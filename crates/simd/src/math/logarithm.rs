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
    let (zero, infinity) = (x.filled(0.0), x.filled(f32::INFINITY));
    // The bits of a subnormal number, read as an integer, are the number times 2^149.
    let subnormal = x.less(x.filled(f32::MIN_POSITIVE));
    let normal = V::select(subnormal, x.bits_to_float(), x);
    let exponent = normal.bits_sub(x.filled(FRAC_1_SQRT_2)).bits_sar(MANTISSA_BITS);
    let f = normal.bits_sub(exponent.bits_shl(MANTISSA_BITS)) - x.filled(1.0);
    let n = exponent.bits_to_float() - V::select(subnormal, x.filled(149.0), zero);
    let small = (polynomial(f, CURVE) * f).mul_add(f, n * x.filled(LN_2_REST));
    let result = n.mul_add(x.filled(LN_2), f + small);

    let not_positive = V::select(x.equal(zero), -infinity, x.filled(f32::NAN));
    V::select(zero.less(x), V::select(x.less(infinity), result, x), not_positive)
}

/// `ln(1 + e^x)`, within 2.5 ULP. Below `x = -87.6` the true result is subnormal, and this
/// gives zero.
#[inline(always)]
pub fn softplus<V: F32x16>(x: V) -> V {
    // A minimax fit of `(ln(1 + e) - e) / e^2` for `0 <= e <= 1`.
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
    // Past 32 the correction is lost in x, and would only risk being subnormal.
    let e = exp_of_negative(x.at_most(x.filled(32.0)).bits_or(x.filled(-0.0)));
    x.at_least(x.filled(0.0)) + (polynomial(e, CURVE) * e).mul_add(e, e)
}
