//! Normalisations and softmax.

use bandwise_tensor::stages::{LayerNorm, Softmax};

use super::elementwise::scale_and_shift;
use super::*;
use crate::ir::weights::survives;

/// The batch, the channels and the rank of the first input. To a batch norm, a vector is a batch of
/// one channel.
fn channels(cx: &Lowering) -> Result<(usize, usize, usize), Fault> {
    let is_batch_norm = matches!(cx.node.op, Op::BatchNorm(_) | Op::TrainingBatchNorm(_));
    match &cx.shape(0)[..] {
        &[batch] if is_batch_norm => Ok((batch, 1, 1)),
        shape @ &[batch, channels, ..] => Ok((batch, channels, shape.len())),
        shape => fail!("its input has shape {shape:?}, which has no axis of channels"),
    }
}

/// An input that holds a value for each channel, or for each of `groups`, shaped to broadcast
/// against the first input.
fn per_channel(cx: &mut Lowering, position: usize, groups: usize) -> Lowered {
    let ((_, channels, rank), given) = (channels(cx)?, cx.shape(position));
    let mut value = cast(cx, cx.input(position), ElementType::F32)?;
    if given[..] != [channels] {
        let is_grouped = given[..] == [groups];
        ensure!(is_grouped, "input {position} has shape {given:?}, for {channels} channels");
        value = cx.reshape(value, &[groups, 1])?;
        value = cx.stretch(value, &[groups, channels / groups])?;
    }
    let shape: Shape = (1..rank).map(|axis| if axis == 1 { channels } else { 1 }).collect();
    cx.reshape(value, &shape)
}

/// `sqrt(variance + epsilon)`.
fn deviation(cx: &mut Lowering, variance: Id, epsilon: f32) -> Lowered {
    let epsilon = cx.constant(&[epsilon], &[])?;
    let padded = combine(cx, Binary::Add, variance, epsilon)?;
    map(cx, Unary::Sqrt, padded)
}

pub(super) fn batch_norm(cx: &mut Lowering, epsilon: f32) -> Lowered {
    let (_, channels, _) = channels(cx)?;
    let [gain, bias, mean, variance] =
        [1, 2, 3, 4].map(|position| per_channel(cx, position, channels));
    by_statistics(cx, [gain?, bias?, mean?, variance?], epsilon)
}

pub(super) fn training_batch_norm(cx: &mut Lowering, epsilon: f32) -> Result<Ids, Fault> {
    let (_, channels, rank) = channels(cx)?;
    let [gain, bias] = [1, 2].map(|position| per_channel(cx, position, channels));
    let [mean, variance] =
        moments(cx, cx.input(0), &(0..rank).filter(|&axis| axis != 1).collect::<Shape>())?;
    let result = by_statistics(cx, [gain?, bias?, mean, variance], epsilon)?;
    Ok(Ids::from_slice(&[
        result,
        cx.reshape(mean, &[channels])?,
        cx.reshape(variance, &[channels])?,
    ]))
}

/// The mean and the biased variance.
fn moments(cx: &mut Lowering, x: Id, axes: &[usize]) -> Result<[Id; 2], Fault> {
    let mean = reduce::over(cx, Reduction::Mean, x, axes)?;
    let centred = combine(cx, Binary::Sub, x, mean)?;
    let squares = combine(cx, Binary::Mul, centred, centred)?;
    Ok([mean, reduce::over(cx, Reduction::Mean, squares, axes)?])
}

fn by_statistics(
    cx: &mut Lowering,
    [gain, bias, mean, variance]: [Id; 4],
    epsilon: f32,
) -> Lowered {
    let (x, deviation) = (cx.input(0), deviation(cx, variance, epsilon)?);
    let scale = combine(cx, Binary::Div, gain, deviation)?;
    let offset = combine(cx, Binary::Mul, mean, scale)?;
    let shift = combine(cx, Binary::Sub, bias, offset)?;
    if leaves_range(cx, [gain, deviation, shift]) != Some(true) {
        return scale_and_shift(cx, x, scale, shift);
    }
    let centred = combine(cx, Binary::Sub, x, mean)?;
    let normalised = combine(cx, Binary::Div, centred, deviation)?;
    scale_and_shift(cx, normalised, gain, bias)
}

/// Whether a batch norm's one scale and shift overflow or are flushed, if they are known.
fn leaves_range(cx: &Lowering, parameters: [Id; 3]) -> Option<bool> {
    let [gain, deviation, shift] = parameters.map(|value| cx.data::<f32>(value).ok());
    let (gain, deviation) = (gain?, deviation?);
    let mut scales = gain.iter().zip(deviation.iter());
    let fits = scales.all(|(&gain, &by)| survives(gain, f64::from(gain) / f64::from(by)));
    Some(!fits || !shift?.iter().all(|shift| shift.is_finite()))
}

