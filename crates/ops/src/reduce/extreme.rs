//! The position of the largest or smallest element.

use std::hint::select_unpredictable;
use std::ops::Range;

use bandwise_simd::{Isa, LANES};
use bandwise_storage::Element;
use bandwise_view::{DynView, DynViewMut, View, ViewMut};

use super::Reduction;
use super::lines::{Job, Line};
use crate::dispatch::{is_f32, vectorised_if};
use crate::error::{Result, refuse};
use crate::fold::{Fold, Folds};
use crate::nest::pieces;
use crate::number::{Arithmetic, Number, with_number};
use crate::operand::{Input, Output, is_signed};
use crate::stack::with_buffer;

/// Which of several equal extremes counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Tie {
    /// The one with the lowest index, as in NumPy.
    #[default]
    First,
    /// The one with the highest index.
    Last,
}

/// The index of the largest element over `axes`, counted in row-major order among those axes. NaN
/// beats every number, and the two zeros are equal. The shapes are as for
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
    Search { largest: true, tie }.run(isa, Input::new(&input), axes, Output::new(&mut output))
}

/// The index of the smallest element. All else is as for [`argmax`], so NaN wins here too.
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
    Search { largest: false, tie }.run(isa, Input::new(&input), axes, Output::new(&mut output))
}

const PIECE: usize = 4096;
const STRIP: usize = 256;
/// Rows shorter than this are transposed, which costs less than finding a place within each.
const SHORT: usize = 96;

/// [`argmax`] or [`argmin`].
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Search {
    pub largest: bool,
    pub tie: Tie,
}

#[doc(hidden)]
impl Search {
    /// For an input of any type of number.
    pub fn compute(
        self,
        isa: Isa,
        input: &DynView,
        axes: &[usize],
        output: &mut DynViewMut,
    ) -> Result<()> {
        self.run(isa, Input::of(input), axes, Output::of(output))
    }

    fn run(self, isa: Isa, input: Input<'_>, axes: &[usize], output: Output<'_>) -> Result<()> {
        let (operation, reduction) =
            if self.largest { ("argmax", Reduction::Max) } else { ("argmin", Reduction::Min) };
        let job = Job::new(operation, isa, input, axes, output)?;
        let count = job.count();
        if count == 0 {
            refuse!(operation, "axes {axes:?} of {:?} hold no element to choose", input.shape());
        }
        with_number!(input.element(), T => T::with_fold(isa, reduction, |fold| {
            // Flipping the sign bit puts signed integers in the order of unsigned ones.
            let sign = const { is_signed(T::TYPE) }.then_some(T::LOWEST.to_unsigned());
            Ranked { search: self, sign: sign.unwrap_or_default() }.lines(job.unsigned(), fold);
        }));
        Ok(())
    }
}

/// A search among floats, or among the bits of integers.
#[derive(Clone, Copy)]
struct Ranked<T> {
    search: Search,
    /// What is added to the bits of an integer before it is compared.
    sign: T,
}

impl<T: Arithmetic> Ranked<T> {
    fn lines(self, job: Job<'_>, fold: &dyn Fold<T>) {
        let (isa, count) = (job.isa, job.count());
        job.for_each_line::<T, u64>(true, &mut |line| {
            with_buffer::<T, PIECE, _>(count.saturating_mul(line.len()).min(PIECE), |buffer| {
                let is_short = count < SHORT && line.len() >= LANES;
                if is_short || line.is_better_across() && u32::try_from(count).is_ok() {
                    self.across(isa, line, count, buffer);
                } else {
                    self.along(fold, line, count, buffer);
                }
            });
        });
    }

    /// Whether a later `value` takes the place of `best`.
    #[inline(always)]
    fn beats(self, value: T, best: T) -> bool {
        let rank = |bits: T| if T::TYPE.is_float() { bits } else { bits.plus(self.sign) };
        let (value, best) = (rank(value), rank(best));
        let (high, low) = if self.search.largest { (value, best) } else { (best, value) };
        let last = self.search.tie == Tie::Last;
        (high > low) | (last & (high == low)) | (value.is_nan() & (last | !best.is_nan()))
    }

