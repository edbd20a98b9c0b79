//! The gradients of reductions and cumulative sums.

use bandwise_graph::op::{self, Reduction};
use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;

use super::context::RuleContext;
use crate::builder::Builder;
use crate::error::Result;
use crate::node::{FIRST_SPATIAL_AXIS, Node};
use crate::positions::DATA;

/// The rule for a reduction along the axes that its second input lists. The formulas are in
/// [`reduction_gradient`].
pub(super) fn reduce(
    cx: &mut RuleContext,
    node: &Node,
    (reduction, options): (Reduction, &op::Reduce),
    output_grad: Value,
) -> Result<()> {
    const AXES: usize = 1;

    let rank = cx.input_shape(node, DATA).len();
    let axes = match cx.listed_axes(node, AXES, rank)? {
        Some(axes) => axes,
        None if options.empty_means_none => Vec::new(),
        None => (0..rank).collect(),
    };
    cx.add_gradient(node.input(DATA), |cx| {
        reduction_gradient(cx, node, reduction, &axes, output_grad)
    })
}

/// A global pool is a reduction along all spatial axes.
pub(super) fn global_pool(
    cx: &mut RuleContext,
    node: &Node,
    reduction: Reduction,
    output_grad: Value,
) -> Result<()> {
    let rank = cx.input_shape(node, DATA).len();
    let axes: Vec<usize> = (FIRST_SPATIAL_AXIS..rank).collect();
    cx.add_gradient(node.input(DATA), |cx| {
        reduction_gradient(cx, node, reduction, &axes, output_grad)
    })
}

/// Computes `dx` for a node that reduces `x` along `axes`.
fn reduction_gradient(
    cx: &mut RuleContext,
    node: &Node,
    reduction: Reduction,
    axes: &[usize],
    output_grad: Value,
) -> Result<Value> {
    // With the reduced axes restored at a size of one, `y` and `dy` broadcast against `x`.
    let input_shape = cx.input_shape(node, DATA);
    let mut reduced_shape = input_shape.clone();
    for (axis, size) in reduced_shape.iter_mut().enumerate() {
        if axes.contains(&axis) {
            *size = 1;
        }
    }
    let output_grad = cx.reshape(output_grad, &reduced_shape)?;

    // For a sum, dx = dy. For a mean, dx = dy / count.
    if reduction == Reduction::Sum {
        return cx.expand(output_grad, &input_shape);
    }
    if reduction == Reduction::Mean {
        let count: usize = axes.iter().map(|&axis| input_shape[axis]).product();
        let share = cx.apply_scalar(Op::Div, output_grad, count as f32)?;
        return cx.expand(share, &input_shape);
    }

    let x = cx.saved_input(node, DATA)?;
    let y = cx.reshape(node.outputs[0], &reduced_shape)?;
    match reduction {
        Reduction::Max | Reduction::Min => extremum_gradient(cx, x, y, axes, output_grad),
        Reduction::L2 => l2_norm_gradient(cx, x, y, output_grad),
        Reduction::Product => product_gradient(cx, x, axes, output_grad),
        other => Err(node.refusal(format!("there is no rule for {other:?}"))),
    }
}

/// The elements that equal the maximum or minimum `y` share `dy` equally.
fn extremum_gradient(
    builder: &mut Builder,
    x: Value,
    y: Value,
    axes: &[usize],
    output_grad: Value,
) -> Result<Value> {
    let is_extremum = builder.apply(Op::Equal, &[x, y])?;
    let ties = count_true(builder, is_extremum, axes)?;
    let share = builder.div(output_grad, ties)?;
    builder.keep_where(is_extremum, share)
}

/// For `y = √sum(x²)`, `dx = x * dy / y`. Where `y` is zero, so is `dx`.
fn l2_norm_gradient(
    builder: &mut Builder,
    x: Value,
    y: Value,
    output_grad: Value,
) -> Result<Value> {
    let is_positive = builder.apply_scalar(Op::Greater, y, 0.0)?;
    let ratio = builder.div(output_grad, y)?;
    let ratio = builder.keep_where(is_positive, ratio)?;
    builder.mul(x, ratio)
}

/// For a product, `dx` is `dy` times the product of the other elements.
///
/// That product is `y / x` as long as no element is zero. So zeros are replaced by ones, and the
/// result is then cleared wherever one of the other elements was zero.
fn product_gradient(
    builder: &mut Builder,
    x: Value,
    axes: &[usize],
    output_grad: Value,
) -> Result<Value> {
    let is_zero = builder.apply_scalar(Op::Equal, x, 0.0)?;
    let one = builder.scalar(1.0);
    let factors = builder.select(is_zero, one, x)?;
    let zeros_here = builder.cast(is_zero, ElementType::F32)?;

    let product_of_all = builder.reduce(Reduction::Product, factors, axes)?;
    let product_of_others = builder.div(product_of_all, factors)?;
    let zeros_in_all = count_true(builder, is_zero, axes)?;
    let others_are_nonzero = builder.apply(Op::Equal, &[zeros_in_all, zeros_here])?;

    let input_grad = builder.mul(output_grad, product_of_others)?;
    builder.keep_where(others_are_nonzero, input_grad)
}

/// How many elements of a mask hold along `axes`, as `f32`.
fn count_true(builder: &mut Builder, mask: Value, axes: &[usize]) -> Result<Value> {
    let ones = builder.cast(mask, ElementType::F32)?;
    builder.sum(ones, axes)
}

/// `dx` is the cumulative sum of `dy` in the opposite direction.
pub(super) fn cumulative_sum(
    cx: &mut RuleContext,
    node: &Node,
    options: &op::CumSum,
    output_grad: Value,
) -> Result<()> {
    const AXIS: usize = 1;

    let opposite = Op::CumSum(options.clone().reverse(!options.reverse));
    cx.add_gradient(node.input(DATA), |cx| {
        let axis = cx.saved_input(node, AXIS)?;
        cx.apply(opposite, &[output_grad, axis])
    })
}
