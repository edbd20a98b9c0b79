//! Scaled dot-product attention, with grouped heads, masks and a KV cache.

pub(super) mod group_query;
mod masks;
mod scoring;

use bandwise_ops::Comparison;
use bandwise_tensor::stages::Softmax;

use self::scoring::Scoring;
use super::elementwise::{compare, scalar_like, select};
use super::heads::{Heads, SEQUENCE_AXIS, merge_heads_like_input, split_heads};
use super::reduce::reduce_over;
use super::shape::concat;
use crate::error::{Fault, fail};
use crate::ir::op::{self, Reduction, Scores};
use crate::ir::{Id, Ids, Lowered, Lowering, Operation};

// The positions of the node's inputs.
const QUERIES: usize = 0;
const KEYS: usize = 1;
const VALUES: usize = 2;
const MASK: usize = 3;
const PAST_KEYS: usize = 4;
const PAST_VALUES: usize = 5;
const LENGTHS: usize = 6;

/// The axis of the scores that runs over the keys.
const KEY_AXIS: usize = 3;

/// Lowers `Op::Attention`. Its outputs are the result, all keys, all values, and the scores.
pub(super) fn attention(cx: &mut Lowering, options: &op::Attention) -> Result<Ids, Fault> {
    let [query_heads, key_heads] = options.heads;
    let queries = split_heads(cx, cx.input(QUERIES), query_heads)?;
    let mut keys = split_heads(cx, cx.input(KEYS), key_heads)?;
    let mut values = split_heads(cx, cx.input(VALUES), key_heads)?;
    let new_len = keys.len;
    match (cx.optional(PAST_KEYS), cx.optional(PAST_VALUES)) {
        (None, None) => {}
        (Some(past_keys), Some(past_values)) if cx.optional(LENGTHS).is_none() => {
            keys = append_to_past(cx, past_keys, keys)?;
            values = append_to_past(cx, past_values, values)?;
        }
        _ => fail!("past keys and values come together, and without lengths"),
    }

    let mut scoring = Scoring::new(cx, queries, keys, values, options.scale)?;
    scoring.cap(cx, options.cap)?;
    let adjustments_to_cap = scoring.adjustment_count();
    if let Some(mask) = cx.optional(MASK) {
        masks::apply_mask(cx, &mut scoring, mask)?;
    }
    masks::limit_keys(cx, &mut scoring, options, keys.len - new_len)?;

    // A model drops the scores unless something reads them. An eager call would compute them, so
    // it asks for the first output alone, and any value will do.
    let mut scores = queries.value;
    if cx.node.outputs.len() > 1 {
        scores = match options.scores {
            Scores::Scaled => scoring.emit_scores(cx, 0)?,
            Scores::Capped => scoring.emit_scores(cx, adjustments_to_cap)?,
            Scores::Masked => scoring.emit_masked_scores(cx)?,
            Scores::Weights => emit_weights(cx, &scoring)?,
        };
    }

    let result = scoring.emit_attention(cx)?;
    let result = merge_heads_like_input(cx, result)?;
    Ok(Ids::from_slice(&[result, keys.value, values.value, scores]))
}

/// The keys or values of the KV cache, followed by the `new` ones.
fn append_to_past(cx: &mut Lowering, past: Id, new: Heads) -> Result<Heads, Fault> {
    let value = concat(cx, &[past, new.value], SEQUENCE_AXIS as isize)?;
    Ok(Heads { value, len: cx.net.shape(value)[SEQUENCE_AXIS], ..new })
}

/// Emits the softmax of the masked scores. A query that sees no key gets zeros.
fn emit_weights(cx: &mut Lowering, scoring: &Scoring) -> Lowered {
    let scores = scoring.emit_masked_scores(cx)?;
    let softmax = Operation::Softmax(Softmax { axis: KEY_AXIS, log: false });
    let weights = cx.emit(softmax, &[scores], &scoring.shape())?;

    let best_score = reduce_over(cx, Reduction::Max, scores, &[KEY_AXIS])?;
    let hidden_score = scalar_like(cx, f64::NEG_INFINITY, scores)?;
    let sees_no_key = compare(cx, Comparison::Equal, best_score, hidden_score)?;
    let zero = scalar_like(cx, 0.0, scores)?;
    select(cx, sees_no_key, zero, weights)
}
