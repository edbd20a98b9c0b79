//! A right operand, laid out once for the microkernel.
#![allow(unsafe_code)]

use std::ops::Range;

use bandwise_simd::Isa;
use bandwise_storage::Buffer;
use bandwise_view::View;

use crate::error::{Error, require};
use crate::product::{Operand, Right};
use crate::raw::{Matrix, pack_panels};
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
    /// If it is not a matrix, or there is no memory.
    pub fn new(matrix: View<'_, T>) -> Result<Self, Error> {
        let &[depth, columns] = matrix.shape() else {
            return Err(Error::Invalid(format!("only a matrix packs, not {:?}", matrix.shape())));
        };
        let mut panels = Buffer::zeroed(panels_len::<T>([depth, columns]))?;
        T::pack(&matrix, &mut panels);
        Ok(Self { panels, depth, columns })
    }

    /// The shape of the matrix: `[depth, columns]`.
    #[must_use]
    pub fn shape(&self) -> [usize; 2] {
        [self.depth, self.columns]
    }

    /// Some of the columns, as the right operand of a product.
    ///
    /// # Errors
    /// Unless `range` lies within the columns and starts at a multiple of 16.
    pub fn columns(&self, range: Range<usize>) -> Result<Right<'_, T>, Error> {
        require!(
            range.start <= range.end && range.end <= self.columns && range.start.is_multiple_of(16),
            "columns {range:?} must lie within 0..{} and start at a multiple of 16",
            self.columns
        );
        let panels = &self.panels[range.start * self.depth..];
        Ok(Right(Operand::Packed { panels, depth: self.depth, columns: range.len() }))
    }
}

impl<'a, T: Scalar> From<&'a Packed<T>> for Right<'a, T> {
    fn from(Packed { panels, depth, columns }: &'a Packed<T>) -> Self {
        Self(Operand::Packed { panels, depth: *depth, columns: *columns })
    }
}

/// The elements of a matrix's panels. It saturates: a broadcast view can have almost any shape.
fn panels_len<T: Scalar>([depth, columns]: [usize; 2]) -> usize {
    columns.div_ceil(T::LANES).saturating_mul(depth).saturating_mul(T::LANES)
}

/// # Panics
/// Unless `matrix` has two axes and `panels` has room for it.
pub(crate) fn pack<T: Scalar>(matrix: &View<'_, T>, panels: &mut [T]) {
    let &[depth, columns] = matrix.shape() else { panic!("only a matrix packs") };
    assert!(panels.len() >= panels_len::<T>([depth, columns]), "the panels lack room");
    // Its other axis may be too long to walk.
    if matrix.is_empty() {
        return;
    }
    // SAFETY: the view holds `depth` by `columns` elements, and the panels' room was checked.
    unsafe {
        let (to, stride) = (panels.as_mut_ptr(), depth * T::LANES);
        pack_panels(Isa::best(), Matrix::of(matrix), [depth, columns], to, stride);
    }
}
