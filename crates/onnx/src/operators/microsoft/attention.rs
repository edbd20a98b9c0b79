//! ONNX Runtime's attention operators, without their KV caches.

use bandwise_graph::op::Attention;
use bandwise_graph::{Op, Value};

use super::quantized_weights::{QuantizedMatrix, integer_matmul};
use crate::context::ImportContext;
use crate::error::Result;
use crate::node::Node;
use crate::recipe::{Recipe, single_output};

/// Attention: self-attention whose queries, keys and values are the parts of `x * weights + bias`.
pub(super) fn attention(node: &mut Node) -> Result<Recipe> {
    const BIAS: usize = 2;
    const MASK: usize = 3;
    const PAST: usize = 4;
    const SCORE_BIAS: usize = 5;

    let reads_cache = node.has_input(PAST) || has_inputs_from(node, SCORE_BIAS + 1);
    refuse_kv_cache(node, reads_cache);
    let layer = AttentionLayer::read(node)?;
    let widths = read_projection_widths(node)?;
    single_output(move |context| {
        let [x, weights] = context.leading_inputs(5)?;
        let product = context.apply(Op::MatMul, &[x, weights])?;
        let projected = context.add_optional(product, context.input(BIAS))?;
        let operands = split_projection(context, projected, widths.as_deref())?;
        layer.add(context, operands, context.input(MASK), context.input(SCORE_BIAS))
    })
}

/// QAttention: an Attention whose input and weights are quantised.
pub(super) fn quantized_attention(node: &mut Node) -> Result<Recipe> {
    const MASK: usize = 5;
    const INPUT_ZERO_POINT: usize = 6;
    const WEIGHT_ZERO_POINT: usize = 7;
    const PAST: usize = 8;

    let reads_cache = has_inputs_from(node, PAST);
    refuse_kv_cache(node, reads_cache);
    let layer = AttentionLayer::read(node)?;
    let widths = read_projection_widths(node)?;
    single_output(move |context| {
        let [x, weights, bias, input_scale, weight_scale] = context.leading_inputs(4)?;
        let x = QuantizedMatrix {
            integers: x,
            scale: input_scale,
            zero_point: context.input(INPUT_ZERO_POINT),
        };
        let weights = QuantizedMatrix {
            integers: weights,
            scale: weight_scale,
            zero_point: context.input(WEIGHT_ZERO_POINT),
        };
        let product = integer_matmul(context, x, weights)?;
        let projected = context.apply(Op::Add, &[product, bias])?;
        let operands = split_projection(context, projected, widths.as_deref())?;
        layer.add(context, operands, context.input(MASK), None)
    })
}

/// MultiHeadAttention: attention over queries, keys and values that are projected already, except
/// for their biases.
pub(super) fn multi_head_attention(node: &mut Node) -> Result<Recipe> {
    const BIASES: usize = 3;
    const MASK: usize = 4;
    const SCORE_BIAS: usize = 5;
    const PAST_KEYS: usize = 6;

    let reads_cache = has_inputs_from(node, PAST_KEYS);
    refuse_kv_cache(node, reads_cache);
    let layer = AttentionLayer::read(node)?;
    single_output(move |context| {
        let [queries, keys, values] = context.leading_inputs(3)?;
        let mut operands = Operands { queries, keys, values };
        if let Some(biases) = context.input(BIASES) {
            operands = add_biases(context, operands, biases, layer.heads)?;
        }
        layer.add(context, operands, context.input(MASK), context.input(SCORE_BIAS))
    })
}

fn has_inputs_from(node: &Node, first: usize) -> bool {
    (first..node.proto.inputs.len()).any(|position| node.has_input(position))
}

/// Reports a node that reads a KV cache, or that returns one as a further output, as unsupported.
fn refuse_kv_cache(node: &mut Node, reads_cache: bool) {
    if reads_cache || node.has_extra_outputs() {
        node.report_unsupported("past keys and values");
    }
}

/// Takes the attributes of self-attention. Returns the widths of the queries, keys and values, if
/// the node states them.
fn read_projection_widths(node: &mut Node) -> Result<Option<Vec<i64>>> {
    node.require_default("do_rotary", 0)?;
    node.ignore(&["past_present_share_buffer", "rotary_embedding_dim"]);
    node.ints("qkv_hidden_sizes")
}

struct Operands {
    queries: Value,
    keys: Value,
    values: Value,
}

/// Splits the last axis of a projection in three. Without widths, the parts are equal.
fn split_projection(
    context: &mut ImportContext,
    projected: Value,
    widths: Option<&[i64]>,
) -> Result<Operands> {
    let widths = context.optional_list(widths)?;
    let parts = context.add_node(Op::Split { axis: -1, parts: 3 }, &[Some(projected), widths])?;
    Ok(Operands { queries: parts[0], keys: parts[1], values: parts[2] })
}

/// The attributes that all these operators share.
struct AttentionLayer {
    heads: usize,
    /// The factor of the scores, or `None` for the usual `1 / sqrt(depth)`.
    scale: Option<f32>,
    is_causal: bool,
    /// The number that is added to the scores of the keys that the mask hides.
    mask_filter_value: f32,
}

