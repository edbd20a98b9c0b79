//! ONNX Runtime's fused attention operators, whose heads each have keys and values of their own.

use bandwise_graph::op::{Attention, Scores};
use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;

use super::quantized_weights::{QuantizedMatrix, integer_matmul};
use crate::context::ImportContext;
use crate::error::Result;
use crate::node::Node;
use crate::recipe::{Recipe, recipe};

/// The axis that runs over the sequence, whether or not an operand is in heads.
const SEQUENCE_AXIS: i64 = -2;

/// Attention: self-attention whose queries, keys and values are the parts of `x * weights + bias`.
pub(super) fn attention(node: &mut Node) -> Result<Recipe> {
    const PAST: usize = 4;
    const PAST_LENGTH: usize = 6;

    // ONNX Runtime has this form only on GPUs.
    if node.has_input(PAST_LENGTH) {
        node.report_unsupported("a past that shares its buffer with the present");
    }
    let has_cache = node.has_input(PAST) || node.has_extra_outputs();
    let layer = AttentionLayer::read(node)?;
    let widths = read_projection_widths(node)?;
    recipe(move |context| {
        let ([x, weights], [bias, padding, past, score_bias, _past_length]) =
            context.required_and_optional_inputs()?;
        let product = context.apply(Op::MatMul, &[x, weights])?;
        let projected = context.add_optional(product, bias)?;
        let operands = split_projection(context, projected, widths.as_deref())?;
        let masks = Masks { padding, score_bias };
        if has_cache {
            return layer.add_with_stacked_cache(context, operands, masks, past);
        }
        layer.add(context, operands, masks, Cache::None)
    })
}

/// QAttention: an Attention whose input and weights are quantised.
pub(super) fn quantized_attention(node: &mut Node) -> Result<Recipe> {
    const PAST: usize = 8;

    let has_cache = node.has_input(PAST) || node.has_extra_outputs();
    let layer = AttentionLayer::read(node)?;
    let widths = read_projection_widths(node)?;
    recipe(move |context| {
        let (required, optional) = context.required_and_optional_inputs()?;
        let [x, weights, bias, input_scale, weight_scale] = required;
        let [padding, input_zero_point, weight_zero_point, past] = optional;
        let x = QuantizedMatrix { integers: x, scale: input_scale, zero_point: input_zero_point };
        let weights = QuantizedMatrix {
            integers: weights,
            scale: weight_scale,
            zero_point: weight_zero_point,
        };
        let product = integer_matmul(context, x, weights)?;
        let projected = context.apply(Op::Add, &[product, bias])?;
        let operands = split_projection(context, projected, widths.as_deref())?;
        let masks = Masks { padding, score_bias: None };
        if has_cache {
            return layer.add_with_stacked_cache(context, operands, masks, past);
        }
        layer.add(context, operands, masks, Cache::None)
    })
}

