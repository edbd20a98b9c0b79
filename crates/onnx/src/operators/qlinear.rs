//! The QLinear operators, which take quantised tensors and give one.
//!
//! Each is spelled as a float operator between Dequantize and Quantize nodes. Other models come in
//! that form already, so preparing a graph finds the integer arithmetic of both in one way.
//!
//! Among a node's inputs, each quantised operand is followed by its scale and its zero point.

use bandwise_graph::op::Quantization;
use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;

use super::conv;
use crate::context::ImportContext;
use crate::error::Result;
use crate::node::Node;
use crate::recipe::{Recipe, direct, recipe, single_output};

/// The inputs of one quantised operand: its integers, its scale and its zero point.
pub(super) const INPUTS_PER_OPERAND: usize = 3;
/// The axis along which an operand's scale varies, unless its operator says otherwise.
pub(super) const CHANNEL_AXIS: isize = 1;

/// The positions of the inputs that products and convolutions have in common.
pub(super) mod product_input {
    pub(in crate::operators) const LEFT: usize = 0;
    pub(in crate::operators) const LEFT_SCALE: usize = 1;
    pub(in crate::operators) const RIGHT: usize = 3;
    pub(in crate::operators) const RIGHT_SCALE: usize = 4;
}

/// QLinearConv, from opset 10, and ONNX Runtime's, whose channels may be the last axis.
pub(super) fn conv(node: &mut Node) -> Result<Recipe> {
    const RESULT_SCALE: usize = 6;
    const BIAS: usize = 8;

    let float_conv = conv::conv(node)?;
    let quantized_conv = single_output(|context| {
        let x = dequantize_operand(context, product_input::LEFT, CHANNEL_AXIS)?;
        // The weights may have a scale for each output channel, which is their first axis.
        let weights = dequantize_operand(context, product_input::RIGHT, 0)?;
        let mut floats = vec![x, weights];
        if let Some(bias) = context.input(BIAS) {
            floats.push(dequantize_bias(context, bias)?);
        }
        apply_and_quantize(context, float_conv, &floats, RESULT_SCALE)
    })?;
    with_channel_order(node, quantized_conv)
}

/// QLinearMatMul, from opset 10. The left operand may have a scale for each row, and the right one
/// for each column.
pub(super) fn matmul(_: &mut Node) -> Result<Recipe> {
    const RESULT_SCALE: usize = 6;

    const ROW_AXIS: isize = -2;
    const COLUMN_AXIS: isize = -1;

    let float_matmul = direct(Op::MatMul)?;
    single_output(|context| {
        let left = dequantize_operand(context, product_input::LEFT, ROW_AXIS)?;
        let right = dequantize_operand(context, product_input::RIGHT, COLUMN_AXIS)?;
        apply_and_quantize(context, float_matmul, &[left, right], RESULT_SCALE)
    })
}

/// Dequantises the input at a position, by the scale and the zero point that follow it.
pub(super) fn dequantize_operand(
    context: &mut ImportContext,
    position: usize,
    axis: isize,
) -> Result<Value> {
    let integers = context.required_input(position)?;
    let scale = context.input(position + 1);
    let zero_point = context.input(position + 2);
    let op = Op::Dequantize(Quantization::new().axis(axis));
    context.apply_optional(op, &[Some(integers), scale, zero_point])
}

/// Dequantises the `i32` bias of a product, whose scale is the product of the two operands' scales.
pub(super) fn dequantize_bias(context: &mut ImportContext, bias: Value) -> Result<Value> {
    let left_scale = context.input(product_input::LEFT_SCALE);
    let right_scale = context.input(product_input::RIGHT_SCALE);
    let scale = context.apply_optional(Op::Mul, &[left_scale, right_scale])?;
    let bias = context.cast(bias, ElementType::F32)?;
    let scale = context.cast(scale, ElementType::F32)?;
    context.apply(Op::Mul, &[bias, scale])
}

/// Runs the recipe of a float operator on `floats`, and quantises its result by the scale at input
/// `scale_position` and the zero point after that. Without a zero point, the result has the type of
/// the node's first input.
pub(super) fn apply_and_quantize(
    context: &mut ImportContext,
    float_recipe: Recipe,
    floats: &[Value],
    scale_position: usize,
) -> Result<Value> {
    let scale = context.input(scale_position);
    let mut zero_point = context.input(scale_position + 1);
    if zero_point.is_none()
        && let Some(first_input) = context.input(0)
    {
        zero_point = Some(context.scalar_like(0.0, first_input)?);
    }

    context.set_inputs(floats);
    let result = float_recipe(context)?[0];
    context.apply_optional(Op::Quantize(Quantization::new()), &[Some(result), scale, zero_point])
}

/// Takes the attribute `channels_last`, and adapts the recipe of an image operator to it.
pub(super) fn with_channel_order(node: &mut Node, channels_first: Recipe) -> Result<Recipe> {
    if node.flag_or("channels_last", false)? {
        with_channels_last(channels_first)
    } else {
        Ok(channels_first)
    }
}

/// Adapts the recipe of an image operator to a first input and a result whose last axis is the
/// channels.
pub(super) fn with_channels_last(channels_first: Recipe) -> Result<Recipe> {
    recipe(move |context| {
        // If the input is missing, the inner recipe reports that.
        let Some(x) = context.input(0) else { return channels_first(context) };
        context.inputs[0] = Some(context.apply(Op::MoveAxis { from: -1, to: 1 }, &[x])?);
        let result = channels_first(context)?[0];
        Ok(vec![context.apply(Op::MoveAxis { from: 1, to: -1 }, &[result])?])
    })
}
