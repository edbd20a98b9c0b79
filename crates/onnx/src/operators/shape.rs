//! Operators that rearrange axes, or cut and join along them.

use super::*;

pub(super) fn concat(node: &mut Node) -> Result<Recipe> {
    direct(Op::Concat { axis: saturate(node.required("axis", Node::optional_int)?) })
}

pub(super) fn shape(node: &mut Node) -> Result<Recipe> {
    direct(Op::Shape { start: node.axis("start", 0)?, end: node.axis("end", isize::MAX)? })
}

pub(super) fn slice(node: &mut Node) -> Result<Recipe> {
    if node.opset >= 10 {
        return direct(Op::Slice);
    }
    let (starts, ends) = (node.required("starts", Node::ints)?, node.required("ends", Node::ints)?);
    with_lists(Op::Slice, [Some(starts), Some(ends), node.ints("axes")?])
}

pub(super) fn split(node: &mut Node) -> Result<Recipe> {
    let parts = node.proto.outputs.len();
    if let Some(declared) = node.size("num_outputs")?.filter(|&declared| declared != parts) {
        invalid!("num_outputs is {declared}, but it has {parts} outputs");
    }
    let op = Op::Split { axis: node.axis("axis", 0)?, parts };
    if node.opset >= 13 {
        return direct(op);
    }
    with_lists(op, [node.ints("split")?.filter(|sizes| !sizes.is_empty())])
}

/// Squeeze and Unsqueeze, whose axes became an input in opset 13.
pub(super) fn with_axes(node: &mut Node, op: Op) -> Result<Recipe> {
    if node.opset >= 13 {
        return direct(op);
    }
    with_lists(op, [node.ints("axes")?.filter(|axes| !axes.is_empty())])
}
