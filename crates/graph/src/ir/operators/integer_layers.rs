//! The operators that multiply int8 operands after subtracting their zero points.

use std::sync::Arc;

use bandwise_matmul::low_precision::Panels;
use bandwise_ops::Binary;
use bandwise_storage::ElementType;

use super::axes::broadcasts_to;
use super::elementwise::{cast, combine};
use super::quantized::{self, input_zero_point, parameter_positions};
use super::{conv, matmul};
use crate::error::{ensure, fail};
use crate::ir::weights::Weights;
use crate::ir::{Id, Lowered, Lowering, Op};

/// One of the two operands of a matrix product.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Left,
    Right,
}

impl Side {
    /// The operand's position among the node's inputs.
    fn position(self) -> usize {
        match self {
            Self::Left => 0,
            Self::Right => 1,
        }
    }
}

/// Lowers `Op::IntegerLayer`, whether or not its weights have been packed yet.
pub(super) fn integer_layer(cx: &mut Lowering) -> Lowered {
    let scales = cx.optional(parameter_positions(&cx.node.op).scales);
    ensure!(scales.is_some(), "its scales are missing");
    if *cx.node.op.layer() != Op::MatMul {
        return conv::conv(cx);
    }

    let weights = match &cx.node.weights {
        Some(packed) => packed.clone(),
        None => {
            let shape = cx.shape(1);
            ensure!(shape.len() == 2, "its weights {shape:?} must be a matrix");
            quantized::pack_input(cx, None)?
        }
    };
    let Weights::LowPrecisionMatrix(panels) = weights else { fail!("its weights are not int8") };
    quantized::multiply(cx, cx.input(0), input_zero_point(cx), &panels)
}

/// Lowers `Op::MatMulInteger`.
pub(super) fn matmul_integer(cx: &mut Lowering) -> Lowered {
    let Some(Weights::LowPrecisionMatrix(panels)) = &cx.node.weights else {
        return multiply_unpacked(cx);
    };
    match input_zero_point(cx) {
        Some(zero_points) if cx.net.values[zero_points].len() != 1 => {
            multiply_with_row_zero_points(cx, zero_points, panels)
        }
        zero_point => quantized::multiply(cx, cx.input(0), zero_point, panels),
    }
}

/// The product of the first input and packed weights, where each row has a zero point of its own.
///
/// The kernel takes one zero point for all rows. So it is given none, and each of its sums is
/// corrected afterwards by subtracting the row's zero point times the sum of the column's weights.
fn multiply_with_row_zero_points(
    cx: &mut Lowering,
    zero_points: Id,
    panels: &Arc<Panels>,
) -> Lowered {
    let zero_points = broadcastable_zero_points(cx, zero_points, Side::Left)?;
    let sums = quantized::multiply(cx, cx.input(0), None, panels)?;

    let [depth, _] = panels.shape();
    let ones = cx.constant(&vec![1u8; depth], &[depth])?;
    let column_sums = quantized::multiply(cx, ones, None, panels)?;
    let offsets = combine(cx, Binary::Mul, zero_points, column_sums)?;
    combine(cx, Binary::Sub, sums, offsets)
}

/// The product of two operands that are not packed, as an ordinary product of `i32`.
fn multiply_unpacked(cx: &mut Lowering) -> Lowered {
    let depth = cx.shape(0).last().copied().unwrap_or(0);
    let limit = Panels::SAFE_DEPTH;
    ensure!(depth <= limit, "a sum of {depth} products could overflow i32; the limit is {limit}");

    let positions = parameter_positions(&cx.node.op);
    let left = centred_operand(cx, Side::Left, cx.optional(positions.input_zero_point))?;
    let right = centred_operand(cx, Side::Right, cx.optional(positions.weight_zero_points))?;
    matmul::multiply(cx, left, right)
}

/// An operand as `i32`, less its zero points.
fn centred_operand(cx: &mut Lowering, side: Side, zero_points: Option<Id>) -> Lowered {
    let operand = cast(cx, cx.input(side.position()), ElementType::I32)?;
    let Some(zero_points) = zero_points else { return Ok(operand) };
    let zero_points = broadcastable_zero_points(cx, zero_points, side)?;
    combine(cx, Binary::Sub, operand, zero_points)
}

/// The zero points of an operand, as `i32` in a shape that broadcasts to it. They may differ
/// between matrices, and between the rows of the left operand or the columns of the right one.
fn broadcastable_zero_points(cx: &mut Lowering, zero_points: Id, side: Side) -> Lowered {
    let given_shape = cx.shape_of(zero_points);
    let operand_shape = cx.shape(side.position());
    let mut shape = given_shape.clone();
    match given_shape[..] {
        // A single zero point is a scalar.
        [1] => shape.clear(),
        // A vector with one zero point for each row becomes a column.
        [_] if side == Side::Left => shape.push(1),
        _ => {}
    }

    let len_along_depth = match side {
        Side::Left => shape.last(),
        Side::Right => shape.iter().nth_back(1),
    };
    ensure!(
        len_along_depth.is_none_or(|&len| len == 1) && broadcasts_to(&shape, &operand_shape),
        "zero points of shape {given_shape:?} do not suit an operand of {operand_shape:?}"
    );
    let zero_points = cast(cx, zero_points, ElementType::I32)?;
    cx.reshape(zero_points, &shape)
}
