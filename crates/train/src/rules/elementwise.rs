//! The gradients of elementwise operations. Where a function has a kink, they are PyTorch's.

use std::f32::consts::FRAC_2_SQRT_PI;
use std::sync::Arc;

use bandwise_band::Stage;
use bandwise_graph::op::Elementary;
use bandwise_graph::{Op, Value};
use bandwise_simd::Activation;
use bandwise_storage::ElementType;

use super::context::RuleContext;
use crate::builder::Builder;
use crate::error::Result;
use crate::node::Node;
use crate::positions::operand::{LEFT, RIGHT};
use crate::positions::where_input::{CONDITION, IF_FALSE, IF_TRUE};
use crate::positions::{DATA, dropout_input, prelu_input};
use crate::stages;

/// For `y = f(x)`, `dx = dy * f'(x)`.
pub(super) fn activation(
    cx: &mut RuleContext,
    node: &Node,
    activation: Activation,
    output_grad: Value,
) -> Result<()> {
    cx.add_gradient(node.input(DATA), |cx| {
        if let Some(stage) = stages::activation_gradient(activation) {
            let x = cx.saved_input(node, DATA)?;
            apply_activation_stage(cx, stage, x, output_grad)
        } else {
            // The other activations need only their result, which the next layer keeps anyway.
            let y = cx.saved(node.outputs[0])?;
            activation_gradient_from_result(cx, node, activation, y, output_grad)
        }
    })
}

/// Runs an activation's gradient stage, which takes matrices, on tensors of any rank.
fn apply_activation_stage(
    builder: &mut Builder,
    stage: Arc<dyn Stage>,
    mut x: Value,
    mut output_grad: Value,
) -> Result<Value> {
    // Images have their channels last in memory, so this move copies nothing.
    let is_image = builder.rank(output_grad) > 3;
    if is_image {
        output_grad = builder.channels_last(output_grad)?;
        x = builder.channels_last(x)?;
    }

    let shape = builder.owned_shape(output_grad);
    let columns = shape.last().copied().unwrap_or(1);
    let matrix_shape = [builder.element_count(output_grad) / columns, columns];
    let output_grad = builder.reshape(output_grad, &matrix_shape)?;
    let x = builder.reshape(x, &matrix_shape)?;

    let input_grad = builder.apply_stage(stage, &[output_grad, x], &matrix_shape)?;
    let input_grad = builder.reshape(input_grad, &shape)?;
    if is_image { builder.channels_first(input_grad) } else { Ok(input_grad) }
}

/// Computes `dx` for an activation whose derivative follows from its result `y`.
fn activation_gradient_from_result(
    builder: &mut Builder,
    node: &Node,
    activation: Activation,
    y: Value,
    output_grad: Value,
) -> Result<Value> {
    match activation {
        // dx = dy * (1 - y²)
        Activation::Tanh => {
            let slope = quadratic(builder, y, -1.0, 1.0)?;
            builder.mul(output_grad, slope)
        }
        // dx = dy * y * (1 - y)
        Activation::Sigmoid => {
            let complement = builder.affine(y, -1.0, 1.0)?;
            let slope = builder.mul(y, complement)?;
            builder.mul(output_grad, slope)
        }
        // dx = dy * alpha, where 0 < y < 1
        Activation::HardSigmoid { alpha, .. } => {
            let scaled_grad = builder.apply_scalar(Op::Mul, output_grad, alpha)?;
            let is_inside = is_strictly_between(builder, y, 0.0, 1.0)?;
            builder.keep_where(is_inside, scaled_grad)
        }
        // For a clamp such as ReLU, dx = dy wherever min < y < max
        _ => {
            let Some((min, max)) = activation.bounds() else {
                return Err(node.refusal(format!("there is no rule for {activation:?}")));
            };
            let is_inside = is_strictly_between(builder, y, min, max)?;
            builder.keep_where(is_inside, output_grad)
        }
    }
}

/// The mask of `min < x < max`. An infinite `max` lets every `x` through.
fn is_strictly_between(builder: &mut Builder, x: Value, min: f32, max: f32) -> Result<Value> {
    let is_above = builder.apply_scalar(Op::Greater, x, min)?;
    let is_below = builder.apply_scalar(Op::Less, x, max)?;
    if max == f32::INFINITY {
        return Ok(is_above);
    }
    builder.apply(Op::And, &[is_above, is_below])
}

