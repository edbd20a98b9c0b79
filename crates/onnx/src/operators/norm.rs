//! Normalisations.
//!
//! The graph's norms compute their statistics in `f32`. A norm that needs `f64`, or that has no
//! operation of its own, is spelled out in simpler operations.

use bandwise_graph::op::{
    GroupNorm, LayerNorm, LocalResponseNorm, Norm, Reduce, Reduction, TrainingBatchNorm,
};
use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;

use super::pool::{p_norm, read_p};
use crate::context::ImportContext;
use crate::error::Result;
use crate::node::Node;
use crate::recipe::{Recipe, direct, recipe, with_inputs, with_widened_inputs};
use crate::types;

/// BatchNormalization, from opset 7.
///
/// In training mode its outputs are the result, the updated running mean and variance, and the
/// batch's own mean and variance.
pub(super) fn batch_norm(node: &mut Node) -> Result<Recipe> {
    node.require_default("spatial", 1)?;
    let epsilon = read_epsilon(node)?;
    let momentum = node.float_or("momentum", 0.9)?;
    // Before opset 14, naming its further outputs is what puts it in training mode.
    let is_training =
        node.flag_or("training_mode", false)? || (node.opset < 14 && node.has_extra_outputs());
    if !is_training {
        return direct(Op::BatchNorm(Norm::new().epsilon(epsilon)));
    }

    // ONNX's momentum is the share of the old average, and the graph's is that of the batch.
    let options = TrainingBatchNorm::new().epsilon(epsilon).momentum(1.0 - momentum);
    recipe(move |context| {
        let [_x, _scale, _bias, running_mean, running_variance] = context.exact_inputs()?;
        let outputs = context.add_node_on_inputs(Op::TrainingBatchNorm(options))?;
        let result = outputs[0];
        let mean = outputs[1];
        let variance = outputs[2];
        let running_mean = moving_average(context, running_mean, mean, momentum)?;
        let running_variance = moving_average(context, running_variance, variance, momentum)?;
        Ok(vec![result, running_mean, running_variance, mean, variance])
    })
}

/// `old * momentum + new * (1 - momentum)`, in the type of `old`.
fn moving_average(
    context: &mut ImportContext,
    old: Value,
    new: Value,
    momentum: f32,
) -> Result<Value> {
    let new = context.cast_like(new, old)?;
    let old_share = context.apply_with_scalar(Op::Mul, old, momentum)?;
    let new_share = context.apply_with_scalar(Op::Mul, new, 1.0 - momentum)?;
    context.apply(Op::Add, &[old_share, new_share])
}

/// InstanceNormalization, from opset 6.
pub(super) fn instance_norm(node: &mut Node) -> Result<Recipe> {
    direct(Op::InstanceNorm(Norm::new().epsilon(read_epsilon(node)?)))
}

/// LayerNormalization, in every opset. Its outputs are the result, the mean, and the reciprocal of
/// the standard deviation.
pub(super) fn layer_norm(node: &mut Node) -> Result<Recipe> {
    let stash_type = read_stash_type(node)?;
    let axis = node.axis_or("axis", -1)?;
    let epsilon = read_epsilon(node)?;
    recipe(move |context| {
        let ([x], [scale, bias]) = context.required_and_optional_inputs()?;
        let mut outputs = if working_type(context, x, stash_type)? == ElementType::F32 {
            context
                .add_node_on_inputs(Op::LayerNorm(LayerNorm::new().axis(axis).epsilon(epsilon)))?
        } else {
            let axes = context.axes_from(x, axis as i64)?;
            let standardised = standardise_in_f64(context, x, axes, epsilon)?;
            let scaled = match scale {
                Some(scale) => context.apply(Op::Mul, &[standardised.result, scale])?,
                None => standardised.result,
            };
            let result = context.add_optional(scaled, bias)?;
            vec![result, standardised.mean, standardised.inverse_deviation]
        };
        for statistic in &mut outputs[1..] {
            *statistic = context.cast(*statistic, stash_type)?;
        }
        Ok(outputs)
    })
}

/// GroupNormalization, from opset 18. Its scale and bias are for each group in opset 18, and for
/// each channel from opset 21. The length of each parameter tells which form it has.
pub(super) fn group_norm(node: &mut Node) -> Result<Recipe> {
    let stash_type = read_stash_type(node)?;
    let groups = node.required("num_groups", Node::size)?;
    let epsilon = read_epsilon(node)?;
    with_inputs(move |context, [x, scale, bias]| {
        if working_type(context, x, stash_type)? == ElementType::F32 {
            let options = GroupNorm::new().groups(groups).epsilon(epsilon);
            return context.apply(Op::GroupNorm(options), &[x, scale, bias]);
        }
        let groups = context.list(&[groups as i64])?;
        let grouped = split_channels(context, x, groups)?;
        // These axes run over the channels of a group and over the pixels.
        let axes = context.list(&[2i64, 3])?;
        let standardised = standardise_in_f64(context, grouped, axes, epsilon)?;

        let shape = context.shape_of(x)?;
        let result = context.reshape(standardised.result, shape)?;
        let scaled = apply_by_group(context, Op::Mul, result, scale)?;
        let scaled = context.reshape(scaled, shape)?;
        let shifted = apply_by_group(context, Op::Add, scaled, bias)?;
        context.reshape(shifted, shape)
    })
}

