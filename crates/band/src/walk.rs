//! The parallel walk of a partition, on the caller's rayon pool.

use std::ops::Range;
use std::sync::Mutex;

use bandwise_storage::Element;
use bandwise_view::ViewMut;
use smallvec::{SmallVec, smallvec};

use crate::grid::check_cut;
use crate::{Error, Grid, Partition, Tree};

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
    /// The pool that a walk started here and now would run on.
    #[inline]
    pub fn current() -> Self {
        let entered = rayon_core::current_thread_index().is_some();
        Self { count: rayon_core::current_num_threads(), entered }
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
        check_cut(output.shape(), axis, self)?;
        descend(self.tree(), axis, output, &leaf)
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
        fold(self.tree(), &leaf, &merge)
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
        self.check(output.shape())?;
        let origin: Origin = smallvec![0; output.rank()];
        descend_cuts(self.cuts(), &origin, output, &leaf)
    }
}

type Origin = SmallVec<[usize; 6]>;
type BandLeaf<'a, T, E> = dyn Fn(Range<usize>, ViewMut<'_, T>) -> Result<(), E> + Sync + 'a;
type TileLeaf<'a, T, E> = dyn Fn(&[usize], ViewMut<'_, T>) -> Result<(), E> + Sync + 'a;

fn descend_cuts<T: Element, E: From<Error> + Send>(
    cuts: &[(usize, Partition)],
    origin: &[usize],
    output: ViewMut<'_, T>,
    leaf: &TileLeaf<'_, T, E>,
) -> Result<(), E> {
    let Some(((axis, partition), rest)) = cuts.split_first() else {
        return leaf(origin, output);
    };
    descend(partition.tree(), *axis, output, &|rows, band| {
        let mut origin = Origin::from_slice(origin);
        origin[*axis] = rows.start;
        descend_cuts(rest, &origin, band, leaf)
    })
}

fn descend<T: Element, E: From<Error> + Send>(
    tree: Tree<'_>,
    axis: usize,
    output: ViewMut<'_, T>,
    leaf: &BandLeaf<'_, T, E>,
) -> Result<(), E> {
    let Some((upper, lower)) = tree.halves() else {
        return leaf(tree.rows(), output);
    };
    let (top, bottom) = output.split_at(axis, upper.rows().len()).map_err(Error::from)?;
    let (first, second) =
        join(|| descend(upper, axis, top, leaf), || descend(lower, axis, bottom, leaf));
    first.and(second)
}

fn fold<R: Send>(
    tree: Tree<'_>,
    leaf: &(dyn Fn(Range<usize>) -> R + Sync),
    merge: &(dyn Fn(R, R) -> R + Sync),
) -> R {
    let Some((upper, lower)) = tree.halves() else {
        return leaf(tree.rows());
    };
    let (first, second) = join(|| fold(upper, leaf, merge), || fold(lower, leaf, merge));
    merge(first, second)
}

/// Applies a function to each item, as a task of its own on the current pool.
#[doc(hidden)]
pub fn map_on_pool<I: Send, O: Send>(items: Vec<I>, function: impl Fn(I) -> O + Sync) -> Vec<O> {
    const UNSHARED: &str = "each slot has one task, and the join passes on its panic";
    let slots: Vec<_> = items.into_iter().map(|item| Mutex::new((Some(item), None))).collect();
    by_halves(0..slots.len(), &|at| {
        let (item, result) = &mut *slots[at].lock().expect(UNSHARED);
        *result = item.take().map(&function);
    });
    slots.into_iter().filter_map(|slot| slot.into_inner().expect(UNSHARED).1).collect()
}

fn by_halves(Range { start, end }: Range<usize>, task: &(dyn Fn(usize) + Sync)) {
    if end - start < 2 {
        return (start..end).for_each(task);
    }
    let middle = start.midpoint(end);
    join(|| by_halves(start..middle, task), || by_halves(middle..end, task));
}

/// `rayon::join`, whose large body is compiled once rather than for every element type.
fn join<R: Send>(first: impl FnOnce() -> R + Send, second: impl FnOnce() -> R + Send) -> (R, R) {
    fn erased(first: &mut (dyn FnMut() + Send), second: &mut (dyn FnMut() + Send)) {
        rayon_core::join(first, second);
    }
    let (mut first, mut second) = (Some(first), Some(second));
    let (mut left, mut right) = (None, None);
    erased(&mut || left = first.take().map(|run| run()), &mut || {
        right = second.take().map(|run| run());
    });
    left.zip(right).expect("rayon::join runs both halves")
}
