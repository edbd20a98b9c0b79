//! The operations that vectors of `f32` are folded with.

use bandwise_simd::{F32x16, math};

use crate::number::Arithmetic;

/// An associative operation on vectors of `f32`. Unless it says otherwise, it is a kind of sum.
pub(crate) trait VectorOperation {
    /// The value that leaves a partial result unchanged when the two are merged.
    ///
    /// Adding `0.0` would change `-0.0`. But a partial sum starts from `0.0`, so it is not `-0.0`.
    const IDENTITY: f32 = 0.0;
    /// Whether [`step`](Self::step) uses its centre.
    const IS_CENTRED: bool = false;
    /// Whether the result is one of the elements, so that a fold can start from the first.
    const SELECTS_AN_ELEMENT: bool = false;
    /// Whether max pooling or average pooling uses the operation. If so, its loops over taps also
    /// get prefetches, and a special loop for a stride of two.
    const IS_FOR_POOLS: bool = false;

    /// Folds one more element into each lane's partial result.
    fn step<V: F32x16>(result: V, value: V, centre: V) -> V;

    /// Merges two vectors of partial results.
    #[inline(always)]
    fn merge<V: F32x16>(earlier: V, later: V) -> V {
        earlier + later
    }

    /// Merges two single partial results, to the bits that [`merge`](Self::merge) gives.
    #[inline(always)]
    fn merge_scalars(earlier: f32, later: f32) -> f32 {
        earlier + later
    }
}

/// The sum of `x`.
pub(crate) struct Sum;

impl VectorOperation for Sum {
    const IS_FOR_POOLS: bool = true;

    #[inline(always)]
    fn step<V: F32x16>(sum: V, x: V, _: V) -> V {
        sum + x
    }
}

/// The sum of `x²`.
pub(crate) struct SumOfSquares;

impl VectorOperation for SumOfSquares {
    #[inline(always)]
    fn step<V: F32x16>(sum: V, x: V, _: V) -> V {
        x.mul_add(x, sum)
    }
}

/// The sum of `(x - centre)²`.
pub(crate) struct SquaredDeviations;

impl VectorOperation for SquaredDeviations {
    const IS_CENTRED: bool = true;

    #[inline(always)]
    fn step<V: F32x16>(sum: V, x: V, mean: V) -> V {
        let deviation = x - mean;
        deviation.mul_add(deviation, sum)
    }
}

/// The sum of `e^(x - centre)`, where no `x` is above the centre.
pub(crate) struct ExpSum;

impl VectorOperation for ExpSum {
    const IS_CENTRED: bool = true;

    #[inline(always)]
    fn step<V: F32x16>(sum: V, x: V, largest: V) -> V {
        sum + math::exp_of_negative(x - largest)
    }
}

/// The largest element. NaN wins, and `0.0` is above `-0.0`.
pub(crate) struct Max;

impl VectorOperation for Max {
    const IDENTITY: f32 = f32::NEG_INFINITY;
    const SELECTS_AN_ELEMENT: bool = true;
    const IS_FOR_POOLS: bool = true;

    #[inline(always)]
    fn step<V: F32x16>(largest: V, x: V, _: V) -> V {
        largest.maximum(x)
    }

    #[inline(always)]
    fn merge<V: F32x16>(earlier: V, later: V) -> V {
        earlier.maximum(later)
    }

    #[inline(always)]
    fn merge_scalars(earlier: f32, later: f32) -> f32 {
        earlier.larger(later)
    }
}

/// The smallest element. NaN wins, and `-0.0` is below `0.0`.
pub(crate) struct Min;

impl VectorOperation for Min {
    const IDENTITY: f32 = f32::INFINITY;
    const SELECTS_AN_ELEMENT: bool = true;

    #[inline(always)]
    fn step<V: F32x16>(smallest: V, x: V, _: V) -> V {
        smallest.minimum(x)
    }

    #[inline(always)]
    fn merge<V: F32x16>(earlier: V, later: V) -> V {
        earlier.minimum(later)
    }

    #[inline(always)]
    fn merge_scalars(earlier: f32, later: f32) -> f32 {
        earlier.smaller(later)
    }
}

/// A cheaper [`Max`], which ignores NaN and may give either zero where both occur.
///
/// `at_least` keeps its receiver if the other operand is NaN, and a fold starts from minus
/// infinity. So a partial result is never NaN, and `merge_scalars` differs from `merge` only in the
/// sign of a zero.
pub(crate) struct FastMax;

impl VectorOperation for FastMax {
    const IDENTITY: f32 = f32::NEG_INFINITY;

    #[inline(always)]
    fn step<V: F32x16>(largest: V, x: V, _: V) -> V {
        largest.at_least(x)
    }

    #[inline(always)]
    fn merge<V: F32x16>(earlier: V, later: V) -> V {
        earlier.at_least(later)
    }

    #[inline(always)]
    fn merge_scalars(earlier: f32, later: f32) -> f32 {
        earlier.larger(later)
    }
}
