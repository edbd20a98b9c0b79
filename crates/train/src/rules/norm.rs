//! The gradients of softmax, and of the norms that treat each sample on its own.

use bandwise_graph::{Op, Value, op};
use bandwise_storage::ElementType;

use super::batch_norm::inverse_std;
use super::context::{RuleContext, required_input};
use crate::builder::{Builder, resolve_axis};
use crate::error::Result;
use crate::node::{CHANNEL_AXIS, FIRST_SPATIAL_AXIS, Node};
use crate::positions::DATA;
use crate::positions::norm_input::{BIAS, GAIN, RUNNING_MEAN, RUNNING_VARIANCE};
use crate::stages::layer_norm as stages;

/// For `y = softmax(x)`, `dx = (dy - sum(dy * y)) * y`.
pub(super) fn softmax(
    cx: &mut RuleContext,
    node: &Node,
    axis: isize,
    output_grad: Value,
) -> Result<()> {
    let axis = resolve_axis(axis, cx.rank(output_grad));
    cx.add_gradient(node.input(DATA), |cx| {
        let probabilities = zero_where_undefined(cx, node.outputs[0])?;
        softmax_gradient(cx, probabilities, output_grad, axis)
    })
}

/// For `y = ln(softmax(x))`, `dx = dy - exp(y) * sum(dy)`.
pub(super) fn log_softmax(
    cx: &mut RuleContext,
    node: &Node,
    axis: isize,
    output_grad: Value,
) -> Result<()> {
    let axis = resolve_axis(axis, cx.rank(output_grad));
    cx.add_gradient(node.input(DATA), |cx| {
        let probabilities = cx.apply(Op::Exp, &[node.outputs[0]])?;
        let total_grad = cx.sum(output_grad, &[axis])?;
        let probabilities = zero_where_undefined(cx, probabilities)?;
        let shares = cx.mul(probabilities, total_grad)?;
        cx.sub(output_grad, shares)
    })
}

/// Takes a gradient back through a softmax along `axis`, whose result is `probabilities`.
pub(super) fn softmax_gradient(
    builder: &mut Builder,
    probabilities: Value,
    output_grad: Value,
    axis: usize,
) -> Result<Value> {
    let weighted_grad = builder.mul(output_grad, probabilities)?;
    let expected_grad = builder.sum(weighted_grad, &[axis])?;
    let centred_grad = builder.sub(output_grad, expected_grad)?;
    builder.mul(centred_grad, probabilities)
}

/// Replaces NaN probabilities by zeros, so that the scores of a wholly masked row get no gradient.
/// The softmax of such a row is NaN, which exporters replace by zeros too. In a model that does not,
/// the loss still shows the NaN.
fn zero_where_undefined(builder: &mut Builder, probabilities: Value) -> Result<Value> {
    let is_undefined = builder.apply(Op::IsNan, &[probabilities])?;
    let zero = builder.scalar(0.0);
    builder.select(is_undefined, zero, probabilities)
}

/// A tensor `x`, brought to zero mean and unit variance along some axes.
struct Standardized<'a> {
    axes: &'a [usize],
    /// `z = (x - mean) * inverse_std`.
    z_scores: Value,
    inverse_std: Value,
}

impl<'a> Standardized<'a> {
    fn new(builder: &mut Builder, x: Value, axes: &'a [usize], epsilon: f32) -> Result<Self> {
        let mean = builder.mean(x, axes)?;
        let centred = builder.sub(x, mean)?;
        let squares = builder.mul(centred, centred)?;
        let variance = builder.mean(squares, axes)?;
        let inverse_std = inverse_std(builder, variance, epsilon)?;
        let z_scores = builder.mul(centred, inverse_std)?;
        Ok(Self { axes, z_scores, inverse_std })
    }

    /// Computes `dx = (dz - mean(dz) - z * mean(dz * z)) * inverse_std`.
    fn input_gradient(&self, builder: &mut Builder, z_grad: Value) -> Result<Value> {
        let mean_grad = builder.mean(z_grad, self.axes)?;
        let products = builder.mul(z_grad, self.z_scores)?;
        let mean_product = builder.mean(products, self.axes)?;

        let centred_grad = builder.sub(z_grad, mean_grad)?;
        let projection = builder.mul(self.z_scores, mean_product)?;
        let remainder = builder.sub(centred_grad, projection)?;
        builder.mul(remainder, self.inverse_std)
    }
}

