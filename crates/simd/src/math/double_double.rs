//! Double-double arithmetic, which holds a number as the sum of two `f64` for twice the precision.

use std::ops::{Add, Mul};

/// The number `high + low`, where `high` is the rounded value and `low` is what the rounding left.
#[derive(Clone, Copy)]
pub(super) struct DoubleDouble {
    pub(super) high: f64,
    pub(super) low: f64,
}

impl DoubleDouble {
    /// Adds two `f64` with no error, by Knuth's two-sum.
    pub(super) fn exact_sum(a: f64, b: f64) -> Self {
        let high = a + b;
        let b_in_sum = high - a;
        let a_in_sum = high - b_in_sum;
        Self { high, low: (a - a_in_sum) + (b - b_in_sum) }
    }
}

impl From<f64> for DoubleDouble {
    fn from(high: f64) -> Self {
        Self { high, low: 0.0 }
    }
}

impl Add for DoubleDouble {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let leading = Self::exact_sum(self.high, other.high);
        Self::exact_sum(leading.high, leading.low + (self.low + other.low))
    }
}

impl Mul for DoubleDouble {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let leading = self.high * other.high;
        let rounding_error = self.high.mul_add(other.high, -leading);
        let cross_terms = self.high * other.low + self.low * other.high;
        Self::exact_sum(leading, rounding_error + cross_terms)
    }
}