/// With no number of groups, each channel is its own.
pub(super) fn group_norm(cx: &mut Lowering, groups: Option<usize>, epsilon: f32) -> Lowered {
    let ((batch, channels, _), shape) = (channels(cx)?, cx.shape(0));
    let groups = groups.unwrap_or(channels.max(1));
    let divides = groups > 0 && channels % groups == 0;
    ensure!(divides, "{groups} groups do not divide {channels} channels");
    let rows = cx.reshape(cx.input(0), &[batch, groups, checked_len(&shape[1..])? / groups])?;
    let step = LayerNorm { axes: 2..3, epsilon, scale: false, bias: false };
    let normalised = cx.emit(Operation::LayerNorm(Arc::new(step)), &[rows], &cx.shape_of(rows))?;
    let normalised = cx.reshape(normalised, &shape)?;
    let (scale, shift) = (per_channel(cx, 1, groups)?, per_channel(cx, 2, groups)?);
    scale_and_shift(cx, normalised, scale, shift)
}

pub(super) fn layer_norm(cx: &mut Lowering, options: &op::LayerNorm) -> Result<Ids, Fault> {
    let (x, shape) = (cx.input(0), cx.shape(0));
    let axis = axis_of(options.axis, shape.len())?;
    let len = checked_len(&shape[axis..])?;
    let flat: Shape = shape[..axis].iter().copied().chain([len]).collect();
    let mut step =
        LayerNorm { axes: axis..axis + 1, epsilon: options.epsilon, scale: false, bias: false };
    let (mut inputs, mut afterwards) = (vec![cx.reshape(x, &flat)?], Vec::new());
    let parameters = [(1, Binary::Mul, &mut step.scale), (2, Binary::Add, &mut step.bias)];
    for (position, function, flag) in parameters {
        let Some(value) = cx.optional(position) else { continue };
        let given = cx.shape(position);
        let fits = broadcast(&shape, &given)? == shape;
        ensure!(fits, "input {position}, {given:?}, is larger than {shape:?}");
        *flag = afterwards.is_empty() && given[..] == shape[axis..];
        match *flag {
            true => inputs.push(cx.reshape(value, &[len])?),
            false => afterwards.push((function, value)),
        }
    }
    let result = cx.emit(Operation::LayerNorm(Arc::new(step)), &inputs, &flat)?;
    let mut result = cx.reshape(result, &shape)?;
    for (function, value) in afterwards {
        result = combine(cx, function, result, value)?;
    }

    // The statistics are dropped from the net unless something reads them.
    let [mean, variance] = moments(cx, x, &(axis..shape.len()).collect::<Shape>())?;
    let deviation = deviation(cx, variance, options.epsilon)?;
    Ok(Ids::from_slice(&[result, mean, map(cx, Unary::Reciprocal, deviation)?]))
}

pub(super) fn local_response(cx: &mut Lowering, options: &op::LocalResponseNorm) -> Lowered {
    let ((batch, channels, _), shape, x) = (channels(cx)?, cx.shape(0), cx.input(0));
    let squares = combine(cx, Binary::Mul, x, x)?;
    let planes = cx.reshape(squares, &[batch, 1, channels, checked_len(&shape[2..])?])?;
    let means = pool::mean_of_rows(cx, planes, options.size)?;
    let means = cx.reshape(means, &shape)?;
    let [alpha, bias, beta] =
        [options.alpha, options.bias, options.beta].map(|value| number(cx, value.into(), x));
    let base = scale_and_shift(cx, means, alpha?, bias?)?;
    let divisor = combine(cx, Binary::Pow, base, beta?)?;
    combine(cx, Binary::Div, x, divisor)
}

pub(super) fn softmax(cx: &mut Lowering, axis: isize, log: bool) -> Lowered {
    let shape = cx.shape(0);
    let softmax = Softmax { axis: axis_of(axis, shape.len())?, log };
    let x = cx.input(0);
    if cx.type_of(x) == ElementType::F32 {
        return cx.emit(Operation::Softmax(softmax), &[x], &shape);
    }
    let largest = reduce::over(cx, Reduction::Max, x, &[softmax.axis])?;
    let shifted = combine(cx, Binary::Sub, x, largest)?;
    let powers = map(cx, Unary::Exp, shifted)?;
    let total = reduce::over(cx, Reduction::Sum, powers, &[softmax.axis])?;
    if !log {
        return combine(cx, Binary::Div, powers, total);
    }
    let total = map(cx, Unary::Log, total)?;
    combine(cx, Binary::Sub, shifted, total)
}
