//! Matrix products.

use bandwise_matmul::Scalar;
use bandwise_tensor::matmul_shape;
use bandwise_tensor::stages::{Held, MatMul};

use super::*;
use crate::ir::weights::Weights;

pub(super) fn matmul(cx: &mut Lowering) -> Lowered {
    let packed = if let Some(Weights::Matrix(it)) = &cx.node.weights { Some(it) } else { None };
    let mut shapes = [cx.shape(0), packed.map_or_else(|| cx.shape(1), |it| it.shape()[..].into())];
    let (result, of) = (matmul_shape(&shapes[0], &shapes[1])?, cx.type_of(cx.input(0)));
    // A vector is a row on the left, and a column on the right.
    for (side, shape) in shapes.iter_mut().enumerate().filter(|(_, shape)| shape.len() == 1) {
        shape.insert(side, 1);
    }
    let sides = (0..if packed.is_some() { 1 } else { 2 })
        .map(|side| cx.reshape(cx.input(side), &shapes[side]));
    let inputs = sides.collect::<Result<Vec<_>, _>>()?;
    let (shape, depth) = (matmul_shape(&shapes[0], &shapes[1])?, shapes[0][shapes[0].len() - 1]);
    let sums = match of {
        ElementType::F32 => {
            let product =
                MatMul { packed: packed.cloned().map(Held::Shared), ..plain(&shape, depth) };
            cx.emit(Operation::MatMul(Arc::new(product)), &inputs, &shape)?
        }
        ElementType::F64 => {
            let traits =
                Traits { multiply_adds: depth as f32, ..Traits::whole("MatMul", Order::RowMajor) };
            cx.emit(traits.of(plain::<f64>(&shape, depth)), &inputs, &shape)?
        }
        _ => of_integers(cx, inputs[0], inputs[1])?,
    };
    cx.reshape(sums, &result)
}

fn plain<T: Scalar>(shape: &[usize], depth: usize) -> MatMul<'static, T> {
    let (rank, columns) = (shape.len(), shape[shape.len() - 1]);
    MatMul { packed: None, epilogue: Default::default(), rank, depth, columns }
}

/// Integer products are rare and small, so they are spelled out: `[.., rows, depth, 1]` times
/// `[.., 1, depth, columns]`, summed over the depth.
fn of_integers(cx: &mut Lowering, left: Id, right: Id) -> Lowered {
    let (mut left_shape, mut right_shape) = (cx.shape_of(left), cx.shape_of(right));
    left_shape.push(1);
    right_shape.insert(right_shape.len() - 2, 1);
    let (left, right) = (cx.reshape(left, &left_shape)?, cx.reshape(right, &right_shape)?);
    let terms = combine(cx, Binary::Mul, left, right)?;
    reduce::over(cx, Reduction::Sum, terms, &[cx.shape_of(terms).len() - 2])
}
