//! ONNX Runtime's layers whose weights are stored quantised, and whose results are floats.

use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;

use crate::context::ImportContext;
use crate::error::{Result, invalid};
use crate::node::Node;
use crate::operators::quantize::quantize_dynamically;
use crate::operators::recurrent;
use crate::recipe::{Recipe, recipe, single_output};

/// An int8 factor of a product, which stands for `(integers - zero_point) * scale`.
pub(super) struct QuantizedMatrix {
    pub(super) integers: Value,
    pub(super) scale: Value,
    pub(super) zero_point: Option<Value>,
}

/// The exact integer product of two matrices, times both scales. It has the type of the right
/// scale.
pub(super) fn integer_matmul(
    context: &mut ImportContext,
    left: QuantizedMatrix,
    right: QuantizedMatrix,
) -> Result<Value> {
    let left_scale = context.cast(left.scale, ElementType::F32)?;
    let right_scale = context.cast(right.scale, ElementType::F32)?;
    let scale = context.apply(Op::Mul, &[left_scale, right_scale])?;

    let operands = [Some(left.integers), Some(right.integers), left.zero_point, right.zero_point];
    let sums = context.apply_optional(Op::MatMulInteger, &operands)?;
    let sums = context.cast(sums, ElementType::F32)?;
    let product = context.apply(Op::Mul, &[sums, scale])?;
    context.cast_like(product, right.scale)
}

/// MatMulIntegerToFloat: the product of two quantised matrices, plus a float bias.
pub(super) fn matmul_to_float(_: &mut Node) -> Result<Recipe> {
    single_output(|context| {
        let ([left, right, left_scale, right_scale], [left_zero_point, right_zero_point, bias]) =
            context.required_and_optional_inputs()?;
        let left =
            QuantizedMatrix { integers: left, scale: left_scale, zero_point: left_zero_point };
        let right =
            QuantizedMatrix { integers: right, scale: right_scale, zero_point: right_zero_point };

        let product = integer_matmul(context, left, right)?;
        context.add_optional(product, bias)
    })
}

/// DynamicQuantizeMatMul: a MatMulIntegerToFloat whose float input is quantised by its own range
/// first.
pub(super) fn dynamic_matmul(_: &mut Node) -> Result<Recipe> {
    single_output(|context| {
        let ([x, weights, weight_scale], [weight_zero_point, bias]) =
            context.required_and_optional_inputs()?;
        let weights = QuantizedMatrix {
            integers: weights,
            scale: weight_scale,
            zero_point: weight_zero_point,
        };

        let x = quantize_dynamically(context, x)?;
        let x = QuantizedMatrix {
            integers: x.integers,
            scale: x.scale,
            zero_point: Some(x.zero_point),
        };
        let product = integer_matmul(context, x, weights)?;
        context.add_optional(product, bias)
    })
}

/// DynamicQuantizeLSTM: an LSTM whose two weights are transposed and quantised. They become floats
/// here, and its other values are not quantised.
pub(super) fn lstm(node: &mut Node) -> Result<Recipe> {
    const INPUT_WEIGHTS: usize = 1;
    const STATE_WEIGHTS: usize = 2;
    // These follow the inputs of a standard LSTM, and each is followed by its zero point.
    const INPUT_WEIGHTS_SCALE: usize = 8;
    const STATE_WEIGHTS_SCALE: usize = 10;

    let float_lstm = recurrent::lstm(node)?;
    recipe(|context| {
        dequantize_lstm_weights(context, INPUT_WEIGHTS, INPUT_WEIGHTS_SCALE)?;
        dequantize_lstm_weights(context, STATE_WEIGHTS, STATE_WEIGHTS_SCALE)?;
        context.inputs.truncate(INPUT_WEIGHTS_SCALE);
        float_lstm(context)
    })
}

/// Replaces the quantised weights at an input's position by the floats that a standard LSTM takes.
fn dequantize_lstm_weights(
    context: &mut ImportContext,
    position: usize,
    scale_position: usize,
) -> Result<()> {
    let inputs =
        [context.input(position), context.input(scale_position), context.input(scale_position + 1)];
    let [Some(integers), Some(scales), Some(zero_points)] = inputs else {
        invalid!("input {position}, its scale or its zero point is missing");
    };

    // Each direction has one scale, or one for each column.
    let directions = context.axis_size(integers, 0)?;
    let row_shape = context.list(&[1i64, -1])?;
    let parameter_shape = context.concat_lists(&[directions, row_shape])?;
    let floats = dequantize_by_arithmetic(context, integers, zero_points, scales, parameter_shape)?;
    context.inputs[position] = Some(context.apply(Op::MatrixTranspose, &[floats])?);
    Ok(())
}

/// `(integers - zero_points) * scales` in `f32`, with the zero points and the scales reshaped to
/// `parameter_shape`.
fn dequantize_by_arithmetic(
    context: &mut ImportContext,
    integers: Value,
    zero_points: Value,
    scales: Value,
    parameter_shape: Value,
) -> Result<Value> {
    let levels = context.cast(integers, ElementType::F32)?;

    let zero_points = context.cast(zero_points, ElementType::F32)?;
    let zero_points = context.reshape(zero_points, parameter_shape)?;
    let centred = context.apply(Op::Sub, &[levels, zero_points])?;

    let scales = context.cast(scales, ElementType::F32)?;
    let scales = context.reshape(scales, parameter_shape)?;
    context.apply(Op::Mul, &[centred, scales])
}
