//! `x` to the power `y`, as `exp(y ln x)` worked in twice the precision of the result.
//!
//! The logarithm of a mantissa `m` near one comes from the series
//! `ln m = 2 s (1 + s^2/3 + s^4/5 + ...)`, where `s = (m - 1) / (m + 1)`. The exponential writes
//! its argument as `n ln 2 + r`, and takes `e^r` from its Taylor series.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::double_double::DoubleDouble;
use super::{inverse_factorials, lane_by_lane, polynomial_f64};
use crate::F32x16;

/// The number of bits below an `f64`'s exponent field.
const F64_MANTISSA_BITS: u32 = 52;
/// What an `f64`'s exponent field holds for `2^0`.
const F64_EXPONENT_BIAS: u64 = 1023;

const PRECISE_LN_2: DoubleDouble = DoubleDouble { high: LN_2, low: 2.319_046_813_846_299_6e-17 };

/// `x^y`, within 0.51 ULP on sampled pairs, with the special cases of IEEE 754: `x^0` and `1^y`
/// are 1 even for NaN, and a negative `x` needs a whole `y`. `x^2` is exactly `x * x`.
#[inline(always)]
#[allow(clippy::redundant_closure, reason = "a function passed by name might not be inlined")]
pub fn pow<V: F32x16>(x: V, y: V) -> V {
    lane_by_lane(
        x,
        y,
        #[inline(always)]
        |x, y| pow_f32(x, y),
    )
}

/// Computes one lane of [`pow`], in `f64`.
#[inline(always)]
fn pow_f32(x: f32, y: f32) -> f32 {
    const LOG_SERIES: [f64; 7] = inverse_odds(1);
    const EXP_SERIES: [f64; 10] = inverse_factorials(0, 1);
    // The exponential of anything larger in size is zero or infinity as an `f32`.
    const MAX_LOG: f64 = 128.0;

    let x = f64::from(x);
    let y = f64::from(y);

    let Split { mantissa, exponent } = split(x.abs());
    let s = (mantissa - 1.0) / (mantissa + 1.0);
    let log_x = exponent * LN_2 + 2.0 * s * polynomial_f64(s * s, LOG_SERIES);

    let log_result = (y * log_x).clamp(-MAX_LOG, MAX_LOG);
    let n = (log_result * LOG2_E).round_ties_even();
    let exp_r = polynomial_f64(log_result - n * LN_2, EXP_SERIES);
    with_special_cases(x, y, exp_r * two_to(n)) as f32
}

/// `x^y` for one pair of `f64`, within 1 ULP of the system's on sampled pairs. The special cases
/// are those of [`pow`].
#[must_use]
pub fn pow_f64(x: f64, y: f64) -> f64 {
    // The exponential of anything larger in size is zero or infinity.
    const MAX_LOG: f64 = 750.0;

    let log_x = precise_log(x.abs());
    let rough_log_result = y * log_x.high;
    let log_result = if rough_log_result.abs() > MAX_LOG {
        DoubleDouble::from(MAX_LOG.copysign(rough_log_result))
    } else {
        log_x * DoubleDouble::from(y)
    };
    with_special_cases(x, y, precise_exp(log_result))
}

/// The natural logarithm of a finite, positive `x`, in twice its precision.
fn precise_log(x: f64) -> DoubleDouble {
    const THIRD: DoubleDouble =
        DoubleDouble { high: 1.0 / 3.0, low: 1.0 / 3.0 / (1u64 << 54) as f64 };
    // The terms from `s^4/5` on are small enough for a plain `f64`.
    const SERIES_TAIL: [f64; 11] = inverse_odds(5);

    // A subnormal number is first scaled into the normal range.
    let scaling = if x.is_subnormal() { 64.0 } else { 0.0 };
    let Split { mantissa, exponent } = split(x * two_to(scaling));

    // The remainder of the division gives the low half of `s`.
    let numerator = mantissa - 1.0;
    let denominator = DoubleDouble::exact_sum(mantissa, 1.0);
    let quotient = numerator / denominator.high;
    let remainder = quotient.mul_add(-denominator.high, numerator) - quotient * denominator.low;
    let s = DoubleDouble { high: quotient, low: remainder / denominator.high };

    let s_squared = s * s;
    let tail = s_squared.high * polynomial_f64(s_squared.high, SERIES_TAIL);
    let half_log = s + s * s_squared * (THIRD + DoubleDouble::from(tail));
    PRECISE_LN_2 * DoubleDouble::from(exponent - scaling) + (half_log + half_log)
}

