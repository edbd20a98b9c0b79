//! Operators that rearrange axes, or cut and join along them.

use bandwise_graph::Op;

use crate::error::{Result, invalid};
use crate::node::Node;
use crate::recipe::{Recipe, direct, direct_with_lists};

/// Shape, in every opset.
pub(super) fn shape(node: &mut Node) -> Result<Recipe> {
    let start = node.axis_or("start", 0)?;
    // An end past the last axis is clamped, so the default keeps all the remaining axes.
    let end = node.axis_or("end", isize::MAX)?;
    direct(Op::Shape { start, end })
}

/// Reshape, from opset 5.
pub(super) fn reshape(node: &mut Node) -> Result<Recipe> {
    let allows_zero = node.flag_or("allowzero", false)?;
    direct(Op::Reshape { zero_copies: !allows_zero })
}

/// Flatten, in every opset.
pub(super) fn flatten(node: &mut Node) -> Result<Recipe> {
    direct(Op::Flatten { axis: node.axis_or("axis", 1)? })
}

/// Transpose, in every opset.
pub(super) fn transpose(node: &mut Node) -> Result<Recipe> {
    direct(Op::Transpose(node.sizes("perm")?))
}

/// Squeeze, in every opset. Its axes are an attribute before opset 13, and an input from then on.
pub(super) fn squeeze(node: &mut Node) -> Result<Recipe> {
    with_list_input_from_opset_13(node, Op::Squeeze, "axes")
}

/// Unsqueeze, in every opset. Its axes are an attribute before opset 13, and an input from then on.
pub(super) fn unsqueeze(node: &mut Node) -> Result<Recipe> {
    with_list_input_from_opset_13(node, Op::Unsqueeze, "axes")
}

/// Concat, from opset 4.
pub(super) fn concat(node: &mut Node) -> Result<Recipe> {
    direct(Op::Concat { axis: node.required("axis", Node::axis)? })
}

/// Split, from opset 2. Its sizes are an attribute before opset 13, and an input from then on.
pub(super) fn split(node: &mut Node) -> Result<Recipe> {
    let parts = node.proto.outputs.len();
    if let Some(declared) = node.size("num_outputs")?
        && declared != parts
    {
        invalid!("num_outputs is {declared}, but it has {parts} outputs");
    }
    let op = Op::Split { axis: node.axis_or("axis", 0)?, parts };
    with_list_input_from_opset_13(node, op, "split")
}

/// Slice, in every opset. Its bounds and axes are attributes before opset 10, and inputs from then
/// on.
pub(super) fn slice(node: &mut Node) -> Result<Recipe> {
    if node.opset >= 10 {
        return direct(Op::Slice);
    }
    let starts = node.required("starts", Node::ints)?;
    let ends = node.required("ends", Node::ints)?;
    let axes = node.ints("axes")?;
    direct_with_lists(Op::Slice, vec![Some(starts), Some(ends), axes])
}

/// Translates an operator whose second input was an attribute before opset 13. An empty attribute
/// counts as a missing one.
fn with_list_input_from_opset_13(node: &mut Node, op: Op, attribute: &str) -> Result<Recipe> {
    if node.opset >= 13 {
        return direct(op);
    }
    let list = node.ints(attribute)?.filter(|list| !list.is_empty());
    direct_with_lists(op, vec![list])
}
