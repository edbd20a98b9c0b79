//! Follows elements through the nodes that copy them, such as those that append to a KV cache.

use crate::ir::operators::{self, Domain, Input, Output};
use crate::ir::{Op, SourceNode};

/// The outputs of both attention operators that hold all keys and all values.
const PRESENT_KEYS: usize = 1;
const PRESENT_VALUES: usize = 2;
/// The inputs of `Op::Attention` that hold the new keys and the past ones, and likewise the values.
const ATTENTION_KEYS: [usize; 2] = [1, 4];
const ATTENTION_VALUES: [usize; 2] = [2, 5];
/// The inputs of `Op::GroupQueryAttention` that hold the past keys and the past values.
const GROUP_QUERY_PAST_KEYS: usize = 3;
const GROUP_QUERY_PAST_VALUES: usize = 4;

/// Whether each element of a node's outputs is zero or is an element of one of its data inputs.
pub(super) fn only_copies(node: &SourceNode) -> bool {
    let signature = operators::lookup(&node.op).signature;
    // A Resize may fill in a number from its options.
    signature.domain == Domain::Any
        && !matches!(node.op, Op::Resize(_))
        && (0..node.inputs.len()).any(|position| signature.input(position) == Input::Data)
        && signature.outputs().all(|output| output == Output::Data)
}

/// The values whose elements a node copies or casts to its output at `position`, or `None` if it
/// computes that output.
///
/// GroupQueryAttention's new keys and values are not listed, since it rounds them itself.
pub(super) fn sources(node: &SourceNode, position: usize) -> Option<Vec<usize>> {
    let inputs = match (&node.op, position) {
        (Op::Cast(_), _) => vec![0],
        (Op::Attention(_), PRESENT_KEYS) => ATTENTION_KEYS.to_vec(),
        (Op::Attention(_), PRESENT_VALUES) => ATTENTION_VALUES.to_vec(),
        (Op::GroupQueryAttention(_), PRESENT_KEYS) => vec![GROUP_QUERY_PAST_KEYS],
        (Op::GroupQueryAttention(_), PRESENT_VALUES) => vec![GROUP_QUERY_PAST_VALUES],
        _ if only_copies(node) => {
            let signature = operators::lookup(&node.op).signature;
            (0..node.inputs.len()).filter(|&input| signature.input(input) == Input::Data).collect()
        }
        _ => return None,
    };
    Some(inputs.into_iter().filter_map(|input| node.input(input)).collect())
}
