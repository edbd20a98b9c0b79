//! The loops around the kernels of a block.
//!
//! The outer loop takes a few panels at a time, and the inner loop as many rows as leave their sums
//! in L1. Each such batch is summed by AMX or by vectors, corrected for the zero points of the
//! weights, and finished.
//!
//! For split weights the two loops change places, so that each stripe of rows is transposed once.

use std::ops::Range;

use bandwise_simd::LANES;
use bandwise_simd::dot::short_sums::{STREAMS, STRIPE_ROWS};

use super::MAX_SUMS;
use super::amx::{AmxBlock, TILE_PAIR_ROWS};
use super::block::{MAX_ROWS, StagedBlock};
use super::epilogue::{self, SumRegion};
use super::grid::Grid;
use super::left::Words;
use super::microkernel::{self, TILE_ROWS};
use super::panels::{PanelGroup, Panels};
use super::stripe::{PreparedStripe, stripe_scratch_len};
use super::zero_points::{LeftTotals, subtract_zero_points};
use crate::kernel::even_parts_in_units;

/// The bytes of a [`BlockScratch`], with its alignment.
const BUFFER_BYTES: usize = size_of::<BlockScratch>() + align_of::<BlockScratch>();

/// The most columns that are summed together.
const MAX_GROUP_COLUMNS: usize = 4 * LANES;
/// The most `bf16` sums that are finished together. Floats take long to sum, and their results
/// should keep memory busy all that time, so they leave in smaller batches.
const MAX_FLOAT_SUMS: usize = MAX_SUMS / 4;

const _: () = assert!(STRIPE_ROWS * MAX_GROUP_COLUMNS <= MAX_SUMS, "a stripe is a single batch");
const _: () = assert!(STREAMS * LANES == MAX_GROUP_COLUMNS, "each panel of a group is one stream");

/// The buffers of a block.
struct BlockScratch {
    /// The offset in bytes of each row of the left operand.
    row_offsets: [usize; MAX_ROWS],
    batch: BatchScratch,
}

/// The buffers that one batch after another uses. Each starts at a cache line.
#[repr(C, align(64))]
struct BatchScratch {
    /// The sums, as the bits of `i32` or of `f32`.
    sums: [f32; MAX_SUMS],
    /// The sums of the left rows alone, as the bits of `i32`. There is one for each slot of the
    /// block, or in a depthwise block one for each sum.
    left_totals: [f32; MAX_SUMS],
    /// Int8 results on their way through a table.
    int8_results: [u8; MAX_SUMS],
}

/// The value that each column's sums start from, aligned to a cache line.
#[repr(align(64))]
struct Starts([i32; MAX_GROUP_COLUMNS]);

/// The bytes of scratch that [`StagedBlock::compute`] needs for these panels.
pub fn block_scratch_len(panels: &Panels) -> usize {
    match panels.outliers {
        Some(_) => BUFFER_BYTES + stripe_scratch_len(panels),
        None => BUFFER_BYTES,
    }
}

