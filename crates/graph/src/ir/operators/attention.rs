//! Scaled dot-product attention, with grouped heads, masks and a KV cache.

mod masks;
mod scoring;

use bandwise_ops::attention::Undefined;
use bandwise_ops::{Binary, Comparison};
use bandwise_simd::Activation;
use bandwise_storage::ElementType;
use bandwise_tensor::stages::{Adjustment, Attention, Function, Softmax};

use self::scoring::{ScoresShape, Scoring};
use super::elementwise::{compare, scalar_like, select};
use super::heads::{Heads, merge_heads_like_input, split_heads};
use super::reduce::reduce_over;
use super::shape::concat;
use crate::error::{Fault, ensure, fail};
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

/// The axis of `[batch, heads, len, depth]` that runs over the sequence.
const SEQUENCE_AXIS: usize = 2;
/// The axis of the grouped scores that runs over the keys.
const KEY_AXIS: usize = 4;

/// Lowers `Op::Attention`. Its outputs are the result, all keys, all values, and the scores.
pub(super) fn attention(cx: &mut Lowering, options: &op::Attention) -> Result<Ids, Fault> {
    let operands = Operands::of_node(cx, options)?;
    let mut scoring = operands.start_scoring(cx)?;

    let scale = options.scale.unwrap_or(1.0 / (operands.queries.depth as f32).sqrt());
    let factor = cx.constant(&[scale], &[])?;
    let cap = cx.constant(&[options.cap], &[])?;
    scoring.combine(cx, Binary::Mul, factor)?;
    let adjustments_to_scale = scoring.adjustments.len();
    if options.cap > 0.0 {
        scoring.combine(cx, Binary::Div, cap)?;
        scoring.map(Activation::Tanh.into());
        scoring.combine(cx, Binary::Mul, cap)?;
    }
    let adjustments_to_cap = scoring.adjustments.len();
    masks::hide_keys(cx, &mut scoring, options, operands.past_len)?;

    // A model drops the scores unless something reads them. An eager call would compute them, so
    // it asks for the first output alone.
    let mut scores = None;
    if cx.node.outputs.len() > 1 {
        scores = Some(match options.scores {
            Scores::Scaled => scoring.emit_scores(cx, adjustments_to_scale)?,
            Scores::Capped => scoring.emit_scores(cx, adjustments_to_cap)?,
            Scores::Masked => scoring.emit_scores(cx, scoring.adjustments.len())?,
            Scores::Weights => emit_weights(cx, &scoring)?,
        });
    }

    let scores_shape = scoring.shape.ungrouped();
    let result = emit_stage(cx, &operands, scoring, scale)?;
    let result = merge_heads_like_input(cx, result)?;
    let scores = match scores {
        Some(scores) => cx.reshape(scores, &scores_shape)?,
        // Nothing reads this output, so any value will do.
        None => operands.queries.value,
    };
    Ok(Ids::from_slice(&[result, operands.keys.value, operands.values.value, scores]))
}

/// The node's queries, and all its keys and values with the past ones first.
struct Operands {
    queries: Heads,
    keys: Heads,
    values: Heads,
    /// The number of keys that come from the KV cache.
    past_len: usize,
}

impl Operands {
    fn of_node(cx: &mut Lowering, options: &op::Attention) -> Result<Self, Fault> {
        let [query_heads, key_heads] = options.heads;
        let queries = split_heads(cx, QUERIES, query_heads)?;
        let mut keys = split_heads(cx, KEYS, key_heads)?;
        let mut values = split_heads(cx, VALUES, key_heads)?;
        let new_len = keys.len;
        match (cx.optional(PAST_KEYS), cx.optional(PAST_VALUES)) {
            (None, None) => {}
            (Some(past_keys), Some(past_values)) if cx.optional(LENGTHS).is_none() => {
                keys = append_to_past(cx, past_keys, keys)?;
                values = append_to_past(cx, past_values, values)?;
            }
            _ => fail!("past keys and values come together, and without lengths"),
        }

        let groups = keys.heads;
        let keys_fit = keys.batch == queries.batch && keys.depth == queries.depth;
        let values_fit =
            values.batch == keys.batch && values.heads == groups && values.len == keys.len;
        ensure!(
            keys_fit && values_fit && groups > 0 && queries.heads % groups == 0,
            "queries, keys and values {:?} do not fit together",
            [queries.value, keys.value, values.value].map(|value| cx.net.shape(value))
        );
        Ok(Self { past_len: keys.len - new_len, queries, keys, values })
    }

