//! The gradients of attention, and of the rotary embedding of its queries and keys.

mod fused;
mod spelled_out;

use bandwise_graph::op::{self, Scores};
use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;

use self::fused::{Operands, Scoring};
pub(super) use self::spelled_out::SpelledOutAttention;
use super::context::RuleContext;
use super::norm::softmax_gradient;
use crate::builder::Builder;
use crate::error::Result;
use crate::node::Node;
use crate::positions::DATA;
use crate::positions::attention_input::{KEYS, LENGTHS, MASK, PAST_KEYS, QUERIES, VALUES};
use crate::positions::rotary_input::{COSINES, POSITIONS, SINES};
use crate::stages::attention::Window;

/// The position of the output that holds an attention node's scores.
const SCORES_OUTPUT: usize = 3;

/// The axis of the sequence's length in an operand of `[batch, length, width]`.
const PACKED_LENGTH_AXIS: isize = 1;
/// The axis of the sequence's length in the form that [`split_heads`] gives.
const SPLIT_LENGTH_AXIS: isize = 3;
/// The last axis of an operand in the form that [`split_heads`] gives.
const LAST_AXIS: usize = 4;

/// For `Y = P V`, with the weights `P = softmax(S + mask)` and the scores `S = scale * Q Kᵀ`:
///
/// ```text
/// dP = dY Vᵀ
/// dS = dmask = (dP - sum(dP * P)) * P
/// dQ = scale * dS K
/// dK = scale * dSᵀ Q
/// dV = Pᵀ dY
/// ```
///
/// The weights are computed again, so that no layer has to keep its matrix of scores. The [`fused`]
/// gradient holds only a block of them at a time, and serves wherever it can.
pub(super) fn attention(
    cx: &mut RuleContext,
    node: &Node,
    options: &op::Attention,
    output_grad: Value,
) -> Result<()> {
    if node.input(PAST_KEYS).is_some() {
        return Err(node.refusal("there is no rule for Attention with past keys"));
    }
    let heads = Heads::new(cx, node, options);
    let queries = cx.saved_input(node, QUERIES)?;
    let keys = cx.saved_input(node, KEYS)?;
    let values = cx.saved_input(node, VALUES)?;
    let operands = Operands {
        queries: split_heads(cx, queries, heads.query, heads.key)?,
        keys: split_heads(cx, keys, heads.key, heads.key)?,
        values: split_heads(cx, values, heads.key, heads.key)?,
    };
    let output_grad = split_heads(cx, output_grad, heads.query, heads.key)?;
    let head_size = cx.shape(operands.queries)[LAST_AXIS];
    let scale = options.scale.unwrap_or(1.0 / (head_size as f32).sqrt());

    let layer = Layer { node, options, heads, operands, scale };
    let gradients = if layer.can_be_fused(cx) {
        layer.fused_gradients(cx, output_grad)?
    } else {
        layer.unfused_gradients(cx, output_grad)?
    };
    cx.add_gradient(node.input(QUERIES), |cx| {
        merge_heads(cx, node, QUERIES, operands.queries, gradients.queries)
    })?;
    cx.add_gradient(node.input(KEYS), |cx| {
        merge_heads(cx, node, KEYS, operands.keys, gradients.keys)
    })?;
    cx.add_gradient(node.input(VALUES), |cx| {
        merge_heads(cx, node, VALUES, operands.values, gradients.values)
    })
}

/// An attention node, with its operands in the form that [`split_heads`] gives.
struct Layer<'a> {
    node: &'a Node,
    options: &'a op::Attention,
    heads: Heads,
    operands: Operands,
    scale: f32,
}

impl Layer<'_> {
    /// Whether the fused gradient takes this layer.
    fn can_be_fused(&self, cx: &RuleContext) -> bool {
        let key_count = cx.shape(self.operands.keys)[SPLIT_LENGTH_AXIS as usize];
        let is_mask_plain = self.node.input(MASK).is_none_or(|mask| {
            let covers_all_keys = cx.shape(mask).last() == Some(&key_count);
            covers_all_keys && !cx.needs_gradient(mask)
        });
        let is_capped = self.options.cap > 0.0;
        let moves_queries = self.options.last_sees_all || self.node.input(LENGTHS).is_some();
        let is_empty = cx.element_count(self.operands.keys) == 0;
        is_mask_plain && !is_capped && !moves_queries && !is_empty
    }

    fn fused_gradients(&self, cx: &mut RuleContext, output_grad: Value) -> Result<Operands> {
        let mut scoring = Scoring::default();
        scoring.scale(self.scale);
        scoring.window = Window { before: self.options.before, after: self.options.after };
        if let Some(mask) = self.node.input(MASK) {
            let mask = self.split_mask(cx, mask)?;
            if cx.type_of(mask) == ElementType::Bool {
                let replaces_if = false;
                scoring.replace(mask, replaces_if, f32::NEG_INFINITY);
            } else {
                scoring.add(cx.cast(mask, ElementType::F32)?);
            }
        }
        fused::gradients(cx, self.operands, scoring, output_grad)
    }

    /// Splits a mask's axis of heads as [`split_heads`] does, unless all heads share the mask.
    fn split_mask(&self, builder: &mut Builder, mask: Value) -> Result<Value> {
        let (batch, heads, queries, keys) = match *builder.shape(mask) {
            [batch, heads, queries, keys] => (batch, heads, queries, keys),
            [heads, queries, keys] => (1, heads, queries, keys),
            _ => return Ok(mask),
        };
        let key_heads = if heads == 1 { 1 } else { self.heads.key };
        builder.reshape(mask, &[batch, key_heads, heads / key_heads, queries, keys])
    }

    /// Computes the gradients from whole matrices of scores, and adds that of the mask.
    fn unfused_gradients(&self, cx: &mut RuleContext, output_grad: Value) -> Result<Operands> {
        let Operands { queries, keys, values } = self.operands;
        let weights = self.recompute_scores(cx, Scores::Weights)?;
        let values_transposed = cx.matrix_transpose(values)?;
        let weights_grad = cx.matmul(output_grad, values_transposed)?;
        let mut scores_grad = softmax_gradient(cx, weights, weights_grad, LAST_AXIS)?;
        cx.add_gradient(self.node.input(MASK), |cx| mask_gradient(cx, self.node, scores_grad))?;

        let cap = self.options.cap;
        if cap > 0.0 {
            // A soft cap gives `c = cap * tanh(s / cap)`, whose slope is `1 - c² / cap²`.
            let capped = self.recompute_scores(cx, Scores::Capped)?;
            let squares = cx.mul(capped, capped)?;
            let slope = cx.affine(squares, -1.0 / (cap * cap), 1.0)?;
            scores_grad = cx.mul(scores_grad, slope)?;
        }
        let products_grad = cx.apply_scalar(Op::Mul, scores_grad, self.scale)?;

        // The model drops any of these products that no gradient reads.
        Ok(Operands {
            queries: cx.matmul(products_grad, keys)?,
            keys: cx.transposed_matmul(products_grad, queries)?,
            values: cx.transposed_matmul(weights, output_grad)?,
        })
    }

    fn recompute_scores(&self, builder: &mut Builder, kind: Scores) -> Result<Value> {
        let op = Op::Attention(self.options.clone().scores(kind));
        let scores = builder.add_node(op, &self.node.inputs)?[SCORES_OUTPUT];
        split_heads(builder, scores, self.heads.query, self.heads.key)
    }
}

