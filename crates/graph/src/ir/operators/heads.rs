//! Splits the inputs of attention into heads, and merges the heads of its results.

use crate::error::{Fault, fail};
use crate::ir::{Id, Lowered, Lowering};

/// The axis of `[batch, heads, len, depth]` that runs over the sequence.
pub(super) const SEQUENCE_AXIS: usize = 2;
/// Swaps the axis of the heads with that of the sequence, in either direction.
pub(super) const SWAP_HEADS_AND_SEQUENCE: [usize; 4] = [0, 2, 1, 3];

/// A value of the shape `[batch, heads, len, depth]`.
#[derive(Clone, Copy)]
pub(super) struct Heads {
    pub(super) value: Id,
    pub(super) batch: usize,
    pub(super) heads: usize,
    /// The length of the sequence.
    pub(super) len: usize,
    /// The number of features in a head.
    pub(super) depth: usize,
}

/// A value in heads. One of four axes is in heads already, and one of `[batch, len, heads * depth]`
/// is split into this many.
pub(super) fn split_heads(cx: &mut Lowering, input: Id, heads: usize) -> Result<Heads, Fault> {
    let shape = cx.shape_of(input);
    match shape[..] {
        [batch, heads, len, depth] => Ok(Heads { value: input, batch, heads, len, depth }),
        [batch, len, width] if heads > 0 && width % heads == 0 => {
            let depth = width / heads;
            let split = cx.reshape(input, &[batch, len, heads, depth])?;
            let value = cx.permute(split, &SWAP_HEADS_AND_SEQUENCE)?;
            Ok(Heads { value, batch, heads, len, depth })
        }
        _ => fail!("an input of shape {shape:?} cannot be cut into {heads} heads"),
    }
}

/// Merges the heads of `result`, if the node's first input came with its heads merged.
pub(super) fn merge_heads_like_input(cx: &mut Lowering, result: Id) -> Lowered {
    let input_is_merged = cx.shape(0).len() == 3;
    match *cx.net.shape(result) {
        [batch, heads, len, depth] if input_is_merged => {
            let swapped = cx.permute(result, &SWAP_HEADS_AND_SEQUENCE)?;
            cx.reshape(swapped, &[batch, len, heads * depth])
        }
        _ => Ok(result),
    }
}
