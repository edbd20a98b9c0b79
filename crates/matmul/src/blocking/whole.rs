//! Products that are small enough to be computed whole, without blocks.

use std::slice;

use super::{BLOCK_DEPTH, CheckedProduct, CheckedRight};
use crate::float::Float;
use crate::kernel::{self, Matrix, Unblocked};

/// With more multiply-adds than this, the microkernel's larger tiles make up for its slower start.
const MAX_MULTIPLY_ADDS: usize = 1 << 16;
/// More rows than this pay for the microkernel's start too.
const MAX_ROWS: usize = 64;

impl<T: Float> CheckedProduct<'_, T> {
    /// Computes the product, which is not empty, if it is small and its strides allow. Returns whether
    /// it did. `scratch` has [`scratch_len`](super::scratch_len) elements, less any alignment.
    #[inline]
    pub(super) fn try_to_multiply_whole(&self, scratch: &mut [T]) -> bool {
        let Self { isa, rows, depth, columns, left, bias, out, .. } = *self;
        let is_small = rows <= MAX_ROWS
            && depth <= BLOCK_DEPTH
            && columns.saturating_mul(rows * depth.max(1)) <= MAX_MULTIPLY_ADDS;
        let has_late_steps =
            self.residual.is_some() || self.activation.is_some() || self.residual_after.is_some();
        let is_dense = rows == 1 || out.address(1, 0) == out.address(0, columns);
        if !is_small || !out.has_contiguous_rows() || (has_late_steps && !is_dense) {
            return false;
        }

        let panel_len = depth * T::LANES;
        let (first_panel, panel_stride) = match self.right {
            CheckedRight::Packed(panels) => (Matrix::row_major(panels, T::LANES), panel_len),
            CheckedRight::Strided(matrix)
                if matrix.has_contiguous_rows() && columns.is_multiple_of(T::LANES) =>
            {
                (matrix, T::LANES)
            }
            CheckedRight::Strided(matrix) if self.as_vector_product().is_none() => {
                let panels = scratch[..columns.div_ceil(T::LANES) * panel_len].as_mut_ptr();
                // SAFETY: the operand is valid, and its panels were just sliced.
                unsafe { kernel::pack_panels(isa, matrix, panels, depth, columns) };
                (Matrix::row_major(panels, T::LANES), panel_len)
            }
            CheckedRight::Strided(_) | CheckedRight::Compact(_) => return false,
        };

        let product =
            Unblocked { rows, depth, columns, left, first_panel, panel_stride, bias, out };
        // SAFETY: the product was checked, its right operand has whole panels, and the output has
        // contiguous rows. If there are late steps, those rows follow each other without gaps.
        unsafe {
            product.compute(isa);
            if has_late_steps {
                let sums = slice::from_raw_parts_mut(out.address(0, 0).cast_mut(), rows * columns);
                Self { bias: None, ..*self }.apply_epilogue(sums);
            }
        }
        true
    }
}
