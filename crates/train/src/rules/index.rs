//! The gradients of gathers, which are scatters, and of scatters, which are gathers.

use bandwise_graph::op::Reduction;
use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;

use super::context::{RuleContext, required_input};
use crate::builder::{Builder, resolve_axis};
use crate::error::Result;
use crate::node::Node;
use crate::positions::DATA;

// The positions of the inputs of gathers and scatters, after the data. Only a scatter has updates.
const INDICES: usize = 1;
const UPDATES: usize = 2;

/// Adds `updates` to zeros of `shape`, at the positions along `axis` that `indices` gives.
pub(super) fn scatter_elements_into_zeros(
    builder: &mut Builder,
    shape: &[usize],
    axis: isize,
    indices: Value,
    updates: Value,
) -> Result<Value> {
    let zeros = builder.full(0.0, shape)?;
    let scatter = Op::ScatterElements { axis, reduction: Some(Reduction::Sum) };
    builder.apply(scatter, &[zeros, indices, updates])
}

/// Adds `updates` to zeros of `shape`, at the slices whose leading coordinates are given.
fn scatter_slices_into_zeros(
    builder: &mut Builder,
    shape: &[usize],
    coordinates: Value,
    updates: Value,
) -> Result<Value> {
    let zeros = builder.full(0.0, shape)?;
    builder.apply(Op::ScatterNd(Some(Reduction::Sum)), &[zeros, coordinates, updates])
}

/// For `y[.., i, ..] = x[.., indices[i], ..]`, each slice of `dy` is added to `dx` where it was read.
pub(super) fn gather(
    cx: &mut RuleContext,
    node: &Node,
    axis: isize,
    output_grad: Value,
) -> Result<()> {
    let shape = cx.input_shape(node, DATA);
    let axis = resolve_axis(axis, shape.len());
    let axis_len = shape[axis];
    let indices = cx.saved_input(node, INDICES)?;

    // A single constant index takes a slice, which needs no scatter.
    if let Some(&[index]) = cx.known_elements::<i64>(indices)?.as_deref() {
        let mut slice_shape = shape.clone();
        slice_shape[axis] = 1;
        let slice = cx.reshape(output_grad, &slice_shape)?;
        let position = index.rem_euclid(axis_len as i64) as usize;
        return cx.add_slice_gradient(required_input(node, DATA), axis, position, slice);
    }

    cx.add_gradient(node.input(DATA), |cx| {
        let outer = shape[..axis].iter().product();
        let inner = shape[axis + 1..].iter().product();
        let index_count = cx.element_count(indices);
        let slices = cx.reshape(output_grad, &[outer, index_count, inner])?;
        let coordinates = cx.reshape(indices, &[index_count, 1])?;

        // A scatter indexes leading axes, so the gathered axis moves to the front and back again.
        let slices = cx.move_axis(slices, 1, 0)?;
        let sums = scatter_slices_into_zeros(cx, &[axis_len, outer, inner], coordinates, slices)?;
        let sums = cx.move_axis(sums, 0, 1)?;
        cx.reshape(sums, &shape)
    })
}

/// Each element of `dy` is added to `dx` where its element of `y` was read.
pub(super) fn gather_elements(
    cx: &mut RuleContext,
    node: &Node,
    axis: isize,
    output_grad: Value,
) -> Result<()> {
    let indices = cx.saved_input(node, INDICES)?;
    let shape = cx.input_shape(node, DATA);
    cx.add_gradient(node.input(DATA), |cx| {
        scatter_elements_into_zeros(cx, &shape, axis, indices, output_grad)
    })
}

/// A top-k gathers the elements that its second output indexes, and has that gather's gradient.
pub(super) fn top_k(
    cx: &mut RuleContext,
    node: &Node,
    axis: isize,
    output_grad: Value,
) -> Result<()> {
    let indices = node.outputs[1];
    let shape = cx.input_shape(node, DATA);
    cx.add_gradient(node.input(DATA), |cx| {
        scatter_elements_into_zeros(cx, &shape, axis, indices, output_grad)
    })
}

/// Each slice of `dy` is added to `dx` at the coordinates from which it was read.
pub(super) fn gather_nd(
    cx: &mut RuleContext,
    node: &Node,
    batch_axes: usize,
    output_grad: Value,
) -> Result<()> {
    cx.add_gradient(node.input(DATA), |cx| {
        // The last axis of the indices lists coordinates. This is the shape of one of them.
        let mut coordinate_shape = cx.input_shape(node, INDICES);
        if let Some(last) = coordinate_shape.last_mut() {
            *last = 1;
        }

        // A scatter has no batch axes, so the position along each becomes a leading coordinate.
        let mut coordinates = Vec::new();
        for axis in 0..batch_axes {
            coordinates.push(positions_along(cx, &coordinate_shape, axis)?);
        }
        let indices = cx.saved_input(node, INDICES)?;
        coordinates.push(cx.cast(indices, ElementType::I64)?);
        let coordinates = cx.apply(Op::Concat { axis: -1 }, &coordinates)?;

        let shape = cx.input_shape(node, DATA);
        scatter_slices_into_zeros(cx, &shape, coordinates, output_grad)
    })
}

/// A tensor of `shape` in which each element is its own position along `axis`.
fn positions_along(builder: &mut Builder, shape: &[usize], axis: usize) -> Result<Value> {
    let mut column_shape = vec![1; shape.len() - axis];
    column_shape[0] = shape[axis];

    let positions = builder.integers(0..shape[axis])?;
    let column = builder.reshape(positions, &column_shape)?;
    builder.expand(column, shape)
}

/// For `y = scatter(data, indices, updates)`, `dupdates = gather(dy, indices)`. `ddata` is `dy`, but
/// zero wherever an update replaced the data.
pub(super) fn scatter(cx: &mut RuleContext, node: &Node, output_grad: Value) -> Result<()> {
    let (gather, reduction) = match node.op {
        Op::ScatterElements { axis, reduction } => (Op::GatherElements { axis }, reduction),
        Op::ScatterNd(reduction) => (Op::GatherNd { batch_axes: 0 }, reduction),
        _ => unreachable!("the table gives this rule only to scatters"),
    };
    let indices = cx.saved_input(node, INDICES)?;
    let updates_shape = cx.input_shape(node, UPDATES);

    cx.add_gradient(node.input(DATA), |cx| {
        if reduction == Some(Reduction::Sum) {
            return Ok(output_grad);
        }
        let zeros = cx.full(0.0, &updates_shape)?;
        cx.apply(node.op.clone(), &[output_grad, indices, zeros])
    })?;
    cx.add_gradient(node.input(UPDATES), |cx| cx.apply(gather, &[output_grad, indices]))
}
