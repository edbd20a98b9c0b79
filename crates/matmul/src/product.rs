//! The checked description of one product.

use bandwise_simd::{Activation, Isa};
use bandwise_storage::ElementType;
use bandwise_view::{View, ViewMut};

use crate::blocking::{CheckedProduct, scratch_len};
use crate::error::{Error, require};
use crate::scalar::Scalar;

/// The right operand of a [`Product`]: a [`View`], a [`Packed`](crate::Packed) matrix, or some of
/// a packed matrix's columns.
#[derive(Clone, Debug)]
pub struct Right<'a, T: Scalar>(pub(crate) Operand<'a, T>);

#[derive(Clone, Debug)]
pub(crate) enum Operand<'a, T: Scalar> {
    Strided(View<'a, T>),
    Packed { panels: &'a [T], depth: usize, columns: usize },
}

impl<'a, T: Scalar> From<View<'a, T>> for Right<'a, T> {
    fn from(view: View<'a, T>) -> Self {
        Self(Operand::Strided(view))
    }
}

/// `activation(left × right + bias + residual) + residual_after`, for matrices with any strides.
///
/// To compute a region, narrow the operands to its rows and columns: the bits do not change.
#[derive(Clone, Debug)]
#[must_use = "a product does nothing until it is computed"]
pub struct Product<'a, T: Scalar> {
    pub(crate) left: View<'a, T>,
    pub(crate) right: Operand<'a, T>,
    pub(crate) bias: Option<&'a [T]>,
    pub(crate) residual: Option<View<'a, T>>,
    pub(crate) activation: Option<Activation>,
    pub(crate) residual_after: Option<View<'a, T>>,
}

impl<'a, T: Scalar> Product<'a, T> {
    /// `[rows, depth]` times `[depth, columns]`.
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
        self.dimensions().map_or(0, |[rows, depth, columns]| scratch_len(rows, depth, columns))
    }

    /// Overwrites `out` with the result.
    ///
    /// # Errors
    /// If the shapes do not fit together, `scratch` is shorter than
    /// [`scratch_len`](Self::scratch_len), or an `f64` product has an activation that does not
    /// clamp.
    pub fn compute(&self, isa: Isa, out: ViewMut<'_, T>, scratch: &mut [T]) -> Result<(), Error> {
        T::compute(CheckedProduct::new(isa, self, out, scratch.len())?, scratch);
        Ok(())
    }

    /// `[rows, depth, columns]`, once everything is known to fit.
    pub(crate) fn dimensions(&self) -> Result<[usize; 3], Error> {
        let left = self.left.shape();
        let right = match &self.right {
            Operand::Strided(view) => view.shape(),
            Operand::Packed { depth, columns, .. } => &[*depth, *columns][..],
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
        for residual in self.residual.iter().chain(&self.residual_after) {
            let shape = residual.shape();
            require!(
                shape == [rows, columns],
                "the residual is {shape:?}, but the result is [{rows}, {columns}]"
            );
        }
        if let Some(activation) = self.activation {
            require!(
                T::TYPE == ElementType::F32 || activation.bounds().is_some(),
                "{activation:?} exists for f32 only"
            );
        }
        Ok([rows, depth, columns])
    }
}
