//! Simplifies chains of reshapes and transposes.

use super::editor::Editor;
use crate::alias::Alias;
use crate::net::{Kind, Node, Shape};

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
    Some(crate::alias::axis_last(rank, rank.checked_sub(2)?))
}
