//! Folds for the element types that have no vector kernels.

use bandwise_simd::{Isa, LANES};
use bandwise_storage::{Element, ElementType};

use super::{BLOCK, Fold, Taps, pairwise};
use crate::dispatch::vectorised_if;

/// Merges what `prepare` makes of each element. A `COMMON` fold is worth wide instructions.
pub(crate) struct ScalarFold<T, P, M, const COMMON: bool = false> {
    pub(crate) isa: Isa,
    pub(crate) identity: T,
    pub(crate) prepare: P,
    pub(crate) merge: M,
    pub(crate) divide: fn(T, T) -> T,
}

impl<T: Element, P: Fn(T) -> T, M: Fn(T, T) -> T, const COMMON: bool> ScalarFold<T, P, M, COMMON> {
    #[inline(always)]
    fn step(&self, result: T, value: T) -> T {
        (self.merge)(result, (self.prepare)(value))
    }

    #[inline(always)]
    fn lanes(&self, values: &[T]) -> T {
        let mut lanes = [self.identity; LANES];
        let (chunks, rest) = values.as_chunks::<LANES>();
        for chunk in chunks {
            // Otherwise the optimiser may gather a lane from each of many chunks.
            std::hint::black_box(());
            for lane in 0..LANES {
                lanes[lane] = self.step(lanes[lane], chunk[lane]);
            }
        }
        // Otherwise the merges below lead the optimiser to scatter the lanes over its registers.
        let mut lanes = std::hint::black_box(lanes);
        for (lane, &value) in lanes.iter_mut().zip(rest) {
            *lane = self.step(*lane, value);
        }
        for half in [8, 4, 2, 1] {
            for lane in 0..half {
                lanes[lane] = (self.merge)(lanes[lane], lanes[lane + half]);
            }
        }
        lanes[0]
    }
}

/// The loops of a fold. Those around them are compiled once for each type.
trait Loops<T: Copy>: Fold<T> {
    fn step_all(&self, results: &mut [T], values: &[T]);
    fn block(&self, values: &[T]) -> T;
}

impl<T: Element, P: Fn(T) -> T, M: Fn(T, T) -> T, const COMMON: bool> Loops<T>
    for ScalarFold<T, P, M, COMMON>
{
    fn step_all(&self, results: &mut [T], values: &[T]) {
        results
            .iter_mut()
            .zip(values)
            .for_each(|(result, &value)| *result = self.step(*result, value));
    }

    /// The baseline instructions can hardly compare elements of 64 bits.
    fn block(&self, values: &[T]) -> T {
        vectorised_if!(
            COMMON && matches!(T::TYPE, ElementType::F64 | ElementType::U64),
            self.isa,
            self.lanes(values)
        )
    }
}

#[inline(never)]
fn run<T: Copy>(fold: &dyn Loops<T>, values: &[T]) -> T {
    let merge = |earlier, later| fold.merge(earlier, later);
    pairwise(0..values.len(), BLOCK, &mut |range| fold.block(&values[range]), &merge)
}

#[inline(never)]
fn each_run<T: Copy>(fold: &dyn Loops<T>, runs: &[&[T]], results: &mut [T]) {
    results.iter_mut().zip(runs).for_each(|(result, run)| *result = fold.block(run));
}

#[inline(never)]
fn fold_taps<T: Element>(fold: &dyn Loops<T>, identity: T, divide: fn(T, T) -> T, taps: &Taps<T>) {
    let divide = taps.divisor.map(|divisor| move |sum| divide(sum, divisor));
    let start = |results: &mut [T], values: Option<&[T]>| {
        results.fill(identity);
        fold.step_all(results, values.unwrap_or_default());
    };
    let step = |results: &mut [T], values: &[T]| fold.step_all(results, values);
    taps.fold_runs(&start, &step, divide.as_ref().map(|divide| divide as _));
}

impl<T: Element, P: Fn(T) -> T, M: Fn(T, T) -> T, const COMMON: bool> Fold<T>
    for ScalarFold<T, P, M, COMMON>
{
    fn run(&self, values: &[T], _: T) -> T {
        run(self, values)
    }

    fn runs(&self, runs: &[&[T]], results: &mut [T]) {
        each_run(self, runs, results);
    }

    fn taps(&self, taps: &Taps<'_, T>) {
        // Quantised models pool bytes.
        if const { COMMON && size_of::<T>() == 1 } && taps.has_chunks() {
            return taps.fold_chunks(self.identity, |result, value| self.step(result, value));
        }
        fold_taps(self, self.identity, self.divide, taps);
    }

    fn merge(&self, earlier: T, later: T) -> T {
        (self.merge)(earlier, later)
    }
}
