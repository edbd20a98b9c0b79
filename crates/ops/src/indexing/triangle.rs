//! Keeping the upper or the lower triangle of matrices.

use bandwise_view::{DynView, DynViewMut, with_bits};

use crate::checks::{check_shape, check_type};
use crate::error::{Result, refuse};

const OPERATION: &str = "triangle";

/// The elements of a matrix that lie on a diagonal or to one side of it, as in NumPy's `triu` and
/// `tril`.
#[derive(Clone, Copy, Debug)]
pub struct Triangle {
    /// Whether the side is the one above the diagonal, rather than the one below.
    pub upper: bool,
    /// How many columns the diagonal lies to the right of the main one.
    pub diagonal: i64,
}

impl Triangle {
    /// Copies the triangle of each matrix, which spans the last two axes, and writes zeros
    /// elsewhere.
    ///
    /// # Errors
    /// If the views have fewer than two axes, are not row-major, or differ in shape or type.
    pub fn compute(self, input: DynView<'_>, output: DynViewMut<'_>) -> Result<()> {
        let &[.., rows, columns] = input.shape() else {
            refuse!(OPERATION, "it needs matrices, but the input is {:?}", input.shape());
        };
        check_shape(OPERATION, "output", output.shape(), input.shape())?;
        check_type(OPERATION, "output", output.element_type(), input.element_type())?;

        with_bits!(input.element_type(), T => {
            let matrices = output.bits().into_elements::<T>()?;
            matrices.copy_from_slice(input.bits().elements()?);
            self.clear_outside(matrices, rows, columns);
        });
        Ok(())
    }

    fn clear_outside<T: Copy + Default>(self, matrices: &mut [T], rows: usize, columns: usize) {
        if matrices.is_empty() {
            return;
        }
        let clip = |column: i64| column.clamp(0, columns as i64) as usize;
        for (index, row) in matrices.chunks_exact_mut(columns).enumerate() {
            let on_diagonal = self.diagonal.saturating_add((index % rows) as i64);
            if self.upper {
                row[..clip(on_diagonal)].fill(T::default());
            } else {
                row[clip(on_diagonal.saturating_add(1))..].fill(T::default());
            }
        }
    }
}
