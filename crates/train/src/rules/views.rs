//! The gradients of operations that move elements without computing. Each moves `dy` back.

use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;

use super::context::{RuleContext, required_input};
use crate::builder::resolve_axis;
use crate::error::Result;
use crate::node::Node;
use crate::positions::DATA;

/// For an operator that keeps the elements in their order, `dx` is `dy` in the shape of `x`.
pub(super) fn reshape(cx: &mut RuleContext, node: &Node, output_grad: Value) -> Result<()> {
    let output_type = cx.type_of(node.outputs[0]);
    if output_type != ElementType::F32 {
        return Err(node.refusal(format!("it gives {output_type}, and gradients are of f32")));
    }
    let shape = cx.input_shape(node, DATA);
    cx.add_gradient(node.input(DATA), |cx| cx.reshape(output_grad, &shape))
}

/// For an operator that permutes the elements, `dx` is the inverse permutation of `dy`. For one that
/// keeps a triangle, `dx` is that triangle of `dy`.
pub(super) fn rearrange(cx: &mut RuleContext, node: &Node, output_grad: Value) -> Result<()> {
    let backward_op = match node.op.clone() {
        Op::Transpose(order) => Op::Transpose(inverse_permutation(&order)),
        Op::MoveAxis { from, to } => Op::MoveAxis { from: to, to: from },
        Op::DepthToSpace(blocks) => Op::SpaceToDepth(blocks),
        Op::SpaceToDepth(blocks) => Op::DepthToSpace(blocks),
        same @ (Op::MatrixTranspose | Op::Triangle { .. }) => same,
        _ => unreachable!("the table gives this rule only to the operators above"),
    };
    let mut inputs = node.inputs.clone();
    inputs[DATA] = Some(output_grad);
    cx.add_gradient(node.input(DATA), |cx| Ok(cx.add_node(backward_op, &inputs)?[0]))
}

fn inverse_permutation(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    for (position, &axis) in order.iter().enumerate() {
        inverse[axis] = position;
    }
    inverse
}

/// `dx` is the sum of `dy` along the broadcast axes. [`RuleContext::add_gradient`] computes that sum.
pub(super) fn expand(cx: &mut RuleContext, node: &Node, output_grad: Value) -> Result<()> {
    cx.add_gradient(node.input(DATA), |_| Ok(output_grad))
}

/// `dx` is the sum of the tiles of `dy`.
pub(super) fn tile(cx: &mut RuleContext, node: &Node, output_grad: Value) -> Result<()> {
    let input_shape = cx.input_shape(node, DATA);
    cx.add_gradient(node.input(DATA), |cx| {
        // Each axis is split into `[repeats, size]`.
        let mut split_shape = Vec::new();
        let mut repeat_axes = Vec::new();
        for (&size, &tiled_size) in input_shape.iter().zip(cx.shape(output_grad)) {
            repeat_axes.push(split_shape.len());
            split_shape.extend([tiled_size / size, size]);
        }

        let tiles = cx.reshape(output_grad, &split_shape)?;
        let sums = cx.sum(tiles, &repeat_axes)?;
        cx.reshape(sums, &input_shape)
    })
}

/// `dx` has `dy` at the positions that the slice took, and zeros elsewhere.
pub(super) fn slice(cx: &mut RuleContext, node: &Node, output_grad: Value) -> Result<()> {
    const STARTS: usize = 1;
    const AXES: usize = 3;
    const STEPS: usize = 4;

    let shape = cx.input_shape(node, DATA);
    let starts =
        cx.listed_integers(node, STARTS)?.expect("the graph checked that a slice has starts");
    // By default the slice takes the leading axes, in steps of one.
    let axes =
        cx.listed_axes(node, AXES, shape.len())?.unwrap_or_else(|| (0..starts.len()).collect());
    let steps = match cx.listed_integers(node, STEPS)? {
        Some(steps) if !steps.is_empty() => steps,
        _ => vec![1; starts.len()],
    };

    if let (&[axis], &[start], [1]) = (&axes[..], &starts[..], &steps[..]) {
        let start = resolve_start(start, shape[axis]) as usize;
        return cx.add_slice_gradient(required_input(node, DATA), axis, start, output_grad);
    }

    cx.add_gradient(node.input(DATA), |cx| {
        let mut gradient = output_grad;
        for (index, &start) in starts.iter().enumerate() {
            let axis = axes[index];
            let step = steps[index];

            let mut start = resolve_start(start, shape[axis]);
            if step < 0 {
                // Reversed, this is a forward slice from the last position that was taken.
                let count = cx.shape(gradient)[axis] as i64;
                start += (count - 1) * step;
                gradient = cx.flip(gradient, axis)?;
            }
            gradient =
                cx.spread(gradient, axis, start, step.unsigned_abs() as usize, shape[axis])?;
        }
        Ok(gradient)
    })
}

/// The first position of a slice, whose `start` may count from the end or lie outside the axis.
fn resolve_start(start: i64, axis_len: usize) -> i64 {
    let axis_len = axis_len as i64;
    let position = if start < 0 { start + axis_len } else { start };
    position.clamp(0, axis_len - 1)
}

/// `dx` is the concatenation of the gradients of all outputs, with zeros for those that have none.
pub(super) fn split(cx: &mut RuleContext, node: &Node, axis: isize, _: Value) -> Result<()> {
    cx.add_gradient(node.input(DATA), |cx| {
        let mut parts = Vec::new();
        for &output in &node.outputs {
            parts.push(cx.gradient_or_zeros(output)?);
        }
        cx.apply(Op::Concat { axis }, &parts)
    })
}

/// Each input's gradient is its own slice of `dy`.
pub(super) fn concat(
    cx: &mut RuleContext,
    node: &Node,
    axis: isize,
    output_grad: Value,
) -> Result<()> {
    let axis = resolve_axis(axis, cx.rank(output_grad));
    let mut start = 0;
    for &input in node.inputs.iter().flatten() {
        let end = start + cx.shape(input)[axis];
        cx.add_gradient(input, |cx| cx.slice(output_grad, axis, start..end))?;
        start = end;
    }
    Ok(())
}
