//! Simplifies chains of reshapes and transposes.

use super::*;

/// PyTorch transposes a batch of matrices by merging the batch axes, transposing, and splitting
/// them again. The merge may take a copy, which the one transpose that this amounts to never does.
pub(super) fn transpose_of_merged_batch(editor: &mut Editor, node: &Node) -> Option<Node> {
    let transpose =
        editor.producer(node.inputs[0]).filter(|_| node.alias() == Some(&Alias::Reshape))?;
    let merge = editor.producer(transpose.inputs[0])?;
    let (source, merged) = (merge.inputs[0], editor.shape(merge.outputs[0]));
    let (from, order) = (editor.shape(source), last_two_swapped(editor.shape(source).len())?);
    let matches = merge.alias() == Some(&Alias::Reshape)
        && *transpose.alias()? == Alias::Permute(last_two_swapped(merged.len())?)
        && merged.ends_with(&from[from.len() - 2..])
        && order.iter().map(|&axis| &from[axis]).eq(editor.shape(node.outputs[0]));
    matches.then(|| node.replaced(Kind::Alias(Alias::Permute(order)), &[source]))
}

fn last_two_swapped(rank: usize) -> Option<Shape> {
    Some(crate::ir::axis_last(rank, rank.checked_sub(2)?))
}

/// A softmax over the rows of a flattened tensor, as ONNX had it before opset 13, is one over the
/// tensor's last axis if nothing else went into the rows.
pub(super) fn softmax_of_flattened(editor: &mut Editor, node: &Node) -> Option<Node> {
    let rows = node.alias().filter(|&alias| *alias == Alias::Reshape).map(|_| node.inputs[0])?;
    let inner = editor.private(rows)?;
    let Operation::Softmax(softmax) = inner.operation()? else { return None };
    let flatten = editor.producer(inner.inputs[0])?;
    let (source, shape) = (flatten.inputs[0], editor.shape(node.outputs[0]));
    let axis = shape.len().checked_sub(1)?;
    let matches = flatten.alias() == Some(&Alias::Reshape)
        && editor.shape(source) == shape
        && editor.shape(rows)[softmax.axis..] == shape[axis..];
    matches
        .then(|| node.replaced(Operation::Softmax(Softmax { axis, log: softmax.log }), &[source]))
}
