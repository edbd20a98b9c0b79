//! ONNX Runtime's further QLinear operators. They are spelled out as the standard ones are, as a
//! float operator between Dequantize and Quantize nodes.

use bandwise_graph::{Op, Value};
use bandwise_simd::Activation;

use crate::context::ImportContext;
use crate::error::Result;
use crate::node::Node;
use crate::operators::linear::Gemm;
use crate::operators::qlinear::{
    CHANNEL_AXIS, INPUTS_PER_OPERAND, apply_and_quantize, dequantize_bias, dequantize_operand,
    product_input, with_channel_order, with_channels_last,
};
use crate::operators::softmax::softmax_in_opset;
use crate::operators::{activation, pool, shape};
use crate::recipe::{Recipe, direct, single_output};

/// QLinearAdd and QLinearMul.
pub(super) fn binary(op: Op) -> Result<Recipe> {
    let operand_count = 2;
    quantized(operand_count, direct(op)?)
}

/// QLinearSigmoid.
pub(super) fn sigmoid(_: &mut Node) -> Result<Recipe> {
    quantized_unary(direct(Activation::Sigmoid)?)
}

/// QLinearLeakyRelu.
pub(super) fn leaky_relu(node: &mut Node) -> Result<Recipe> {
    quantized_unary(activation::leaky_relu(node)?)
}

/// QLinearSoftmax. An attribute names the opset of the Softmax that it replaced.
pub(super) fn softmax(node: &mut Node) -> Result<Recipe> {
    let opset = node.required("opset", Node::int)?;
    let axis = node.axis_or("axis", -1)?;
    quantized_unary(softmax_in_opset(opset, axis)?)
}

/// QLinearAveragePool.
pub(super) fn average_pool(node: &mut Node) -> Result<Recipe> {
    let channels_first = quantized_unary(pool::average(node)?)?;
    with_channel_order(node, channels_first)
}

/// QLinearGlobalAveragePool.
pub(super) fn global_average_pool(node: &mut Node) -> Result<Recipe> {
    let channels_first = quantized_unary(direct(Op::GlobalAveragePool)?)?;
    with_channel_order(node, channels_first)
}

/// NhwcMaxPool: a MaxPool whose channels are the last axis. A maximum needs no dequantising.
pub(super) fn channels_last_max_pool(node: &mut Node) -> Result<Recipe> {
    with_channels_last(pool::max(node)?)
}

/// The recipe of an operator that has one quantised operand.
fn quantized_unary(float_recipe: Recipe) -> Result<Recipe> {
    quantized(1, float_recipe)
}

/// The recipe of an operator whose inputs are some quantised operands, and then the scale and the
/// zero point of its result.
fn quantized(operand_count: usize, float_recipe: Recipe) -> Result<Recipe> {
    single_output(move |context| {
        let mut floats = Vec::new();
        for operand in 0..operand_count {
            floats.push(dequantize_operand(context, operand * INPUTS_PER_OPERAND, CHANNEL_AXIS)?);
        }
        apply_and_quantize(context, float_recipe, &floats, operand_count * INPUTS_PER_OPERAND)
    })
}

/// QLinearConcat. The result's scale and zero point come before any number of operands.
pub(super) fn concat(node: &mut Node) -> Result<Recipe> {
    const RESULT_SCALE: usize = 0;
    const FIRST_OPERAND: usize = 2;

    let float_concat = shape::concat(node)?;
    single_output(|context| {
        let mut floats = Vec::new();
        for position in (FIRST_OPERAND..context.inputs.len()).step_by(INPUTS_PER_OPERAND) {
            floats.push(dequantize_operand(context, position, CHANNEL_AXIS)?);
        }
        apply_and_quantize(context, float_concat, &floats, RESULT_SCALE)
    })
}

/// QLinearWhere. A plain condition comes before its two operands.
pub(super) fn select(_: &mut Node) -> Result<Recipe> {
    const IF_TRUE: usize = 1;
    const IF_FALSE: usize = 4;
    const RESULT_SCALE: usize = 7;
    /// Each operand has three inputs, and the result has a scale and a zero point.
    const INPUTS_AFTER_CONDITION: usize = 8;

    let float_where = direct(Op::Where)?;
    single_output(|context| {
        let [condition] = context.leading_inputs(INPUTS_AFTER_CONDITION)?;
        let if_true = dequantize_operand(context, IF_TRUE, CHANNEL_AXIS)?;
        let if_false = dequantize_operand(context, IF_FALSE, CHANNEL_AXIS)?;
        apply_and_quantize(context, float_where, &[condition, if_true, if_false], RESULT_SCALE)
    })
}

/// QGemm: `alpha * (a * b + bias)`, of two quantised matrices and an `i32` bias.
///
/// Its result stays in floats unless it has a zero point. As in ONNX Runtime, a scale alone still
/// divides the result, and a zero point alone has a scale of 1.
pub(super) fn gemm(node: &mut Node) -> Result<Recipe> {
    const RESULT_SCALE: usize = 7;
    const RESULT_ZERO_POINT: usize = 8;

    let alpha = node.float_or("alpha", 1.0)?;
    let gemm = Gemm {
        alpha: 1.0,
        beta: 1.0,
        transpose_a: node.flag_or("transA", false)?,
        transpose_b: node.flag_or("transB", false)?,
    };
    single_output(move |context| {
        let floats = dequantize_gemm_inputs(context, &gemm, alpha)?;
        let float_gemm = gemm.into_recipe()?;
        let result_scale = context.input(RESULT_SCALE);
        if context.input(RESULT_ZERO_POINT).is_some() {
            if result_scale.is_none() {
                context.inputs[RESULT_SCALE] = Some(context.scalar(1.0f32)?);
            }
            return apply_and_quantize(context, float_gemm, &floats, RESULT_SCALE);
        }

        context.set_inputs(&floats);
        let product = float_gemm(context)?[0];
        match result_scale {
            Some(scale) => context.apply(Op::Div, &[product, scale]),
            None => Ok(product),
        }
    })
}

/// Dequantises the two matrices of a QGemm, and its bias if it has one. `alpha` goes into the left
/// matrix's scale, and through that into the bias too.
fn dequantize_gemm_inputs(
    context: &mut ImportContext,
    gemm: &Gemm,
    alpha: f32,
) -> Result<Vec<Value>> {
    const BIAS: usize = 6;
    /// The left zero point, the right matrix's three inputs, the bias, and the result's two.
    const INPUTS_AFTER_LEFT_SCALE: usize = 7;

    let [_left, left_scale] = context.leading_inputs(INPUTS_AFTER_LEFT_SCALE)?;
    let has_single_scale =
        context.constant_tensor(left_scale).is_some_and(|scale| scale.len() == 1);
    let left_scale = context.scale(left_scale, alpha)?;
    context.inputs[product_input::LEFT_SCALE] = Some(left_scale);

    // The scales may vary along the rows and the columns of the product.
    let row_axis = if gemm.transpose_a { 1 } else { 0 };
    let column_axis = if gemm.transpose_b { 0 } else { 1 };
    let left = dequantize_operand(context, product_input::LEFT, row_axis)?;
    let right = dequantize_operand(context, product_input::RIGHT, column_axis)?;

    if !has_single_scale {
        // The bias's scale is then an outer product, of the rows' scales and the columns'.
        let scale_column = context.reshape_to(left_scale, &[-1, 1])?;
        context.inputs[product_input::LEFT_SCALE] = Some(scale_column);
    }
    let mut floats = vec![left, right];
    if let Some(bias) = context.input(BIAS) {
        floats.push(dequantize_bias(context, bias)?);
    }
    Ok(floats)
}
