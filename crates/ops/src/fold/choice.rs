//! The choice of a fold for each type of number and each reduction.

use std::convert::identity;

use bandwise_simd::Isa;

use super::Fold;
use super::operations::{Max, Min, Sum, SumOfSquares};
use super::scalar::ScalarFold;
use super::vector::VectorFold;
use crate::number::Arithmetic;
use crate::reduction::Reduction;

/// A number that has a [`Fold`] for every [`Reduction`].
pub(crate) trait Folds: Arithmetic {
    /// Calls `body` with the fold of a reduction. A mean has the fold of a sum.
    ///
    /// The fold takes signed integers as unsigned ones. Signed and unsigned integers thus share the
    /// loops that call the fold. Where the sign makes no difference, as in a sum, they share the
    /// fold too.
    fn with_fold(isa: Isa, reduction: Reduction, body: impl FnOnce(&dyn Fold<Self::Unsigned>)) {
        let zero = Self::ZERO.to_unsigned();
        let one = Self::ONE.to_unsigned();
        let lowest = Self::LOWEST.to_unsigned();
        let highest = Self::HIGHEST.to_unsigned();
        let plus = Self::Unsigned::plus;
        let divide = Self::Unsigned::divided_by;

        let fold: &dyn Fold<Self::Unsigned> = match reduction {
            Reduction::Sum | Reduction::Mean => {
                &ScalarFold::new(isa, zero, identity, plus).with_division(divide).common()
            }
            Reduction::Max => &ScalarFold::new(isa, lowest, identity, larger::<Self>).common(),
            Reduction::Min => &ScalarFold::new(isa, highest, identity, smaller::<Self>).common(),
            Reduction::Product => &ScalarFold::new(isa, one, identity, Self::Unsigned::times),
            Reduction::SumOfSquares => &ScalarFold::new(isa, zero, Self::Unsigned::squared, plus),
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

impl Folds for f32 {
    fn with_fold(isa: Isa, reduction: Reduction, body: impl FnOnce(&dyn Fold<Self>)) {
        let fold: &dyn Fold<Self> = match reduction {
            Reduction::Sum | Reduction::Mean => &VectorFold::<Sum>::new(isa),
            Reduction::Max => &VectorFold::<Max>::new(isa),
            Reduction::Min => &VectorFold::<Min>::new(isa),
            Reduction::Product => &ScalarFold::new(isa, 1.0, identity, Self::times),
            Reduction::SumOfSquares => &VectorFold::<SumOfSquares>::new(isa),
        };
        body(fold);
    }
}

/// The larger of two numbers of type `T`, which are held as unsigned ones.
#[inline(always)]
fn larger<T: Arithmetic>(one: T::Unsigned, other: T::Unsigned) -> T::Unsigned {
    T::from_unsigned(one).larger(T::from_unsigned(other)).to_unsigned()
}

/// The smaller of two numbers of type `T`, which are held as unsigned ones.
#[inline(always)]
fn smaller<T: Arithmetic>(one: T::Unsigned, other: T::Unsigned) -> T::Unsigned {
    T::from_unsigned(one).smaller(T::from_unsigned(other)).to_unsigned()
}
