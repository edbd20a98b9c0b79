//! The operations that reductions and pools fold with, and the one shape of every reduction.
//!
//! Elements are numbered in row-major order and cut into blocks of [`BLOCK`]. Within a block,
//! element `i` goes to lane `i % 16`, and each lane folds its elements in order. The lanes merge by
//! halves: lane `l` with `l + 8`, then `l + 4`, `l + 2` and `l + 1`. The blocks merge pairwise: a
//! range splits where [`split_point`] says.

mod choice;
mod scalar;
mod taps;
mod vector;

use std::ops::Range;

use bandwise_simd::LANES;

pub(crate) use choice::Folds;
pub(crate) use scalar::ScalarFold;
pub(crate) use taps::{Ahead, Taps, Windows};
pub(crate) use vector::{ExpSum, Greatest, SquaredDeviations, Sum, VectorFold, Vectors, fold_run};

/// A lane adds up no more than 16 elements in a row, as in NumPy's pairwise sum.
pub(crate) const BLOCK: usize = 16 * LANES;

/// An associative operation with its loops. Some measure each element from a *centre*, which
/// belongs to the output; the others ignore it.
pub(crate) trait Fold<T: Copy> {
    /// Folds `values` in the shape of a reduction.
    fn run(&self, values: &[T], centre: T) -> T;

    /// Replaces each of up to 16 centres by the fold of its run. The runs are equally long, from
    /// one element to one block.
    fn runs(&self, runs: &[&[T]], results: &mut [T]);

    /// Folds each window's taps in order.
    fn taps(&self, taps: &Taps<'_, T>);

    /// Joins two partial results.
    fn merge(&self, earlier: T, later: T) -> T;

    /// [`merge`](Self::merge) for each pair.
    fn merge_all(&self, earlier: &mut [T], later: &[T]) {
        for (earlier, &later) in earlier.iter_mut().zip(later) {
            *earlier = self.merge(*earlier, later);
        }
    }
}

/// The largest power of two below `len`, which is at least two.
#[inline]
pub(crate) fn split_point(len: usize) -> usize {
    1 << (len - 1).ilog2()
}

/// Splits `range` pairwise into leaves of at most `leaf_len`, a power of two, and merges them.
pub(crate) fn pairwise<T>(
    range: Range<usize>,
    leaf_len: usize,
    leaf: &mut dyn FnMut(Range<usize>) -> T,
    merge: &dyn Fn(T, T) -> T,
) -> T {
    if range.len() <= leaf_len {
        return leaf(range);
    }
    let middle = range.start + split_point(range.len());
    let earlier = pairwise(range.start..middle, leaf_len, leaf, merge);
    merge(earlier, pairwise(middle..range.end, leaf_len, leaf, merge))
}
