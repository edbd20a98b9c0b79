//! Folds for the element types that have no vector kernels.

use bandwise_simd::{Isa, LANES};
use bandwise_storage::{Element, ElementType};

use super::taps::Taps;
use super::{BLOCK, Fold, pairwise};
use crate::block::Block;
use crate::dispatch::vectorised_if;

/// The distance between the lanes that merge, in each round.
const MERGE_DISTANCES: [usize; 4] = [8, 4, 2, 1];

/// A fold that is made of functions of single elements.
pub(crate) struct ScalarFold<T, P, M, const IS_COMMON: bool = false> {
    isa: Isa,
    identity: T,
    /// Turns an element into a partial result, as squaring does for a sum of squares.
    prepare: P,
    /// Merges two partial results.
    merge: M,
    /// Divides a result, if average pools use this fold.
    divide: Option<fn(T, T) -> T>,
}

impl<T: Element, P: Fn(T) -> T, M: Fn(T, T) -> T> ScalarFold<T, P, M> {
    pub(crate) fn new(isa: Isa, identity: T, prepare: P, merge: M) -> Self {
        Self { isa, identity, prepare, merge, divide: None }
    }

    /// Lets the fold take [`Taps`] that have a divisor.
    pub(super) fn with_division(self, divide: fn(T, T) -> T) -> Self {
        Self { divide: Some(divide), ..self }
    }

    /// Sets `IS_COMMON`, which marks a fold that models use often enough to be worth specialised
    /// loops.
    pub(super) fn common(self) -> ScalarFold<T, P, M, true> {
        let Self { isa, identity, prepare, merge, divide } = self;
        ScalarFold { isa, identity, prepare, merge, divide }
    }
}

impl<T: Element, P: Fn(T) -> T, M: Fn(T, T) -> T, const IS_COMMON: bool>
    ScalarFold<T, P, M, IS_COMMON>
{
    #[inline(always)]
    fn step(&self, result: T, value: T) -> T {
        (self.merge)(result, (self.prepare)(value))
    }

    /// Folds at most one block of values through 16 lanes, in the fixed order.
    #[inline(always)]
    fn fold_in_lanes(&self, values: &[T]) -> T {
        let mut lanes = [self.identity; LANES];
        let (chunks, rest) = values.as_chunks::<LANES>();
        for chunk in chunks {
            // Without this barrier, the optimiser may gather one lane from each of many chunks.
            std::hint::black_box(());
            for lane in 0..LANES {
                lanes[lane] = self.step(lanes[lane], chunk[lane]);
            }
        }

        // Without this barrier, the merges below lead the optimiser to scatter the lanes over its
        // registers.
        let mut lanes = std::hint::black_box(lanes);
        for (lane, &value) in lanes.iter_mut().zip(rest) {
            *lane = self.step(*lane, value);
        }
        for distance in MERGE_DISTANCES {
            for lane in 0..distance {
                lanes[lane] = (self.merge)(lanes[lane], lanes[lane + distance]);
            }
        }
        lanes[0]
    }

    /// Folds at most one block of values.
    #[inline(never)]
    fn fold_block(&self, values: &[T]) -> T {
        // The baseline instructions are fast enough for most types, but slow at comparing 64-bit
        // numbers. So only those types get a loop for each instruction set.
        vectorised_if!(
            IS_COMMON && matches!(T::TYPE, ElementType::F64 | ElementType::U64),
            self.isa,
            self.fold_in_lanes(values)
        )
    }

    /// Folds one more value into each result.
    #[inline(never)]
    fn step_all(&self, results: &mut [T], values: &[T]) {
        for (result, &value) in results.iter_mut().zip(values) {
            *result = self.step(*result, value);
        }
    }
}

impl<T: Element, P: Fn(T) -> T, M: Fn(T, T) -> T, const IS_COMMON: bool> Fold<T>
    for ScalarFold<T, P, M, IS_COMMON>
{
    fn fold_run(&self, values: &[T], _centre: T) -> T {
        pairwise(0..values.len(), BLOCK, &mut |block| self.fold_block(&values[block]), &self.merge)
    }

    fn fold_short_runs(&self, runs: Block<'_, T>, results: &mut [T]) {
        for (column, result) in results.iter_mut().enumerate() {
            *result = self.fold_block(runs.column(column));
        }
    }

    fn fold_taps(&self, taps: &Taps<'_, T>) {
        // Quantised models pool int8, which is worth a loop of its own.
        if const { IS_COMMON && size_of::<T>() == 1 } && taps.can_fold_in_chunks() {
            taps.fold_in_chunks(self.identity, |result, value| self.step(result, value));
            return;
        }

        let start = |results: &mut [T], first_taps: Option<&[T]>| {
            results.fill(self.identity);
            if let Some(first_taps) = first_taps {
                self.step_all(results, first_taps);
            }
        };
        taps.fold_in_strips(&start, &|results, values| self.step_all(results, values));
        if let Some(divisor) = taps.divisor {
            let divide = self.divide.expect("only sums are divided");
            taps.map_outputs(&|sum| divide(sum, divisor));
        }
    }

    fn merge(&self, earlier: T, later: T) -> T {
        (self.merge)(earlier, later)
    }
}
