//! The fold for each number type and reduction.

use std::convert::identity;

use bandwise_simd::Isa;

use super::vector::{Max, Min, Product, Sum, SumOfSquares};
use super::{Fold, ScalarFold, Vectors};
use crate::Reduction;
use crate::number::Arithmetic;

pub(crate) trait Folds: Arithmetic {
    /// Lends the fold of a reduction. That of a mean is the sum's.
    fn with_fold(isa: Isa, reduction: Reduction, body: impl FnOnce(&dyn Fold<Self>)) {
        macro_rules! fold {
            ($identity:ident, $prepare:expr, $merge:ident) => {
                &ScalarFold {
                    isa,
                    identity: Self::$identity,
                    prepare: $prepare,
                    merge: Self::$merge,
                    divide: Self::over,
                }
            };
        }
        let fold: &dyn Fold<Self> = match reduction {
            Reduction::Sum | Reduction::Mean => fold!(ZERO, identity, plus),
            Reduction::Max => fold!(LOWEST, identity, larger),
            Reduction::Min => fold!(HIGHEST, identity, smaller),
            Reduction::Product => fold!(ONE, identity, times),
            Reduction::SumOfSquares => fold!(ZERO, |x: Self| x.times(x), plus),
        };
        body(fold);
    }
}

impl Folds for f32 {
    fn with_fold(isa: Isa, reduction: Reduction, body: impl FnOnce(&dyn Fold<Self>)) {
        let fold: &dyn Fold<Self> = match reduction {
            Reduction::Sum | Reduction::Mean => &Vectors(isa, Sum),
            Reduction::Max => &Vectors(isa, Max),
            Reduction::Min => &Vectors(isa, Min),
            Reduction::Product => &Vectors(isa, Product),
            Reduction::SumOfSquares => &Vectors(isa, SumOfSquares),
        };
        body(fold);
    }
}

macro_rules! scalar_folds {
    ($($number:ty),*) => { $(impl Folds for $number {})* };
}
scalar_folds!(f64, i8, i16, i32, i64, u8, u16, u32, u64);
