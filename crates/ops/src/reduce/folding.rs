//! The two ways to walk a reduction in its fixed order: along each output's elements, or across
//! many outputs at once. Both give the same bits.

use std::ops::Range;

use bandwise_simd::LANES;
use bandwise_storage::Element;

use super::Finish;
use super::job::{ElementOrder, Job};
use super::line::Line;
use crate::block::{BlockMut, ROW_MAJOR};
use crate::fold::{BLOCK, Fold, Taps, Windows, pairwise, split_point};
use crate::nest::pieces;
use crate::stack::with_buffer;

/// The most scattered elements that are gathered at a time. As a power of two, it is a whole
/// subtree of the fixed order.
const MAX_GATHERED: usize = 16384;
/// The most elements of scratch for a strip's centres and partial results.
const MAX_STRIP_SCRATCH: usize = 12288;
/// The most columns in a strip whose elements are read in place.
const WIDEST_STRIP: usize = 512;
/// The most columns in a strip whose elements are gathered, a block of each at a time.
const WIDEST_GATHERED_STRIP: usize = MAX_GATHERED / BLOCK;
/// The most columns whose results are held at a time, when each is folded along its elements.
const MOST_COLUMNS_ALONG: usize = 8 * LANES;
/// The fewest short runs that are worth folding together, which merges a whole vector of them.
const FEWEST_SHORT_RUNS: usize = 5;
/// The axis of a `[1, elements, columns]` block that is folded.
const ELEMENT_AXIS: usize = 1;

/// What to compute for each output of a job.
pub(super) struct Folding<'a, T> {
    pub(super) fold: &'a dyn Fold<T>,
    /// The range of each output's elements that is folded.
    pub(super) elements: Range<usize>,
    pub(super) order: ElementOrder,
    /// Whether the output holds the fold's centres beforehand.
    pub(super) is_centred: bool,
    pub(super) finish: Option<&'a Finish<'a, T>>,
}

impl<T: Element> Folding<'_, T> {
    pub(super) fn compute(&self, job: Job<'_>) {
        let count = self.elements.len();
        job.for_each_line::<T, T>(self.order, &mut |line| {
            if count != 0 && line.is_better_across() {
                self.fold_across(line);
            } else if line.is_contiguous() {
                // Contiguous elements are read in place, and need no buffer.
                self.fold_along(line, &mut []);
            } else {
                with_buffer::<T, MAX_GATHERED, _>(count.min(MAX_GATHERED), |gathered| {
                    self.fold_along(line, gathered);
                });
            }
        });
    }

    /// Folds a line with vectors along each column. Scattered elements go through `gathered`.
    fn fold_along(&self, line: &mut Line<'_, T, T>, gathered: &mut [T]) {
        let has_short_runs = line.is_contiguous() && (1..=BLOCK).contains(&self.elements.len());
        for columns in pieces(0..line.len(), MOST_COLUMNS_ALONG) {
            // Each result starts out as its column's centre.
            let results = &mut [T::default(); MOST_COLUMNS_ALONG][..columns.len()];
            if self.is_centred {
                line.read_outputs(columns.start, results);
            }

            if has_short_runs && columns.len() >= FEWEST_SHORT_RUNS {
                let runs = line.block(columns.clone(), self.elements.clone(), gathered);
                self.fold.fold_short_runs(runs, results);
            } else {
                for (result, column) in results.iter_mut().zip(columns.clone()) {
                    *result = self.fold_column(line, column, *result, gathered);
                }
            }
            self.store(line, columns.start, results);
        }
    }

    #[inline]
    fn fold_column(
        &self,
        line: &Line<'_, T, T>,
        column: usize,
        centre: T,
        gathered: &mut [T],
    ) -> T {
        let mut fold_part =
            |elements| self.fold.fold_run(line.column_elements(column, elements, gathered), centre);
        if self.elements.len() <= MAX_GATHERED || line.is_contiguous() {
            return fold_part(self.elements.clone());
        }
        let merge = |earlier, later| self.fold.merge(earlier, later);
        pairwise(self.elements.clone(), MAX_GATHERED, &mut fold_part, &merge)
    }

    /// Folds a line with vectors across its columns, in strips as wide as the scratch allows.
    fn fold_across(&self, line: &mut Line<'_, T, T>) {
        let fitting_vectors = MAX_STRIP_SCRATCH / self.scratch_rows() / LANES;
        let fitting_width = fitting_vectors * LANES;
        let width = line.len().min(fitting_width);
        if line.is_evenly_spaced() {
            // Evenly spaced elements are read in place, and need no buffer.
            self.fold_strips(line, width.min(WIDEST_STRIP), &mut []);
        } else {
            let width = width.min(WIDEST_GATHERED_STRIP);
            let gathered_len = self.elements.len().min(BLOCK) * width;
            with_buffer::<T, MAX_GATHERED, _>(gathered_len, |gathered| {
                self.fold_strips(line, width, gathered);
            });
        }
    }

    /// The rows of scratch that a strip needs: one for any centres, one for each subtree that waits
    /// for its partner, and one for each lane of the block in hand.
    fn scratch_rows(&self) -> usize {
        let count = self.elements.len();
        let centre_rows = if self.is_centred { 1 } else { 0 };
        let tree_depth = count.div_ceil(BLOCK).next_power_of_two().ilog2() as usize;
        centre_rows + tree_depth + count.min(LANES)
    }

    fn fold_strips(&self, line: &mut Line<'_, T, T>, width: usize, gathered: &mut [T]) {
        with_buffer::<T, MAX_STRIP_SCRATCH, _>(self.scratch_rows() * width, |scratch| {
            for columns in pieces(0..line.len(), width) {
                let mut partials = &mut *scratch;
                let mut centres = None;
                if self.is_centred {
                    let (centre_row, later_rows) = partials.split_at_mut(columns.len());
                    line.read_outputs(columns.start, centre_row);
                    centres = Some(&*centre_row);
                    partials = later_rows;
                }

                let mut strip =
                    Strip { fold: self.fold, line, columns: columns.clone(), centres, gathered };
                strip.fold_subtree(self.elements.clone(), partials);
                self.store(line, columns.start, &mut partials[..columns.len()]);
            }
        });
    }

    /// Finishes some results, and writes them to the outputs from `first_column` on.
    #[inline]
    fn store(&self, line: &mut Line<'_, T, T>, first_column: usize, results: &mut [T]) {
        if let Some(finish) = self.finish {
            finish(results);
        }
        line.write_outputs(first_column, results);
    }
}

