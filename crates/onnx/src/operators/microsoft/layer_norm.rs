//! ONNX Runtime's fusions of a layer norm with the residual connection or the embeddings before it.

use bandwise_graph::op::{LayerNorm, Quantization};
use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;

use crate::context::ImportContext;
use crate::error::{Result, invalid};
use crate::node::Node;
use crate::operators::norm::{RmsNorm, RmsNormalised};
use crate::recipe::{Recipe, recipe};

/// SkipLayerNormalization: the layer norm of `x + bias + skip`. Its outputs are the result, the
/// mean, the reciprocal of the standard deviation, and that sum.
pub(super) fn skip_layer_norm(node: &mut Node) -> Result<Recipe> {
    let norm = Op::LayerNorm(LayerNorm::new().epsilon(read_epsilon(node)?));
    recipe(move |context| {
        let ([x, skip, scale], [norm_bias, input_bias]) = context.required_and_optional_inputs()?;

        let biased = context.add_optional(x, input_bias)?;
        let sum = context.apply(Op::Add, &[biased, skip])?;
        let mut outputs = context.add_node(norm, &[Some(sum), Some(scale), norm_bias])?;
        outputs.push(sum);
        Ok(outputs)
    })
}

/// SkipSimplifiedLayerNormalization: the RMS norm of `x + bias + skip`. Its outputs are the result,
/// a mean of zero, the reciprocal of the root mean square, and that sum.
pub(super) fn skip_rms_norm(node: &mut Node) -> Result<Recipe> {
    let norm = RmsNorm { axis: -1, epsilon: read_epsilon(node)?, stash_type: ElementType::F32 };
    recipe(move |context| {
        let ([x, skip, scale], [input_bias]) = context.required_and_optional_inputs()?;

        let biased = context.add_optional(x, input_bias)?;
        let sum = context.apply(Op::Add, &[biased, skip])?;
        let RmsNormalised { result, inverse_rms } = norm.add(context, sum, scale)?;
        let statistics_shape = context.shape_of(inverse_rms)?;
        let mean = context.full(statistics_shape, 0.0, inverse_rms)?;
        Ok(vec![result, mean, inverse_rms, sum])
    })
}

/// The positions of the inputs of EmbedLayerNormalization, after the token ids.
mod embed_input {
    pub(super) const SEGMENT_IDS: usize = 1;
    pub(super) const WORD_TABLE: usize = 2;
    pub(super) const POSITION_TABLE: usize = 3;
    pub(super) const SEGMENT_TABLE: usize = 4;
    pub(super) const NORM_SCALE: usize = 5;
    pub(super) const NORM_BIAS: usize = 6;
    pub(super) const MASK: usize = 7;
    pub(super) const POSITION_IDS: usize = 8;

    /// The number of these inputs.
    pub(super) const COUNT: usize = 8;
}

/// EmbedLayerNormalization: the layer norm of the sum of the word, position and segment embeddings.
/// Its outputs are the result, the number of tokens in each text, and that sum.
pub(super) fn embed_layer_norm(node: &mut Node) -> Result<Recipe> {
    node.ignore(&["mask_index_type"]);
    let norm = Op::LayerNorm(LayerNorm::new().epsilon(read_epsilon(node)?));
    recipe(move |context| {
        let [token_ids] = context.leading_inputs(embed_input::COUNT)?;
        let sum = sum_embeddings(context, token_ids)?;
        let scale = context.input(embed_input::NORM_SCALE);
        let bias = context.input(embed_input::NORM_BIAS);
        let result = context.apply_optional(norm, &[Some(sum), scale, bias])?;
        let token_counts = count_tokens(context, token_ids)?;
        Ok(vec![result, token_counts, sum])
    })
}

fn sum_embeddings(context: &mut ImportContext, token_ids: Value) -> Result<Value> {
    let Some(word_table) = context.input(embed_input::WORD_TABLE) else {
        invalid!("an embedding is missing");
    };
    let Some(position_table) = context.input(embed_input::POSITION_TABLE) else {
        invalid!("an embedding is missing");
    };
    let length = context.axis_size(token_ids, 1)?;
    let position_ids = match context.input(embed_input::POSITION_IDS) {
        Some(position_ids) => position_ids,
        None => context.range(0, length)?,
    };

    let words = context.apply(Op::Gather { axis: 0 }, &[word_table, token_ids])?;
    let positions = context.apply(Op::Gather { axis: 0 }, &[position_table, position_ids])?;
    let mut sum = context.apply(Op::Add, &[positions, words])?;
    if let Some(segment_table) = context.input(embed_input::SEGMENT_TABLE)
        && let Some(segment_ids) = context.input(embed_input::SEGMENT_IDS)
    {
        let segments = context.apply(Op::Gather { axis: 0 }, &[segment_table, segment_ids])?;
        sum = context.apply(Op::Add, &[segments, sum])?;
    }
    Ok(sum)
}

/// The number of ones in each row of the mask. Without a mask, each count is 0.
fn count_tokens(context: &mut ImportContext, token_ids: Value) -> Result<Value> {
    let shape = context.shape_of(token_ids)?;
    let mask = match context.input(embed_input::MASK) {
        Some(mask) => mask,
        None => context.full(shape, 0.0, token_ids)?,
    };
    let is_token = context.apply_with_scalar(Op::Equal, mask, 1.0)?;
    let ones = context.cast(is_token, ElementType::I32)?;
    context.sum_along(ones, 1)
}

/// QEmbedLayerNormalization: an EmbedLayerNormalization whose five parameters, the three tables and
/// the norm's scale and bias, are quantised. Their five scales follow the mask, and their five zero
/// points follow the scales.
pub(super) fn quantized_embed_layer_norm(node: &mut Node) -> Result<Recipe> {
    const PARAMETER_COUNT: usize = 5;
    const FIRST_SCALE: usize = embed_input::MASK + 1;
    const FIRST_ZERO_POINT: usize = FIRST_SCALE + PARAMETER_COUNT;

    let float_recipe = embed_layer_norm(node)?;
    recipe(|context| {
        for parameter in 0..PARAMETER_COUNT {
            let position = embed_input::WORD_TABLE + parameter;
            let Some(integers) = context.input(position) else { continue };
            let scale = context.input(FIRST_SCALE + parameter);
            let zero_point = context.input(FIRST_ZERO_POINT + parameter);
            let op = Op::Dequantize(Quantization::new());
            context.inputs[position] =
                Some(context.apply_optional(op, &[Some(integers), scale, zero_point])?);
        }
        context.inputs.truncate(FIRST_SCALE);
        float_recipe(context)
    })
}

fn read_epsilon(node: &mut Node) -> Result<f32> {
    node.float_or("epsilon", 1e-12)
}
