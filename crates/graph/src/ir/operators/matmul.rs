//! Matrix products, with NumPy's rules for vectors and batches.

use std::sync::Arc;

use bandwise_matmul::{Packed, Scalar};
use bandwise_ops::integer;
use bandwise_storage::ElementType;
use bandwise_tensor::matmul_shape;
use bandwise_tensor::stages::{Epilogue, Held, MatMul};

use super::axes::join_shapes;
use super::elementwise::cast;
use super::quantized;
use super::steps::by_rows;
use crate::error::Fault;
use crate::ir::weights::Weights;
use crate::ir::{Id, Lowered, Lowering, Operation, Order, Shape, Traits, checked_len};

/// The shapes in a product whose vectors are seen as matrices: a row on the left, and a column on
/// the right.
struct Shapes {
    left: Shape,
    right: Shape,
    product: Shape,
    /// The shape of the product without the axes that the vectors were given.
    result: Shape,
}

impl Shapes {
    fn new(left: &[usize], right: &[usize]) -> Result<Self, Fault> {
        let result = matmul_shape(left, right)?;
        let left = if left.len() == 1 { join_shapes(&[&[1], left]) } else { left.into() };
        let right = if right.len() == 1 { join_shapes(&[right, &[1]]) } else { right.into() };
        let product = matmul_shape(&left, &right)?;
        Ok(Self { left, right, product, result })
    }

    /// The leading axes of the product, which run over its matrices.
    fn batch(&self) -> &[usize] {
        &self.product[..self.product.len() - 2]
    }

    fn rows(&self) -> usize {
        self.product[self.product.len() - 2]
    }

    fn columns(&self) -> usize {
        self.product[self.product.len() - 1]
    }

    /// The number of terms in each sum.
    fn depth(&self) -> usize {
        self.left[self.left.len() - 1]
    }

    fn stage<T: Scalar>(&self, packed: Option<Held<'static, Packed<T>>>) -> MatMul<'static, T> {
        MatMul {
            packed,
            epilogue: Epilogue::default(),
            rank: self.product.len(),
            depth: self.depth(),
            columns: self.columns(),
        }
    }
}

/// Lowers `Op::MatMul`.
pub(super) fn matmul(cx: &mut Lowering) -> Lowered {
    let left = cx.input(0);
    match &cx.node.weights {
        Some(Weights::Matrix(packed)) => multiply_packed(cx, left, packed),
        Some(Weights::LowPrecisionMatrix(panels)) if cfg!(feature = "quantized") => {
            quantized::multiply(cx, left, quantized::input_zero_point(cx), panels)
        }
        _ => multiply(cx, left, cx.input(1)),
    }
}

/// The product of an `f32` value and packed weights.
pub(super) fn multiply_packed(cx: &mut Lowering, left: Id, packed: &Arc<Packed<f32>>) -> Lowered {
    let shapes = Shapes::new(cx.net.shape(left), &packed.shape())?;
    let left = cx.reshape(left, &shapes.left)?;
    let stage = shapes.stage(Some(Held::Shared(packed.clone())));
    let product = cx.emit(Operation::MatMul(stage.into()), &[left], &shapes.product)?;
    cx.reshape(product, &shapes.result)
}

/// The product of two values of one type.
pub(super) fn multiply(cx: &mut Lowering, left: Id, right: Id) -> Lowered {
    let shapes = Shapes::new(cx.net.shape(left), cx.net.shape(right))?;
    let left = cx.reshape(left, &shapes.left)?;
    let right = cx.reshape(right, &shapes.right)?;
    let product = match cx.type_of(left) {
        ElementType::F32 => {
            let step = Operation::MatMul(shapes.stage(None).into());
            cx.emit(step, &[left, right], &shapes.product)?
        }
        ElementType::F64 => {
            let multiply_adds = shapes.depth() as f32;
            let traits = Traits { multiply_adds, ..Traits::whole("MatMul", Order::RowMajor) };
            cx.emit(traits.of(shapes.stage::<f64>(None)), &[left, right], &shapes.product)?
        }
        _ => multiply_integers(cx, left, right, &shapes)?,
    };
    cx.reshape(product, &shapes.result)
}

/// The product of integers, as one matrix that has the rows of the whole batch.
///
/// It is computed in `i32` or `i64`, whose low bits are those of the product in any smaller type.
fn multiply_integers(cx: &mut Lowering, left: Id, right: Id, shapes: &Shapes) -> Lowered {
    let element_type = cx.type_of(left);
    let wide_type = if element_type.size() < 8 { ElementType::I32 } else { ElementType::I64 };
    let matrix_count = checked_len(shapes.batch())?;
    let rows = shapes.rows();
    let depth = shapes.depth();
    let columns = shapes.columns();

    let left = cast(cx, left, wide_type)?;
    let left = cx.stretch(left, &join_shapes(&[shapes.batch(), &[rows, depth]]))?;
    let left = cx.reshape(left, &[matrix_count, rows, depth])?;

    // The kernel takes a right matrix for each left one, or a single one for all.
    let right = cast(cx, right, wide_type)?;
    let right_batch = &shapes.right[..shapes.right.len() - 2];
    let right = if right_batch.iter().all(|&size| size == 1) {
        cx.reshape(right, &[1, depth, columns])?
    } else {
        let stretched = cx.stretch(right, &join_shapes(&[shapes.batch(), &[depth, columns]]))?;
        cx.reshape(stretched, &[matrix_count, depth, columns])?
    };

    let step = by_rows("MatMul", depth as f64, |mut call, first_row| {
        let left = call.any_input(0)?;
        let right = call.any_input(1)?;
        Ok(integer::matmul(call.isa(), left, right, first_row, call.any_output()?)?)
    });
    let product = cx.emit(step, &[left, right], &[matrix_count.saturating_mul(rows), columns])?;
    cast(cx, product, element_type)
}
