//! Normalisations and softmax.

use bandwise_storage::ElementType;
use bandwise_tensor::{Executor, Norm};

use crate::compile::Site;
use crate::error::{Fault, ensure, fail};
use crate::net::{Id, Shape};
use crate::op::{self, Reduction};
use crate::operators::elementwise::{Binary, Unary, cast, combine, map, number, scale_and_shift};
use crate::operators::{Lowered, axis_of, broadcast, checked_len, pool, reduce};
use crate::prepare::survives;
use crate::step::{Call, Order, Step};

/// The batch, the channels and the rank of the first input.
fn channels(site: &Site) -> Result<(usize, usize, usize), Fault> {
    match &site.shape(0)[..] {
        shape @ &[batch, channels, ..] => Ok((batch, channels, shape.len())),
        shape => fail!("its input has shape {shape:?}, which has no axis of channels"),
    }
}

/// An input that holds a value for each channel, or for each of `groups`, shaped to broadcast
/// against the first input.
fn per_channel(site: &mut Site, position: usize, groups: usize) -> Result<Id, Fault> {
    let ((_, channels, rank), given) = (channels(site)?, site.shape(position));
    let mut value = cast(site, site.input(position), ElementType::F32)?;
    if given[..] != [channels] {
        ensure!(
            given[..] == [groups],
            "input {position} has shape {given:?}, for {channels} channels"
        );
        value = site.reshape(value, &[groups, 1])?;
        value = site.stretch(value, &[groups, channels / groups])?;
    }
    let shape: Shape = (1..rank).map(|axis| if axis == 1 { channels } else { 1 }).collect();
    site.reshape(value, &shape)
}

/// `sqrt(variance + epsilon)`.
fn deviation(site: &mut Site, variance: Id, epsilon: f32) -> Result<Id, Fault> {
    let epsilon = site.constant(&[epsilon], &[])?;
    let padded = combine(site, Binary::Add, variance, epsilon)?;
    map(site, Unary::Sqrt, padded)
}

pub(super) fn batch_norm(site: &mut Site, epsilon: f32) -> Lowered {
    let (_, channels, _) = channels(site)?;
    let [gain, bias, mean, variance] =
        [1, 2, 3, 4].map(|position| per_channel(site, position, channels));
    let (x, gain, bias, mean) = (site.input(0), gain?, bias?, mean?);
    let deviation = deviation(site, variance?, epsilon)?;
    let scale = combine(site, Binary::Div, gain, deviation)?;
    let offset = combine(site, Binary::Mul, mean, scale)?;
    let shift = combine(site, Binary::Sub, bias, offset)?;
    let result = if leaves_range(site, [gain, deviation, shift]) == Some(true) {
        let centred = combine(site, Binary::Sub, x, mean)?;
        let normalised = combine(site, Binary::Div, centred, deviation)?;
        scale_and_shift(site, normalised, gain, bias)?
    } else {
        scale_and_shift(site, x, scale, shift)?
    };
    site.finish(result)
}

/// Whether a batch norm's one scale and shift overflow or are flushed, if they are known.
fn leaves_range(site: &Site, parameters: [Id; 3]) -> Option<bool> {
    let [gain, deviation, shift] = parameters.map(|value| site.data::<f32>(value).ok());
    let (gain, deviation) = (gain?, deviation?);
    let mut scales = gain.iter().zip(deviation.iter());
    let fits = scales.all(|(&gain, &by)| survives(gain, f64::from(gain) / f64::from(by)));
    Some(!fits || !shift?.iter().all(|shift| shift.is_finite()))
}

/// With no number of groups, each channel is its own.
pub(super) fn group_norm(site: &mut Site, groups: Option<usize>, epsilon: f32) -> Lowered {
    let ((batch, channels, _), shape) = (channels(site)?, site.shape(0));
    let groups = groups.unwrap_or(channels.max(1));
    ensure!(
        groups > 0 && channels % groups == 0,
        "{groups} groups do not divide {channels} channels"
    );
    let rows = site.reshape(site.input(0), &[batch, groups, checked_len(&shape[1..])? / groups])?;
    let step = LayerNorm { axis: 2, epsilon, scale: false, bias: false };
    let normalised = site.emit(step, &[rows], &site.shape_of(rows))?;
    let normalised = site.reshape(normalised, &shape)?;
    let (scale, shift) = (per_channel(site, 1, groups)?, per_channel(site, 2, groups)?);
    let result = scale_and_shift(site, normalised, scale, shift)?;
    site.finish(result)
}

