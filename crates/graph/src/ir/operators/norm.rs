//! Normalisations and softmax.

use bandwise_ops::{Binary, Unary};
use bandwise_storage::ElementType;
use bandwise_tensor::stages::{LayerNorm, Softmax};

use super::axes::{broadcast, join_shapes, resolve_axis};
use super::elementwise::{cast, combine, map, scalar_like, scale_and_shift};
use super::pool::mean_of_rows;
use super::reduce::reduce_over;
use crate::error::{Fault, ensure, fail};
use crate::ir::op::{self, Reduction};
use crate::ir::weights::survives;
use crate::ir::{Id, Ids, Lowered, Lowering, Op, Operation, Shape, checked_len};

/// The mean and the biased variance by which a norm normalises its input.
#[derive(Clone, Copy)]
struct Statistics {
    mean: Id,
    variance: Id,
}

/// Lowers `Op::BatchNorm`.
pub(super) fn batch_norm(cx: &mut Lowering, epsilon: f32) -> Lowered {
    let channels = channel_count(cx)?;
    let gain = channel_parameter(cx, 1, channels)?;
    let bias = channel_parameter(cx, 2, channels)?;
    let mean = channel_parameter(cx, 3, channels)?;
    let variance = channel_parameter(cx, 4, channels)?;
    normalise_channels(cx, gain, bias, Statistics { mean, variance }, epsilon)
}

/// Lowers `Op::TrainingBatchNorm`. Its outputs are the result, and the batch's mean and variance.
pub(super) fn training_batch_norm(cx: &mut Lowering, epsilon: f32) -> Result<Ids, Fault> {
    let channels = channel_count(cx)?;
    let gain = channel_parameter(cx, 1, channels)?;
    let bias = channel_parameter(cx, 2, channels)?;
    let other_axes: Shape = (0..cx.shape(0).len()).filter(|&axis| axis != 1).collect();
    let statistics = statistics_over(cx, cx.input(0), &other_axes)?;

    let result = normalise_channels(cx, gain, bias, statistics, epsilon)?;
    let mean = cx.reshape(statistics.mean, &[channels])?;
    let variance = cx.reshape(statistics.variance, &[channels])?;
    Ok(Ids::from_slice(&[result, mean, variance]))
}

/// Computes `(input - mean) / deviation * gain + bias` of the node's first input.
///
/// That is one scale and one shift for each channel, which a convolution can take into its weights.
/// If those would leave the range of `f32`, the formula is computed as it is written.
fn normalise_channels(
    cx: &mut Lowering,
    gain: Id,
    bias: Id,
    Statistics { mean, variance }: Statistics,
    epsilon: f32,
) -> Lowered {
    let input = cx.input(0);
    let deviation = standard_deviation(cx, variance, epsilon)?;
    let scale = combine(cx, Binary::Div, gain, deviation)?;
    let scaled_mean = combine(cx, Binary::Mul, mean, scale)?;
    let shift = combine(cx, Binary::Sub, bias, scaled_mean)?;
    if !is_known_to_leave_range(cx, gain, deviation, shift) {
        return scale_and_shift(cx, input, scale, shift);
    }

    let centred = combine(cx, Binary::Sub, input, mean)?;
    let normalised = combine(cx, Binary::Div, centred, deviation)?;
    scale_and_shift(cx, normalised, gain, bias)
}

/// Whether constants show that `gain / deviation` overflows or is flushed to zero, or that `shift`
/// is not finite.
fn is_known_to_leave_range(cx: &Lowering, gain: Id, deviation: Id, shift: Id) -> bool {
    let (Ok(gains), Ok(deviations)) = (cx.data::<f32>(gain), cx.data::<f32>(deviation)) else {
        return false;
    };
    for (&gain, &deviation) in gains.iter().zip(deviations.iter()) {
        if !survives(gain, f64::from(gain) / f64::from(deviation)) {
            return true;
        }
    }
    cx.data::<f32>(shift).is_ok_and(|shifts| shifts.iter().any(|shift| !shift.is_finite()))
}

/// Lowers `Op::InstanceNorm`, as a group norm in which each channel is a group.
pub(super) fn instance_norm(cx: &mut Lowering, epsilon: f32) -> Lowered {
    let groups = channel_count(cx)?.max(1);
    group_norm(cx, groups, epsilon)
}