    /// Gives the operands an axis over the heads of a group, along which keys and values broadcast.
    fn start_scoring(&self, cx: &mut Lowering) -> Result<Scoring, Fault> {
        let Heads { batch, heads, len: query_count, depth, .. } = self.queries;
        let Heads { heads: groups, len: key_count, depth: width, .. } = self.values;
        let heads_per_group = heads / groups;

        let transposed_keys = cx.permute(self.keys.value, &[0, 1, 3, 2])?;
        let inputs = Ids::from_slice(&[
            cx.reshape(self.queries.value, &[batch, groups, heads_per_group, query_count, depth])?,
            cx.reshape(transposed_keys, &[batch, groups, 1, depth, key_count])?,
            cx.reshape(self.values.value, &[batch, groups, 1, key_count, width])?,
        ]);
        let shape =
            ScoresShape { batch, groups, heads_per_group, queries: query_count, keys: key_count };
        Ok(Scoring { shape, inputs, adjustments: Vec::new() })
    }
}

/// The keys or values of the KV cache, followed by the `new` ones.
fn append_to_past(cx: &mut Lowering, past: Id, new: Heads) -> Result<Heads, Fault> {
    let value = concat(cx, &[past, new.value], SEQUENCE_AXIS as isize)?;
    Ok(Heads { value, len: cx.net.shape(value)[SEQUENCE_AXIS], ..new })
}

/// Emits the softmax of all the adjusted scores. A query that sees no key gets zeros.
fn emit_weights(cx: &mut Lowering, scoring: &Scoring) -> Lowered {
    let scores = scoring.emit_scores(cx, scoring.adjustments.len())?;
    let softmax = Operation::Softmax(Softmax { axis: KEY_AXIS, log: false });
    let weights = cx.emit(softmax, &[scores], &scoring.shape.grouped())?;

    let best_score = reduce_over(cx, Reduction::Max, scores, &[KEY_AXIS])?;
    let hidden_score = scalar_like(cx, f64::NEG_INFINITY, scores)?;
    let sees_no_key = compare(cx, Comparison::Equal, best_score, hidden_score)?;
    let zero = scalar_like(cx, 0.0, scores)?;
    select(cx, sees_no_key, zero, weights)
}

/// Emits the attention stage, and returns its result in heads. The first of the adjustments is the
/// one that multiplies by `scale`.
fn emit_stage(cx: &mut Lowering, operands: &Operands, scoring: Scoring, scale: f32) -> Lowered {
    let Scoring { shape, inputs, mut adjustments } = scoring;

    // After the adjustments, the kernel scales the scores and adds one mask at no further cost. So
    // it takes over a last addition, and then the scaling if nothing else is left.
    let mut mask = None;
    if let Some(&Adjustment::Apply { function: Function::Combine(Binary::Add), operands }) =
        adjustments.last()
    {
        mask = operands[1];
        adjustments.pop();
    }
    let mut kernel_scale = 1.0;
    if adjustments.len() == 1 {
        kernel_scale = scale;
        adjustments.clear();
    }

    let width = operands.values.depth;
    let output_shape = [shape.batch, shape.groups, shape.heads_per_group, shape.queries, width];
    let output = if shape.keys == 0 {
        cx.constant_zeros(ElementType::F32, &output_shape)?
    } else {
        let stage = Attention {
            adjustments,
            scale: kernel_scale,
            mask,
            undefined: Undefined::ZeroIfMasked,
            rank: output_shape.len(),
            depth: operands.queries.depth,
            len: shape.keys,
            width,
        };
        cx.emit(Operation::Attention(stage.into()), &inputs, &output_shape)?
    };
    cx.reshape(output, &[shape.batch, operands.queries.heads, shape.queries, width])
}