/// Computes `scale * x² + shift`.
fn quadratic(builder: &mut Builder, x: Value, scale: f32, shift: f32) -> Result<Value> {
    let square = builder.mul(x, x)?;
    builder.affine(square, scale, shift)
}

/// Computes `√(scale * x² + shift)`.
fn root_of_quadratic(builder: &mut Builder, x: Value, scale: f32, shift: f32) -> Result<Value> {
    let radicand = quadratic(builder, x, scale, shift)?;
    builder.apply(Op::Sqrt, &[radicand])
}

/// The derivative `f'(x)` of a function, in whichever form is simpler to compute.
enum Derivative {
    /// `f'(x)` is this value.
    Factor(Value),
    /// `f'(x)` is one over this value.
    Divisor(Value),
}

/// For a mathematical function `y = f(x)`, `dx = dy * f'(x)`.
pub(super) fn function(cx: &mut RuleContext, node: &Node, output_grad: Value) -> Result<()> {
    cx.add_gradient(node.input(DATA), |cx| {
        let x = cx.saved_input(node, DATA)?;
        match derivative(cx, node, x)? {
            Derivative::Factor(factor) => cx.mul(output_grad, factor),
            Derivative::Divisor(divisor) => cx.div(output_grad, divisor),
        }
    })
}

/// The derivative of a node's function at its input `x`.
fn derivative(builder: &mut Builder, node: &Node, x: Value) -> Result<Derivative> {
    use Derivative::{Divisor, Factor};

    let y = node.outputs[0];
    let derivative = match node.op {
        // sign(x)
        Op::Abs => Factor(builder.apply(Op::Sign, &[x])?),
        Op::Neg => Factor(builder.scalar(-1.0)),
        // -y²
        Op::Reciprocal => Factor(quadratic(builder, y, -1.0, 0.0)?),
        // 1 / (2 * y)
        Op::Sqrt => Divisor(builder.add(y, y)?),
        Op::Exp => Factor(y),
        Op::Log => Divisor(x),
        // exp(-x²) * 2 / √π
        Op::Erf => {
            let exponent = quadratic(builder, x, -1.0, 0.0)?;
            let bell = builder.apply(Op::Exp, &[exponent])?;
            Factor(builder.apply_scalar(Op::Mul, bell, FRAC_2_SQRT_PI)?)
        }
        // cos(x)
        Op::Sin => Factor(builder.apply(Op::Cos, &[x])?),
        // -sin(x)
        Op::Cos => {
            let sine = builder.apply(Op::Sin, &[x])?;
            Factor(builder.apply(Op::Neg, &[sine])?)
        }
        Op::Elementary(function) => match function {
            // 1 / √(1 - x²)
            Elementary::Asin => Divisor(root_of_quadratic(builder, x, -1.0, 1.0)?),
            // -1 / √(1 - x²)
            Elementary::Acos => {
                let root = root_of_quadratic(builder, x, -1.0, 1.0)?;
                Divisor(builder.apply(Op::Neg, &[root])?)
            }
            // 1 / √(x² + 1)
            Elementary::Asinh => Divisor(root_of_quadratic(builder, x, 1.0, 1.0)?),
            // 1 / √(x² - 1)
            Elementary::Acosh => Divisor(root_of_quadratic(builder, x, 1.0, -1.0)?),
            // y² + 1
            Elementary::Tan => Factor(quadratic(builder, y, 1.0, 1.0)?),
            // 1 / (x² + 1)
            Elementary::Atan => Divisor(quadratic(builder, x, 1.0, 1.0)?),
            // 1 / (1 - x²)
            Elementary::Atanh => Divisor(quadratic(builder, x, -1.0, 1.0)?),
            // cosh(x)
            Elementary::Sinh => Factor(builder.apply(Op::Elementary(Elementary::Cosh), &[x])?),
            // sinh(x)
            Elementary::Cosh => Factor(builder.apply(Op::Elementary(Elementary::Sinh), &[x])?),
            // y + 1
            Elementary::Expm1 => Factor(builder.apply_scalar(Op::Add, y, 1.0)?),
            // 1 / (x + 1)
            Elementary::Log1p => Divisor(builder.apply_scalar(Op::Add, x, 1.0)?),
            other => return Err(node.refusal(format!("there is no rule for {other:?}"))),
        },
        _ => unreachable!("the table gives this rule only to the functions above"),
    };
    Ok(derivative)
}

