//! The parallel walk of a partition, on the caller's rayon pool.

use std::ops::Range;

use bandwise_storage::Element;
use bandwise_view::ViewMut;
use smallvec::{SmallVec, smallvec};

use super::grid::Grid;
use super::partition::{Partition, Tree};
use super::threads;
use crate::error::Error;

/// The threads that a walk can use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Workers {
    /// The number of threads in the pool.
    pub count: usize,
    /// Whether the caller is one of them. If not, a walk has to hand its work over and sleep.
    pub entered: bool,
}

impl Workers {
    /// The pool that would help with work started here and now.
    #[inline]
    pub fn current() -> Self {
        let entered = rayon_core::current_thread_index().is_some();
        Self { count: threads::current_count(), entered }
    }

    /// A pool of `count` threads, seen from one of them.
    pub const fn inside(count: usize) -> Self {
        Self { count, entered: true }
    }

    /// A pool of `count` threads, seen from some other thread.
    pub const fn outside(count: usize) -> Self {
        Self { count, entered: false }
    }
}

impl Partition {
    /// Splits `output` along `axis` and calls `leaf` with each band's rows and its part of the
    /// view, in parallel. A lone band runs on the calling thread.
    ///
    /// # Errors
    /// If that axis is not as long as the partition, or with the topmost error from `leaf`. The
    /// other bands still run.
    pub fn walk<T: Element, E: From<Error> + Send>(
        &self,
        output: ViewMut<'_, T>,
        axis: usize,
        leaf: impl Fn(Range<usize>, ViewMut<'_, T>) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        self.check_fits(output.shape(), axis)?;
        walk_tree(self.tree(), axis, output, &leaf)
    }

    /// Calls `leaf` on each band in parallel, and merges the results up the tree.
    ///
    /// The order of the merges depends on the partition alone, never on the threads.
    ///
    /// ```
    /// let partition = bandwise_band::Partition::even(100, 4);
    /// assert_eq!(partition.reduce(|rows| rows.sum::<usize>(), |a, b| a + b), 4950);
    /// ```
    pub fn reduce<R: Send>(
        &self,
        leaf: impl Fn(Range<usize>) -> R + Sync,
        merge: impl Fn(R, R) -> R + Sync,
    ) -> R {
        reduce_tree(self.tree(), &leaf, &merge)
    }
}

impl Grid {
    /// Splits `output` into tiles and calls `leaf` with the index of each tile's first element and
    /// its part of the view, in parallel. A lone tile runs on the calling thread.
    ///
    /// # Errors
    /// If the grid does not fit the view's shape, or with the first tile's error from `leaf`. The
    /// other tiles still run.
    pub fn walk<T: Element, E: From<Error> + Send>(
        &self,
        output: ViewMut<'_, T>,
        leaf: impl Fn(&[usize], ViewMut<'_, T>) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        self.check_fits(output.shape())?;
        let origin: Origin = smallvec![0; output.rank()];
        walk_cuts(self.cuts(), &origin, output, &leaf)
    }
}

/// The index of a tile's first element.
type Origin = SmallVec<[usize; 6]>;

/// Walks the first of `cuts`, and within each of its bands the rest.
fn walk_cuts<T: Element, E: From<Error> + Send>(
    cuts: &[(usize, Partition)],
    origin: &[usize],
    output: ViewMut<'_, T>,
    leaf: &(impl Fn(&[usize], ViewMut<'_, T>) -> Result<(), E> + Sync),
) -> Result<(), E> {
    let Some(((axis, partition), later_cuts)) = cuts.split_first() else {
        return leaf(origin, output);
    };
    walk_tree(partition.tree(), *axis, output, &|rows, band| {
        let mut band_origin = Origin::from_slice(origin);
        band_origin[*axis] = rows.start;
        walk_cuts(later_cuts, &band_origin, band, leaf)
    })
}

/// Halves `output` along `axis` as the tree does, and runs the halves in parallel.
fn walk_tree<T: Element, E: From<Error> + Send>(
    tree: Tree<'_>,
    axis: usize,
    output: ViewMut<'_, T>,
    leaf: &(impl Fn(Range<usize>, ViewMut<'_, T>) -> Result<(), E> + Sync),
) -> Result<(), E> {
    let Some((upper, lower)) = tree.halves() else {
        return leaf(tree.rows(), output);
    };
    let (upper_output, lower_output) =
        output.split_at(axis, upper.rows().len()).map_err(Error::from)?;
    let (upper_result, lower_result) = rayon_core::join(
        || walk_tree(upper, axis, upper_output, leaf),
        || walk_tree(lower, axis, lower_output, leaf),
    );
    upper_result.and(lower_result)
}

/// Reduces the halves of the tree in parallel, and merges their results.
fn reduce_tree<R: Send>(
    tree: Tree<'_>,
    leaf: &(impl Fn(Range<usize>) -> R + Sync),
    merge: &(impl Fn(R, R) -> R + Sync),
) -> R {
    let Some((upper, lower)) = tree.halves() else {
        return leaf(tree.rows());
    };
    let (upper_result, lower_result) =
        rayon_core::join(|| reduce_tree(upper, leaf, merge), || reduce_tree(lower, leaf, merge));
    merge(upper_result, lower_result)
}