/// `op(x, parameter)`, where each element of the parameter serves one group of channels. The result
/// has the shape that [`split_channels`] gives.
fn apply_by_group(
    context: &mut ImportContext,
    op: Op,
    x: Value,
    parameter: Value,
) -> Result<Value> {
    let groups = context.shape_of(parameter)?;
    let grouped = split_channels(context, x, groups)?;
    let parameter = context.apply_with_list(Op::Unsqueeze, parameter, &[1, 2])?;
    context.apply(op, &[grouped, parameter])
}

/// Reshapes images to `[batch, groups, channels per group, pixels]`.
fn split_channels(context: &mut ImportContext, x: Value, groups: Value) -> Result<Value> {
    let batch = context.axis_size(x, 0)?;
    let channels = context.axis_size(x, 1)?;
    let channels_per_group = context.apply(Op::Div, &[channels, groups])?;
    let spatial_sizes = context.apply(Op::Shape { start: 2, end: isize::MAX }, &[x])?;
    let product = Op::Reduce(Reduction::Product, Reduce::new());
    let pixels = context.apply_with_list(product, spatial_sizes, &[0])?;
    let shape = context.concat_lists(&[batch, groups, channels_per_group, pixels])?;
    context.reshape(x, shape)
}

/// RMSNormalization, from opset 23, and ONNX Runtime's SimplifiedLayerNormalization, in every
/// opset. Only the latter defines the second output, the reciprocal of the root mean square.
pub(super) fn rms_norm(node: &mut Node) -> Result<Recipe> {
    let norm = RmsNorm {
        stash_type: read_stash_type(node)?,
        axis: node.int_or("axis", -1)?,
        epsilon: read_epsilon(node)?,
    };
    recipe(move |context| {
        let [x, scale] = context.exact_inputs()?;
        let RmsNormalised { result, inverse_rms } = norm.add(context, x, scale)?;
        Ok(vec![result, inverse_rms])
    })
}

/// The formula `x / sqrt(mean(x²) + epsilon) * scale`, with the mean over the axes from `axis` on.
pub(super) struct RmsNorm {
    pub(super) axis: i64,
    pub(super) epsilon: f32,
    pub(super) stash_type: ElementType,
}

/// A value that was divided by its root mean square, and the reciprocal of that divisor.
pub(super) struct RmsNormalised {
    pub(super) result: Value,
    pub(super) inverse_rms: Value,
}

impl RmsNorm {
    /// Adds the norm. The result has the type of `scale`, and the statistic has the stash type.
    pub(super) fn add(
        &self,
        context: &mut ImportContext,
        x: Value,
        scale: Value,
    ) -> Result<RmsNormalised> {
        let x = context.cast(x, working_type(context, x, self.stash_type)?)?;
        let axes = context.axes_from(x, self.axis)?;
        let normalised = divide_by_rms(context, x, axes, self.epsilon)?;

        let unscaled = context.cast_like(normalised.result, scale)?;
        let result = context.apply(Op::Mul, &[unscaled, scale])?;
        let inverse_rms = context.cast(normalised.inverse_rms, self.stash_type)?;
        Ok(RmsNormalised { result, inverse_rms })
    }
}

/// MeanVarianceNormalization, in every opset: `(x - mean) / (sqrt(variance) + epsilon)`. Before
/// opset 9, attributes may add the channels to the axes, and leave the division out.
pub(super) fn mean_variance_norm(node: &mut Node) -> Result<Recipe> {
    // By default the axes are the batch, the rows and the columns. Axis 1 is the channels.
    let mut axes = node.ints("axes")?.unwrap_or(vec![0, 2, 3]);
    let mut divides = true;
    if node.opset < 9 {
        if node.flag_or("across_channels", false)? {
            axes.push(1);
        }
        divides = node.flag_or("normalize_variance", true)?;
    }
    let epsilon = node.float_or("epsilon", 1e-9)?;
    with_widened_inputs(move |context, [x]| {
        let axes = if axes.is_empty() { context.axes_from(x, 0)? } else { context.list(&axes)? };
        let mean = context.reduce(Reduction::Mean, x, axes)?;
        let centred = context.apply(Op::Sub, &[x, mean])?;
        let variance = mean_square(context, centred, axes)?;
        let deviation = context.apply(Op::Sqrt, &[variance])?;
        let divisor = context.apply_with_scalar(Op::Add, deviation, epsilon)?;
        if divides { context.apply(Op::Div, &[centred, divisor]) } else { Ok(centred) }
    })
}