impl StagedBlock<'_> {
    /// Computes the block, in at least [`block_scratch_len`] bytes of scratch.
    ///
    /// # Safety
    /// For each row and column, `out` has a writable element of the output's type, and the
    /// residuals a readable one. The left operand's runs ascend.
    ///
    /// # Panics
    /// If the left operand, the columns or the scratch do not suit the panels.
    pub unsafe fn compute(&self, scratch: &mut [u8]) {
        let (buffers, stripe_scratch) = scratch.split_at_mut(BUFFER_BYTES);
        // SAFETY: any bits are valid floats and integers.
        let (_, aligned, _) = unsafe { buffers.align_to_mut::<BlockScratch>() };
        let BlockScratch { row_offsets, batch: scratch } = &mut aligned[0];
        self.check();

        let Self { left, panels, .. } = self;
        let amx = if left.is_depthwise() { None } else { AmxBlock::new(left, panels) };
        // AMX and the sliding kernel go line by line, and need no list of the rows.
        if amx.is_none() && !matches!(left.words, Words::Sliding { .. }) {
            Grid::list_row_offsets(left, row_offsets);
        }

        if let Some(outliers) = &panels.outliers {
            for rows in even_parts_in_units(left.rows(), TILE_ROWS, STRIPE_ROWS / TILE_ROWS) {
                let offsets = &row_offsets[rows.clone()];
                // SAFETY: the left operand was checked, and has these rows.
                let stripe =
                    unsafe { PreparedStripe::new(left, offsets, panels, outliers, stripe_scratch) };
                let method = Method::ShortSums(&stripe);
                let block = CheckedBlock { block: self, method, grid: Grid::dense(left) };
                // SAFETY: the slots of a dense grid are its rows, and these are the stripe's.
                unsafe { block.compute_slots(rows, scratch) };
            }
            return;
        }

        let block = match &amx {
            Some(amx) => CheckedBlock { block: self, method: Method::Amx(amx), grid: amx.grid },
            None => CheckedBlock {
                block: self,
                method: Method::Dot { row_offsets },
                grid: Grid::dense(left),
            },
        };
        // SAFETY: these are all the slots of the grid.
        unsafe { block.compute_slots(0..block.grid.slots(), scratch) };
    }

    /// Panics unless the kernels would stay within the left operand and the panels.
    #[inline]
    fn check(&self) {
        let Self { left, panels, columns, .. } = self;
        assert!((1..=MAX_ROWS).contains(&left.rows()), "a block has 1 to {MAX_ROWS} rows");
        assert!(columns.start.is_multiple_of(LANES), "the columns do not start at a panel");
        assert!(
            columns.start <= columns.end && columns.end <= panels.columns,
            "the panels lack these columns"
        );
        assert!(
            left.holds(panels, columns.len(), left.rows_per_line),
            "the left operand lacks what is read"
        );
    }
}

/// The kernel that multiplies a block.
#[derive(Clone, Copy)]
enum Method<'a> {
    /// The vectors of the panels' dot product.
    Dot {
        row_offsets: &'a [usize],
    },
    Amx(&'a AmxBlock),
    /// Short sums and outliers, for the rows of this stripe alone.
    ShortSums(&'a PreparedStripe<'a>),
}

/// A block that meets the conditions of [`StagedBlock::compute`], with the kernel chosen for it.
struct CheckedBlock<'a> {
    block: &'a StagedBlock<'a>,
    method: Method<'a>,
    grid: Grid,
}

