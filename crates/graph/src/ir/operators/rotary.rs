//! Rotary position embedding (RoPE), which rotates pairs of the features of queries or keys.

use bandwise_ops::Binary;

use super::elementwise::combine;
use super::heads::{Heads, merge_heads_like_input, split_heads};
use super::shape::concat;
use crate::error::ensure;
use crate::ir::{AxisSlice, Id, Lowered, Lowering, op};

/// The axis of `[batch, heads, len, depth]` that runs over the features of a head.
const FEATURE_AXIS: usize = 3;

/// Lowers `Op::RotaryEmbedding`. A pair `(x, y)` becomes `(x cos - y sin, x sin + y cos)`.
pub(super) fn rotary_embedding(cx: &mut Lowering, options: &op::RotaryEmbedding) -> Lowered {
    let Heads { value: input, batch, heads, len, depth } = split_heads(cx, 0, options.heads)?;
    let features = if options.features == 0 { depth } else { options.features };
    ensure!(
        features <= depth && features % 2 == 0,
        "{features} of {depth} features cannot be paired"
    );
    let pairs = features / 2;
    let cos = angle_function(cx, 1, batch, len, pairs)?;
    let sin = angle_function(cx, 2, batch, len, pairs)?;

    // A pair is two neighbours, or else one feature from each half.
    let step = if options.interleaved { 2 } else { 1 };
    let first_y = if options.interleaved { 1 } else { pairs };
    let x = cx.slice(input, FEATURE_AXIS, AxisSlice { start: 0, step, len: pairs })?;
    let y = cx.slice(input, FEATURE_AXIS, AxisSlice { start: first_y, step, len: pairs })?;

    // Joining along a new last axis puts the members of each pair next to each other again.
    let ready_to_join = |cx: &mut Lowering, member: Id| {
        if options.interleaved {
            cx.reshape(member, &[batch, heads, len, pairs, 1])
        } else {
            Ok(member)
        }
    };
    let x_cos = combine(cx, Binary::Mul, x, cos)?;
    let y_sin = combine(cx, Binary::Mul, y, sin)?;
    let rotated_x = combine(cx, Binary::Sub, x_cos, y_sin)?;
    let rotated_x = ready_to_join(cx, rotated_x)?;

    let x_sin = combine(cx, Binary::Mul, x, sin)?;
    let y_cos = combine(cx, Binary::Mul, y, cos)?;
    let rotated_y = combine(cx, Binary::Add, x_sin, y_cos)?;
    let rotated_y = ready_to_join(cx, rotated_y)?;

    let rotated = concat(cx, &[rotated_x, rotated_y], -1)?;
    let rotated = cx.reshape(rotated, &[batch, heads, len, features])?;
    let unrotated = cx.narrow(input, FEATURE_AXIS, features..depth)?;
    let result = concat(cx, &[rotated, unrotated], -1)?;
    merge_heads_like_input(cx, result)
}

/// The node's cosines or sines at `position`, in a shape that broadcasts over the heads.
fn angle_function(
    cx: &mut Lowering,
    position: usize,
    batch: usize,
    len: usize,
    pairs: usize,
) -> Lowered {
    let shape = cx.shape(position);
    ensure!(
        shape[..] == [batch, len, pairs] || shape[..] == [1, len, pairs],
        "input {position} is {shape:?}, but must be [{batch}, {len}, {pairs}]"
    );
    cx.reshape(cx.input(position), &[shape[0], 1, len, pairs])
}
