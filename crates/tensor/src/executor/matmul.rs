//! Matrix products and their options.

use bandwise_matmul::{Packed, Scalar};
use bandwise_plan::Plan;
use bandwise_simd::Activation;
use bandwise_view::{Shape, View, ViewMut, broadcast_shapes};
use smallvec::SmallVec;

use super::checks::check_output;
use super::epilogue::EpilogueOptions;
use super::{Executor, stage_input};
use crate::Result;
use crate::error::{invalid, require};
use crate::stages::{self, Held};

const NAME: &str = "matmul";

/// What a matrix product does to each result before it stores it:
/// `activation(product + bias + residual) + residual_after`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Matmul<'a, T: Scalar = f32> {
    epilogue: EpilogueOptions<'a, T>,
}

impl<'a, T: Scalar> Matmul<'a, T> {
    /// The plain product.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a vector with one value for each column.
    pub fn bias(mut self, bias: impl Into<View<'a, T>>) -> Self {
        self.epilogue.bias = Some(bias.into());
        self
    }

    /// Adds a tensor that broadcasts to the result, before the activation.
    pub fn residual(mut self, residual: impl Into<View<'a, T>>) -> Self {
        self.epilogue.residual = Some(residual.into());
        self
    }

    /// Applies an activation. For `f64` it must be one that only clamps.
    pub fn activation(mut self, activation: Activation) -> Self {
        self.epilogue.activation = Some(activation);
        self
    }

    /// Adds a tensor that broadcasts to the result, after the activation.
    pub fn residual_after(mut self, residual: impl Into<View<'a, T>>) -> Self {
        self.epilogue.residual_after = Some(residual.into());
        self
    }
}

/// The right operand of a matrix product: a tensor, a view, or a [`Packed`] constant.
#[derive(Clone, Debug)]
pub struct MatmulRight<'a, T: Scalar>(RightOperand<'a, T>);

#[derive(Clone, Debug)]
enum RightOperand<'a, T: Scalar> {
    Strided(View<'a, T>),
    Packed(&'a Packed<T>),
}

impl<T: Scalar> MatmulRight<'_, T> {
    pub(crate) fn shape(&self) -> Shape {
        match &self.0 {
            RightOperand::Strided(view) => Shape::from_slice(view.shape()),
            RightOperand::Packed(packed) => Shape::from_slice(&packed.shape()),
        }
    }
}

impl<'a, T: Scalar> From<View<'a, T>> for MatmulRight<'a, T> {
    fn from(view: View<'a, T>) -> Self {
        Self(RightOperand::Strided(view))
    }
}

impl<'a, T: Scalar> From<&View<'a, T>> for MatmulRight<'a, T> {
    fn from(view: &View<'a, T>) -> Self {
        view.clone().into()
    }
}

impl<'a, T: Scalar> From<&'a Packed<T>> for MatmulRight<'a, T> {
    fn from(packed: &'a Packed<T>) -> Self {
        Self(RightOperand::Packed(packed))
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
    if left_matrix.is_empty() || right_matrix.is_empty() {
        return Err(invalid(NAME, format_args!("{left:?} and {right:?} must each have an axis")));
    }

    // A vector has only the depth, so its `rows` or `columns` are an empty list of axes.
    let (rows, left_depth) = left_matrix.split_at(left_matrix.len() - 1);
    let (right_depth, columns) = right_matrix.split_at(1);
    require!(
        left_depth == right_depth,
        NAME,
        "left {left:?} has {} columns, but right {right:?} has {} rows",
        left_depth[0],
        right_depth[0]
    );

    let mut shape = broadcast_shapes(left_batch, right_batch).map_err(|_| {
        invalid(NAME, format_args!("the batch axes of {left:?} and {right:?} do not broadcast"))
    })?;
    shape.extend_from_slice(rows);
    shape.extend_from_slice(columns);
    Ok(shape)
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
        let result_shape = matmul_shape(left.shape(), &right.shape())?;
        check_output(NAME, out.shape(), &result_shape)?;

        // The stage takes only matrices, so a vector gets a second axis, and so does the output.
        let mut strided_right = None;
        let mut packed = None;
        match right.0 {
            RightOperand::Strided(vector) if vector.rank() == 1 => {
                strided_right = Some(vector.insert_axis(1)?);
                out = out.insert_axis(result_shape.len())?;
            }
            RightOperand::Strided(matrices) => strided_right = Some(matrices),
            RightOperand::Packed(matrix) => packed = Some(Held::Borrowed(matrix)),
        }
        if left.rank() == 1 {
            let rows_axis = out.rank() - 1;
            left = left.insert_axis(0)?;
            out = out.insert_axis(rows_axis)?;
        }
        let rank = out.rank();
        let depth = left.shape()[left.rank() - 1];
        let columns = out.shape()[rank - 1];

        let mut inputs = SmallVec::<[_; 4]>::new();
        inputs.push(stage_input(left));
        if let Some(right) = strided_right {
            inputs.push(stage_input(right));
        }
        for residual in options.epilogue.residuals(NAME, &result_shape) {
            inputs.push(stage_input(residual?.reshape(out.shape())?));
        }

        let epilogue = options.epilogue.for_stage(NAME, columns)?;
        let stage = stages::MatMul { packed, epilogue, rank, depth, columns };
        self.run(&stage, &mut inputs, &mut [out.into()])
    }
}