pub(super) fn layer_norm(site: &mut Site, options: &op::LayerNorm) -> Lowered {
    let (x, shape) = (site.input(0), site.shape(0));
    let axis = axis_of(options.axis, shape.len())?;
    let len = checked_len(&shape[axis..])?;
    let flat: Shape = shape[..axis].iter().copied().chain([len]).collect();
    let mut step = LayerNorm { axis, epsilon: options.epsilon, scale: false, bias: false };
    let (mut inputs, mut afterwards) = (vec![site.reshape(x, &flat)?], Vec::new());
    for (position, function, flag) in
        [(1, Binary::Mul, &mut step.scale), (2, Binary::Add, &mut step.bias)]
    {
        let Some(value) = site.optional(position) else { continue };
        let given = site.shape(position);
        ensure!(
            broadcast(&shape, &given)? == shape,
            "input {position}, {given:?}, is larger than {shape:?}"
        );
        *flag = afterwards.is_empty() && given[..] == shape[axis..];
        match *flag {
            true => inputs.push(site.reshape(value, &[len])?),
            false => afterwards.push((function, value)),
        }
    }
    let result = site.emit(step, &inputs, &flat)?;
    let mut result = site.reshape(result, &shape)?;
    for (function, value) in afterwards {
        result = combine(site, function, result, value)?;
    }

    // The statistics are dropped from the net unless something reads them.
    let axes: Shape = (axis..shape.len()).collect();
    let mean = reduce::over(site, Reduction::Mean, x, &axes)?;
    let centred = combine(site, Binary::Sub, x, mean)?;
    let squares = combine(site, Binary::Mul, centred, centred)?;
    let variance = reduce::over(site, Reduction::Mean, squares, &axes)?;
    let deviation = deviation(site, variance, options.epsilon)?;
    let inverse = map(site, Unary::Reciprocal, deviation)?;
    [result, mean, inverse].into_iter().try_for_each(|output| site.finish(output))
}

/// Normalises along one axis. Its inputs are `x`, then the vectors that it says it has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LayerNorm {
    pub(crate) axis: usize,
    pub(crate) epsilon: f32,
    pub(crate) scale: bool,
    pub(crate) bias: bool,
}

impl Step for LayerNorm {
    fn kind(&self) -> &'static str {
        "LayerNorm"
    }

    fn order(&self, _: usize) -> Order {
        Order::Like(0)
    }

    fn run(&self, mut call: Call) -> Lowered {
        let (executor, mut norm) = (call.executor, Norm::new().epsilon(self.epsilon));
        if self.scale {
            norm = norm.weight(call.input::<f32>(1)?);
        }
        if self.bias {
            norm = norm.bias(call.input::<f32>(1 + usize::from(self.scale))?);
        }
        let input = call.input::<f32>(0)?;
        let last = input.rank() - 1;
        let output = call.output()?.transpose(self.axis, last)?;
        executor.layer_norm(input.transpose(self.axis, last)?, last, &norm, output)?;
        Ok(())
    }
}

pub(super) fn local_response(site: &mut Site, options: &op::LocalResponseNorm) -> Lowered {
    let ((batch, channels, _), shape, x) = (channels(site)?, site.shape(0), site.input(0));
    let squares = combine(site, Binary::Mul, x, x)?;
    let planes = site.reshape(squares, &[batch, 1, channels, checked_len(&shape[2..])?])?;
    let means = pool::mean_of_rows(site, planes, options.size)?;
    let means = site.reshape(means, &shape)?;
    let [alpha, bias, beta] =
        [options.alpha, options.bias, options.beta].map(|value| number(site, value.into(), x));
    let base = scale_and_shift(site, means, alpha?, bias?)?;
    let divisor = combine(site, Binary::Pow, base, beta?)?;
    let result = combine(site, Binary::Div, x, divisor)?;
    site.finish(result)
}

pub(super) fn softmax(site: &mut Site, axis: isize, log: bool) -> Lowered {
    let shape = site.shape(0);
    site.finish_with(Softmax { axis: axis_of(axis, shape.len())?, log }, &[site.input(0)], &shape)
}

#[derive(Debug)]
pub(crate) struct Softmax {
    pub(crate) axis: usize,
    pub(crate) log: bool,
}

impl Step for Softmax {
    fn kind(&self) -> &'static str {
        "Softmax"
    }

    fn order(&self, _: usize) -> Order {
        Order::Like(0)
    }

    fn run(&self, mut call: Call) -> Lowered {
        let softmax = if self.log { Executor::log_softmax } else { Executor::softmax };
        softmax(call.executor, call.input::<f32>(0)?, self.axis, call.output()?)?;
        Ok(())
    }
}
