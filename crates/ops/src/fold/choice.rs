//! The fold for each number type and reduction.

use std::convert::identity;

use bandwise_simd::Isa;

use super::vector::{Max, Min, Sum, SumOfSquares};
use super::{Fold, ScalarFold, Vectors};
use crate::Reduction;
use crate::number::{Arithmetic, square};

pub(crate) trait Folds: Arithmetic {
    /// Lends the fold of a reduction. That of a mean is the sum's. It takes signed integers as
    /// unsigned ones, so that they share the loops around it, and the folds that ignore the sign.
    fn with_fold(isa: Isa, reduction: Reduction, body: impl FnOnce(&dyn Fold<Self::Unsigned>)) {
        macro_rules! fold {
            ($is_common:literal, $identity:ident, $prepare:expr, $merge:expr) => {
                &ScalarFold::<_, _, _, $is_common> {
                    isa,
                    identity: Self::$identity.to_unsigned(),
                    prepare: $prepare,
                    merge: $merge,
                    divide: Self::Unsigned::over,
                }
            };
        }
        let fold: &dyn Fold<Self::Unsigned> = match reduction {
            Reduction::Sum | Reduction::Mean => fold!(true, ZERO, identity, Self::Unsigned::plus),
            Reduction::Max => fold!(true, LOWEST, identity, larger::<Self>),
            Reduction::Min => fold!(true, HIGHEST, identity, smaller::<Self>),
            Reduction::Product => fold!(false, ONE, identity, Self::Unsigned::times),
            Reduction::SumOfSquares => {
                fold!(false, ZERO, square::<Self::Unsigned>, Self::Unsigned::plus)
            }
        };
        body(fold);
    }
}

#[inline(always)]
fn larger<T: Arithmetic>(one: T::Unsigned, other: T::Unsigned) -> T::Unsigned {
    T::from_unsigned(one).larger(T::from_unsigned(other)).to_unsigned()
}

#[inline(always)]
fn smaller<T: Arithmetic>(one: T::Unsigned, other: T::Unsigned) -> T::Unsigned {
    T::from_unsigned(one).smaller(T::from_unsigned(other)).to_unsigned()
}

impl Folds for f32 {
    fn with_fold(isa: Isa, reduction: Reduction, body: impl FnOnce(&dyn Fold<Self>)) {
        let fold: &dyn Fold<Self> = match reduction {
            Reduction::Sum | Reduction::Mean => &Vectors(isa, Sum),
            Reduction::Max => &Vectors(isa, Max),
            Reduction::Min => &Vectors(isa, Min),
            Reduction::Product => &ScalarFold::<_, _, _> {
                isa,
                identity: 1.0,
                prepare: identity,
                merge: Self::times,
                divide: Self::over,
            },
            Reduction::SumOfSquares => &Vectors(isa, SumOfSquares),
        };
        body(fold);
    }
}

macro_rules! scalar_folds {
    ($($number:ty),*) => { $(impl Folds for $number {})* };
}
scalar_folds!(f64, i8, i16, i32, i64, u8, u16, u32, u64);
