//! The gradients of attention, and of the rotary embedding of its queries and keys.

use bandwise_graph::op::{self, Scores};
use bandwise_graph::{Op, Value};

use super::context::RuleContext;
use super::norm::softmax_gradient;
use crate::builder::Builder;
use crate::error::Result;
use crate::node::Node;

// The positions of an attention node's inputs.
const QUERIES: usize = 0;
const KEYS: usize = 1;
const VALUES: usize = 2;
const MASK: usize = 3;
const PAST_KEYS: usize = 4;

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
/// The weights are computed again, so that no layer has to keep its matrix of scores.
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
    let queries = split_heads(cx, queries, heads.query, heads.key)?;
    let keys = cx.saved_input(node, KEYS)?;
    let keys = split_heads(cx, keys, heads.key, heads.key)?;
    let values = cx.saved_input(node, VALUES)?;
    let values = split_heads(cx, values, heads.key, heads.key)?;
    let output_grad = split_heads(cx, output_grad, heads.query, heads.key)?;

    let recompute_scores = |builder: &mut Builder, kind: Scores| {
        let op = Op::Attention(options.clone().scores(kind));
        let scores = builder.add_node(op, &node.inputs)?[SCORES_OUTPUT];
        split_heads(builder, scores, heads.query, heads.key)
    };
    let weights = recompute_scores(cx, Scores::Weights)?;
    let values_transposed = cx.matrix_transpose(values)?;
    let weights_grad = cx.matmul(output_grad, values_transposed)?;
    let mut scores_grad = softmax_gradient(cx, weights, weights_grad, LAST_AXIS)?;
    cx.add_gradient(node.input(MASK), |cx| mask_gradient(cx, node, scores_grad))?;

    if options.cap > 0.0 {
        // A soft cap gives `c = cap * tanh(s / cap)`, whose slope is `1 - c² / cap²`.
        let capped = recompute_scores(cx, Scores::Capped)?;
        let squares = cx.mul(capped, capped)?;
        let slope = cx.affine(squares, -1.0 / (options.cap * options.cap), 1.0)?;
        scores_grad = cx.mul(scores_grad, slope)?;
    }
    let head_size = cx.shape(queries)[LAST_AXIS];
    let scale = options.scale.unwrap_or(1.0 / (head_size as f32).sqrt());
    let products_grad = cx.apply_scalar(Op::Mul, scores_grad, scale)?;

    cx.add_gradient(node.input(QUERIES), |cx| {
        let queries_grad = cx.matmul(products_grad, keys)?;
        merge_heads(cx, node, QUERIES, queries, queries_grad)
    })?;
    cx.add_gradient(node.input(KEYS), |cx| {
        let products_grad_transposed = cx.matrix_transpose(products_grad)?;
        let keys_grad = cx.matmul(products_grad_transposed, queries)?;
        merge_heads(cx, node, KEYS, keys, keys_grad)
    })?;
    cx.add_gradient(node.input(VALUES), |cx| {
        let weights_transposed = cx.matrix_transpose(weights)?;
        let values_grad = cx.matmul(weights_transposed, output_grad)?;
        merge_heads(cx, node, VALUES, values, values_grad)
    })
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
    if node.inputs[1..].iter().flatten().any(|&angles| cx.needs_gradient(angles)) {
        return Err(node.refusal("there is no rule for the angles of RotaryEmbedding"));
    }
    cx.add_gradient(node.input(0), |cx| {
        let cosines = cx.saved_input(node, 1)?;
        let sines = cx.saved_input(node, 2)?;
        let negated_sines = cx.apply(Op::Neg, &[sines])?;
        let mut inputs = vec![output_grad, cosines, negated_sines];
        if node.inputs.get(3).is_some_and(Option::is_some) {
            inputs.push(cx.saved_input(node, 3)?);
        }
        cx.apply(node.op.clone(), &inputs)
    })
}
