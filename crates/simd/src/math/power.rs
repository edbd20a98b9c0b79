//! `x` to the power `y`, as `exp(y ln x)` worked in twice the precision of the result.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::{inverse_factorials, lane_by_lane, polynomial_f64};
use crate::F32x16;

/// `x^y`, within 0.51 ULP on sampled pairs, with the special cases of IEEE 754: `x^0` and `1^y`
/// are 1 even for NaN, and a negative `x` needs a whole `y`. `x^2` is exactly `x * x`.
#[inline(always)]
pub fn pow<V: F32x16>(x: V, y: V) -> V {
    let power = always_inline!(|x: f32, y: f32| {
        let (x, y) = (f64::from(x), f64::from(y));
        let (mantissa, exponent) = split(x.abs());
        let s = (mantissa - 1.0) / (mantissa + 1.0);
        let log = exponent * LN_2 + 2.0 * s * polynomial_f64(s * s, const { inverse_odds::<7>(1) });
        let product = (y * log).clamp(-128.0, 128.0);
        let n = (product * LOG2_E).round_ties_even();
        let fraction = polynomial_f64(product - n * LN_2, const { inverse_factorials::<10>(0, 1) });
        with_special_cases(x, y, fraction * two_to(n)) as f32
    });
    lane_by_lane(x, y, power)
}

/// [`pow`] for one pair of `f64`, within 1 ULP of the system's on sampled pairs.
#[must_use]
pub fn pow_f64(x: f64, y: f64) -> f64 {
    const LN_2_PAIR: Pair = Pair(LN_2, 2.319_046_813_846_299_6e-17);
    const THIRD: Pair = Pair(1.0 / 3.0, 1.0 / 3.0 / (1u64 << 54) as f64);

    let boost = if x.is_subnormal() { 64.0 } else { 0.0 };
    let (mantissa, exponent) = split(x.abs() * two_to(boost));
    // ln m = 2 s (1 + s^2/3 + s^4/5 + ...), with s = (m - 1) / (m + 1).
    let (above, below) = (mantissa - 1.0, Pair::sum(mantissa, 1.0));
    let rough = above / below.0;
    let s = Pair(rough, (rough.mul_add(-below.0, above) - rough * below.1) / below.0);
    let square = s.times(s);
    let tail = square.0 * polynomial_f64(square.0, const { inverse_odds::<11>(5) });
    let half_log = s.plus(s.times(square).times(THIRD.plus(Pair(tail, 0.0))));
    let log = LN_2_PAIR.times(Pair(exponent - boost, 0.0)).plus(half_log.plus(half_log));

    let out_of_range = (y * log.0).abs() > 750.0;
    let product =
        if out_of_range { Pair(750f64.copysign(y * log.0), 0.0) } else { log.times(Pair(y, 0.0)) };
    let n = (product.0 * LOG2_E).round_ties_even();
    let r = product.plus(LN_2_PAIR.times(Pair(-n, 0.0)));
    let curve = r.0 * r.0 * polynomial_f64(r.0, const { inverse_factorials::<13>(2, 1) });
    let fraction = Pair::sum(1.0, r.0).plus(Pair(r.1.mul_add(r.0, r.1) + curve, 0.0)).0;
    let half = (n * 0.5).floor();
    with_special_cases(x, y, fraction * two_to(half) * two_to(n - half))
}

/// `x^y`, given `|x|^y` as worked out for a finite `x` that is not zero.
#[inline(always)]
fn with_special_cases(x: f64, y: f64, size: f64) -> f64 {
    let (zero, infinite) = (x == 0.0, x.abs() == f64::INFINITY);
    let limit = if zero == (y < 0.0) { f64::INFINITY } else { 0.0 };
    let size = if zero | infinite { limit } else { size };
    let size = if x.abs() == 1.0 { 1.0 } else { size };
    let whole = y.round_ties_even() == y;
    let odd = whole & ((y * 0.5).round_ties_even() != y * 0.5);
    let signed = if odd { size.copysign(x) } else { size };
    let undefined = x.is_nan() | y.is_nan() | ((x < 0.0) & !infinite & !whole);
    let result = if undefined { f64::NAN } else { signed };
    let result = if y == 2.0 { x * x } else { result };
    if (y == 0.0) | (x == 1.0) { 1.0 } else { result }
}

/// A normal, positive `x` as a mantissa between `sqrt(1/2)` and `sqrt(2)`, and a power of two.
#[inline(always)]
fn split(x: f64) -> (f64, f64) {
    let exponent = x.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()).cast_signed() >> 52;
    let mantissa = x.to_bits().wrapping_sub((exponent << 52).cast_unsigned());
    (f64::from_bits(mantissa), f64::from(exponent as i32))
}

/// `2^n` for a whole `n` in the normal range.
#[inline(always)]
fn two_to(n: f64) -> f64 {
    const ROUNDER: f64 = ((3u64 << 51) + 1023) as f64;
    f64::from_bits((n + ROUNDER).to_bits() << 52)
}

/// `1 / first, 1 / (first + 2), ...`
const fn inverse_odds<const N: usize>(first: usize) -> [f64; N] {
    let mut terms = [0.0; N];
    let mut index = 0;
    while index < N {
        terms[index] = 1.0 / (first + 2 * index) as f64;
        index += 1;
    }
    terms
}

/// A number held as a rounded value and what the rounding left.
#[derive(Clone, Copy)]
struct Pair(f64, f64);

impl Pair {
    /// `a + b`, exactly.
    fn sum(a: f64, b: f64) -> Self {
        let sum = a + b;
        let from_b = sum - a;
        Self(sum, (a - (sum - from_b)) + (b - from_b))
    }

    fn plus(self, other: Self) -> Self {
        let leading = Self::sum(self.0, other.0);
        Self::sum(leading.0, leading.1 + (self.1 + other.1))
    }

    fn times(self, other: Self) -> Self {
        let leading = self.0 * other.0;
        let rest = self.0.mul_add(other.0, -leading) + (self.0 * other.1 + self.1 * other.0);
        Self::sum(leading, rest)
    }
}
