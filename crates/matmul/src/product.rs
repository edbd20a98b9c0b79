//! The description of one product, and the checks that stand between it and the kernels.

use std::marker::PhantomData;

use bandwise_simd::{Activation, Isa};
use bandwise_view::{View, ViewMut};

use crate::blocking::{CheckedProduct, CheckedRight, compact_scratch_len, scratch_len};
use crate::compact::CompactColumns;
use crate::error::{Error, require};
use crate::float::check_activation;
use crate::kernel::Matrix;
use crate::scalar::Scalar;

/// The right operand of a [`Product`]: a [`View`], a [`Packed`](crate::Packed) matrix, or some of
/// a packed matrix's columns.
#[derive(Clone, Debug)]
pub struct Right<'a, T: Scalar>(pub(crate) RightOperand<'a, T>);

/// The forms that a [`Right`] takes.
#[derive(Clone, Debug)]
pub(crate) enum RightOperand<'a, T: Scalar> {
    Strided(View<'a, T>),
    Packed { panels: &'a [T], depth: usize, columns: usize },
    Compact { panels: CompactColumns<'a, T>, depth: usize, columns: usize },
}

impl<'a, T: Scalar> RightOperand<'a, T> {
    /// The operand's `[depth, columns]`, if it is a matrix.
    pub(crate) fn matrix_shape(&self) -> Option<[usize; 2]> {
        match self {
            Self::Strided(view) => view.shape().try_into().ok(),
            Self::Packed { depth, columns, .. } | Self::Compact { depth, columns, .. } => {
                Some([*depth, *columns])
            }
        }
    }

    /// The operand, which is a matrix, as the kernels take it.
    pub(crate) fn checked(&self) -> CheckedRight<'a, T> {
        match self {
            Self::Strided(view) => CheckedRight::Strided(Matrix::from_view(view)),
            Self::Packed { panels, .. } => CheckedRight::Packed(panels.as_ptr()),
            Self::Compact { panels, .. } => CheckedRight::Compact(*panels),
        }
    }

    /// The elements of scratch that suffice for a product of up to these dimensions.
    pub(crate) fn scratch_len(&self, dimensions: Dimensions) -> usize {
        let Dimensions { rows, depth, columns } = dimensions;
        match self {
            Self::Strided(_) | Self::Packed { .. } => scratch_len(rows, depth, columns),
            Self::Compact { panels, .. } => compact_scratch_len(*panels, rows, depth, columns),
        }
    }
}

impl<'a, T: Scalar> From<View<'a, T>> for Right<'a, T> {
    fn from(view: View<'a, T>) -> Self {
        Self(RightOperand::Strided(view))
    }
}

/// The product `activation(left × right + bias + residual) + residual_after`, for matrices with any
/// strides.
///
/// To compute a region, narrow the operands to its rows and columns: the bits do not change.
#[derive(Clone, Debug)]
#[must_use = "a product does nothing until it is computed"]
pub struct Product<'a, T: Scalar> {
    left: View<'a, T>,
    right: RightOperand<'a, T>,
    bias: Option<&'a [T]>,
    residual: Option<View<'a, T>>,
    activation: Option<Activation>,
    residual_after: Option<View<'a, T>>,
}

/// The sizes of a product whose operands fit together.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dimensions {
    pub(crate) rows: usize,
    pub(crate) depth: usize,
    pub(crate) columns: usize,
}

impl<'a, T: Scalar> Product<'a, T> {
    /// Describes the product of a `[rows, depth]` and a `[depth, columns]` matrix.
    pub fn new(left: View<'a, T>, right: impl Into<Right<'a, T>>) -> Self {
        let right = right.into().0;
        Self { left, right, bias: None, residual: None, activation: None, residual_after: None }
    }

    /// Adds one value to each column.
    pub fn bias(self, bias: &'a [T]) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Adds a matrix of the result's shape before the activation.
    pub fn residual(self, residual: View<'a, T>) -> Self {
        Self { residual: Some(residual), ..self }
    }

    /// Applies an activation.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// Adds a matrix of the result's shape after the activation.
    pub fn residual_after(self, residual: View<'a, T>) -> Self {
        Self { residual_after: Some(residual), ..self }
    }

    /// The elements of scratch that [`compute`](Self::compute) needs.
    #[must_use]
    pub fn scratch_len(&self) -> usize {
        match self.check_operands() {
            Ok(dimensions) => self.right.scratch_len(dimensions),
            // `compute` reports the error before it looks at the scratch.
            Err(_) => 0,
        }
    }

    /// Overwrites `out` with the result.
    ///
    /// # Errors
    /// If the shapes do not fit together, `scratch` is shorter than
    /// [`scratch_len`](Self::scratch_len), or an `f64` product has an activation that does not
    /// clamp.
    pub fn compute(
        &self,
        isa: Isa,
        mut out: ViewMut<'_, T>,
        scratch: &mut [T],
    ) -> Result<(), Error> {
        let dimensions @ Dimensions { rows, depth, columns } = self.check_operands()?;
        let shape = out.shape();
        require!(
            shape == [rows, columns],
            "the output is {shape:?}, but the result is [{rows}, {columns}]"
        );
        let given = scratch.len();
        let needed = self.right.scratch_len(dimensions);
        require!(given >= needed, "the scratch has {given} elements, but {needed} are needed");

        let product = CheckedProduct {
            isa,
            rows,
            depth,
            columns,
            left: Matrix::from_view(&self.left),
            right: self.right.checked(),
            out: Matrix::from_view_mut(&mut out),
            bias: self.bias,
            residual: self.residual.as_ref().map(Matrix::from_view),
            activation: self.activation,
            residual_after: self.residual_after.as_ref().map(Matrix::from_view),
            borrows: PhantomData,
        };
        T::compute(product, scratch);
        Ok(())
    }

    /// Checks that the operands and the options fit together, and returns their sizes.
    fn check_operands(&self) -> Result<Dimensions, Error> {
        let left = self.left.shape();
        let right = match &self.right {
            RightOperand::Strided(view) => view.shape(),
            RightOperand::Packed { depth, columns, .. }
            | RightOperand::Compact { depth, columns, .. } => &[*depth, *columns],
        };
        let (&[rows, depth], &[right_rows, columns]) = (left, right) else {
            return Err(Error::Invalid(format!("{left:?} and {right:?} must both be matrices")));
        };
        require!(
            depth == right_rows,
            "left {left:?} has {depth} columns, but right {right:?} has {right_rows} rows"
        );

        if let Some(bias) = self.bias {
            let len = bias.len();
            require!(len == columns, "the bias has {len} values for {columns} columns");
        }
        if let Some(residual) = &self.residual {
            check_residual(residual.shape(), rows, columns)?;
        }
        if let Some(residual) = &self.residual_after {
            check_residual(residual.shape(), rows, columns)?;
        }
        check_activation::<T>(self.activation)?;
        Ok(Dimensions { rows, depth, columns })
    }
}

/// Checks that a residual has the shape of the result.
#[inline]
fn check_residual(shape: &[usize], rows: usize, columns: usize) -> Result<(), Error> {
    require!(
        shape == [rows, columns],
        "the residual is {shape:?}, but the result is [{rows}, {columns}]"
    );
    Ok(())
}