/// For `y = z * gain + bias`, where `z` is `x` [`Standardized`] along its last axes:
/// `dgain = dy * z`, `dbias = dy` and `dz = dy * gain`.
pub(super) fn layer_norm(
    cx: &mut RuleContext,
    node: &Node,
    options: &op::LayerNorm,
    output_grad: Value,
) -> Result<()> {
    let rank = cx.rank(output_grad);
    let axes: Vec<usize> = (resolve_axis(options.axis, rank)..rank).collect();
    let normalized_shape = &cx.shape(output_grad)[axes[0]..];
    let mut parameters = [GAIN, BIAS].into_iter().filter_map(|position| node.input(position));
    if parameters.all(|parameter| cx.shape(parameter) == normalized_shape) {
        return fused_layer_norm(cx, node, axes[0], options.epsilon, output_grad);
    }

    let x = cx.saved_input(node, DATA)?;
    let standardized = Standardized::new(cx, x, &axes, options.epsilon)?;

    cx.add_gradient(node.input(GAIN), |cx| cx.mul(output_grad, standardized.z_scores))?;
    cx.add_gradient(node.input(BIAS), |_| Ok(output_grad))?;
    cx.add_gradient(node.input(DATA), |cx| {
        let z_grad = match node.input(GAIN) {
            Some(gain) => cx.mul(output_grad, gain)?,
            None => output_grad,
        };
        standardized.input_gradient(cx, z_grad)
    })
}

/// The rule for a layer norm over the axes from `first_axis` on, if any gain and bias have just the
/// shape of those axes. It takes one pass for them, and one for `dx`.
fn fused_layer_norm(
    cx: &mut RuleContext,
    node: &Node,
    first_axis: usize,
    epsilon: f32,
    output_grad: Value,
) -> Result<()> {
    let shape = cx.owned_shape(output_grad);
    let (outer_shape, normalized_shape) = shape.split_at(first_axis);
    let channels: usize = normalized_shape.iter().product();
    let tokens: usize = outer_shape.iter().product();
    let sequence_len = outer_shape.last().copied().unwrap_or(1);
    let stage_shape = [tokens / sequence_len, sequence_len, channels];

    let x = cx.saved_input(node, DATA)?;
    let x = cx.reshape(x, &stage_shape)?;
    let output_grad = cx.reshape(output_grad, &stage_shape)?;

    let parts_shape = [stages::part_count(tokens), channels];
    let [gain_parts, bias_parts] =
        cx.add_stage(stages::partial_sums(epsilon), &[output_grad, x], &parts_shape)?;
    for (position, parts) in [(GAIN, gain_parts), (BIAS, bias_parts)] {
        cx.add_gradient(node.input(position), |cx| {
            let sums = cx.sum_to(parts, &[channels])?;
            cx.reshape(sums, normalized_shape)
        })?;
    }

    let input = required_input(node, DATA);
    cx.add_gradient(input, |cx| {
        let gain = match node.input(GAIN) {
            Some(gain) => cx.cast(gain, ElementType::F32)?,
            None => cx.full(1.0, normalized_shape)?,
        };
        let mut inputs = vec![output_grad, x, cx.reshape(gain, &[channels])?];
        // In a transformer, the gradient that went round this block is already there.
        if let Some(earlier_terms) = cx.take_gradient(input) {
            inputs.push(cx.reshape(earlier_terms, &stage_shape)?);
        }
        let input_grad = cx.apply_stage(stages::input_gradient(epsilon), &inputs, &stage_shape)?;
        cx.reshape(input_grad, &shape)
    })
}

/// An instance norm is a group norm with a group for each channel.
pub(super) fn instance_norm(
    cx: &mut RuleContext,
    node: &Node,
    options: &op::Norm,
    output_grad: Value,
) -> Result<()> {
    let channels = cx.shape(output_grad)[CHANNEL_AXIS];
    let as_group_norm = op::GroupNorm::new().groups(channels).epsilon(options.epsilon);
    group_norm(cx, node, &as_group_norm, output_grad)
}

/// The formulas are those of [`layer_norm`], with `x` standardised over each group of channels.
pub(super) fn group_norm(
    cx: &mut RuleContext,
    node: &Node,
    options: &op::GroupNorm,
    output_grad: Value,
) -> Result<()> {
    let shape = cx.owned_shape(output_grad);
    let groups = options.groups;
    let pixels = shape[FIRST_SPATIAL_AXIS..].iter().product();
    let batch = shape[0];
    let channels_per_group = shape[CHANNEL_AXIS] / groups;
    let grouped_shape = [batch, groups, channels_per_group, pixels];
    let axes_within_group = [2, 3];
    // The gain and the bias each have a value for every channel, or for every group.
    let gain_shape = [groups, cx.input_shape(node, GAIN)[0] / groups, 1];
    let bias_shape = [groups, cx.input_shape(node, BIAS)[0] / groups, 1];

    let x = cx.saved_input(node, DATA)?;
    let x = cx.reshape(x, &grouped_shape)?;
    let output_grad = cx.reshape(output_grad, &grouped_shape)?;
    let standardized = Standardized::new(cx, x, &axes_within_group, options.epsilon)?;

    cx.add_gradient(node.input(GAIN), |cx| {
        let terms = cx.mul(output_grad, standardized.z_scores)?;
        sum_to_vector(cx, terms, &gain_shape)
    })?;
    cx.add_gradient(node.input(BIAS), |cx| sum_to_vector(cx, output_grad, &bias_shape))?;
    cx.add_gradient(node.input(DATA), |cx| {
        let gain = cx.saved_input(node, GAIN)?;
        let gain = cx.reshape(gain, &gain_shape)?;
        let z_grad = cx.mul(output_grad, gain)?;
        let input_grad = standardized.input_gradient(cx, z_grad)?;
        cx.reshape(input_grad, &shape)
    })
}