/// LpNormalization, in every opset: `x` divided by its p-norm along an axis. All zeros stay zeros.
pub(super) fn lp_norm(node: &mut Node) -> Result<Recipe> {
    let axis = node.int_or("axis", -1)?;
    let p = read_p(node)?;
    with_widened_inputs(move |context, [x]| {
        let axes = context.list(&[axis])?;

        // Dividing by the largest magnitude first keeps every power from overflowing.
        let magnitudes = context.apply(Op::Abs, &[x])?;
        let largest = context.reduce(Reduction::Max, magnitudes, axes)?;
        let is_finite = context.apply_with_scalar(Op::Less, largest, f32::INFINITY)?;
        let largest = context.where_or(is_finite, largest, 1.0)?;
        let x = divide_unless_by_zero(context, x, largest)?;

        let norm =
            p_norm(context, x, p, |context, powers| context.reduce(Reduction::Sum, powers, axes))?;
        divide_unless_by_zero(context, x, norm)
    })
}

/// `x / divisor`, or `x` where the divisor is zero.
fn divide_unless_by_zero(context: &mut ImportContext, x: Value, divisor: Value) -> Result<Value> {
    let is_zero = context.apply_with_scalar(Op::Equal, divisor, 0.0)?;
    let is_nonzero = context.apply(Op::Not, &[is_zero])?;
    let divisor = context.where_or(is_nonzero, divisor, 1.0)?;
    context.apply(Op::Div, &[x, divisor])
}

/// LRN, in every opset.
pub(super) fn local_response_norm(node: &mut Node) -> Result<Recipe> {
    let options = LocalResponseNorm::new()
        .size(node.required("size", Node::size)?)
        .alpha(node.float_or("alpha", 1e-4)?)
        .beta(node.float_or("beta", 0.75)?)
        .bias(node.float_or("bias", 1.0)?);
    direct(Op::LocalResponseNorm(options))
}

fn read_epsilon(node: &mut Node) -> Result<f32> {
    node.float_or("epsilon", 1e-5)
}

/// Takes the type of the statistics that a norm gives as outputs. Anything but a float type means
/// `f32`.
fn read_stash_type(node: &mut Node) -> Result<ElementType> {
    if let Some(code) = node.int("stash_type")?
        && let Ok(stated) = types::element_type(code)
        && stated.is_float()
    {
        return Ok(stated);
    }
    Ok(ElementType::F32)
}

/// The type in which a norm of `x` computes its statistics, which is at least `f32`.
fn working_type(context: &ImportContext, x: Value, stash_type: ElementType) -> Result<ElementType> {
    let needs_f64 = stash_type == ElementType::F64 || context.element_type(x)? == ElementType::F64;
    Ok(if needs_f64 { ElementType::F64 } else { ElementType::F32 })
}

/// A value with a mean of 0 and a variance of 1, and the statistics that it had before.
struct Standardised {
    result: Value,
    mean: Value,
    inverse_deviation: Value,
}

/// `(x - mean) / sqrt(variance + epsilon)` along `axes`, computed in `f64`. The result has the type
/// of `x`, and the statistics stay in `f64`.
fn standardise_in_f64(
    context: &mut ImportContext,
    x: Value,
    axes: Value,
    epsilon: f32,
) -> Result<Standardised> {
    let wide = context.cast(x, ElementType::F64)?;
    let mean = context.reduce(Reduction::Mean, wide, axes)?;
    let centred = context.apply(Op::Sub, &[wide, mean])?;
    let normalised = divide_by_rms(context, centred, axes, epsilon)?;
    let result = context.cast_like(normalised.result, x)?;
    Ok(Standardised { result, mean, inverse_deviation: normalised.inverse_rms })
}

/// `x / sqrt(mean(x²) + epsilon)` along `axes`.
fn divide_by_rms(
    context: &mut ImportContext,
    x: Value,
    axes: Value,
    epsilon: f32,
) -> Result<RmsNormalised> {
    let mean_square = mean_square(context, x, axes)?;
    let with_epsilon = context.apply_with_scalar(Op::Add, mean_square, epsilon)?;
    let rms = context.apply(Op::Sqrt, &[with_epsilon])?;
    let result = context.apply(Op::Div, &[x, rms])?;
    let inverse_rms = context.apply(Op::Reciprocal, &[rms])?;
    Ok(RmsNormalised { result, inverse_rms })
}

fn mean_square(context: &mut ImportContext, x: Value, axes: Value) -> Result<Value> {
    let squares = context.apply(Op::Mul, &[x, x])?;
    context.reduce(Reduction::Mean, squares, axes)
}