/// The numbers of an attention node's heads. Several query heads may share one head of keys and values.
struct Heads {
    query: usize,
    key: usize,
}

impl Heads {
    fn new(cx: &RuleContext, node: &Node, options: &op::Attention) -> Self {
        // An operand has an axis for its heads, or else the options say how many it has.
        let count = |position: usize, in_options: usize| match cx.input_shape(node, position)[..] {
            [_, heads, _, _] => heads,
            _ => in_options,
        };
        let [query_heads, key_heads] = options.heads;
        Self { query: count(QUERIES, query_heads), key: count(KEYS, key_heads) }
    }
}

/// Brings an operand of `heads` heads to `[batch, key heads, heads per key head, length, head size]`.
/// In that form, a matrix product pairs each query head with its key head by broadcasting.
fn split_heads(
    builder: &mut Builder,
    operand: Value,
    heads: usize,
    key_heads: usize,
) -> Result<Value> {
    let group_size = heads / key_heads;
    match *builder.shape(operand) {
        [batch, length, width] => {
            let head_size = width / heads;
            let split =
                builder.reshape(operand, &[batch, length, key_heads, group_size, head_size])?;
            builder.move_axis(split, PACKED_LENGTH_AXIS, SPLIT_LENGTH_AXIS)
        }
        [batch, _, length, head_size] => {
            builder.reshape(operand, &[batch, key_heads, group_size, length, head_size])
        }
        _ => unreachable!("the graph checked that each operand has three or four axes"),
    }
}

/// Takes a gradient back through [`split_heads`], which made `split_input` from the node's input at
/// `position`. The terms of the query heads that share a key head are summed.
fn merge_heads(
    cx: &mut RuleContext,
    node: &Node,
    position: usize,
    split_input: Value,
    gradient: Value,
) -> Result<Value> {
    let split_shape = cx.owned_shape(split_input);
    let input_shape = cx.input_shape(node, position);
    let mut sums = cx.sum_to(gradient, &split_shape)?;
    if let [_batch, _length, _width] = input_shape[..] {
        sums = cx.move_axis(sums, SPLIT_LENGTH_AXIS, PACKED_LENGTH_AXIS)?;
    }
    cx.reshape(sums, &input_shape)
}

/// The gradient of an additive mask, as `[batch, query heads, queries, keys]`. A mask may cover fewer
/// keys than there are.
fn mask_gradient(cx: &mut RuleContext, node: &Node, scores_grad: Value) -> Result<Value> {
    let &[batch, key_heads, group_size, query_count, key_count] = cx.shape(scores_grad) else {
        unreachable!("the scores have been split into heads");
    };
    let covered_keys = cx.input_shape(node, MASK).last().copied().unwrap_or(key_count);
    let by_head =
        cx.reshape(scores_grad, &[batch, key_heads * group_size, query_count, key_count])?;
    let key_axis = 3;
    cx.slice(by_head, key_axis, 0..covered_keys)
}

/// The embedding rotates pairs of features, so `dx` is `dy` rotated by the opposite angles.
pub(super) fn rotary_embedding(
    cx: &mut RuleContext,
    node: &Node,
    output_grad: Value,
) -> Result<()> {
    let mut tables = [COSINES, SINES].into_iter().filter_map(|position| node.input(position));
    if tables.any(|table| cx.needs_gradient(table)) {
        return Err(node.refusal("there is no rule for the angles of RotaryEmbedding"));
    }
    cx.add_gradient(node.input(DATA), |cx| {
        let cosines = cx.saved_input(node, COSINES)?;
        let sines = cx.saved_input(node, SINES)?;
        let negated_sines = cx.apply(Op::Neg, &[sines])?;
        let mut inputs = vec![output_grad, cosines, negated_sines];
        if let Some(positions) = node.input(POSITIONS) {
            inputs.push(cx.saved(positions)?);
        }
        cx.apply(node.op.clone(), &inputs)
    })
}