/// Sums the terms of the gradient of a vector of weights, which was broadcast from `shape`.
fn sum_to_vector(builder: &mut Builder, terms: Value, shape: &[usize]) -> Result<Value> {
    let sums = builder.sum_to(terms, shape)?;
    builder.reshape(sums, &[shape.iter().product()])
}

/// The rule for a batch norm that did not become a [`FusedBatchNorm`]. It has constant statistics.
///
/// For `y = z * gain + bias`, where `z = (x - mean) * inverse_std`: `dgain = sum(dy * z)`,
/// `dbias = sum(dy)` and `dx = dy * gain * inverse_std`.
///
/// [`FusedBatchNorm`]: super::batch_norm::FusedBatchNorm
pub(super) fn unfused_batch_norm(
    cx: &mut RuleContext,
    node: &Node,
    options: &op::Norm,
    output_grad: Value,
) -> Result<()> {
    // The weights broadcast as `[channels, 1, ..]`. If the data is a vector, it has one channel,
    // so the shape stays empty and the weights are scalars.
    let mut weight_shape = Vec::new();
    if let [_, channels, spatial @ ..] = cx.shape(output_grad) {
        weight_shape.push(*channels);
        weight_shape.resize(1 + spatial.len(), 1);
    }
    let mut broadcast_weight = |position: usize| {
        let weight = cx.saved_input(node, position)?;
        let weight = cx.cast(weight, ElementType::F32)?;
        cx.reshape(weight, &weight_shape)
    };
    let gain = broadcast_weight(GAIN)?;
    let mean = broadcast_weight(RUNNING_MEAN)?;
    let variance = broadcast_weight(RUNNING_VARIANCE)?;
    let inverse_std = inverse_std(cx, variance, options.epsilon)?;

    cx.add_gradient(node.input(GAIN), |cx| {
        let x = cx.saved_input(node, DATA)?;
        let centred = cx.sub(x, mean)?;
        let z_scores = cx.mul(centred, inverse_std)?;
        let terms = cx.mul(output_grad, z_scores)?;
        sum_to_vector(cx, terms, &weight_shape)
    })?;
    cx.add_gradient(node.input(BIAS), |cx| sum_to_vector(cx, output_grad, &weight_shape))?;
    cx.add_gradient(node.input(DATA), |cx| {
        let scale = cx.mul(gain, inverse_std)?;
        cx.mul(output_grad, scale)
    })
}

/// For `y = x / base^beta`, where `base = mean(x²) * alpha + bias` over a window of channels:
///
/// ```text
/// dx = dy / base^beta - mean(dy * y / base) * x * 2 * alpha * beta
/// ```
///
/// The second mean is over the channels whose windows hold `x`, which is the mirrored window.
pub(super) fn local_response_norm(
    cx: &mut RuleContext,
    node: &Node,
    options: &op::LocalResponseNorm,
    output_grad: Value,
) -> Result<()> {
    let channels_before = (options.size - 1) / 2;
    let channels_after = options.size / 2;
    cx.add_gradient(node.input(DATA), |cx| {
        let x = cx.saved_input(node, DATA)?;
        let squares = cx.mul(x, x)?;
        let mean_square = mean_across_channels(cx, squares, channels_before, channels_after)?;
        let base = cx.affine(mean_square, options.alpha, options.bias)?;
        let denominator = cx.apply_scalar(Op::Pow, base, options.beta)?;
        let through_numerator = cx.div(output_grad, denominator)?;

        let products = cx.mul(output_grad, node.outputs[0])?;
        let ratios = cx.div(products, base)?;
        let mean_ratio = mean_across_channels(cx, ratios, channels_after, channels_before)?;
        let unscaled = cx.mul(mean_ratio, x)?;
        let factor = 2.0 * options.alpha * options.beta;
        let through_denominator = cx.apply_scalar(Op::Mul, unscaled, factor)?;
        cx.sub(through_numerator, through_denominator)
    })
}

/// For each channel, the mean over a window from `before` channels below it to `after` channels
/// above it. Channels beyond the ends count as zeros.
fn mean_across_channels(
    builder: &mut Builder,
    input: Value,
    before: usize,
    after: usize,
) -> Result<Value> {
    // The channels become the rows of an image, and a pool runs down them.
    let shape = builder.owned_shape(input);
    let pixels = shape[FIRST_SPATIAL_AXIS..].iter().product();
    let padding = op::Padding::Explicit(vec![(before, after), (0, 0)]);
    let pool = op::Pool::new().size([before + 1 + after, 1]).padding(padding).count_padding(true);

    let batch = shape[0];
    let channels = shape[CHANNEL_AXIS];
    let images = builder.reshape(input, &[batch, 1, channels, pixels])?;
    let means = builder.apply(Op::AveragePool(pool), &[images])?;
    builder.reshape(means, &shape)
}
