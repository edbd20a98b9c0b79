//! A right operand, laid out once for the microkernel.

use std::ops::Range;

use bandwise_simd::LANES;
use bandwise_storage::Buffer;
use bandwise_view::View;

use crate::error::{Error, require};
use crate::kernel::panels_len;
use crate::product::{Right, RightOperand};
use crate::scalar::Scalar;

/// A constant right operand in the order that the kernel reads it.
///
/// It is cut into panels one vector wide, so the layout is the same on every instruction set.
#[derive(Clone, Debug)]
pub struct Packed<T: Scalar> {
    panels: Buffer<T>,
    depth: usize,
    columns: usize,
}

impl<T: Scalar> Packed<T> {
    /// Packs a `[depth, columns]` matrix with any strides.
    ///
    /// # Errors
    /// If the view is not a matrix, or there is no memory.
    pub fn new(matrix: View<'_, T>) -> Result<Self, Error> {
        let &[depth, columns] = matrix.shape() else {
            return Err(Error::Invalid(format!("only a matrix packs, not {:?}", matrix.shape())));
        };
        let mut panels = Buffer::zeroed(panels_len::<T>(depth, columns))?;
        T::pack(&matrix, &mut panels);
        Ok(Self { panels, depth, columns })
    }

    /// The shape of the matrix: `[depth, columns]`.
    #[must_use]
    pub fn shape(&self) -> [usize; 2] {
        [self.depth, self.columns]
    }

    /// Borrows some of the columns, as the right operand of a product.
    ///
    /// # Errors
    /// Unless `range` lies within the columns and starts at a multiple of 16.
    pub fn columns(&self, range: Range<usize>) -> Result<Right<'_, T>, Error> {
        let is_within = range.start <= range.end && range.end <= self.columns;
        require!(
            is_within && range.start.is_multiple_of(LANES),
            "columns {range:?} must lie within 0..{} and start at a multiple of {LANES}",
            self.columns
        );
        let panels = &self.panels[range.start * self.depth..];
        Ok(Right(RightOperand::Packed { panels, depth: self.depth, columns: range.len() }))
    }
}

impl<'a, T: Scalar> From<&'a Packed<T>> for Right<'a, T> {
    fn from(packed: &'a Packed<T>) -> Self {
        Self(RightOperand::Packed {
            panels: &packed.panels,
            depth: packed.depth,
            columns: packed.columns,
        })
    }
}