/// For `y = a + b`, `da = dy` and `db = dy`.
pub(super) fn add(cx: &mut RuleContext, node: &Node, output_grad: Value) -> Result<()> {
    cx.add_gradient(node.input(LEFT), |_| Ok(output_grad))?;
    cx.add_gradient(node.input(RIGHT), |_| Ok(output_grad))
}

/// For `y = a - b`, `da = dy` and `db = -dy`.
pub(super) fn sub(cx: &mut RuleContext, node: &Node, output_grad: Value) -> Result<()> {
    cx.add_gradient(node.input(LEFT), |_| Ok(output_grad))?;
    cx.add_gradient(node.input(RIGHT), |cx| cx.apply(Op::Neg, &[output_grad]))
}

/// For `y = a * b`, `da = dy * b` and `db = dy * a`.
pub(super) fn mul(cx: &mut RuleContext, node: &Node, output_grad: Value) -> Result<()> {
    cx.add_gradient(node.input(LEFT), |cx| {
        let right = cx.saved_input(node, RIGHT)?;
        cx.mul(output_grad, right)
    })?;
    cx.add_gradient(node.input(RIGHT), |cx| {
        let left = cx.saved_input(node, LEFT)?;
        cx.mul(output_grad, left)
    })
}

/// For `y = a / b`, `da = dy / b` and `db = -(dy / b) * y`.
pub(super) fn div(cx: &mut RuleContext, node: &Node, output_grad: Value) -> Result<()> {
    cx.add_gradient(node.input(LEFT), |cx| {
        let divisor = cx.saved_input(node, RIGHT)?;
        cx.div(output_grad, divisor)
    })?;
    cx.add_gradient(node.input(RIGHT), |cx| {
        let divisor = cx.saved_input(node, RIGHT)?;
        let grad_over_divisor = cx.div(output_grad, divisor)?;
        let product = cx.mul(grad_over_divisor, node.outputs[0])?;
        cx.apply(Op::Neg, &[product])
    })
}

/// A remainder is `y = a - n * b` for a whole number `n`, which equals `(a - y) / b`. So `da = dy`
/// and `db = -(a - y) * (dy / b)`.
pub(super) fn remainder(cx: &mut RuleContext, node: &Node, output_grad: Value) -> Result<()> {
    cx.add_gradient(node.input(LEFT), |_| Ok(output_grad))?;
    cx.add_gradient(node.input(RIGHT), |cx| {
        let dividend = cx.saved_input(node, LEFT)?;
        let divisor = cx.saved_input(node, RIGHT)?;
        let grad_over_divisor = cx.div(output_grad, divisor)?;
        let multiple = cx.sub(dividend, node.outputs[0])?;
        let product = cx.mul(multiple, grad_over_divisor)?;
        cx.apply(Op::Neg, &[product])
    })
}

/// For `y = x^p`, `dx = dy * x^(p - 1) * p` and `dp = dy * ln(x) * y`. Where `p` is zero, so is `dx`,
/// and where `x` is zero, so is `dp`, although the formulas may not be finite there.
pub(super) fn power(cx: &mut RuleContext, node: &Node, output_grad: Value) -> Result<()> {
    const BASE: usize = 0;
    const EXPONENT: usize = 1;

    let base = cx.saved_input(node, BASE)?;
    let exponent = cx.saved_input(node, EXPONENT)?;

    cx.add_gradient(node.input(BASE), |cx| {
        let exponent = cx.cast(exponent, ElementType::F32)?;
        let lower_exponent = cx.apply_scalar(Op::Sub, exponent, 1.0)?;
        let lower_power = cx.apply(Op::Pow, &[base, lower_exponent])?;
        let slope = cx.mul(lower_power, exponent)?;
        let is_exponent_zero = cx.apply_scalar(Op::Equal, exponent, 0.0)?;
        product_or_zero(cx, output_grad, slope, is_exponent_zero)
    })?;
    cx.add_gradient(node.input(EXPONENT), |cx| {
        let logarithm = cx.apply(Op::Log, &[base])?;
        let slope = cx.mul(logarithm, node.outputs[0])?;
        let is_base_zero = cx.apply_scalar(Op::Equal, base, 0.0)?;
        product_or_zero(cx, output_grad, slope, is_base_zero)
    })
}