/// `e^x`, rounded to an `f64`, for an `x` of at most 750 in size.
fn precise_exp(x: DoubleDouble) -> f64 {
    // The terms from `r^2/2` on are small enough for a plain `f64`.
    const SERIES_TAIL: [f64; 13] = inverse_factorials(2, 1);

    let n = (x.high * LOG2_E).round_ties_even();
    let r = x + PRECISE_LN_2 * DoubleDouble::from(-n);

    let tail = r.high * r.high * polynomial_f64(r.high, SERIES_TAIL);
    let small_terms = r.low.mul_add(r.high, r.low) + tail;
    let exp_r = DoubleDouble::exact_sum(1.0, r.high) + DoubleDouble::from(small_terms);

    // 2^n may be out of range, so it is applied in two halves.
    let half_n = (n * 0.5).floor();
    exp_r.high * two_to(half_n) * two_to(n - half_n)
}

/// Completes `x^y`, given the `magnitude` that `|x|^y` has if `x` is finite and not zero.
///
/// Each rule overrides those before it. There are no early returns, and `|` and `&` stand in for
/// `||` and `&&`, so that the function has no branches and [`pow`] is vectorised.
#[inline(always)]
fn with_special_cases(x: f64, y: f64, magnitude: f64) -> f64 {
    let x_is_zero = x == 0.0;
    let x_is_infinite = x.abs() == f64::INFINITY;

    // Zero to a negative power is infinite, and so is infinity to a positive one.
    let limit = if x_is_zero == (y < 0.0) { f64::INFINITY } else { 0.0 };
    let magnitude = if x_is_zero | x_is_infinite { limit } else { magnitude };
    let magnitude = if x.abs() == 1.0 { 1.0 } else { magnitude };

    let y_is_whole = y.round_ties_even() == y;
    let y_is_odd = y_is_whole & ((y * 0.5).round_ties_even() != y * 0.5);
    let result = if y_is_odd { magnitude.copysign(x) } else { magnitude };

    let is_undefined = x.is_nan() | y.is_nan() | ((x < 0.0) & !x_is_infinite & !y_is_whole);
    let result = if is_undefined { f64::NAN } else { result };
    let result = if y == 2.0 { x * x } else { result };
    if (y == 0.0) | (x == 1.0) { 1.0 } else { result }
}

/// The number `mantissa * 2^exponent`.
struct Split {
    /// A factor between `sqrt(1/2)` and `sqrt(2)`.
    mantissa: f64,
    /// A whole number.
    exponent: f64,
}

/// Splits a normal, positive `x` into a mantissa near one and a power of two.
#[inline(always)]
fn split(x: f64) -> Split {
    let above_lowest_mantissa = x.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits());
    let exponent = above_lowest_mantissa.cast_signed() >> F64_MANTISSA_BITS;
    let mantissa_bits = x.to_bits().wrapping_sub((exponent << F64_MANTISSA_BITS).cast_unsigned());
    Split { mantissa: f64::from_bits(mantissa_bits), exponent: f64::from(exponent as i32) }
}

/// `2^n` for a whole `n` in the normal range.
#[inline(always)]
fn two_to(n: f64) -> f64 {
    // Floats near 1.5 * 2^52 are 1 apart, so the sum's low bits hold the biased exponent.
    const ROUNDER: f64 = ((3 << (F64_MANTISSA_BITS - 1)) + F64_EXPONENT_BIAS) as f64;
    f64::from_bits((n + ROUNDER).to_bits() << F64_MANTISSA_BITS)
}

/// The coefficients `1 / first, 1 / (first + 2), ...` of the logarithm's series.
const fn inverse_odds<const N: usize>(first: usize) -> [f64; N] {
    let mut terms = [0.0; N];
    let mut index = 0;
    while index < N {
        terms[index] = 1.0 / (first + 2 * index) as f64;
        index += 1;
    }
    terms
}
