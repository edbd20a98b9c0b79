//! The fold for each number type and reduction.

use std::convert::identity;

use bandwise_simd::Isa;

use super::vector::{Max, Min, Product, Sum, SumOfSquares};
use super::{Fold, ScalarFold, Vectors};
use crate::Reduction;
use crate::number::Arithmetic;

pub(crate) trait Folds: Arithmetic {
    /// Lends the fold of a reduction. That of a mean is the sum's.
    fn with_fold(_: Isa, reduction: Reduction, body: impl FnOnce(&dyn Fold<Self>)) {
        macro_rules! fold {
            ($identity:ident, $prepare:expr, $merge:ident) => {
                &ScalarFold {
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
            Reduction::SumOfSquares => fold!(ZERO, square, plus),
        };
        body(fold);
    }
}

fn square<T: Arithmetic>(value: T) -> T {
    value.times(value)
}

impl Folds for f32 {
    fn with_fold(isa: Isa, reduction: Reduction, body: impl FnOnce(&dyn Fold<Self>)) {
        let fold: &dyn Fold<Self> = match reduction {
            Reduction::Sum | Reduction::Mean => &Vectors::new(isa, Sum),
            Reduction::Max => &Vectors::new(isa, Max),
            Reduction::Min => &Vectors::new(isa, Min),
            Reduction::Product => &Vectors::new(isa, Product),
            Reduction::SumOfSquares => &Vectors::new(isa, SumOfSquares),
        };
        body(fold);
    }
}

impl Folds for f64 {}
impl Folds for i8 {}
impl Folds for i16 {}
impl Folds for i32 {}
impl Folds for i64 {}
impl Folds for u8 {}
impl Folds for u16 {}
impl Folds for u32 {}
impl Folds for u64 {}
