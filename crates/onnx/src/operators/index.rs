//! Operators that take or give indices.

use bandwise_graph::op::{BoxFormat, Reduction, TopK, Unique};
use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;

use crate::context::ImportContext;
use crate::error::{Result, invalid};
use crate::node::Node;
use crate::recipe::{Recipe, direct, direct_with_lists, with_inputs};

/// Gather, in every opset.
pub(super) fn gather(node: &mut Node) -> Result<Recipe> {
    direct(Op::Gather { axis: node.axis_or("axis", 0)? })
}

/// GatherElements, from opset 11.
pub(super) fn gather_elements(node: &mut Node) -> Result<Recipe> {
    direct(Op::GatherElements { axis: node.axis_or("axis", 0)? })
}

/// GatherND, from opset 11.
pub(super) fn gather_nd(node: &mut Node) -> Result<Recipe> {
    direct(Op::GatherNd { batch_axes: node.size_or("batch_dims", 0)? })
}

/// ScatterElements, from opset 11, and its older name Scatter, from opset 9.
pub(super) fn scatter_elements(node: &mut Node) -> Result<Recipe> {
    let axis = node.axis_or("axis", 0)?;
    let reduction = scatter_reduction(node)?;
    direct(Op::ScatterElements { axis, reduction })
}

/// ScatterND, from opset 11.
pub(super) fn scatter_nd(node: &mut Node) -> Result<Recipe> {
    direct(Op::ScatterNd(scatter_reduction(node)?))
}

fn scatter_reduction(node: &mut Node) -> Result<Option<Reduction>> {
    let reductions = [
        ("none", None),
        ("add", Some(Reduction::Sum)),
        ("mul", Some(Reduction::Product)),
        ("max", Some(Reduction::Max)),
        ("min", Some(Reduction::Min)),
        ("mean", Some(Reduction::Mean)),
    ];
    node.choice("reduction", &reductions)
}

/// Compress, from opset 9: a Gather at the positions where the condition holds. Without an axis,
/// the input is flattened first.
pub(super) fn compress(node: &mut Node) -> Result<Recipe> {
    let axis = node.axis("axis")?;
    with_inputs(move |context, [x, condition]| {
        let x = if axis.is_some() { x } else { context.flatten(x)? };
        let coordinates = context.apply(Op::NonZero, &[condition])?;
        let positions = context.apply_with_list(Op::Squeeze, coordinates, &[0])?;
        context.apply(Op::Gather { axis: axis.unwrap_or(0) }, &[x, positions])
    })
}

/// Trilu, from opset 14.
pub(super) fn trilu(node: &mut Node) -> Result<Recipe> {
    direct(Op::Triangle { upper: node.flag_or("upper", true)? })
}

/// Unique, from opset 11.
pub(super) fn unique(node: &mut Node) -> Result<Recipe> {
    const INVERSE: usize = 2;

    let options = Unique::new()
        .axis(node.axis("axis")?)
        .sorted(node.flag_or("sorted", true)?)
        .inverse(node.proto.outputs.get(INVERSE).is_some_and(|name| !name.is_empty()));
    direct(Op::Unique(options))
}

/// OneHot, from opset 9: each index is compared with `0..depth` along a new last axis, which then
/// moves into place. Negative indices count from the end from opset 11.
pub(super) fn one_hot(node: &mut Node) -> Result<Recipe> {
    let axis = node.axis_or("axis", -1)?;
    let wraps_negative = node.opset >= 11;
    with_inputs(move |context, [indices, depth, off_and_on]| {
        let mut indices = context.cast(indices, ElementType::I64)?;
        let depth = context.cast(depth, ElementType::I64)?;
        if wraps_negative {
            indices = wrap_negative_indices(context, indices, depth)?;
        }

        let indices = context.apply_with_list(Op::Unsqueeze, indices, &[-1])?;
        let classes = context.range(0, depth)?;
        let is_hot = context.apply(Op::Equal, &[indices, classes])?;
        let parts = context.add_node(Op::Split { axis: 0, parts: 2 }, &[Some(off_and_on)])?;
        let off = parts[0];
        let on = parts[1];
        let result = context.apply(Op::Where, &[is_hot, on, off])?;
        context.apply(Op::MoveAxis { from: -1, to: axis }, &[result])
    })
}

/// `index + len` for each negative index, and the index itself otherwise.
fn wrap_negative_indices(context: &mut ImportContext, indices: Value, len: Value) -> Result<Value> {
    let scalar_len = context.reshape_to(len, &[])?;
    let is_negative = context.apply_with_scalar(Op::Less, indices, 0.0)?;
    let wrapped = context.apply(Op::Add, &[indices, scalar_len])?;
    context.apply(Op::Where, &[is_negative, wrapped, indices])
}

/// ReverseSequence, from opset 10: a GatherElements along the time axis. Step `t` of a sequence
/// comes from step `length - 1 - t` if `t < length`, and otherwise stays where it is.
pub(super) fn reverse_sequence(node: &mut Node) -> Result<Recipe> {
    let batch_axis = node.axis_or("batch_axis", 1)?;
    let time_axis = node.axis_or("time_axis", 0)?;
    let axes = [batch_axis, time_axis];
    if axes != [0, 1] && axes != [1, 0] {
        invalid!("its batch and time axes are {axes:?}, but must be 0 and 1 in some order");
    }
    with_inputs(move |context, [x, lengths]| {
        // The steps lie along the time axis of a matrix, and the lengths along its batch axis.
        let step_count = context.axis_size(x, time_axis as i64)?;
        let steps = context.range(0, step_count)?;
        let steps = context.apply_with_list(Op::Unsqueeze, steps, &[batch_axis as i64])?;
        let lengths = context.apply_with_list(Op::Unsqueeze, lengths, &[time_axis as i64])?;

        let last_steps = context.apply_with_scalar(Op::Sub, lengths, 1.0)?;
        let is_in_sequence = context.apply(Op::Less, &[steps, lengths])?;
        let mirrored = context.apply(Op::Sub, &[last_steps, steps])?;
        let sources = context.apply(Op::Where, &[is_in_sequence, mirrored, steps])?;

        // The matrix is broadcast over the further axes of `x`.
        let further_axes = context.axes_from(x, 2)?;
        let sources = context.apply(Op::Unsqueeze, &[sources, further_axes])?;
        let shape = context.shape_of(x)?;
        let sources = context.apply(Op::Expand, &[sources, shape])?;
        context.apply(Op::GatherElements { axis: time_axis }, &[x, sources])
    })
}

/// TopK, in every opset. Its `k` is an attribute before opset 10, and an input from then on.
pub(super) fn top_k(node: &mut Node) -> Result<Recipe> {
    // Unsorted results may come in any order, so sorted ones serve.
    node.ignore(&["sorted"]);
    let options =
        TopK::new().axis(node.axis_or("axis", -1)?).largest(node.flag_or("largest", true)?);
    if node.opset >= 10 {
        return direct(Op::TopK(options));
    }
    let k = node.required("k", Node::int)?;
    direct_with_lists(Op::TopK(options), vec![Some(vec![k])])
}

/// NonMaxSuppression, from opset 10.
pub(super) fn non_max_suppression(node: &mut Node) -> Result<Recipe> {
    let is_centered = node.flag_or("center_point_box", false)?;
    let format = if is_centered { BoxFormat::Center } else { BoxFormat::Corners };
    direct(Op::NonMaxSuppression(format))
}