/// MultiHeadAttention: attention over queries, keys and values that are projected already, except for
/// their biases. Its outputs are the result, all keys, all values, and the masked scores.
pub(super) fn multi_head_attention(node: &mut Node) -> Result<Recipe> {
    const PAST_KEYS: usize = 6;
    const PAST_VALUES: usize = 7;
    const CACHE_INDIRECTION: usize = 9;

    if node.has_input(CACHE_INDIRECTION) {
        node.report_unsupported("the input cache_indirection");
    }
    let layer = AttentionLayer::read(node)?;
    recipe(move |context| {
        let ([queries, keys, values], optional) = context.required_and_optional_inputs()?;
        let [biases, padding, score_bias, past_keys, past_values, past_length, _indirection] =
            optional;
        let mut operands = Operands { queries, keys, values };
        if let Some(biases) = biases {
            operands = add_biases(context, operands, biases, layer.heads)?;
        }
        let masks = Masks { padding, score_bias };
        if past_keys.is_none() && past_values.is_none() {
            return layer.add(context, operands, masks, Cache::None);
        }

        let keys = context.required_input(PAST_KEYS)?;
        let past = Past { keys, values: context.required_input(PAST_VALUES)? };
        match past_length {
            Some(length) => layer.add_with_full_size_cache(context, operands, masks, past, length),
            None => layer.add(context, operands, masks, Cache::Before(past)),
        }
    })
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

#[derive(Clone, Copy)]
struct Masks {
    /// Which keys are padding, in any form that `Op::KeyPaddingMask` takes.
    padding: Option<Value>,
    score_bias: Option<Value>,
}

/// The keys and values of earlier tokens, as `[batch, heads, length, depth]`.
#[derive(Clone, Copy)]
struct Past {
    keys: Value,
    values: Value,
}

/// How the keys and values of earlier tokens reach the attention.
#[derive(Clone, Copy)]
enum Cache {
    None,
    /// They go before the operands' keys and values.
    Before(Past),
    /// The operands' keys and values hold them already. Only the first `length` of those count, and
    /// the queries are the last tokens of that length.
    Included {
        length: Value,
    },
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

    /// Adds the attention, and returns the outputs of `Op::Attention`.
    fn add(
        &self,
        context: &mut ImportContext,
        operands: Operands,
        masks: Masks,
        cache: Cache,
    ) -> Result<Vec<Value>> {
        let Operands { queries, keys, values } = operands;
        let mask = self.additive_mask(context, &operands, masks, cache)?;
        let mut inputs = vec![Some(queries), Some(keys), Some(values), mask];
        match cache {
            Cache::None => {}
            Cache::Before(past) => inputs.extend([Some(past.keys), Some(past.values)]),
            Cache::Included { length } => {
                inputs.extend([None, None, Some(for_each_sequence(context, length, queries)?)]);
            }
        }

        let options = Attention::new()
            .heads([self.heads, self.heads])
            .scale(self.scale)
            .after(if self.is_causal { Some(0) } else { None })
            .last_sees_all(true)
            .scores(Scores::Masked);
        context.add_node(Op::Attention(options), &inputs)
    }

    /// Adds attention whose KV cache is one tensor, `[2, batch, heads, length, depth]`, with the keys
    /// before the values. Returns the result and the cache.
    fn add_with_stacked_cache(
        &self,
        context: &mut ImportContext,
        operands: Operands,
        masks: Masks,
        past: Option<Value>,
    ) -> Result<Vec<Value>> {
        let mut new_rows = Vec::new();
        for operand in [operands.keys, operands.values] {
            let in_heads = self.split_heads(context, operand)?;
            new_rows.push(context.apply_with_list(Op::Unsqueeze, in_heads, &[0])?);
        }
        let mut present = context.apply(Op::Concat { axis: 0 }, &new_rows)?;
        if let Some(past) = past {
            present =
                context.apply(Op::Concat { axis: SEQUENCE_AXIS as isize }, &[past, present])?;
        }

        let halves = context.add_node(Op::Split { axis: 0, parts: 2 }, &[Some(present)])?;
        let keys = context.apply_with_list(Op::Squeeze, halves[0], &[0])?;
        let values = context.apply_with_list(Op::Squeeze, halves[1], &[0])?;
        let cache = Cache::Included { length: context.axis_size(keys, SEQUENCE_AXIS)? };
        let outputs = self.add(context, Operands { keys, values, ..operands }, masks, cache)?;
        Ok(vec![outputs[0], present])
    }

    /// Adds attention whose KV cache has space for the longest sequence, and holds `past_length`
    /// tokens so far. Returns the outputs of `Op::Attention`.
    fn add_with_full_size_cache(
        &self,
        context: &mut ImportContext,
        operands: Operands,
        masks: Masks,
        past: Past,
        past_length: Value,
    ) -> Result<Vec<Value>> {
        let past_length = context.cast(past_length, ElementType::I64)?;
        let starts = for_each_sequence(context, past_length, operands.queries)?;
        let write = Op::TensorScatter { axis: SEQUENCE_AXIS as isize, circular: false };
        let new_keys = self.split_heads(context, operands.keys)?;
        let new_values = self.split_heads(context, operands.values)?;
        let keys = context.apply(write.clone(), &[past.keys, new_keys, starts])?;
        let values = context.apply(write, &[past.values, new_values, starts])?;

        let new_length = context.axis_size(new_keys, SEQUENCE_AXIS)?;
        let cache = Cache::Included { length: context.apply(Op::Add, &[past_length, new_length])? };
        self.add(context, Operands { keys, values, ..operands }, masks, cache)
    }

    /// Turns `[batch, length, heads * depth]` into `[batch, heads, length, depth]`.
    fn split_heads(&self, context: &mut ImportContext, x: Value) -> Result<Value> {
        let shape = [0, 0, self.heads as i64, -1];
        let split = context.apply_with_list(Op::Reshape { zero_copies: true }, x, &shape)?;
        context.apply(Op::Transpose(vec![0, 2, 1, 3]), &[split])
    }

    /// The key padding mask and the bias of the scores as one additive mask, if there is either.
    fn additive_mask(
        &self,
        context: &mut ImportContext,
        operands: &Operands,
        masks: Masks,
        cache: Cache,
    ) -> Result<Option<Value>> {
        if masks.padding.is_none() && masks.score_bias.is_none() {
            return Ok(None);
        }
        let key_count = match cache {
            Cache::None => context.axis_size(operands.keys, SEQUENCE_AXIS)?,
            Cache::Before(past) => {
                let past_count = context.axis_size(past.keys, SEQUENCE_AXIS)?;
                let new_count = context.axis_size(operands.keys, SEQUENCE_AXIS)?;
                context.apply(Op::Add, &[past_count, new_count])?
            }
            Cache::Included { length } => length,
        };

        let mut mask = None;
        if let Some(score_bias) = masks.score_bias {
            // The bias is broadcast here, since the graph would hide the keys past the end of a short one.
            mask = Some(context.apply(Op::Expand, &[score_bias, key_count])?);
        }
        if let Some(padding) = masks.padding {
            let padding_bias = self.padding_bias(context, operands.queries, key_count, padding)?;
            mask = Some(context.add_optional(padding_bias, mask)?);
        }
        Ok(mask)
    }

    /// Turns a key padding mask into 0 for each key that is seen, and the filter value for each other.
    fn padding_bias(
        &self,
        context: &mut ImportContext,
        queries: Value,
        key_count: Value,
        mask: Value,
    ) -> Result<Value> {
        let batch = context.axis_size(queries, 0)?;
        let query_count = context.axis_size(queries, 1)?;
        let sizes = context.concat_lists(&[batch, query_count, key_count])?;
        let is_seen = context.apply(Op::KeyPaddingMask, &[mask, sizes])?;
        let zero = context.scalar_like(0.0, queries)?;
        context.where_or(is_seen, zero, self.mask_filter_value)
    }
}

/// One number, repeated for each sequence in the batch of `queries`.
fn for_each_sequence(context: &mut ImportContext, number: Value, queries: Value) -> Result<Value> {
    let batch = context.axis_size(queries, 0)?;
    context.apply(Op::Expand, &[number, batch])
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
