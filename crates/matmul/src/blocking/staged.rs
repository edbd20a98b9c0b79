//! Products whose sums are computed in scratch, and finished on their way to the output.

use std::slice;

use super::{CheckedProduct, PackingBuffers};
use crate::float::Float;
use crate::kernel::{self, Matrix, even_parts};

/// The columns of a result that are staged at once.
pub(super) const STAGED_COLUMNS: usize = 256;
/// The columns that are staged at once if the result has only one row.
const STAGED_VECTOR_COLUMNS: usize = 4096;
/// The elements of a result that are staged at once.
pub(super) const STAGED_LEN: usize = 256 * STAGED_COLUMNS;

impl<T: Float> CheckedProduct<'_, T> {
    /// Computes the product, which is not empty, in regions that fit `staged_sums`.
    pub(super) fn multiply_staged(
        &self,
        staged_sums: &mut [T],
        buffers: &mut PackingBuffers<'_, T>,
    ) {
        let max_columns = if self.rows == 1 { STAGED_VECTOR_COLUMNS } else { STAGED_COLUMNS };
        for first_column in (0..self.columns).step_by(max_columns) {
            let columns = first_column..self.columns.min(first_column + max_columns);
            for rows in even_parts(self.rows, STAGED_LEN / columns.len()) {
                let sums = &mut staged_sums[..rows.len() * columns.len()];
                // SAFETY: the region lies within the result and starts at a panel, and `sums` has
                // one element for each of its outputs.
                unsafe {
                    let region = self.region(rows, columns.clone());
                    region.sum_into(sums, buffers);
                    region.apply_epilogue(sums);
                    region.store(sums);
                }
            }
        }
    }

    /// Overwrites `sums` with `left × right`, row by row.
    ///
    /// # Safety
    /// `sums` has one element for each output.
    unsafe fn sum_into(&self, sums: &mut [T], buffers: &mut PackingBuffers<'_, T>) {
        if let Some(product) = self.as_vector_product() {
            // SAFETY: both operands are valid over the depth, and there is a sum for each output.
            unsafe { product.compute(sums) };
            return;
        }
        let bare_product = Self {
            out: Matrix::row_major(sums.as_mut_ptr(), self.columns),
            bias: None,
            residual: None,
            activation: None,
            residual_after: None,
            ..*self
        };
        // SAFETY: the rows of `sums` are contiguous, and there are no residuals.
        unsafe { bare_product.multiply_in_blocks(buffers) };
    }

    /// Applies the bias, the residuals and the activation to the staged sums.
    ///
    /// # Safety
    /// `sums` has one element for each output.
    pub(super) unsafe fn apply_epilogue(&self, sums: &mut [T]) {
        // SAFETY: each addend has the result's shape. A row stride of 0 gives the bias that shape.
        unsafe {
            if let Some(bias) = self.bias {
                self.add_matrix(sums, Matrix::row_major(bias.as_ptr(), 0));
            }
            if let Some(residual) = self.residual {
                self.add_matrix(sums, residual);
            }
            if let Some(activation) = self.activation {
                T::activate(self.isa, activation, sums);
            }
            if let Some(residual) = self.residual_after {
                self.add_matrix(sums, residual);
            }
        }
    }

    /// Adds a matrix to the staged sums.
    ///
    /// # Safety
    /// `sums` has one element for each output, and `addend` is readable over the result's shape.
    unsafe fn add_matrix(&self, sums: &mut [T], addend: Matrix<T>) {
        for (row, row_sums) in sums.chunks_exact_mut(self.columns).enumerate() {
            if addend.has_contiguous_rows() {
                // SAFETY: the row lies within the result.
                let values = unsafe { slice::from_raw_parts(addend.address(row, 0), self.columns) };
                for (sum, &value) in row_sums.iter_mut().zip(values) {
                    *sum = *sum + value;
                }
                continue;
            }
            for (column, sum) in row_sums.iter_mut().enumerate() {
                // SAFETY: the row and the column lie within the result.
                *sum = *sum + unsafe { *addend.address(row, column) };
            }
        }
    }

    /// Copies the finished sums to the output.
    ///
    /// # Safety
    /// `sums` has one element for each output.
    pub(super) unsafe fn store(&self, sums: &[T]) {
        // SAFETY: both matrices have the result's shape.
        unsafe {
            if self.columns == 1 {
                // One long row is quicker to copy than many rows of one element.
                let from = Matrix::row_major(sums.as_ptr(), 0);
                kernel::copy(self.isa, from, self.out.transposed(), 1, self.rows);
            } else {
                let from = Matrix::row_major(sums.as_ptr(), self.columns);
                kernel::copy(self.isa, from, self.out, self.rows, self.columns);
            }
        }
    }
}
