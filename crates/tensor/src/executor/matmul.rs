//! Matrix products and their options.

use bandwise_matmul::{Packed, Scalar};
use bandwise_simd::Activation;
use bandwise_view::{Shape, View, ViewMut, broadcast_shapes};
use smallvec::SmallVec;

use super::*;
use crate::stages::{self, Epilogue, Held};
use crate::{Result, Tensor};

/// What a matrix product does to each result before it stores it:
/// `activation(product + bias + residual) + residual_after`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Matmul<'a, T: Scalar = f32> {
    bias: Option<View<'a, T>>,
    residual: Option<View<'a, T>>,
    activation: Option<Activation>,
    residual_after: Option<View<'a, T>>,
}

impl<'a, T: Scalar> Matmul<'a, T> {
    /// The plain product.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a vector with one value for each column.
    pub fn bias(self, bias: impl Into<View<'a, T>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Adds a tensor that broadcasts to the result, before the activation.
    pub fn residual(self, residual: impl Into<View<'a, T>>) -> Self {
        Self { residual: Some(residual.into()), ..self }
    }

    /// Applies an activation. For `f64` it must be one that only clamps.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// Adds a tensor that broadcasts to the result, after the activation.
    pub fn residual_after(self, residual: impl Into<View<'a, T>>) -> Self {
        Self { residual_after: Some(residual.into()), ..self }
    }
}

/// The right operand of a matrix product: a tensor, a view, or a [`Packed`] constant.
#[derive(Clone, Debug)]
pub struct MatmulRight<'a, T: Scalar>(Weights<'a, T, &'a Packed<T>>);

/// Weights as the caller has them.
#[derive(Clone, Debug)]
pub(crate) enum Weights<'a, T, P> {
    Strided(View<'a, T>),
    Packed(P),
}

impl<T: Scalar> MatmulRight<'_, T> {
    pub(crate) fn shape(&self) -> Shape {
        match &self.0 {
            Weights::Strided(view) => Shape::from_slice(view.shape()),
            Weights::Packed(packed) => Shape::from_slice(&packed.shape()),
        }
    }
}

impl<'a, T: Scalar> From<View<'a, T>> for MatmulRight<'a, T> {
    fn from(view: View<'a, T>) -> Self {
        Self(Weights::Strided(view))
    }
}

impl<'a, T: Scalar> From<&View<'a, T>> for MatmulRight<'a, T> {
    fn from(view: &View<'a, T>) -> Self {
        view.clone().into()
    }
}

impl<'a, T: Scalar> From<&'a Tensor<T>> for MatmulRight<'a, T> {
    fn from(tensor: &'a Tensor<T>) -> Self {
        tensor.view().into()
    }
}

impl<'a, T: Scalar> From<&'a Packed<T>> for MatmulRight<'a, T> {
    fn from(packed: &'a Packed<T>) -> Self {
        Self(Weights::Packed(packed))
    }
}

/// The shape of `left @ right` by NumPy's rules: leading axes broadcast, and a vector counts as a
/// row on the left and a column on the right, without leaving that axis in the result.
///
/// # Errors
/// If an operand has rank 0, the inner lengths differ, or the leading axes do not broadcast.
pub fn matmul_shape(left: &[usize], right: &[usize]) -> Result<Shape> {
    let (left_batch, left_matrix) = left.split_at(left.len().saturating_sub(2));
    let (right_batch, right_matrix) = right.split_at(right.len().saturating_sub(2));
    let (Some((depth, rows)), Some((right_depth, columns))) =
        (left_matrix.split_last(), right_matrix.split_first())
    else {
        let reason = format_args!("{left:?} and {right:?} must each have an axis");
        return Err(invalid("matmul", reason));
    };
    require!(
        depth == right_depth,
        "matmul",
        "left {left:?} has {depth} columns, but right {right:?} has {right_depth} rows"
    );
    let mut shape = broadcast_shapes(left_batch, right_batch).map_err(|_| {
        invalid("matmul", format_args!("the batch axes of {left:?} and {right:?} do not broadcast"))
    })?;
    shape.extend_from_slice(rows);
    shape.extend_from_slice(columns);
    Ok(shape)
}

/// A bias as a slice, copied only if it is strided.
pub(super) fn bias_slice<'a, T: Clone>(
    operation: &'static str,
    bias: &View<'a, T>,
    len: usize,
) -> Result<Held<'a, [T]>> {
    let shape = bias.shape();
    require!(shape == [len], operation, "the bias is {shape:?}, but the result needs [{len}]");
    Ok(bias.as_slice().map_or_else(|| Held::Shared(bias.to_vec().into()), Held::Lent))
}

impl Executor {
    /// Writes `left @ right`, whose shape is given by [`matmul_shape`]. Operands may have any
    /// strides, so a transposed one needs no copy.
    ///
    /// # Errors
    /// If the shapes do not fit each other, or scratch memory cannot be had.
    pub fn matmul<'a, T: Scalar>(
        &self,
        mut left: View<'a, T>,
        right: impl Into<MatmulRight<'a, T>>,
        options: &Matmul<'a, T>,
        mut out: ViewMut<'_, T>,
    ) -> Result<Plan> {
        let right = right.into();
        let result = matmul_shape(left.shape(), &right.shape())?;
        check_output("matmul", out.shape(), &result)?;
        let (mut right, packed) = match right.0 {
            Weights::Strided(view) => (Some(view), None),
            Weights::Packed(packed) => (None, Some(Held::Lent(packed))),
        };
        if let Some(vector) = right.take_if(|view| view.rank() == 1) {
            (right, out) = (Some(vector.insert_axis(1)?), out.insert_axis(result.len())?);
        }
        if left.rank() == 1 {
            let rows_axis = out.rank() - 1;
            (left, out) = (left.insert_axis(0)?, out.insert_axis(rows_axis)?);
        }
        let (rank, depth) = (out.rank(), left.shape()[left.rank() - 1]);
        let mut inputs: SmallVec<[_; 4]> = [left].into_iter().chain(right).map(erased).collect();
        for residual in options.residual.iter().chain(&options.residual_after) {
            let residual = stretched("matmul", "residual", residual.clone(), &result)?;
            inputs.push(erased(residual.reshape(out.shape())?));
        }
        let columns = out.shape()[rank - 1];
        let bias = options.bias.as_ref().map(|bias| bias_slice("matmul", bias, columns));
        let epilogue = Epilogue {
            bias: bias.transpose()?,
            residual: options.residual.is_some(),
            activation: options.activation,
            residual_after: options.residual_after.is_some(),
        };
        let stage = stages::MatMul { packed, epilogue, rank, depth, columns };
        self.run(&stage, &mut inputs, &mut [out.into()])
    }
}
