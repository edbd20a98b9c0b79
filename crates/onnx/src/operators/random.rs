//! Random operators, which are all built from uniform numbers between 0 and 1.
//!
//! A node with no `seed` draws from a stream of its own, so its numbers are independent of other
//! nodes'. Nodes with the same `seed` share a stream.

use std::f32::consts::TAU;

use bandwise_graph::op::CumSum;
use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;

use crate::context::ImportContext;
use crate::error::Result;
use crate::node::Node;
use crate::recipe::{Recipe, recipe, single_output, with_inputs};

/// The share of elements that a Dropout drops if it is given no ratio.
const DEFAULT_DROPOUT_RATIO: f32 = 0.5;

/// RandomUniform and RandomUniformLike, in every opset.
pub(super) fn uniform(node: &mut Node) -> Result<Recipe> {
    let low = node.float_or("low", 0.0)?;
    let high = node.float_or("high", 1.0)?;
    random_tensor(node, Distribution { draw: draw_uniform, scale: high - low, offset: low })
}

/// RandomNormal and RandomNormalLike, in every opset.
pub(super) fn normal(node: &mut Node) -> Result<Recipe> {
    let mean = node.float_or("mean", 0.0)?;
    let deviation = node.float_or("scale", 1.0)?;
    random_tensor(node, Distribution { draw: draw_normal, scale: deviation, offset: mean })
}

/// The distribution of `draw * scale + offset`.
struct Distribution {
    /// Adds nodes to the graph that draw `f32` numbers from a standard distribution, given a shape
    /// and a stream.
    draw: fn(&mut ImportContext, Value, u64) -> Result<Value>,
    scale: f32,
    offset: f32,
}

/// Translates an operator that fills a tensor from a distribution. One whose name ends in "Like"
/// takes its shape and its default type from its input. Any other states its shape, and is `f32` by
/// default.
fn random_tensor(node: &mut Node, distribution: Distribution) -> Result<Recipe> {
    let stream = read_stream(node)?;
    let stated_type = node.element_type("dtype")?;
    let is_like_input = node.proto.op_type.ends_with("Like");
    let stated_shape = if is_like_input { None } else { Some(node.required("shape", Node::ints)?) };
    single_output(move |context| {
        let (shape, default_type) = match stated_shape {
            Some(shape) => {
                let [] = context.exact_inputs()?;
                (context.list(&shape)?, ElementType::F32)
            }
            None => {
                let [x] = context.exact_inputs()?;
                (context.shape_of(x)?, context.element_type(x)?)
            }
        };
        let numbers = (distribution.draw)(context, shape, stream)?;
        let scaled = context.scale(numbers, distribution.scale)?;
        let shifted = context.apply_with_scalar(Op::Add, scaled, distribution.offset)?;
        context.cast(shifted, stated_type.unwrap_or(default_type))
    })
}

/// Adds a node to the graph that draws uniform numbers, which are at least 0 and below 1.
fn draw_uniform(context: &mut ImportContext, shape: Value, stream: u64) -> Result<Value> {
    context.apply(Op::Random { stream }, &[shape])
}

/// Adds nodes to the graph that draw standard normal numbers by the Box-Muller transform,
/// `sqrt(-2 ln(1 - u)) * cos(2π v)`, where `u` and `v` are uniform. Taking `1 - u` keeps the
/// logarithm's argument away from 0.
fn draw_normal(context: &mut ImportContext, shape: Value, stream: u64) -> Result<Value> {
    let one = context.scalar(1.0f32)?;
    let u = draw_uniform(context, shape, stream)?;
    let one_minus_u = context.apply(Op::Sub, &[one, u])?;
    let logarithm = context.apply(Op::Log, &[one_minus_u])?;
    let radius_squared = context.apply_with_scalar(Op::Mul, logarithm, -2.0)?;

    // `v` must be independent of `u`, so it needs another stream. Inverting every bit gives one
    // that is far from those of nearby seeds.
    let second_stream = !stream;
    let v = draw_uniform(context, shape, second_stream)?;
    let angle = context.apply_with_scalar(Op::Mul, v, TAU)?;

    let radius = context.apply(Op::Sqrt, &[radius_squared])?;
    let cosine = context.apply(Op::Cos, &[angle])?;
    context.apply(Op::Mul, &[radius, cosine])
}

/// Bernoulli, from opset 15: 1 where a uniform number is below the input, and 0 elsewhere.
pub(super) fn bernoulli(node: &mut Node) -> Result<Recipe> {
    let stream = read_stream(node)?;
    let stated_type = node.element_type("dtype")?;
    with_inputs(move |context, [x]| {
        let shape = context.shape_of(x)?;
        let draws = draw_uniform(context, shape, stream)?;
        let probabilities = context.cast(x, ElementType::F32)?;
        let is_below = context.apply(Op::Less, &[draws, probabilities])?;
        context.cast(is_below, stated_type.unwrap_or(context.element_type(x)?))
    })
}