/// Lowers `Op::GroupNorm`, as a layer norm of each group of each image.
pub(super) fn group_norm(cx: &mut Lowering, groups: usize, epsilon: f32) -> Lowered {
    let shape = cx.shape(0);
    let channels = channel_count(cx)?;
    ensure!(
        groups > 0 && channels % groups == 0,
        "{groups} groups do not divide {channels} channels"
    );

    let batch = shape[0];
    let group_len = checked_len(&shape[1..])? / groups;
    let grouped_shape = [batch, groups, group_len];
    let grouped = cx.reshape(cx.input(0), &grouped_shape)?;
    let stage = LayerNorm { axes: 2..3, is_centred: true, epsilon, scale: false, bias: false };
    let normalised = cx.emit(Operation::LayerNorm(stage.into()), &[grouped], &grouped_shape)?;
    let normalised = cx.reshape(normalised, &shape)?;

    let scale = channel_parameter(cx, 1, groups)?;
    let shift = channel_parameter(cx, 2, groups)?;
    scale_and_shift(cx, normalised, scale, shift)
}

/// Lowers `Op::LayerNorm`. Its outputs are the result, the mean, and the reciprocal of the standard
/// deviation.
pub(super) fn layer_norm(cx: &mut Lowering, options: &op::LayerNorm) -> Result<Ids, Fault> {
    let rank = cx.shape(0).len();
    let first_axis = resolve_axis(options.axis, rank)?;
    let result = layer_norm_result(cx, first_axis, options.epsilon)?;

    // The statistics are dropped from the net unless something reads them.
    let normalised_axes: Shape = (first_axis..rank).collect();
    let Statistics { mean, variance } = statistics_over(cx, cx.input(0), &normalised_axes)?;
    let deviation = standard_deviation(cx, variance, options.epsilon)?;
    let inverse_deviation = map(cx, Unary::Reciprocal, deviation)?;
    Ok(Ids::from_slice(&[result, mean, inverse_deviation]))
}

/// Normalises the node's input over the axes from `first_axis` on, and applies its scale and bias.
fn layer_norm_result(cx: &mut Lowering, first_axis: usize, epsilon: f32) -> Lowered {
    let shape = cx.shape(0);
    let (outer_shape, normalised_shape) = shape.split_at(first_axis);
    let len = checked_len(normalised_shape)?;
    let merged_shape = join_shapes(&[outer_shape, &[len]]);
    let mut inputs = Ids::from_elem(cx.reshape(cx.input(0), &merged_shape)?, 1);

    // The stage takes a scale or a bias whose shape is exactly that of the normalised axes. A later
    // step applies any other. The bias is added last, so a later scale forces a later bias too.
    let mut stage = LayerNorm {
        axes: first_axis..first_axis + 1,
        is_centred: true,
        epsilon,
        scale: false,
        bias: false,
    };
    let mut later_scale = broadcasting_parameter(cx, 1)?;
    let mut later_bias = broadcasting_parameter(cx, 2)?;
    if let Some(scale) = later_scale
        && cx.net.shape(scale) == normalised_shape
    {
        inputs.push(cx.reshape(scale, &[len])?);
        stage.scale = true;
        later_scale = None;
    }
    if let Some(bias) = later_bias
        && cx.net.shape(bias) == normalised_shape
        && later_scale.is_none()
    {
        inputs.push(cx.reshape(bias, &[len])?);
        stage.bias = true;
        later_bias = None;
    }

    let merged = cx.emit(Operation::LayerNorm(stage.into()), &inputs, &merged_shape)?;
    let mut result = cx.reshape(merged, &shape)?;
    if let Some(scale) = later_scale {
        result = combine(cx, Binary::Mul, result, scale)?;
    }
    if let Some(bias) = later_bias {
        result = combine(cx, Binary::Add, result, bias)?;
    }
    Ok(result)
}

/// The node's optional input at `position`, which must broadcast to its first.
fn broadcasting_parameter(cx: &Lowering, position: usize) -> Result<Option<Id>, Fault> {
    let Some(parameter) = cx.optional(position) else { return Ok(None) };
    let shape = cx.net.shape(parameter);
    let input_shape = cx.shape(0);
    ensure!(
        broadcast(&input_shape, shape)? == input_shape,
        "input {position}, {shape:?}, is larger than {input_shape:?}"
    );
    Ok(Some(parameter))
}

