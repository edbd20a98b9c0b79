//! Softmax, LogSoftmax and Hardmax.
//!
//! From opset 13 each runs along one axis, by default the last. Before that, it runs over all the
//! axes from `axis` on together, by default from the second.

use bandwise_graph::op::ArgExtreme;
use bandwise_graph::{Op, Value};

use crate::context::ImportContext;
use crate::error::Result;
use crate::node::Node;
use crate::recipe::{Recipe, with_inputs};

const SINGLE_AXIS_OPSET: i64 = 13;

/// A function that adds one of the three operators, along a single axis.
type AlongAxis = fn(&mut ImportContext, Value, isize) -> Result<Value>;

/// Softmax, in every opset.
pub(super) fn softmax(node: &mut Node) -> Result<Recipe> {
    translate(node, softmax_along)
}

/// LogSoftmax, in every opset.
pub(super) fn log_softmax(node: &mut Node) -> Result<Recipe> {
    translate(node, log_softmax_along)
}

/// Hardmax, in every opset.
pub(super) fn hardmax(node: &mut Node) -> Result<Recipe> {
    translate(node, hardmax_along)
}

/// The recipe of a Softmax by the rules of a given opset.
pub(super) fn softmax_in_opset(opset: i64, axis: isize) -> Result<Recipe> {
    recipe_in_opset(opset, axis, softmax_along)
}

fn translate(node: &mut Node, along_axis: AlongAxis) -> Result<Recipe> {
    let default_axis = if node.opset >= SINGLE_AXIS_OPSET { -1 } else { 1 };
    let axis = node.axis_or("axis", default_axis)?;
    recipe_in_opset(node.opset, axis, along_axis)
}

fn recipe_in_opset(opset: i64, axis: isize, along_axis: AlongAxis) -> Result<Recipe> {
    if opset >= SINGLE_AXIS_OPSET || axis == -1 {
        return with_inputs(move |context, [x]| along_axis(context, x, axis));
    }
    with_inputs(move |context, [x]| {
        let rows = context.apply(Op::Flatten { axis }, &[x])?;
        let result_rows = along_axis(context, rows, -1)?;
        let shape = context.shape_of(x)?;
        context.reshape(result_rows, shape)
    })
}

fn softmax_along(context: &mut ImportContext, x: Value, axis: isize) -> Result<Value> {
    context.apply(Op::Softmax { axis }, &[x])
}

fn log_softmax_along(context: &mut ImportContext, x: Value, axis: isize) -> Result<Value> {
    context.apply(Op::LogSoftmax { axis }, &[x])
}

/// Zeros, with a one scattered to the first largest element along the axis.
fn hardmax_along(context: &mut ImportContext, x: Value, axis: isize) -> Result<Value> {
    let indices = context.apply(Op::ArgMax(ArgExtreme::new().axis(axis)), &[x])?;
    let shape = context.shape_of(x)?;
    let indices_shape = context.shape_of(indices)?;
    let zeros = context.full(shape, 0.0, x)?;
    let ones = context.full(indices_shape, 1.0, x)?;
    context.apply(Op::ScatterElements { axis, reduction: None }, &[zeros, indices, ones])
}
