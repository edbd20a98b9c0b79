//! Simplifies sequences of reshapes and transposes.

use bandwise_tensor::stages::Softmax;

use super::editor::Editor;
use crate::ir::{Alias, Id, Kind, Node, Operation, Shape, axis_last};

/// The rule that replaces `reshape(transpose(reshape(source)))` by one transpose of `source`.
///
/// PyTorch transposes a batch of matrices by merging the batch axes, transposing, and splitting
/// them again. Merging may need a copy, whereas the equivalent single transpose never does.
pub(super) fn transpose_of_merged_batch(editor: &mut Editor, node: &Node) -> Option<Node> {
    let transpose = editor.producer(reshape_source(node)?)?;
    let merged = transpose.inputs[0];
    let source = reshape_source(editor.producer(merged)?)?;

    let source_shape = editor.shape(source);
    let merged_shape = editor.shape(merged);
    let order = last_two_swapped(source_shape.len())?;
    let matrix_shape = &source_shape[source_shape.len() - 2..];
    let transposed_shape = order.iter().map(|&axis| &source_shape[axis]);

    let keeps_matrices = merged_shape.ends_with(matrix_shape);
    let transposes_matrices =
        *transpose.alias()? == Alias::Permute(last_two_swapped(merged_shape.len())?);
    let restores_batch = transposed_shape.eq(editor.shape(node.outputs[0]));
    if !(keeps_matrices && transposes_matrices && restores_batch) {
        return None;
    }
    Some(node.replaced(Kind::Alias(Alias::Permute(order)), &[source]))
}

/// The rule that replaces `reshape(softmax(reshape(source)))` by a softmax over the last axis of
/// `source`.
///
/// Before opset 13, ONNX took a softmax over the rows of a flattened tensor. That is one over the
/// tensor's last axis, if no other axis went into the rows.
pub(super) fn softmax_of_flattened(editor: &mut Editor, node: &Node) -> Option<Node> {
    let flat_result = reshape_source(node)?;
    let softmax_node = editor.unshared_producer(flat_result)?;
    let Operation::Softmax(softmax) = softmax_node.operation()? else { return None };
    let source = reshape_source(editor.producer(softmax_node.inputs[0])?)?;

    let shape = editor.shape(node.outputs[0]);
    let last_axis = shape.len().checked_sub(1)?;
    let restores_shape = editor.shape(source) == shape;
    let rows_are_last_axis = editor.shape(flat_result)[softmax.axis..] == shape[last_axis..];
    if !(restores_shape && rows_are_last_axis) {
        return None;
    }
    let softmax = Softmax { axis: last_axis, log: softmax.log };
    Some(node.replaced(Operation::Softmax(softmax), &[source]))
}

/// The input of a node, if the node is a reshape.
fn reshape_source(node: &Node) -> Option<Id> {
    (*node.alias()? == Alias::Reshape).then(|| node.inputs[0])
}

/// The order of `rank` axes in which the last two change places, if there are two.
fn last_two_swapped(rank: usize) -> Option<Shape> {
    Some(axis_last(rank, rank.checked_sub(2)?))
}