/// Lowers `Op::LocalResponseNorm`.
pub(super) fn local_response_norm(cx: &mut Lowering, options: &op::LocalResponseNorm) -> Lowered {
    let input = cx.input(0);
    let shape = cx.shape(0);
    let channels = channel_count(cx)?;

    // With the channels as the rows of an image, an average pool gives the mean of their squares.
    let squares = combine(cx, Binary::Mul, input, input)?;
    let batch = shape[0];
    let pixels = checked_len(&shape[2..])?;
    let squares = cx.reshape(squares, &[batch, 1, channels, pixels])?;
    let means = mean_of_rows(cx, squares, options.size)?;
    let means = cx.reshape(means, &shape)?;

    let alpha = scalar_like(cx, options.alpha.into(), input)?;
    let bias = scalar_like(cx, options.bias.into(), input)?;
    let beta = scalar_like(cx, options.beta.into(), input)?;
    let base = scale_and_shift(cx, means, alpha, bias)?;
    let divisor = combine(cx, Binary::Pow, base, beta)?;
    combine(cx, Binary::Div, input, divisor)
}

/// Lowers `Op::Softmax`.
pub(super) fn softmax(cx: &mut Lowering, axis: isize) -> Lowered {
    let axis = resolve_axis(axis, cx.shape(0).len())?;
    emit_softmax(cx, Softmax { axis, log: false })
}

/// Lowers `Op::LogSoftmax`.
pub(super) fn log_softmax(cx: &mut Lowering, axis: isize) -> Lowered {
    let axis = resolve_axis(axis, cx.shape(0).len())?;
    emit_softmax(cx, Softmax { axis, log: true })
}

/// Emits the stage for `f32`. For `f64`, which has no such kernel, it emits the formula's steps.
fn emit_softmax(cx: &mut Lowering, softmax: Softmax) -> Lowered {
    let input = cx.input(0);
    if cx.type_of(input) == ElementType::F32 {
        return cx.emit(Operation::Softmax(softmax), &[input], &cx.shape(0));
    }

    let largest = reduce_over(cx, Reduction::Max, input, &[softmax.axis])?;
    let shifted = combine(cx, Binary::Sub, input, largest)?;
    let exponentials = map(cx, Unary::Exp, shifted)?;
    let total = reduce_over(cx, Reduction::Sum, exponentials, &[softmax.axis])?;
    if softmax.log {
        let log_total = map(cx, Unary::Log, total)?;
        combine(cx, Binary::Sub, shifted, log_total)
    } else {
        combine(cx, Binary::Div, exponentials, total)
    }
}

/// The number of channels of the node's first input. To a batch norm, a vector is a batch of one
/// channel.
fn channel_count(cx: &Lowering) -> Result<usize, Fault> {
    let is_batch_norm = matches!(cx.node.op, Op::BatchNorm(_) | Op::TrainingBatchNorm(_));
    let shape = cx.net.shape(cx.input(0));
    match *shape {
        [_] if is_batch_norm => Ok(1),
        [_, channels, ..] => Ok(channels),
        _ => fail!("its input has shape {shape:?}, which has no axis of channels"),
    }
}

/// The node's input at `position`, which holds a value for each channel or for each of `groups`, as
/// `f32` in a shape that broadcasts to the first input.
fn channel_parameter(cx: &mut Lowering, position: usize, groups: usize) -> Lowered {
    let channels = channel_count(cx)?;
    let shape = cx.shape(position);
    let mut parameter = cast(cx, cx.input(position), ElementType::F32)?;
    if shape[..] != [channels] {
        ensure!(
            shape[..] == [groups],
            "input {position} has shape {shape:?}, for {channels} channels"
        );
        parameter = cx.reshape(parameter, &[groups, 1])?;
        parameter = cx.stretch(parameter, &[groups, channels / groups])?;
    }

    let rank = cx.shape(0).len();
    let along_channels: Shape =
        (1..rank).map(|axis| if axis == 1 { channels } else { 1 }).collect();
    cx.reshape(parameter, &along_channels)
}

/// The statistics of `input` over `axes`, which stay with size 1.
fn statistics_over(cx: &mut Lowering, input: Id, axes: &[usize]) -> Result<Statistics, Fault> {
    let mean = reduce_over(cx, Reduction::Mean, input, axes)?;
    let centred = combine(cx, Binary::Sub, input, mean)?;
    let squares = combine(cx, Binary::Mul, centred, centred)?;
    let variance = reduce_over(cx, Reduction::Mean, squares, axes)?;
    Ok(Statistics { mean, variance })
}

/// Computes `sqrt(variance + epsilon)`.
fn standard_deviation(cx: &mut Lowering, variance: Id, epsilon: f32) -> Lowered {
    let epsilon = cx.constant(&[epsilon], &[])?;
    let padded = combine(cx, Binary::Add, variance, epsilon)?;
    map(cx, Unary::Sqrt, padded)
}
