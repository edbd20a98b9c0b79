//! Finding the position of the largest or the smallest element.

use std::hint::select_unpredictable;
use std::ops::Range;

use bandwise_simd::{Isa, LANES};
use bandwise_view::{View, ViewMut};

use super::job::{ElementOrder, Job};
use super::line::Line;
use crate::dispatch::{is_f32, vectorised_if};
use crate::erased::{Input, Output, is_signed_integer};
use crate::error::{Result, refuse};
use crate::fold::{Fold, Folds};
use crate::nest::pieces;
use crate::number::{Arithmetic, Number, with_number};
use crate::reduction::Reduction;
use crate::stack::with_buffer;

/// The most elements that are searched, or gathered, at a time.
const PIECE: usize = 4096;
/// The most columns that are searched side by side.
const WIDEST_STRIP: usize = 256;
/// Columns with fewer elements than this are transposed and searched side by side, which costs less
/// than searching them one by one.
const SHORT_COLUMN: usize = 96;

/// Which of several equal extremes counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Tie {
    /// The one with the lowest index, as in NumPy.
    #[default]
    First,
    /// The one with the highest index.
    Last,
}

/// Finds the index of the largest element over `axes`, counted in row-major order among those axes.
/// NaN beats every number, and the two zeros are equal. The shapes are as for
/// [`reduce`](super::reduce).
///
/// # Errors
/// As for [`reduce`](super::reduce), or if `axes` span no element.
pub fn argmax<T: Number>(
    isa: Isa,
    input: View<'_, T>,
    axes: &[usize],
    tie: Tie,
    mut output: ViewMut<'_, i64>,
) -> Result<()> {
    Search { largest: true, tie }.compute(isa, Input::new(&input), axes, Output::new(&mut output))
}

/// Finds the index of the smallest element. All else is as for [`argmax`], so NaN wins here too.
///
/// # Errors
/// As for [`argmax`].
pub fn argmin<T: Number>(
    isa: Isa,
    input: View<'_, T>,
    axes: &[usize],
    tie: Tie,
    mut output: ViewMut<'_, i64>,
) -> Result<()> {
    Search { largest: false, tie }.compute(isa, Input::new(&input), axes, Output::new(&mut output))
}

/// The element that [`argmax`] or [`argmin`] looks for.
#[derive(Clone, Copy)]
pub(crate) struct Search {
    pub(crate) largest: bool,
    pub(crate) tie: Tie,
}

impl Search {
    /// Searches `input` over `axes`. Panics unless `output` holds `i64`.
    pub(crate) fn compute(
        self,
        isa: Isa,
        input: Input<'_>,
        axes: &[usize],
        output: Output<'_>,
    ) -> Result<()> {
        let operation = if self.largest { "argmax" } else { "argmin" };
        let job = Job::new(operation, isa, input, axes, output)?;
        if job.count() == 0 {
            refuse!(operation, "axes {axes:?} of {:?} hold no element to choose", input.shape());
        }
        with_number!(operation, input.element_type(), T => self.among::<T>(job));
        Ok(())
    }

    fn among<T: Folds>(self, job: Job<'_>) {
        let sign_bit = if is_signed_integer(T::TYPE) { T::LOWEST } else { T::ZERO };
        let ranking = Ranking { search: self, sign_bit: sign_bit.to_unsigned() };
        let reduction = if self.largest { Reduction::Max } else { Reduction::Min };
        T::with_fold(job.isa(), reduction, |fold| ranking.search_lines(job.unsigned(), fold));
    }
}

/// A search among floats, or among integers that are held as unsigned ones.
#[derive(Clone, Copy)]
struct Ranking<T> {
    search: Search,
    /// The sign bit if the integers are really signed, and otherwise zero. Adding it puts signed
    /// integers in the order of unsigned ones.
    sign_bit: T,
}

impl<T: Arithmetic> Ranking<T> {
    fn search_lines(self, job: Job<'_>, fold: &dyn Fold<T>) {
        let isa = job.isa();
        let count = job.count();
        let indices_fit_lanes = u32::try_from(count).is_ok();
        job.for_each_line::<T, u64>(ElementOrder::RowMajor, &mut |line| {
            let has_short_columns = count < SHORT_COLUMN && line.len() >= LANES;
            let buffer_len = count.saturating_mul(line.len()).min(PIECE);
            with_buffer::<T, PIECE, _>(buffer_len, |buffer| {
                if has_short_columns || (line.is_better_across() && indices_fit_lanes) {
                    self.search_across(isa, line, count, buffer);
                } else {
                    self.search_along(fold, line, count, buffer);
                }
            });
        });
    }

