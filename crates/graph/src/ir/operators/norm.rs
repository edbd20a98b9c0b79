//! Normalisations and softmax.

use bandwise_ops::{Binary, Unary, group_moments, standardise};
use bandwise_storage::ElementType;
use bandwise_tensor::stages::{LayerNorm, Simple, Softmax};

use super::axes::{broadcast, join_shapes, resolve_axis};
use super::elementwise::{cast, combine, map, scalar_like, scale_and_shift};
use super::pool::mean_of_rows;
use super::reduce::reduce_over;
use super::sources::with_unmerged_channels;
use crate::error::{Fault, ensure, fail};
use crate::ir::op::{self, Reduction};
use crate::ir::weights::survives;
use crate::ir::{Id, Ids, Lowered, Lowering, Op, Operation, Order, Shape, Traits, checked_len};

/// The fewest pixels for which a group norm measures each channel by itself, and pools the results.
/// With fewer, the pooling costs more than a copy of each group into a row.
const MANY_PIXELS: usize = 1024;
/// About how many simple operations a mean and a variance take for each element.
const MOMENTS_OPERATIONS: f64 = 3.0;
/// The subtraction and the multiply-add that then normalise each element.
const STANDARDISE_OPERATIONS: f64 = 2.0;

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

/// Lowers `Op::GroupNorm`.
pub(super) fn group_norm(cx: &mut Lowering, groups: usize, epsilon: f32) -> Lowered {
    let shape = cx.shape(0);
    let channels = channel_count(cx)?;
    ensure!(
        groups > 0 && channels % groups == 0,
        "{groups} groups do not divide {channels} channels"
    );
    let gain = channel_parameter(cx, 1, groups)?;
    let bias = channel_parameter(cx, 2, groups)?;

    let images = with_unmerged_channels(cx, cx.input(0))?;
    let image_shape = cx.shape_of(images);
    if image_shape.contains(&0) || checked_len(&image_shape[2..])? < MANY_PIXELS {
        let normalised = normalise_groups_as_rows(cx, groups, epsilon)?;
        return scale_and_shift(cx, normalised, gain, bias);
    }

    let Statistics { mean, variance } = statistics_of_groups(cx, images, groups)?;
    let gain = spread_over_channels(cx, gain, &image_shape)?;
    let bias = spread_over_channels(cx, bias, &image_shape)?;
    let deviation = standard_deviation(cx, variance, epsilon)?;
    let scale = combine(cx, Binary::Div, gain, deviation)?;
    let result = cx.emit(standardising_step(), &[images, mean, scale, bias], &image_shape)?;
    cx.reshape(result, &shape)
}

/// A step that subtracts a mean, multiplies by a scale and adds a bias in one pass, in any layout.
fn standardising_step() -> Operation {
    const KIND: &str = "Standardise";

    let stage = Simple::new(KIND, STANDARDISE_OPERATIONS, |mut call| {
        let values = call.input::<f32>(0)?;
        let mean = call.input(1)?;
        let scale = call.input(2)?;
        let bias = call.input(3)?;
        Ok(standardise(call.isa(), values, mean, scale, bias, call.output()?)?)
    });
    Traits::whole(KIND, Order::LikeFirst).of(stage)
}

/// Normalises the node's first input by a layer norm of each group of each image.
fn normalise_groups_as_rows(cx: &mut Lowering, groups: usize, epsilon: f32) -> Lowered {
    let shape = cx.shape(0);
    let batch = shape[0];
    let group_len = checked_len(&shape[1..])? / groups;
    let grouped_shape = [batch, groups, group_len];
    let grouped = cx.reshape(cx.input(0), &grouped_shape)?;
    let stage = LayerNorm { axes: 2..3, is_centred: true, epsilon, scale: false, bias: false };
    let normalised = cx.emit(Operation::LayerNorm(stage.into()), &[grouped], &grouped_shape)?;
    cx.reshape(normalised, &shape)
}

/// The statistics of each group of each of `images`, repeated for the group's channels. They have
/// the images' rank, and are measured in any layout without a copy.
fn statistics_of_groups(cx: &mut Lowering, images: Id, groups: usize) -> Result<Statistics, Fault> {
    const KIND: &str = "GroupMoments";

    let mut shape = cx.shape_of(images);
    let group_size = shape[1] / groups;
    let operations = MOMENTS_OPERATIONS * checked_len(&shape[2..])? as f64;
    let stage = Simple::new(KIND, operations, move |mut call| {
        let input = call.input::<f32>(0)?;
        let batch = input.shape()[0];
        let channels = input.shape()[1];
        let mean = call.output()?.reshape(&[batch, channels])?;
        let variance = call.output()?.reshape(&[batch, channels])?;
        Ok(group_moments(call.isa(), input, channels / group_size, mean, variance)?)
    });
    let step = Traits::whole(KIND, Order::RowMajor).of(stage.grouped(1, group_size).uncut(2..));

    shape[2..].fill(1);
    let outputs = cx.emit_typed(step.into(), &[images], &[ElementType::F32; 2], &shape)?;
    Ok(Statistics { mean: outputs[0], variance: outputs[1] })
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
    ensure!(
        shape[..] == [channels] || shape[..] == [groups],
        "input {position} has shape {shape:?}, for {channels} channels"
    );
    let parameter = cast(cx, cx.input(position), ElementType::F32)?;
    spread_over_channels(cx, parameter, &cx.shape(0))
}

/// Repeats each element of `parameter` for an equal run of the channels of `shape`, to which the
/// result broadcasts.
fn spread_over_channels(cx: &mut Lowering, mut parameter: Id, shape: &[usize]) -> Lowered {
    // A shape of one axis is a batch whose items have one channel.
    let channels = shape.get(1).copied().unwrap_or(1);
    let runs = cx.net.values[parameter].len();
    if runs != channels {
        parameter = cx.reshape(parameter, &[runs, 1])?;
        parameter = cx.stretch(parameter, &[runs, channels / runs])?;
    }

    let along_channels: Shape =
        (1..shape.len()).map(|axis| if axis == 1 { channels } else { 1 }).collect();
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
