//! Moves work into the convolution or the matrix product next to it.
//!
//! Such a layer ends in an [`Epilogue`], which computes
//! `activation(sum + bias + residual) + residual_after` while the sums are still in registers. A
//! node that follows the layer can join it only in a position after all that are taken, so the
//! order of operations, and with it the rounding, stays as it was.

use std::sync::Arc;

use bandwise_ops::Binary;
use bandwise_tensor::stages::{Epilogue, Held, Layer, LowPrecision};

use super::editor::{Editor, merged};
use super::terms::{activation_of, both_orders, operands};
use crate::ir::{Id, Node, Operation};

/// The axis of a convolution's result that runs over its channels.
const CHANNELS: usize = 1;

/// The rule that moves an activation into its producer's epilogue, up through any reshapes and
/// transposes.
pub(super) fn activation(editor: &mut Editor, node: &Node) -> Option<Node> {
    let activation = activation_of(node)?;
    let layer = editor.unshared_producer(editor.behind_views(node.inputs[0]))?;

    let mut operation = layer.operation()?.clone();
    let epilogue = epilogue_mut(&mut operation)?;
    if epilogue.activation.is_some() || epilogue.residual_after {
        return None;
    }
    epilogue.activation = Some(activation);

    let fused = layer.replaced(operation, &layer.inputs);
    editor.fuse_behind_views(node, fused)
}

/// The rule that makes one side of a sum the bias or a residual of the other side's producer.
pub(super) fn addend(editor: &mut Editor, node: &Node) -> Option<Node> {
    let mut sides = operands(node, Binary::Add)?;
    // The later producer is tried first. It has the other side at hand, so nothing has to wait in
    // memory for it.
    if editor.producer_position(sides[0]) < editor.producer_position(sides[1]) {
        sides.reverse();
    }
    both_orders(sides).find_map(|(output, addend)| absorb_addend(editor, node, output, addend))
}

/// Merges `sum`, which adds `addend` to a layer's `output`, into that layer.
fn absorb_addend(editor: &Editor, sum: &Node, output: Id, addend: Id) -> Option<Node> {
    let shape = editor.shape(sum.outputs[0]);
    if editor.shape(output) != shape {
        return None;
    }
    let layer = editor.unshared_producer(output)?;
    let mut operation = layer.operation()?.clone();
    let bias_axis = axis_for_new_bias(&operation, shape.len());
    let epilogue = epilogue_mut(&mut operation)?;
    let ends_at_bias = !epilogue.residual && epilogue.activation.is_none();

    if ends_at_bias
        && let Some(axis) = bias_axis
        && let Some(bias) = editor.vector_along(addend, shape, axis)
    {
        epilogue.bias = Some(Held::Shared(bias.as_slice()?.into()));
        return Some(merged(layer, sum, operation));
    }

    if editor.shape(addend) != shape {
        return None;
    }
    if ends_at_bias {
        epilogue.residual = true;
    } else if !epilogue.residual_after {
        epilogue.residual_after = true;
    } else {
        return None;
    }
    let mut fused = merged(layer, sum, operation);
    fused.inputs.push(addend);
    Some(fused)
}

/// The epilogue of a layer whose results are floats, or `None` for any other operation.
fn epilogue_mut(operation: &mut Operation) -> Option<&mut Epilogue<'static>> {
    match operation {
        Operation::Conv(conv) => Some(&mut Arc::make_mut(conv).epilogue),
        Operation::Volume(conv) => Some(&mut Arc::make_mut(conv).epilogue),
        Operation::MatMul(product) => Some(&mut Arc::make_mut(product).epilogue),
        Operation::LowPrecision(layer) => {
            if layer.gives_floats() {
                Some(&mut Arc::make_mut(layer).epilogue)
            } else {
                None
            }
        }
        _ => None,
    }
}

/// The axis that a bias would run along, in a result of `rank` axes. It is `None` unless the
/// operation is a layer that has no bias yet.
fn axis_for_new_bias(operation: &Operation, rank: usize) -> Option<usize> {
    match operation {
        Operation::Conv(conv) if !conv.has_bias() => Some(CHANNELS),
        Operation::Volume(conv) if conv.epilogue.bias.is_none() => Some(CHANNELS),
        Operation::MatMul(product) if product.epilogue.bias.is_none() => Some(rank - 1),
        Operation::LowPrecision(layer) if layer.epilogue.bias.is_none() => {
            Some(layer.channel_axis())
        }
        _ => None,
    }
}

/// The rule that makes a padding with zeros part of the convolution after it.
pub(super) fn padding(editor: &mut Editor, node: &Node) -> Option<Node> {
    let pad = editor.unshared_producer(*node.inputs.first()?)?;
    let Operation::Pad { zero_border: Some(border), .. } = pad.operation()? else { return None };
    let border = border.map(|sides| sides.map(|width| width as usize));

    let padded = match node.operation()? {
        Operation::Conv(conv) => Operation::Conv(conv.padded_by(border)?.into()),
        // An integer convolution pads with its input's zero point.
        Operation::LowPrecision(stage) if stage.zero_point == Some(0) => {
            let Layer::Conv(conv) = &stage.layer else { return None };
            let layer = Layer::Conv(conv.padded_by(border)?);
            Operation::LowPrecision(LowPrecision { layer, ..LowPrecision::clone(stage) }.into())
        }
        _ => return None,
    };
    let mut inputs = node.inputs.clone();
    inputs[0] = pad.inputs[0];
    Some(node.replaced(padded, &inputs))
}
