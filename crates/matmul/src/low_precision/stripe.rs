//! The product of a stripe of rows and panels that have [`Outliers`].

use std::ops::Range;

use bandwise_simd::dot::short_sums::{PanelSums, Stripe, StripeDepth, TRANSPOSED_STEPS};
use bandwise_simd::{LANES, prefetch};

use super::WORD_BYTES;
use super::left::Left;
use super::outliers::Outliers;
use super::panels::{PanelGroup, Panels};
use crate::kernel::CACHE_LINE;

/// The bytes of scratch for a transposed stripe, with its alignment.
pub(super) fn stripe_scratch_len(panels: &Panels) -> usize {
    let steps = panels.runs * panels.run_steps + TRANSPOSED_STEPS;
    WORD_BYTES * steps * size_of::<StripeDepth>() + CACHE_LINE
}

/// Some rows of a left operand, ready to be multiplied by any columns of the panels.
pub(super) struct PreparedStripe<'a> {
    left: &'a Left<'a>,
    panels: &'a Panels,
    outliers: &'a Outliers,
    row_offsets: &'a [usize],
    /// The transposed rows, unless there is just one row or there are no outliers.
    transposed: Option<&'a [StripeDepth]>,
}

impl<'a> PreparedStripe<'a> {
    /// Prepares up to [`STRIPE_ROWS`](bandwise_simd::dot::short_sums::STRIPE_ROWS) rows,
    /// in [`stripe_scratch_len`] bytes of scratch.
    ///
    /// # Safety
    /// `left` has rows at these offsets, and [holds](Left::holds) what the panels read. The outliers are those
    /// of the panels.
    pub(super) unsafe fn new(
        left: &'a Left<'a>,
        row_offsets: &'a [usize],
        panels: &'a Panels,
        outliers: &'a Outliers,
        scratch: &'a mut [u8],
    ) -> Self {
        let mut prepared = Self { left, panels, outliers, row_offsets, transposed: None };
        if row_offsets.len() > 1 && !outliers.pairs.is_empty() {
            let misalignment = scratch.as_ptr().align_offset(CACHE_LINE);
            // SAFETY: any bits are valid integers.
            let (_, transposed, _) = unsafe { scratch[misalignment..].align_to_mut() };
            // SAFETY: a left operand that holds what these panels read has whole transposed steps.
            unsafe { outliers.grouping.unit.transpose(prepared.stripe(), transposed) };
            prepared.transposed = Some(transposed);
        }
        prepared
    }

    fn stripe(&self) -> Stripe<'_> {
        Stripe {
            left: self.left.data.as_ptr(),
            row_offsets: self.row_offsets,
            runs: self.left.runs,
            run_steps: self.panels.run_steps,
        }
    }

    /// Fills `sums` with the products of the rows and some panels, without the outliers.
    ///
    /// # Safety
    /// `weights` has the layout of the stripe's panels, and the data of all its own.
    pub(super) unsafe fn multiply(&self, weights: PanelGroup<'_>, sums: &mut [f32]) {
        let grouping = self.outliers.grouping;
        let width = weights.starts.len();
        let sums = &mut sums[..self.row_offsets.len() * width];
        for column in (0..width).step_by(LANES) {
            let panel = weights.data[column / LANES * self.panels.panel_bytes()..].as_ptr();
            let starts = weights.starts[column..].as_ptr();
            let sums = PanelSums { first: sums[column..].as_mut_ptr().cast(), pitch: width };
            // SAFETY: the runs of panels with outliers are whole groups, `new` vouches for the
            // rows, the caller for the panel, and the sums were sliced above.
            unsafe { grouping.unit.multiply(self.stripe(), grouping.steps, panel, starts, sums) };
        }
    }

    /// Adds the products of the outliers of some columns, which are whole panels, to their sums.
    pub(super) fn add_outliers(&self, columns: Range<usize>, sums: &mut [f32]) {
        let Outliers { grouping, pairs, bounds } = self.outliers;
        let width = columns.len();
        let sums = &mut sums[..self.row_offsets.len() * width];
        if bounds[columns.start] == bounds[columns.end] {
            return;
        }
        let Some(transposed) = self.transposed else {
            return self.add_outliers_singly(columns, sums);
        };

        for panel in 0..width / LANES {
            let bounds = &bounds[columns.start + panel * LANES..][..=LANES];
            let sums = PanelSums { first: sums[panel * LANES..].as_mut_ptr().cast(), pitch: width };
            // SAFETY: the whole depth of the panels was transposed, and the sums were sliced above.
            unsafe {
                grouping.unit.add_outliers(transposed, self.row_offsets.len(), pairs, bounds, sums)
            };
        }
    }

    /// Adds the products of outliers one by one, to a stripe of one row. It is read as it was staged.
    fn add_outliers_singly(&self, columns: Range<usize>, sums: &mut [f32]) {
        let run_bytes = WORD_BYTES * self.panels.run_steps;
        let row = &self.left.data[self.row_offsets[0]..];
        // A matrix has one run, and is spared the division.
        if let [run] = *self.left.runs {
            let values = &row[run..];
            self.add_outliers_to_row(columns, sums, |depth| values[depth]);
        } else {
            let value_at =
                |depth: usize| row[self.left.runs[depth / run_bytes] + depth % run_bytes];
            self.add_outliers_to_row(columns, sums, value_at);
        }
    }

    /// Adds the products of outliers to the sums of one row, whose values `value_at` gives by their
    /// depth. A single row waits for its weights, so the next panels are prefetched meanwhile.
    #[inline(always)]
    fn add_outliers_to_row(
        &self,
        columns: Range<usize>,
        sums: &mut [f32],
        value_at: impl Fn(usize) -> u8,
    ) {
        /// The bytes that memory delivers while a pair of outliers is multiplied.
        const BYTES_PER_PAIR: usize = 16;

        let mut upcoming = self.panels.data_from(columns.end).as_ptr();
        for (sum, column) in sums.iter_mut().zip(columns) {
            let mut total = 0;
            for pair in self.outliers.of_column(column) {
                for index in 0..2 {
                    let value = value_at(pair.depths[index].into());
                    total += i32::from(value) * i32::from(pair.weights[index]);
                }
                prefetch(upcoming);
                upcoming = upcoming.wrapping_add(BYTES_PER_PAIR);
            }
            *sum = f32::from_bits(sum.to_bits().wrapping_add_signed(total));
        }
    }
}