    /// Finds each piece's extreme with vectors, and looks for its place only if it is a record.
    fn along(
        self,
        fold: &dyn Fold<T>,
        line: &mut Line<'_, T, u64>,
        count: usize,
        buffer: &mut [T],
    ) {
        for column in 0..line.len() {
            let (mut best, mut index) = (T::ZERO, 0);
            for elements in pieces(0..count, PIECE) {
                let values = line.run(column, elements.clone(), buffer);
                let extreme = fold.run(values, T::ZERO);
                if elements.start == 0 || self.beats(extreme, best) {
                    (best, index) = (extreme, elements.start + self.position(values, extreme));
                }
            }
            line.set(column, &[index as u64]);
        }
    }

    fn position(self, values: &[T], extreme: T) -> usize {
        const CHUNK: usize = 32;
        let matches = |value: &T| (*value == extreme) | value.is_nan();
        // Without an early exit, the test of a chunk becomes vector code.
        let holds = |chunk: &[T]| chunk.iter().fold(false, |found, value| found | matches(value));
        let mut chunks = values.chunks(CHUNK).enumerate();
        let found = match self.search.tie {
            Tie::First => chunks
                .find(|(_, chunk)| holds(chunk))
                .map(|(at, chunk)| (at, chunk.iter().position(matches))),
            Tie::Last => chunks
                .rfind(|(_, chunk)| holds(chunk))
                .map(|(at, chunk)| (at, chunk.iter().rposition(matches))),
        };
        let Some((chunk, Some(within))) = found else { unreachable!("the extreme is an element") };
        chunk * CHUNK + within
    }

    /// Takes `N` columns from `first` on through some rows. Its records stay in registers meanwhile.
    #[inline(always)]
    fn compete<const N: usize>(
        self,
        rows: &[T],
        elements: &Range<usize>,
        first: usize,
        bests: &mut [T],
        indices: &mut [u32],
    ) {
        let (mut best, mut index) = ([T::ZERO; N], [0; N]);
        best.copy_from_slice(&bests[first..first + N]);
        index.copy_from_slice(&indices[first..first + N]);
        for (row, element) in rows.chunks_exact(bests.len()).zip(elements.clone()) {
            for (lane, &value) in row[first..first + N].iter().enumerate() {
                let record = (element == 0) | self.beats(value, best[lane]);
                best[lane] = select_unpredictable(record, value, best[lane]);
                index[lane] = select_unpredictable(record, element as u32, index[lane]);
            }
        }
        bests[first..first + N].copy_from_slice(&best);
        indices[first..first + N].copy_from_slice(&index);
    }

    fn across(self, isa: Isa, line: &mut Line<'_, T, u64>, count: usize, buffer: &mut [T]) {
        let (mut bests, mut all_indices) = ([T::ZERO; STRIP], [0u32; STRIP]);
        for columns in pieces(0..line.len(), STRIP) {
            let width = columns.len();
            let (bests, indices) = (&mut bests[..width], &mut all_indices[..width]);
            for elements in pieces(0..count, PIECE / width) {
                let rows = line.gather(columns.clone(), elements.clone(), buffer);
                if width < LANES {
                    (0..width).for_each(|first| {
                        self.compete::<1>(rows, &elements, first, bests, indices)
                    });
                    continue;
                }
                // The last vector overlaps the one before it, and finds the same there.
                vectorised_if!(
                    is_f32::<T>(),
                    isa,
                    for first in (0..width).step_by(LANES) {
                        self.compete::<LANES>(
                            rows,
                            &elements,
                            first.min(width - LANES),
                            bests,
                            indices,
                        );
                    }
                );
            }
            line.set(columns.start, &all_indices.map(u64::from)[..width]);
        }
    }
}
