//! The loops around the kernels of a block.
//!
//! The outer loop takes a few panels at a time, and the inner loop as many rows as leave their sums
//! in L1. Each such batch is summed by AMX or by vectors, corrected for the zero points of the
//! weights, and finished.

use std::ops::Range;

use bandwise_simd::LANES;

use super::MAX_SUMS;
use super::amx::{AmxBlock, TILE_PAIR_ROWS};
use super::block::{MAX_ROWS, StagedBlock};
use super::epilogue::{self, SumRegion};
use super::grid::Grid;
use super::microkernel::{self, TILE_ROWS};
use super::panels::PanelGroup;
use super::zero_points::{LeftTotals, subtract_zero_points};
use crate::kernel::even_parts_in_units;

/// The bytes of scratch that [`StagedBlock::compute`] needs.
pub const BLOCK_SCRATCH: usize = size_of::<BlockScratch>() + align_of::<BlockScratch>();

/// The most columns that are summed together.
const MAX_GROUP_COLUMNS: usize = 4 * LANES;
/// The most `bf16` sums that are finished together. Floats take long to sum, and their results
/// should keep memory busy all that time, so they leave in smaller batches.
const MAX_FLOAT_SUMS: usize = MAX_SUMS / 4;

/// The buffers of a block. Each starts at a cache line.
#[repr(C, align(64))]
struct BlockScratch {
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

impl StagedBlock<'_> {
    /// Computes the block, in at least [`BLOCK_SCRATCH`] bytes of scratch.
    ///
    /// # Safety
    /// For each row and column, `out` has a writable element of the output's type, and the
    /// residuals a readable one. The left operand's runs ascend.
    ///
    /// # Panics
    /// If the left operand, the columns or the scratch do not suit the panels.
    pub unsafe fn compute(&self, scratch: &mut [u8]) {
        // SAFETY: any bits are valid floats and bytes.
        let (_, aligned, _) = unsafe { scratch.align_to_mut::<BlockScratch>() };
        let scratch = &mut aligned[0];
        self.check();

        let is_depthwise = self.left.is_depthwise();
        let amx = if is_depthwise { None } else { AmxBlock::new(&self.left, self.panels) };
        let grid = match &amx {
            Some(amx) => amx.grid,
            None => Grid::dense(&self.left),
        };
        let block = CheckedBlock { block: self, amx: amx.as_ref(), grid };

        // Each channel of a depthwise block has its own totals, and there is one panel of ones.
        let has_column_totals = is_depthwise && self.panels.ones.is_some();
        let group_columns = if has_column_totals { LANES } else { MAX_GROUP_COLUMNS };
        let column_count = self.columns.len();
        for first_column in (0..column_count).step_by(group_columns) {
            let columns = first_column..column_count.min(first_column + group_columns);
            // SAFETY: these columns are among the block's, and start at a panel.
            unsafe { block.compute_columns(columns, scratch) };
        }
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

/// A block that meets the conditions of [`StagedBlock::compute`], with the kernel chosen for it.
struct CheckedBlock<'a> {
    block: &'a StagedBlock<'a>,
    /// The state of AMX, unless vectors multiply the block.
    amx: Option<&'a AmxBlock>,
    grid: Grid,
}

impl CheckedBlock<'_> {
    /// Computes every row of one group of columns. Groups are computed in order.
    ///
    /// # Safety
    /// The columns are among the block's, counted from its first, and start at a panel.
    #[inline]
    unsafe fn compute_columns(&self, columns: Range<usize>, scratch: &mut BlockScratch) {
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
            starts: &starts.0[..width],
        };

        let tile_rows = if self.amx.is_some() { TILE_PAIR_ROWS } else { TILE_ROWS };
        let max_sums = if panels.lane().is_float() { MAX_FLOAT_SUMS } else { MAX_SUMS };
        let max_slots = max_sums / width;
        let max_tiles = max_slots / tile_rows;
        for slots in even_parts_in_units(self.grid.slots(), tile_rows, max_tiles) {
            // SAFETY: the slots are whole tiles of the grid, and the caller vouches for the
            // columns. The panel of ones has the layout of the weights.
            unsafe {
                if let Some(ones) = &panels.ones {
                    let ones = PanelGroup { data: ones, starts: &[0; LANES], ..weights };
                    self.sum_left_rows(slots.clone(), ones, scratch);
                }
                self.multiply(slots.clone(), weights, &mut scratch.sums);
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

            let region = SumRegion { grid: self.grid, slots, columns: columns.clone() };
            // SAFETY: the block meets the conditions of `StagedBlock::compute`, and the region is a
            // part of it.
            unsafe { epilogue::finish(self.block, &region, sums, &mut scratch.int8_results) };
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
        scratch: &mut BlockScratch,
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
            match self.amx {
                Some(amx) => amx.multiply(left, slots, weights, sums),
                None => microkernel::multiply(left, slots, weights, sums),
            }
        }
    }
}
