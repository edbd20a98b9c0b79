//! The operations that reductions and pools fold with, and the fixed order of every reduction.
//!
//! The order of a reduction's operations depends only on the number of its elements, which is why
//! its bits are the same for all strides, instruction sets and numbers of threads:
//!
//! 1. The elements are numbered in row-major order and cut into blocks of [`BLOCK`].
//! 2. Within a block, element `i` goes to lane `i % 16`, and each lane folds its elements in order.
//! 3. The lanes merge by halves: lane `l` with `l + 8`, then with `l + 4`, `l + 2` and `l + 1`.
//! 4. The blocks merge pairwise, in a tree that splits each range where [`split_point`] says.

mod choice;
mod operations;
mod scalar;
mod taps;
mod vector;

use std::ops::Range;

use bandwise_simd::LANES;

use crate::block::Block;
pub(crate) use choice::Folds;
pub(crate) use operations::{ExpSum, FastMax, SquaredDeviations, Sum, VectorOperation};
pub(crate) use scalar::ScalarFold;
pub(crate) use taps::{Prefetch, Taps, Windows};
pub(crate) use vector::{VectorFold, fold_in_fixed_order};

/// The number of elements in a block. Each lane then adds up at most 16 elements, as in NumPy's
/// pairwise sum.
pub(crate) const BLOCK: usize = 16 * LANES;

/// An associative operation, with the loops that apply it.
///
/// Some operations measure each element from a *centre* that belongs to the output, such as its
/// mean. The others ignore the centre.
pub(crate) trait Fold<T: Copy> {
    /// Folds a contiguous run of values in the fixed order.
    fn fold_run(&self, values: &[T], centre: T) -> T;

    /// Folds the contiguous [columns](Block::column) of `runs`, whose length is from 1 to [`BLOCK`].
    /// On entry each element of `results` holds its run's centre, and on return its result.
    fn fold_short_runs(&self, runs: Block<'_, T>, results: &mut [T]);

    /// Folds each window's taps, from the first to the last.
    fn fold_taps(&self, taps: &Taps<'_, T>);

    /// Merges two partial results.
    fn merge(&self, earlier: T, later: T) -> T;

    /// Merges each of the `later` partial results into its partner among the `earlier` ones.
    fn merge_all(&self, earlier: &mut [T], later: &[T]) {
        for (earlier, &later) in earlier.iter_mut().zip(later) {
            *earlier = self.merge(*earlier, later);
        }
    }
}

/// Where a range of at least two elements splits: at the largest power of two below its length.
#[inline]
pub(crate) fn split_point(len: usize) -> usize {
    1 << (len - 1).ilog2()
}

/// Splits `range` into leaves of at most `leaf_len`, a power of two, folds each of them, and merges
/// the results pairwise.
pub(crate) fn pairwise<T>(
    range: Range<usize>,
    leaf_len: usize,
    fold_leaf: &mut dyn FnMut(Range<usize>) -> T,
    merge: &dyn Fn(T, T) -> T,
) -> T {
    if range.len() <= leaf_len {
        return fold_leaf(range);
    }
    let middle = range.start + split_point(range.len());
    let earlier = pairwise(range.start..middle, leaf_len, fold_leaf, merge);
    let later = pairwise(middle..range.end, leaf_len, fold_leaf, merge);
    merge(earlier, later)
}
