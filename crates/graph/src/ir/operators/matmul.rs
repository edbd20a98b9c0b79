//! Matrix products.

use bandwise_matmul::{Packed, Scalar};
use bandwise_ops::raw::integer_product;
use bandwise_tensor::matmul_shape;
use bandwise_tensor::stages::{Held, MatMul};

use super::*;
use crate::ir::weights::Weights;

pub(super) fn matmul(cx: &mut Lowering) -> Lowered {
    match &cx.node.weights {
        Some(Weights::Matrix(packed)) => multiply(cx, &[cx.input(0)], Some(packed)),
        Some(Weights::NarrowMatrix(panels)) => within!(QUANTIZED, quantized::multiply(cx, panels)),
        _ => multiply(cx, &[cx.input(0), cx.input(1)], None),
    }
}

/// The product of two values, or of one and packed weights.
pub(super) fn multiply(
    cx: &mut Lowering,
    sides: &[Id],
    packed: Option<&Arc<Packed<f32>>>,
) -> Lowered {
    let right = packed.map_or_else(|| cx.shape_of(sides[1]), |it| it.shape()[..].into());
    let mut shapes = [cx.shape_of(sides[0]), right];
    let result = matmul_shape(&shapes[0], &shapes[1])?;
    // A vector is a row on the left, and a column on the right.
    for (side, shape) in shapes.iter_mut().enumerate().filter(|(_, shape)| shape.len() == 1) {
        shape.insert(side, 1);
    }
    let inputs = sides.iter().zip(&shapes).map(|(&side, shape)| cx.reshape(side, shape));
    let inputs = inputs.collect::<Result<Ids, _>>()?;
    let (shape, depth) = (matmul_shape(&shapes[0], &shapes[1])?, shapes[0][shapes[0].len() - 1]);
    let sums = match cx.type_of(sides[0]) {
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
        _ => of_integers(cx, [inputs[0], inputs[1]], &shape, depth)?,
    };
    cx.reshape(sums, &result)
}

fn plain<T: Scalar>(shape: &[usize], depth: usize) -> MatMul<'static, T> {
    let (rank, columns) = (shape.len(), shape[shape.len() - 1]);
    MatMul { packed: None, epilogue: Default::default(), rank, depth, columns }
}

/// In `i32` or `i64`, whose low bits are those of any narrower product. The result is a matrix.
fn of_integers(cx: &mut Lowering, mut sides: [Id; 2], shape: &[usize], depth: usize) -> Lowered {
    let (of, (batch, &[rows, columns])) =
        (cx.type_of(sides[0]), shape.split_last_chunk().unwrap_or((&[], &[0; 2])));
    let count = checked_len(batch)?;
    for (at, (side, matrix)) in sides.iter_mut().zip([[rows, depth], [depth, columns]]).enumerate()
    {
        let wide =
            cast(cx, *side, if of.size() < 8 { ElementType::I32 } else { ElementType::I64 })?;
        let is_shared = at == 1 && cx.net.shape(wide).iter().rev().skip(2).all(|&size| size == 1);
        let stack = if is_shared { wide } else { cx.stretch(wide, &[batch, &matrix].concat())? };
        *side = cx.reshape(stack, &[if is_shared { 1 } else { count }, matrix[0], matrix[1]])?;
    }
    let step = by_rows("MatMul", (depth as f64, 0), |mut call, first| {
        let sides = [call.any_input(0)?, call.any_input(1)?];
        Ok(integer_product(call.isa(), sides, first, call.any_output()?)?)
    });
    let sums = cx.emit(step, &sides, &[count.saturating_mul(rows), columns])?;
    cast(cx, sums, of)
}