/// Computes `dy * slope`, but zero wherever `is_zero` holds.
fn product_or_zero(
    builder: &mut Builder,
    output_grad: Value,
    slope: Value,
    is_zero: Value,
) -> Result<Value> {
    let zero = builder.scalar(0.0);
    let product = builder.mul(output_grad, slope)?;
    builder.select(is_zero, zero, product)
}

/// For `y = min(a, b)` or `max(a, b)`, the input that equals `y` gets `dy`. In a tie each gets half.
pub(super) fn min_or_max(cx: &mut RuleContext, node: &Node, output_grad: Value) -> Result<()> {
    let left = cx.saved_input(node, LEFT)?;
    let right = cx.saved_input(node, RIGHT)?;
    for (position, input) in [(LEFT, left), (RIGHT, right)] {
        cx.add_gradient(node.input(position), |cx| {
            let is_tie = cx.apply(Op::Equal, &[left, right])?;
            let half = cx.apply_scalar(Op::Mul, output_grad, 0.5)?;
            let share = cx.select(is_tie, half, output_grad)?;
            let is_chosen = cx.apply(Op::Equal, &[input, node.outputs[0]])?;
            cx.keep_where(is_chosen, share)
        })?;
    }
    Ok(())
}

/// PReLU gives `x` where that is positive, and `x * slope` elsewhere. So `dx` is `dy` or `dy * slope`,
/// and `dslope = dy * min(x, 0)`.
pub(super) fn prelu(cx: &mut RuleContext, node: &Node, output_grad: Value) -> Result<()> {
    let x = cx.saved_input(node, DATA)?;
    let slope = cx.saved_input(node, prelu_input::SLOPE)?;
    cx.add_gradient(node.input(DATA), |cx| {
        let is_positive = cx.apply_scalar(Op::Greater, x, 0.0)?;
        let scaled_grad = cx.mul(output_grad, slope)?;
        cx.select(is_positive, output_grad, scaled_grad)
    })?;
    cx.add_gradient(node.input(prelu_input::SLOPE), |cx| {
        let negative_part = cx.apply_scalar(Op::Min, x, 0.0)?;
        cx.mul(output_grad, negative_part)
    })
}

/// For `y = where(condition, a, b)`, the chosen input gets `dy`, and the other gets zero.
pub(super) fn select(cx: &mut RuleContext, node: &Node, output_grad: Value) -> Result<()> {
    let condition = cx.saved_input(node, CONDITION)?;
    let zero = cx.scalar(0.0);
    cx.add_gradient(node.input(IF_TRUE), |cx| cx.select(condition, output_grad, zero))?;
    cx.add_gradient(node.input(IF_FALSE), |cx| cx.select(condition, zero, output_grad))
}

/// For `y = clip(x, min, max)`, `dy` goes to the last of the three inputs that equals `y`. So `x` gets
/// nothing at a bound, as with ReLU and ReLU6.
pub(super) fn clip(cx: &mut RuleContext, node: &Node, output_grad: Value) -> Result<()> {
    // `unclaimed` is the part of `dy` that no later input has taken.
    let mut unclaimed = output_grad;
    for &input in node.inputs.iter().flatten().rev() {
        let candidate = cx.saved(input)?;
        let zero = cx.scalar(0.0);
        let is_chosen = cx.apply(Op::Equal, &[candidate, node.outputs[0]])?;
        cx.add_gradient(input, |cx| cx.keep_where(is_chosen, unclaimed))?;
        unclaimed = cx.select(is_chosen, zero, unclaimed)?;
    }
    Ok(())
}

/// `dx = dy / (1 - ratio)` for the elements that were kept, and zero for those that were dropped.
pub(super) fn dropout(cx: &mut RuleContext, node: &Node, output_grad: Value) -> Result<()> {
    cx.add_gradient(node.input(DATA), |cx| {
        let ratio = cx.saved_input(node, dropout_input::RATIO)?;
        let ratio = cx.cast(ratio, ElementType::F32)?;
        let kept_fraction = cx.affine(ratio, -1.0, 1.0)?;
        let scaled_grad = cx.div(output_grad, kept_fraction)?;
        let is_kept = node.outputs[1];
        cx.keep_where(is_kept, scaled_grad)
    })
}
