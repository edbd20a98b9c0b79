//! Finding the position of the largest or the smallest element.

use std::array::from_fn;
use std::hint::select_unpredictable;

use bandwise_simd::{F32x16, Isa, Kernel, LANES, Simd, Vector};
use bandwise_view::{View, ViewMut};

use super::job::{ElementOrder, Job};
use super::line::Line;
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
        with_number!(
            operation,
            input.element_type(),
            f32 => self.among::<f32>(job, Ranking::update_in_vectors),
            T => self.among::<T>(job, Ranking::update_each)
        );
        Ok(())
    }

    fn among<T: Folds>(self, job: Job<'_>, update: UpdateStrip<T::Unsigned>) {
        let sign_bit = if is_signed_integer(T::TYPE) { T::LOWEST } else { T::ZERO };
        let ranking = Ranking { search: self, sign_bit: sign_bit.to_unsigned(), update };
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
    update: UpdateStrip<T>,
}

/// Some elements of neighbouring columns, and the best that each column has had before them.
struct Strip<'a, T> {
    /// The number of columns.
    width: usize,
    /// A row of all the columns for each element.
    rows: &'a [T],
    /// The index of the first row's elements.
    first: u32,
    best_values: &'a mut [T; WIDEST_STRIP],
    best_indices: &'a mut [u32; WIDEST_STRIP],
}

/// A loop that updates a strip's best values and indices by its rows.
type UpdateStrip<T> = fn(Ranking<T>, Isa, Strip<'_, T>);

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

    /// Whether a later `value` takes the place of `best`. No branch depends on them, so that it
    /// vectorises.
    #[inline(always)]
    fn beats(self, value: T, best: T) -> bool {
        let value = self.rank(value);
        let best = self.rank(best);
        let last_wins = self.search.tie == Tie::Last;

        // `value` wins if it is above `best` in a search for the largest, or below it otherwise.
        // Swapping the operands lets one comparison serve both searches.
        let left = if self.search.largest { value } else { best };
        let right = if self.search.largest { best } else { value };
        if last_wins {
            (left >= right) | value.is_nan()
        } else {
            // A comparison with NaN is false, so a `value` of NaN does not lose.
            let loses = left <= right;
            !loses & !best.is_nan()
        }
    }

    /// A value that compares as the element does in its real type.
    #[inline(always)]
    fn rank(self, element: T) -> T {
        if const { T::TYPE.is_float() } { element } else { element.plus(self.sign_bit) }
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
        let mut results = [0u64; WIDEST_STRIP];

        // A strip of short columns is made so narrow that one piece holds all its elements. Columns
        // that are cut would end in thin transpositions, which waste most of their lanes.
        let strip_width = if count < SHORT_COLUMN {
            WIDEST_STRIP.min(PIECE / count / LANES * LANES)
        } else {
            WIDEST_STRIP
        };
        for columns in pieces(0..line.len(), strip_width) {
            let width = columns.len();
            for elements in pieces(0..count, PIECE / width) {
                let rows = line.gather(columns.clone(), elements.clone(), buffer);
                if elements.start == 0 {
                    best_values[..width].copy_from_slice(&rows[..width]);
                    best_indices[..width].fill(0);
                }
                let strip = Strip {
                    width,
                    rows,
                    first: elements.start as u32,
                    best_values: &mut best_values,
                    best_indices: &mut best_indices,
                };
                (self.update)(self, isa, strip);
            }
            for (result, &index) in results.iter_mut().zip(&best_indices[..width]) {
                *result = index.into();
            }
            line.write_outputs(columns.start, &results[..width]);
        }
    }

    /// The [`UpdateStrip`] for any type.
    fn update_each(self, _: Isa, strip: Strip<'_, T>) {
        let Strip { width, rows, first, best_values, best_indices } = strip;
        for (step, row) in rows.chunks_exact(width).enumerate() {
            let element = first + step as u32;
            let best_so_far = best_values.iter_mut().zip(best_indices.iter_mut());
            for (&value, (best, index)) in row.iter().zip(best_so_far) {
                let is_best = self.beats(value, *best);
                *best = select_unpredictable(is_best, value, *best);
                *index = select_unpredictable(is_best, element, *index);
            }
        }
    }
}

impl Ranking<f32> {
    /// The [`UpdateStrip`] for `f32`.
    fn update_in_vectors(self, isa: Isa, strip: Strip<'_, f32>) {
        isa.run(UpdateInVectors { search: self.search, strip });
    }
}

/// The kernel that keeps the best values and indices of a vector of columns in registers, while the
/// rows go by. It decides as [`Ranking::beats`] does.
struct UpdateInVectors<'a> {
    search: Search,
    strip: Strip<'a, f32>,
}

impl Kernel for UpdateInVectors<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Strip { width, rows, first, best_values, best_indices } = self.strip;
        let row_count = rows.len() / width;
        // With their signs flipped, the smallest values are the largest.
        let flip = simd.splat(if self.search.largest { 0.0 } else { -0.0 });
        let one = simd.splat(f32::from_bits(1));

        for columns in pieces(0..width, LANES) {
            let best_values = &mut best_values[columns.start..][..LANES];
            let best_indices = &mut best_indices[columns.start..][..LANES];
            let mut best = simd.load(best_values).bits_xor(flip);
            // The lanes of these two vectors hold the bits of integers.
            let mut indices =
                simd.load(&from_fn::<_, LANES, _>(|lane| f32::from_bits(best_indices[lane])));
            let mut element = simd.splat(f32::from_bits(first));

            for row in 0..row_count {
                let values = &rows[row * width + columns.start..][..columns.len()];
                let value = simd.load_partial(values).bits_xor(flip);
                let is_best = match self.search.tie {
                    Tie::First => !value.less_or_equal(best) & !best.is_nan(),
                    Tie::Last => best.less_or_equal(value) | value.is_nan(),
                };
                best = S::F32::select(is_best, value, best);
                indices = S::F32::select(is_best, element, indices);
                element = element.bits_add(one);
            }

            best.bits_xor(flip).store(best_values);
            for (index, lane) in best_indices.iter_mut().zip(indices.to_array()) {
                *index = lane.to_bits();
            }
        }
    }
}