/// Multinomial, from opset 7, by inverse transform sampling: a sample is the number of classes
/// whose cumulative probability is at most a uniform number.
pub(super) fn multinomial(node: &mut Node) -> Result<Recipe> {
    let stream = read_stream(node)?;
    let output_type = node.element_type("dtype")?.unwrap_or(ElementType::I32);
    let samples = node.size_or("sample_size", 1)? as i64;
    with_inputs(move |context, [x]| {
        let logits = context.cast(x, ElementType::F32)?;

        // The draws are `[batch, samples, 1]`, and the cumulative probabilities
        // `[batch, 1, classes]`.
        let batch = context.axis_size(x, 0)?;
        let other_sizes = context.list(&[samples, 1])?;
        let draws_shape = context.concat_lists(&[batch, other_sizes])?;
        let probabilities = context.apply(Op::Softmax { axis: 1 }, &[logits])?;
        let cumulative = context.apply_with_list(Op::CumSum(CumSum::new()), probabilities, &[1])?;
        let cumulative = context.apply_with_list(Op::Unsqueeze, cumulative, &[1])?;

        // Rounding leaves the total a little off 1, so the draws are scaled to it.
        let draws = draw_uniform(context, draws_shape, stream)?;
        let total = context.apply_with_list(Op::Gather { axis: 2 }, cumulative, &[-1])?;
        let draws = context.apply(Op::Mul, &[draws, total])?;

        let is_passed = context.apply(Op::LessOrEqual, &[cumulative, draws])?;
        let ones_where_passed = context.cast(is_passed, output_type)?;
        context.sum_along(ones_where_passed, 2)
    })
}

/// Dropout, from opset 7. It drops elements only if its third input, `training_mode`, is true. Its
/// mask has the input's type before opset 10, and is `bool` from then on.
pub(super) fn dropout(node: &mut Node) -> Result<Recipe> {
    // The opsets in which `ratio` is an attribute have no training mode, so they drop nothing.
    node.ignore(&["ratio"]);
    let stream = read_stream(node)?;
    let has_mask = node.has_extra_outputs();
    let mask_is_bool = node.opset >= 10;
    recipe(move |context| {
        let ([x], [ratio, training_mode]) = context.required_and_optional_inputs()?;
        if let Some(training_mode) = training_mode
            && context.constant_elements(training_mode) != Some(vec![false])
        {
            let ratio = dropout_ratio(context, ratio, training_mode)?;
            return context.add_node(Op::Dropout { stream }, &[Some(x), Some(ratio)]);
        }

        if !has_mask {
            return Ok(vec![x]);
        }
        let kept =
            if mask_is_bool { context.scalar(true)? } else { context.scalar_like(1.0, x)? };
        let shape = context.shape_of(x)?;
        let mask = context.apply(Op::Expand, &[kept, shape])?;
        Ok(vec![x, mask])
    })
}

/// The share of elements that a Dropout drops, which is 0 if `training_mode` turns out to be false.
fn dropout_ratio(
    context: &mut ImportContext,
    given_ratio: Option<Value>,
    training_mode: Value,
) -> Result<Value> {
    let ratio = match given_ratio {
        Some(ratio) => context.cast(ratio, ElementType::F32)?,
        None => context.scalar(DEFAULT_DROPOUT_RATIO)?,
    };
    if context.constant_elements(training_mode) == Some(vec![true]) {
        return Ok(ratio);
    }
    context.where_or(training_mode, ratio, 0.0)
}

/// Takes a node's seed as its stream. Without one, the stream is a hash of the name of the node's
/// result.
fn read_stream(node: &mut Node) -> Result<u64> {
    // Only Dropout's seed is an integer.
    let seed = if node.proto.op_type == "Dropout" {
        node.int("seed")?.map(|seed| seed as u64)
    } else {
        node.float("seed")?.map(|seed| u64::from(seed.to_bits()))
    };
    if let Some(seed) = seed {
        return Ok(seed);
    }
    let result_name = node.proto.outputs.iter().find(|name| !name.is_empty());
    let result_name = result_name.map_or("", String::as_str);

    // Sibling subgraphs may use the same names, and their numbers must still be independent.
    let uses = node.translation.random_results.entry(result_name.to_owned()).or_default();
    *uses += 1;
    if *uses == 1 { Ok(fnv1a(result_name)) } else { Ok(fnv1a(&format!("{result_name}\0{uses}"))) }
}

/// The 64-bit FNV-1a hash. Unlike the standard library's hash, no release of Rust can change it.
fn fnv1a(text: &str) -> u64 {
    const OFFSET_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
    const PRIME: u64 = 0x100_0000_01b3;

    let mut hash = OFFSET_BASIS;
    for byte in text.bytes() {
        hash = (hash ^ u64::from(byte)).wrapping_mul(PRIME);
    }
    hash
}