impl CheckedBlock<'_> {
    /// Computes every column of some slots.
    ///
    /// # Safety
    /// The slots are all those of the grid, or those of the method's stripe.
    #[inline]
    unsafe fn compute_slots(&self, slots: Range<usize>, scratch: &mut BatchScratch) {
        // Each channel of a depthwise block has its own totals, and there is one panel of ones.
        let has_column_totals = self.block.left.is_depthwise() && self.block.panels.ones.is_some();
        let group_columns = if has_column_totals { LANES } else { MAX_GROUP_COLUMNS };
        let column_count = self.block.columns.len();
        for first_column in (0..column_count).step_by(group_columns) {
            let columns = first_column..column_count.min(first_column + group_columns);
            // SAFETY: these columns are among the block's, and start at a panel.
            unsafe { self.compute_columns(slots.clone(), columns, scratch) };
        }
    }

    /// Computes some slots of one group of columns. Groups are computed in order.
    ///
    /// # Safety
    /// The slots meet the conditions of [`compute_slots`](Self::compute_slots). The columns are
    /// among the block's, counted from its first, and start at a panel.
    #[inline]
    unsafe fn compute_columns(
        &self,
        all_slots: Range<usize>,
        columns: Range<usize>,
        scratch: &mut BatchScratch,
    ) {
        let StagedBlock { left, panels, .. } = self.block;
        let weight_column = self.block.columns.start + columns.start;
        let width = columns.len().next_multiple_of(LANES);

        let mut starts = Starts([0; MAX_GROUP_COLUMNS]);
        let column_sums = panels.column_sums.iter().skip(weight_column);
        for (start, column_sum) in starts.0.iter_mut().zip(column_sums) {
            *start = column_sum.wrapping_mul(-self.block.zero_point);
        }
        let weights = PanelGroup {
            panels,
            data: panels.data_from(weight_column),
            first_column: columns.start,
            columns: columns.len(),
            starts: &starts.0[..width],
        };

        let tile_rows =
            if matches!(self.method, Method::Amx(_)) { TILE_PAIR_ROWS } else { TILE_ROWS };
        let max_sums = if panels.lane().is_float() { MAX_FLOAT_SUMS } else { MAX_SUMS };
        let max_slots = max_sums / width;
        let max_tiles = max_slots / tile_rows;
        for part in even_parts_in_units(all_slots.len(), tile_rows, max_tiles) {
            let slots = all_slots.start + part.start..all_slots.start + part.end;
            // SAFETY: the slots are whole tiles of the grid, and the caller vouches for the
            // columns. The panel of ones has the layout of the weights.
            unsafe {
                if let Some(ones) = &panels.ones {
                    let ones =
                        PanelGroup { data: ones, columns: LANES, starts: &[0; LANES], ..weights };
                    self.sum_left_rows(slots.clone(), ones, scratch);
                }
                if let Method::ShortSums(stripe) = self.method {
                    let remaining_columns = weight_column..self.block.columns.end;
                    stripe.multiply_with_outliers(weights, remaining_columns, &mut scratch.sums);
                } else {
                    self.multiply(slots.clone(), weights, &mut scratch.sums);
                }
            }

            let sums = &mut scratch.sums[..slots.len() * width];
            if panels.ones.is_some() {
                let totals = if left.is_depthwise() {
                    LeftTotals::PerSum(&scratch.left_totals[..sums.len()])
                } else {
                    LeftTotals::PerRow(&scratch.left_totals[slots.clone()])
                };
                let zero_points = &panels.zero_points[weight_column..weight_column + width];
                subtract_zero_points(panels.isa, sums, zero_points, totals);
            }

            let are_floats = panels.lane().is_float();
            let region = SumRegion { grid: self.grid, slots, columns: columns.clone(), are_floats };
            let results = &self.block.results;
            // SAFETY: the block meets the conditions of `StagedBlock::compute`, and the region is a
            // part of it.
            unsafe {
                epilogue::finish(panels.isa, results, &region, sums, &mut scratch.int8_results)
            };
        }
    }

    /// Fills in the totals of some left rows, as their products with a panel of ones. It may
    /// overwrite the sums.
    ///
    /// # Safety
    /// The slots and the panel meet the conditions of [`multiply`](Self::multiply).
    #[inline]
    unsafe fn sum_left_rows(
        &self,
        slots: Range<usize>,
        ones: PanelGroup<'_>,
        scratch: &mut BatchScratch,
    ) {
        if self.block.left.is_depthwise() {
            // SAFETY: the conditions are the same.
            unsafe { self.multiply(slots, ones, &mut scratch.left_totals) };
        } else if ones.first_column == 0 {
            // All columns have the same total, so the first group finds it for the others.
            // SAFETY: the conditions are the same.
            unsafe { self.multiply(slots.clone(), ones, &mut scratch.sums) };
            let first_lanes = scratch.sums.iter().step_by(LANES);
            for (total, &sum) in scratch.left_totals[slots].iter_mut().zip(first_lanes) {
                *total = sum;
            }
        }
    }

    /// Fills `sums` with the products of some slots and some panels, one slot after another.
    ///
    /// # Safety
    /// The slots are in the grid and start at a tile. The panels have the layout of the block's
    /// weights, and stand for columns of the block. `sums` holds the slots as whole tiles.
    #[inline]
    unsafe fn multiply(&self, slots: Range<usize>, weights: PanelGroup<'_>, sums: &mut [f32]) {
        let left = &self.block.left;
        // SAFETY: the left operand was checked, and the caller vouches for the rest.
        unsafe {
            match self.method {
                Method::Dot { row_offsets } => {
                    microkernel::multiply(left, slots, row_offsets, weights, sums)
                }
                Method::Amx(amx) => amx.multiply(left, slots, weights, sums),
                Method::ShortSums(stripe) => stripe.multiply(weights, sums),
            }
        }
    }
}
