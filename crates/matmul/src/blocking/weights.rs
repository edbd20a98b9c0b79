//! The loops for a right operand that was packed ahead, in floats or in a compact form.
//!
//! Every strip of columns reads all of a block's left operand, so that is what must stay in L2. The
//! weights stream past it. From the outside in, the loops run over:
//!
//! 1. blocks of rows;
//! 2. blocks of the depth. Here the left operand is copied, if it needs to be;
//! 3. for compact weights, the columns of each tile. Here they are widened, and the next tile's are
//!    prefetched.

use std::mem::MaybeUninit;
use std::ops::Range;

use bandwise_simd::LANES;

use super::{
    BLOCK_ROWS, BlockSizes, CheckedProduct, CheckedRight, MAX_BLOCK_ROWS, MAX_SEGMENTS,
    PACKED_LEFT_DEPTH, PackingBuffers, RIGHT_BLOCK_LEN, TILE_ROWS,
};
use crate::float::Float;
use crate::kernel::{Epilogue, MAX_SEGMENT, Prefetcher, even_parts_in_units, tile_columns};

/// The elements of the left operand that stay in an L2 of 512 KiB.
const CACHED_LEFT_LEN: usize = 132 * MAX_SEGMENT;
/// The most elements of the left operand in a block. Each block of rows reads all the weights again,
/// and widens them if they are compact. That costs more than to read some rows from beyond L2.
pub(super) const MAX_LEFT_BLOCK_LEN: usize = 2 * CACHED_LEFT_LEN;

impl<T: Float> CheckedProduct<'_, T> {
    /// Computes the product straight into its output. None of its dimensions is 0.
    ///
    /// # Safety
    /// The output and the residuals have contiguous rows.
    pub(super) unsafe fn multiply_by_weights(&self, buffers: &mut PackingBuffers<'_, T>) {
        let sizes = self.sizes_for_weights();
        for rows in even_parts_in_units(self.rows, TILE_ROWS, sizes.rows / TILE_ROWS) {
            // SAFETY: the rows and the depths lie within the product's, and the caller vouches for
            // the strides.
            unsafe {
                let block = self.region(rows, 0..self.columns);
                // The steps that tiles cannot take in registers are faster on whole rows.
                let clamp = block.activation.filter(|activation| activation.bounds().is_some());
                let in_tiles = Self { activation: clamp, residual_after: None, ..block };
                for depths in even_parts_in_units(self.depth, LANES, sizes.depth / LANES) {
                    in_tiles.multiply_across_columns(&depths, sizes.columns, buffers);
                }
                block.finish_rows();
            }
        }
    }

    /// Chooses the size of a block.
    fn sizes_for_weights(&self) -> BlockSizes {
        let widens = matches!(self.right, CheckedRight::Compact(_));
        let columns = if widens { tile_columns(self.isa) } else { self.columns };
        if !self.left.has_contiguous_rows() {
            return BlockSizes { rows: BLOCK_ROWS, depth: PACKED_LEFT_DEPTH, columns };
        }

        let segment_len = self.depth.min(MAX_SEGMENT).next_multiple_of(LANES);
        let rows = MAX_BLOCK_ROWS.min(MAX_LEFT_BLOCK_LEN / segment_len);
        if widens {
            return BlockSizes { rows, depth: MAX_SEGMENT, columns };
        }

        let weights_are_cached = self.depth * self.columns <= RIGHT_BLOCK_LEN;
        let rows = if weights_are_cached { BLOCK_ROWS } else { rows };
        // A few rows leave space for several segments, which read the weights in longer streams.
        let segments = (CACHED_LEFT_LEN / MAX_SEGMENT / self.rows).clamp(1, MAX_SEGMENTS);
        BlockSizes { rows, depth: segments * MAX_SEGMENT, columns }
    }

    /// Adds the products over `depths` to every output, `block_columns` columns at a time.
    ///
    /// # Safety
    /// `depths` lies within the depth, and the output and the residuals have contiguous rows.
    unsafe fn multiply_across_columns(
        &self,
        depths: &Range<usize>,
        block_columns: usize,
        buffers: &mut PackingBuffers<'_, T>,
    ) {
        // SAFETY: the caller vouches for the depths.
        let left = unsafe { self.contiguous_left(depths, buffers.left) };
        for first_column in (0..self.columns).step_by(block_columns) {
            let columns = first_column..self.columns.min(first_column + block_columns);
            let next_columns = columns.end..self.columns.min(columns.end + block_columns);
            let mut prefetcher = None;
            if let CheckedRight::Compact(weights) = self.right {
                weights.queue(depths, next_columns, prefetcher.insert(Prefetcher::default()));
            }
            // SAFETY: the columns start at a panel, and the caller vouches for the rest.
            unsafe {
                let block = self.region(0..self.rows, columns);
                let panels = block.right_panels(depths, buffers.right);
                block.multiply_block(depths, left, panels, prefetcher.as_ref());
            }
        }
    }

    /// Applies an activation that does more than clamp, and adds the residual that follows it.
    ///
    /// # Safety
    /// The product is one block of rows. Its output and its residuals have contiguous rows.
    unsafe fn finish_rows(&self) {
        let activation = self.activation.filter(|activation| activation.bounds().is_none());
        if activation.is_none() && self.residual_after.is_none() {
            return;
        }

        let mut out_rows = [MaybeUninit::uninit(); MAX_BLOCK_ROWS];
        let mut residual_rows = [MaybeUninit::uninit(); MAX_BLOCK_ROWS];
        let mut epilogue = Epilogue { activation, ..Epilogue::default() };
        if let Some(matrix) = self.residual_after {
            epilogue.residual_after = Some(self.row_pointers(matrix, &mut residual_rows));
        }
        // SAFETY: every pointer is to a contiguous row of a matrix of the result's shape.
        unsafe { epilogue.finish(self.isa, self.out_pointers(&mut out_rows), self.columns) };
    }
}