impl AttentionLayer {
    fn read(node: &mut Node) -> Result<Self> {
        Ok(Self {
            heads: node.required("num_heads", Node::size)?,
            // ONNX Runtime writes a scale of 0 for the usual one.
            scale: node.float("scale")?.filter(|&scale| scale != 0.0),
            is_causal: node.flag_or("unidirectional", false)?,
            mask_filter_value: node.float_or("mask_filter_value", -10000.0)?,
        })
    }

    /// Adds the attention. The key padding mask and the bias of the scores become one additive
    /// mask.
    fn add(
        &self,
        context: &mut ImportContext,
        operands: Operands,
        padding_mask: Option<Value>,
        score_bias: Option<Value>,
    ) -> Result<Value> {
        let mut additive_mask = None;
        if let Some(score_bias) = score_bias {
            // The bias is broadcast here, since the graph would hide the keys past the end of a
            // bias that is too short.
            let key_count = context.axis_size(operands.keys, -2)?;
            additive_mask = Some(context.apply(Op::Expand, &[score_bias, key_count])?);
        }
        if let Some(padding_mask) = padding_mask {
            let padding_bias = self.padding_bias(context, &operands, padding_mask)?;
            additive_mask = Some(context.add_optional(padding_bias, additive_mask)?);
        }

        let options = Attention::new()
            .heads([self.heads, self.heads])
            .scale(self.scale)
            .after(if self.is_causal { Some(0) } else { None })
            .last_sees_all(true);
        let Operands { queries, keys, values } = operands;
        context.apply_optional(
            Op::Attention(options),
            &[Some(queries), Some(keys), Some(values), additive_mask],
        )
    }

    /// Turns a key padding mask into 0 for each key that is seen, and `mask_filter_value` for each
    /// key that is hidden.
    fn padding_bias(
        &self,
        context: &mut ImportContext,
        operands: &Operands,
        mask: Value,
    ) -> Result<Value> {
        let batch = context.axis_size(operands.queries, 0)?;
        let query_count = context.axis_size(operands.queries, 1)?;
        let key_count = context.axis_size(operands.keys, -2)?;
        let sizes = context.concat_lists(&[batch, query_count, key_count])?;
        let is_seen = context.apply(Op::KeyPaddingMask, &[mask, sizes])?;
        let zero = context.scalar_like(0.0, operands.queries)?;
        context.where_or(is_seen, zero, self.mask_filter_value)
    }
}

/// Adds its part of `biases` to each operand that is flat, which means `[batch, length, width]`.
/// Keys and values that come in heads, as `[batch, heads, length, depth]`, have had their biases
/// already.
fn add_biases(
    context: &mut ImportContext,
    operands: Operands,
    biases: Value,
    heads: usize,
) -> Result<Operands> {
    let query_width = total_width(context, operands.queries, heads)?;
    let key_width = total_width(context, operands.keys, heads)?;
    let value_width = total_width(context, operands.values, heads)?;
    let widths = context.concat_lists(&[query_width, key_width, value_width])?;
    let biases =
        context.add_node(Op::Split { axis: 0, parts: 3 }, &[Some(biases), Some(widths)])?;
    Ok(Operands {
        queries: add_if_flat(context, operands.queries, biases[0])?,
        keys: add_if_flat(context, operands.keys, biases[1])?,
        values: add_if_flat(context, operands.values, biases[2])?,
    })
}

/// The width of an operand over all its heads: its last size, times the heads unless it is flat.
fn total_width(context: &mut ImportContext, x: Value, heads: usize) -> Result<Value> {
    let is_flat = is_flat(context, x)?;
    let one = context.scalar(1i64)?;
    let factor = context.where_or(is_flat, one, heads as f32)?;
    let last_size = context.axis_size(x, -1)?;
    context.apply(Op::Mul, &[last_size, factor])
}

/// Whether `x` has three axes. This is a value in the graph, since ranks are not known at load
/// time.
fn is_flat(context: &mut ImportContext, x: Value) -> Result<Value> {
    let rank = context.rank_of(x)?;
    context.apply_with_scalar(Op::Equal, rank, 3.0)
}

/// `x + bias` if `x` is flat, and otherwise `x`.
///
/// The batch is split into a part that gets the bias and a part that does not. One of them is the
/// whole batch. The other is empty, and compiles to nothing.
fn add_if_flat(context: &mut ImportContext, x: Value, bias: Value) -> Result<Value> {
    let is_flat = is_flat(context, x)?;
    let batch = context.axis_size(x, 0)?;
    let biased_count = context.where_or(is_flat, batch, 0.0)?;
    let unbiased_count = context.apply(Op::Sub, &[batch, biased_count])?;
    let counts = context.concat_lists(&[biased_count, unbiased_count])?;
    let parts = context.add_node(Op::Split { axis: 0, parts: 2 }, &[Some(x), Some(counts)])?;

    // Even an empty part must broadcast with the bias, so the bias is cut to the size of the last
    // axis of `x`.
    let start = context.list(&[0i64])?;
    let end = context.axis_size(x, -1)?;
    let bias = context.apply(Op::Slice, &[bias, start, end])?;
    let biased = context.apply(Op::Add, &[parts[0], bias])?;
    context.apply(Op::Concat { axis: 0 }, &[biased, parts[1]])
}
