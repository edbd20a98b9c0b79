//! Operators that pad an image, or rearrange its pixels.

use bandwise_graph::Op;
use bandwise_graph::op::{Blocks, PadMode};
use bandwise_storage::ElementType;

use crate::error::Result;
use crate::node::Node;
use crate::recipe::{Recipe, direct, with_inputs};

/// DepthToSpace, in every opset.
pub(super) fn depth_to_space(node: &mut Node) -> Result<Recipe> {
    direct(Op::DepthToSpace(block_options(node)?))
}

/// SpaceToDepth, in every opset.
pub(super) fn space_to_depth(node: &mut Node) -> Result<Recipe> {
    direct(Op::SpaceToDepth(block_options(node)?))
}

fn block_options(node: &mut Node) -> Result<Blocks> {
    let size = node.required("blocksize", Node::size)?;
    let channel_major = node.choice("mode", &[("DCR", false), ("CRD", true)])?;
    Ok(Blocks::new().size(size).channel_major(channel_major))
}

/// Pad, from opset 2. Its amounts and its value are attributes before opset 11, and inputs from
/// then on.
pub(super) fn pad(node: &mut Node) -> Result<Recipe> {
    let modes = [
        ("constant", PadMode::Constant),
        ("edge", PadMode::Edge),
        ("reflect", PadMode::Reflect),
        ("wrap", PadMode::Wrap),
    ];
    let op = Op::Pad(node.choice("mode", &modes)?);
    if node.opset >= 11 {
        return direct(op);
    }
    let pads = node.required("pads", Node::ints)?;
    let value = node.float_or("value", 0.0)?;
    with_inputs(move |context, [x]| {
        let pads = context.list(&pads)?;
        let value = context.scalar_like(value, x)?;
        context.apply(op, &[x, pads, value])
    })
}

/// CenterCropPad, from opset 18: a Pad that puts half of each axis's growth before it, and the rest
/// after it. A negative growth crops.
pub(super) fn center_crop_pad(node: &mut Node) -> Result<Recipe> {
    let axes = node.ints("axes")?;
    with_inputs(move |context, [x, new_sizes]| {
        let axes = match axes {
            Some(axes) => context.list(&axes)?,
            None => context.axes_from(x, 0)?,
        };
        let shape = context.shape_of(x)?;
        let new_sizes = context.cast(new_sizes, ElementType::I64)?;
        let old_sizes = context.apply(Op::Gather { axis: 0 }, &[shape, axes])?;

        let growth = context.apply(Op::Sub, &[new_sizes, old_sizes])?;
        let before = context.apply_with_scalar(Op::Div, growth, 2.0)?;
        let after = context.apply(Op::Sub, &[growth, before])?;
        let pads = context.concat_lists(&[before, after])?;
        context.apply_optional(Op::Pad(PadMode::Constant), &[Some(x), Some(pads), None, Some(axes)])
    })
}
