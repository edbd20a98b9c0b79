//! Products whose compact right operand, in half precision or in blocks, has a kernel of its own.

use std::slice;

use super::staged::STAGED_COLUMNS;
use super::{ALIGNMENT_SLACK, CheckedProduct, ScratchLens};
use crate::compact::{CompactColumns, Operands};
use crate::float::Float;
use crate::kernel::{Matrix, even_parts_in_units};

/// The most rows that a kernel takes at once. Their epilogue then finds them in cache.
const KERNEL_ROWS: usize = 48;
/// Those rows are cut at multiples of this, which the usual tiles' heights divide.
const KERNEL_ROW_UNIT: usize = 12;

/// The elements of scratch that suffice for a product of up to these dimensions with `panels`.
pub(crate) fn compact_scratch_len<T>(
    panels: CompactColumns<'_, T>,
    rows: usize,
    depth: usize,
    columns: usize,
) -> usize {
    let kernel_rows = rows.min(KERNEL_ROWS);
    let mut len = panels.scratch_len(kernel_rows) + kernel_rows * columns.min(STAGED_COLUMNS);
    if panels.may_widen_for(rows) {
        len = len.max(ScratchLens::for_widening(panels, rows, depth, columns).total());
    }
    ALIGNMENT_SLACK + len
}

impl<T: Float> CheckedProduct<'_, T> {
    /// Computes the product, which is not empty. `panels` are its right operand, and `scratch` is
    /// what remains of [`compact_scratch_len`] elements from the first cache line on.
    pub(super) fn multiply_compact(&self, panels: CompactColumns<'_, T>, scratch: &mut [T]) {
        for rows in even_parts_in_units(self.rows, KERNEL_ROW_UNIT, KERNEL_ROWS / KERNEL_ROW_UNIT) {
            // SAFETY: the region lies within the result and has all its columns.
            let block = unsafe { self.region(rows, 0..self.columns) };
            if self.out.has_contiguous_rows() {
                // SAFETY: the rows were just found to be contiguous.
                unsafe { block.multiply_compact_in_place(panels, scratch) };
            } else {
                block.multiply_compact_staged(panels, scratch);
            }
        }
    }

    /// Writes the sums to the output, and applies the epilogue there.
    ///
    /// # Safety
    /// The output has contiguous rows.
    unsafe fn multiply_compact_in_place(&self, panels: CompactColumns<'_, T>, scratch: &mut [T]) {
        // SAFETY: the product was checked, and the caller vouches for the output's rows.
        unsafe {
            panels.multiply(self.operands(self.out), scratch);
            for row in 0..self.rows {
                let first_sum = self.out.address(row, 0).cast_mut();
                let sums = slice::from_raw_parts_mut(first_sum, self.columns);
                self.region(row..row + 1, 0..self.columns).apply_epilogue(sums);
            }
        }
    }

    /// Writes the sums to scratch, applies the epilogue there, and copies them to the output.
    fn multiply_compact_staged(&self, panels: CompactColumns<'_, T>, scratch: &mut [T]) {
        let (scratch, staged_sums) = scratch.split_at_mut(panels.scratch_len(self.rows));
        for first_column in (0..self.columns).step_by(STAGED_COLUMNS) {
            let columns = first_column..self.columns.min(first_column + STAGED_COLUMNS);
            let sums = &mut staged_sums[..self.rows * columns.len()];
            // SAFETY: the region lies within the result and starts at a panel, and `sums` has one
            // element for each of its outputs.
            unsafe {
                let region = self.region(0..self.rows, columns);
                let staged = Matrix::row_major(sums.as_mut_ptr(), region.columns);
                panels.skip(first_column).multiply(region.operands(staged), scratch);
                region.apply_epilogue(sums);
                region.store(sums);
            }
        }
    }

    /// The operands with which a kernel writes the product's sums to `out`.
    fn operands(&self, out: Matrix<T>) -> Operands<T> {
        Operands { isa: self.isa, rows: self.rows, columns: self.columns, left: self.left, out }
    }
}
