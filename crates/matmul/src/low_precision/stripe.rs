//! The product of a stripe of rows and panels that have [`Outliers`].

use std::array::from_fn;
use std::ops::Range;

use bandwise_simd::LANES;
use bandwise_simd::dot::short_sums::{
    MAX_STREAMED_ROWS, PanelSums, STREAMS, SplitPanel, StreamedDepth, StreamedRows, Stripe,
    StripeDepth, TRANSPOSED_STEPS,
};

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

/// The copy of a stripe that its outliers are multiplied by.
#[derive(Clone, Copy)]
enum StripeCopy<'a> {
    Streamed(StreamedRows<'a>),
    Transposed(&'a [StripeDepth]),
}

/// Some rows of a left operand, ready to be multiplied by any columns of the panels.
pub(super) struct PreparedStripe<'a> {
    left: &'a Left<'a>,
    panels: &'a Panels,
    outliers: &'a Outliers,
    row_offsets: &'a [usize],
    /// A copy of the rows, unless there are no outliers.
    copy: Option<StripeCopy<'a>>,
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
        let mut prepared = Self { left, panels, outliers, row_offsets, copy: None };
        if outliers.pairs.is_empty() {
            return prepared;
        }
        if row_offsets.len() <= MAX_STREAMED_ROWS {
            prepared.copy = Some(StripeCopy::Streamed(prepared.copy_for_streaming(scratch)));
        } else {
            let misalignment = scratch.as_ptr().align_offset(CACHE_LINE);
            // SAFETY: any bits are valid integers.
            let (_, transposed, _) = unsafe { scratch[misalignment..].align_to_mut() };
            // SAFETY: a left operand that holds what these panels read has whole transposed steps.
            unsafe { outliers.grouping.unit.transpose(prepared.stripe(), transposed) };
            prepared.copy = Some(StripeCopy::Transposed(transposed));
        }
        prepared
    }

    /// Copies the rows to `scratch`, in both the forms that are streamed.
    fn copy_for_streaming<'scratch>(&self, scratch: &'scratch mut [u8]) -> StreamedRows<'scratch> {
        let count = self.row_offsets.len();
        let run_bytes = WORD_BYTES * self.panels.run_steps;
        let depth = self.panels.runs * run_bytes;
        let (bytes, scratch) = scratch.split_at_mut(count * depth);
        // SAFETY: any bits are valid integers.
        let (_, transposed, _) = unsafe { scratch.align_to_mut::<StreamedDepth>() };
        let transposed = &mut transposed[..depth];
        transposed.fill(0);

        for (row, values) in bytes.chunks_exact_mut(depth).enumerate() {
            for (run, run_offset) in values.chunks_exact_mut(run_bytes).zip(self.left.runs) {
                let offset = self.row_offsets[row] + run_offset;
                run.copy_from_slice(&self.left.data[offset..][..run_bytes]);
            }
            for (all_rows, &value) in transposed.iter_mut().zip(&*values) {
                *all_rows |= StreamedDepth::from(value) << (row as u32 * u16::BITS);
            }
        }
        StreamedRows { count, bytes, transposed }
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

    /// The weights to prefetch during one panel of the first group of `remaining_columns`: its share
    /// of each panel of the next group. A stream that has no such panel stays in the present one.
    fn upcoming_weights(
        &self,
        remaining_columns: &Range<usize>,
        panel: usize,
    ) -> [*const u8; STREAMS] {
        let earlier_shares = panel * self.panels.panel_bytes() / STREAMS;
        from_fn(|stream| {
            let column = remaining_columns.start + (STREAMS + stream) * LANES;
            if remaining_columns.contains(&column) {
                self.panels.panel_of(column)[earlier_shares..].as_ptr()
            } else {
                self.panels.panel_of(remaining_columns.start + panel * LANES).as_ptr()
            }
        })
    }

    /// Fills `sums` with the whole products of the rows and some panels. These are the first of
    /// `remaining_columns`, and the others will be multiplied next.
    ///
    /// # Safety
    /// `weights` are the stripe's own panels, from the first remaining column on.
    pub(super) unsafe fn multiply_with_outliers(
        &self,
        weights: PanelGroup<'_>,
        remaining_columns: Range<usize>,
        sums: &mut [f32],
    ) {
        if !matches!(self.copy, Some(StripeCopy::Streamed(_))) {
            // SAFETY: the caller vouches for the panels.
            unsafe { self.multiply(weights, sums) };
        }
        let Some(copy) = self.copy else { return };

        let Outliers { grouping, pairs, bounds } = self.outliers;
        let first_column = remaining_columns.start;
        let row_count = self.row_offsets.len();
        let width = weights.starts.len();
        let sums = &mut sums[..row_count * width];
        for column in (0..width).step_by(LANES) {
            let bounds = &bounds[first_column + column..][..=LANES];
            let sums = PanelSums { first: sums[column..].as_mut_ptr().cast(), pitch: width };
            match copy {
                StripeCopy::Streamed(rows) => {
                    let dense = self.panels.panel_of(first_column + column).as_ptr();
                    let upcoming = self.upcoming_weights(&remaining_columns, column / LANES);
                    let panel = SplitPanel { dense, pairs, bounds, upcoming };
                    let starts = weights.starts[column..].as_ptr();
                    // SAFETY: the rows have the depth of the panels, which is whole groups, and the
                    // sums were sliced above.
                    unsafe {
                        grouping.unit.stream(rows, grouping.steps, panel, starts, sums);
                    }
                }
                // SAFETY: the whole depth was transposed, and the sums were sliced above.
                StripeCopy::Transposed(transposed) => unsafe {
                    grouping.unit.add_outliers(transposed, row_count, pairs, bounds, sums);
                },
            }
        }
    }
}