/// Neighbouring columns of a line, which are reduced together.
///
/// Its methods take scratch for partial results, in rows with one element for each column, and
/// leave their results in the first row.
struct Strip<'a, T> {
    fold: &'a dyn Fold<T>,
    line: &'a Line<'a, T, T>,
    columns: Range<usize>,
    centres: Option<&'a [T]>,
    /// The buffer for a block of elements that are not evenly spaced.
    gathered: &'a mut [T],
}

impl<T: Element> Strip<'_, T> {
    /// Folds the elements of one subtree of the fixed order.
    fn fold_subtree(&mut self, elements: Range<usize>, partials: &mut [T]) {
        if elements.len() <= BLOCK {
            return self.fold_block(elements, partials);
        }
        let width = self.columns.len();
        let middle = elements.start + split_point(elements.len());
        self.fold_subtree(elements.start..middle, partials);
        let (earlier, later) = partials.split_at_mut(width);
        self.fold_subtree(middle..elements.end, later);
        self.fold.merge_all(earlier, &later[..width]);
    }

    /// Folds at most one block of elements. Each lane of the fixed order has a row of `partials`.
    fn fold_block(&mut self, elements: Range<usize>, partials: &mut [T]) {
        let count = elements.len();
        let width = self.columns.len();
        let mut used_lanes = count.min(LANES);
        let input = self.line.block(self.columns.clone(), elements, self.gathered);

        // A lane folds every 16th element, which is a window with a dilation of 16.
        let mut lane_rows = BlockMut::dense(partials, [1, used_lanes, width], ROW_MAJOR);
        let mut fold_lanes = |lanes: Range<usize>, taps: usize| {
            if !lanes.is_empty() {
                let windows = Windows {
                    axis: ELEMENT_AXIS,
                    first: lanes.start,
                    stride: 1,
                    dilation: LANES,
                    taps,
                };
                let output = lane_rows.narrow(ELEMENT_AXIS, lanes);
                self.fold.fold_taps(&Taps::new(input, windows, self.centres, output));
            }
        };
        // In a ragged block, the first few lanes have one element more than the others.
        let longer_lanes = count % LANES;
        fold_lanes(0..longer_lanes, count / LANES + 1);
        fold_lanes(longer_lanes..used_lanes, count / LANES);

        // Merge the lanes by halves, until the first row holds the result.
        while used_lanes > 1 {
            let half = split_point(used_lanes);
            let (earlier, later) = partials[..used_lanes * width].split_at_mut(half * width);
            self.fold.merge_all(&mut earlier[..later.len()], later);
            used_lanes = half;
        }
    }
}