    /// Whether a later `value` takes the place of `best`. It has no branch, so that it vectorises.
    #[inline(always)]
    fn beats(self, value: T, best: T) -> bool {
        let value = self.rank(value);
        let best = self.rank(best);
        let last_wins = self.search.tie == Tie::Last;

        // `value` wins if it is above `best` in a search for the largest, or below it otherwise.
        // Swapping the operands lets one comparison serve both searches.
        let left = if self.search.largest { value } else { best };
        let right = if self.search.largest { best } else { value };
        let wins_outright = left > right;
        let wins_a_tie = last_wins & (left == right);
        let wins_as_nan = value.is_nan() & (last_wins | !best.is_nan());
        wins_outright | wins_a_tie | wins_as_nan
    }

    /// A value that compares as the element does in its real type.
    #[inline(always)]
    fn rank(self, element: T) -> T {
        if T::TYPE.is_float() { element } else { element.plus(self.sign_bit) }
    }

    /// Searches one column at a time. It finds each piece's extreme with vectors, and looks for the
    /// position only if that is the best so far.
    fn search_along(
        self,
        fold: &dyn Fold<T>,
        line: &mut Line<'_, T, u64>,
        count: usize,
        buffer: &mut [T],
    ) {
        for column in 0..line.len() {
            // The first piece always replaces these initial values.
            let mut best = T::ZERO;
            let mut best_index = 0;
            for elements in pieces(0..count, PIECE) {
                let values = line.column_elements(column, elements.clone(), buffer);
                let extreme = fold.fold_run(values, T::ZERO);
                if elements.start == 0 || self.beats(extreme, best) {
                    let position = self.find(values, extreme).expect("the extreme is an element");
                    best = extreme;
                    best_index = elements.start + position;
                }
            }
            line.write_outputs(column, &[best_index as u64]);
        }
    }

    /// The first or the last position, as the tie says, at which `values` holds its `extreme`.
    fn find(self, values: &[T], extreme: T) -> Option<usize> {
        const CHUNK: usize = 32;

        // If any value is NaN, then so is the extreme.
        let is_extreme = |value: &T| (*value == extreme) | value.is_nan();
        // Without an early exit, the test of a chunk becomes vector code.
        let holds_extreme =
            |chunk: &[T]| chunk.iter().fold(false, |found, value| found | is_extreme(value));

        let mut chunks = values.chunks(CHUNK).enumerate();
        match self.search.tie {
            Tie::First => {
                let (index, chunk) = chunks.find(|(_, chunk)| holds_extreme(chunk))?;
                Some(index * CHUNK + chunk.iter().position(is_extreme)?)
            }
            Tie::Last => {
                let (index, chunk) = chunks.rfind(|(_, chunk)| holds_extreme(chunk))?;
                Some(index * CHUNK + chunk.iter().rposition(is_extreme)?)
            }
        }
    }

    /// Searches a strip of columns at a time, with one column in each lane.
    fn search_across(self, isa: Isa, line: &mut Line<'_, T, u64>, count: usize, buffer: &mut [T]) {
        let mut best_values = [T::ZERO; WIDEST_STRIP];
        let mut best_indices = [0u32; WIDEST_STRIP];
        for columns in pieces(0..line.len(), WIDEST_STRIP) {
            let width = columns.len();
            let values = &mut best_values[..width];
            let indices = &mut best_indices[..width];
            for elements in pieces(0..count, PIECE / width) {
                let rows = line.gather(columns.clone(), elements.clone(), buffer);
                if width < LANES {
                    for column in 0..width {
                        self.update_best::<1>(rows, &elements, column, values, indices);
                    }
                } else {
                    vectorised_if!(
                        is_f32::<T>(),
                        isa,
                        for first in (0..width).step_by(LANES) {
                            // The last vector overlaps the one before. Searching a column twice
                            // does not change its result.
                            let first = first.min(width - LANES);
                            self.update_best::<LANES>(rows, &elements, first, values, indices);
                        }
                    );
                }
            }
            line.write_outputs(columns.start, &best_indices.map(u64::from)[..width]);
        }
    }

    /// Updates the best values and indices of `N` columns of a strip, from column `first` on.
    /// `rows` holds a row of the whole strip for each of `elements`.
    #[inline(always)]
    fn update_best<const N: usize>(
        self,
        rows: &[T],
        elements: &Range<usize>,
        first: usize,
        best_values: &mut [T],
        best_indices: &mut [u32],
    ) {
        // These copies stay in registers while the rows go by.
        let mut values = [T::ZERO; N];
        let mut indices = [0; N];
        values.copy_from_slice(&best_values[first..first + N]);
        indices.copy_from_slice(&best_indices[first..first + N]);

        for (row, element) in rows.chunks_exact(best_values.len()).zip(elements.clone()) {
            for (lane, &value) in row[first..first + N].iter().enumerate() {
                let is_best = (element == 0) | self.beats(value, values[lane]);
                values[lane] = select_unpredictable(is_best, value, values[lane]);
                indices[lane] = select_unpredictable(is_best, element as u32, indices[lane]);
            }
        }

        best_values[first..first + N].copy_from_slice(&values);
        best_indices[first..first + N].copy_from_slice(&indices);
    }
}
