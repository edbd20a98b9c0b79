//! Activation functions.
//!
//! Those without a kernel are spelled out in simpler operations, which compiling fuses into one
//! pass.

use bandwise_graph::op::Elementary;
use bandwise_graph::{Op, Value};
use bandwise_simd::Activation;
use bandwise_storage::ElementType;

use crate::context::ImportContext;
use crate::error::Result;
use crate::node::Node;
use crate::recipe::{Recipe, direct, with_inputs, with_widened_inputs};

/// Relu, from opset 6. For integers it is `max(x, 0)`.
pub(super) fn relu(_: &mut Node) -> Result<Recipe> {
    with_inputs(|context, [x]| {
        if context.element_type(x)?.is_integer() {
            context.apply_with_scalar(Op::Max, x, 0.0)
        } else {
            context.apply(Activation::Relu, &[x])
        }
    })
}

/// LeakyRelu, from opset 6.
pub(super) fn leaky_relu(node: &mut Node) -> Result<Recipe> {
    direct(Activation::LeakyRelu(node.float_or("alpha", 0.01)?))
}

/// ThresholdedRelu, in every opset: `x` where `x > alpha`, and 0 elsewhere.
pub(super) fn thresholded_relu(node: &mut Node) -> Result<Recipe> {
    let alpha = node.float_or("alpha", 1.0)?;
    with_widened_inputs(move |context, [x]| {
        let is_above = context.apply_with_scalar(Op::Greater, x, alpha)?;
        context.where_or(is_above, x, 0.0)
    })
}

/// Elu, from opset 6.
pub(super) fn elu(node: &mut Node) -> Result<Recipe> {
    direct(Activation::Elu(node.float_or("alpha", 1.0)?))
}

/// Selu, from opset 6: `gamma * elu(x, alpha)`.
pub(super) fn selu(node: &mut Node) -> Result<Recipe> {
    let alpha = node.float_or("alpha", 1.673_263_2)?;
    let gamma = node.float_or("gamma", 1.050_701)?;
    with_widened_inputs(move |context, [x]| {
        let activated = context.apply(Activation::Elu(alpha), &[x])?;
        context.scale(activated, gamma)
    })
}

/// Celu, from opset 12: `x` where `x > 0`, and `alpha * (exp(x / alpha) - 1)` elsewhere.
pub(super) fn celu(node: &mut Node) -> Result<Recipe> {
    let alpha = node.float_or("alpha", 1.0)?;
    with_widened_inputs(move |context, [x]| {
        let ratio = context.apply_with_scalar(Op::Div, x, alpha)?;
        let exp_minus_one = context.apply(Op::Elementary(Elementary::Expm1), &[ratio])?;
        let is_positive = context.apply_with_scalar(Op::Greater, x, 0.0)?;
        let negative_part = context.apply_with_scalar(Op::Mul, exp_minus_one, alpha)?;
        context.apply(Op::Where, &[is_positive, x, negative_part])
    })
}

/// HardSigmoid, from opset 6.
pub(super) fn hard_sigmoid(node: &mut Node) -> Result<Recipe> {
    let alpha = node.float_or("alpha", 0.2)?;
    let beta = node.float_or("beta", 0.5)?;
    direct(Activation::HardSigmoid { alpha, beta })
}

/// Softsign, in every opset: `x / (|x| + 1)`.
pub(super) fn softsign(_: &mut Node) -> Result<Recipe> {
    with_widened_inputs(|context, [x]| {
        let magnitude = context.apply(Op::Abs, &[x])?;
        let divisor = context.apply_with_scalar(Op::Add, magnitude, 1.0)?;
        context.apply(Op::Div, &[x, divisor])
    })
}

/// Shrink, from opset 9: `x + bias` where `x < -lambda`, `x - bias` where `x > lambda`, and 0
/// between. Integers are computed in `f64`.
pub(super) fn shrink(node: &mut Node) -> Result<Recipe> {
    let bias = node.float_or("bias", 0.0)?;
    let lambda = node.float_or("lambd", 0.5)?;
    with_widened_inputs(move |context, [input]| {
        let is_float = context.element_type(input)?.is_float();
        let x = if is_float { input } else { context.cast(input, ElementType::F64)? };

        let is_above = context.apply_with_scalar(Op::Greater, x, lambda)?;
        let lowered = context.apply_with_scalar(Op::Sub, x, bias)?;
        let is_below = context.apply_with_scalar(Op::Less, x, -lambda)?;
        let raised = context.apply_with_scalar(Op::Add, x, bias)?;
        let lowered_or_zero = context.where_or(is_above, lowered, 0.0)?;
        let result = context.apply(Op::Where, &[is_below, raised, lowered_or_zero])?;
        context.cast_like(result, input)
    })
}

/// Gelu, from opset 20.
pub(super) fn gelu(node: &mut Node) -> Result<Recipe> {
    direct(gelu_variant(node)?)
}

/// GeGLU, from opset 29: `gelu(a) * b`.
pub(super) fn geglu(node: &mut Node) -> Result<Recipe> {
    let gelu = gelu_variant(node)?;
    with_inputs(move |context, [a, b]| {
        let gate = context.apply(gelu, &[a])?;
        context.apply(Op::Mul, &[gate, b])
    })
}

fn gelu_variant(node: &mut Node) -> Result<Activation> {
    node.choice("approximate", &[("none", Activation::Gelu), ("tanh", Activation::GeluTanh)])
}

/// Swish, from opset 24: `x * sigmoid(alpha * x)`.
pub(super) fn swish(node: &mut Node) -> Result<Recipe> {
    let alpha = node.float_or("alpha", 1.0)?;
    with_widened_inputs(move |context, [x]| apply_swish(context, x, alpha))
}

/// ONNX Runtime's QuickGelu, which is Swish with another default for `alpha`.
pub(super) fn quick_gelu(node: &mut Node) -> Result<Recipe> {
    let alpha = node.float_or("alpha", 1.702)?;
    with_widened_inputs(move |context, [x]| apply_swish(context, x, alpha))
}

/// SwiGLU, from opset 28: `swish(a) * b`.
pub(super) fn swiglu(node: &mut Node) -> Result<Recipe> {
    let alpha = node.float_or("alpha", 1.0)?;
    with_widened_inputs(move |context, [a, b]| {
        let gate = apply_swish(context, a, alpha)?;
        context.apply(Op::Mul, &[gate, b])
    })
}

fn apply_swish(context: &mut ImportContext, x: Value, alpha: f32) -> Result<Value> {
    let scaled = context.scale(x, alpha)?;
    let gate = context.apply(Activation::Sigmoid, &[scaled])?;
    context.apply(Op::Mul, &[x, gate])
}
