//! The norms of `[batch, channels, ...]` tensors, whose parameters belong to channels.

use std::ops::Range;

use bandwise_simd::Isa;
use bandwise_view::{Shape, View, ViewMut};

use super::{Norm, inverse_deviation};
use crate::checks::check_shape;
use crate::combine::standardise;
use crate::error::{Result, refuse};
use crate::nest::pieces;
use crate::operand::Operand;
use crate::reduce::moments;

const BATCH_AXIS: usize = 0;
const CHANNEL_AXIS: usize = 1;

/// The most channels, or groups of them, whose statistics are on the stack at a time.
const CHUNK: usize = 256;

impl Norm<'_> {
    /// Computes a batch norm as in inference: each channel, along axis 1, has a given mean and
    /// variance. The mean, the variance, the weight and the bias all have the shape `[channels]`.
    ///
    /// # Errors
    /// If `input` has fewer than two axes or differs in shape from `output`, or a parameter has
    /// the wrong shape.
    pub fn batch<'a>(
        &self,
        isa: Isa,
        input: impl Into<Operand<'a, f32>>,
        mean: View<'_, f32>,
        variance: View<'_, f32>,
        mut output: ViewMut<'_, f32>,
    ) -> Result<()> {
        const OPERATION: &str = "batch_norm";

        let input = input.into();
        let channels = self.count_channels(OPERATION, &input, output.shape())?;
        check_parameter(OPERATION, "mean", &mean, output.shape())?;
        check_parameter(OPERATION, "variance", &variance, output.shape())?;

        let moments_of = |channel| Moments {
            mean: channel_value(&mean, channel),
            variance: channel_value(&variance, channel),
        };
        self.normalise_channels(isa, &input, 0..channels, &moments_of, &mut output)
    }

    /// Computes an instance norm, whose statistics are those of each channel of each image. The
    /// weight and the bias have the shape `[channels]`.
    ///
    /// # Errors
    /// As for [`batch`](Self::batch).
    pub fn instance<'a>(
        &self,
        isa: Isa,
        input: impl Into<Operand<'a, f32>>,
        output: ViewMut<'_, f32>,
    ) -> Result<()> {
        let input = input.into();
        self.count_channels("instance_norm", &input, output.shape())?;
        let group_size = 1;
        self.normalise_groups(isa, input, group_size, output)
    }

    /// Computes a group norm, whose statistics are those of each of `groups` equal runs of channels
    /// in each image. The weight and the bias have the shape `[channels]`.
    ///
    /// # Errors
    /// As for [`batch`](Self::batch), or if `groups` does not divide the channels.
    pub fn group<'a>(
        &self,
        isa: Isa,
        input: impl Into<Operand<'a, f32>>,
        groups: usize,
        output: ViewMut<'_, f32>,
    ) -> Result<()> {
        let input = input.into();
        let channels = self.count_channels("group_norm", &input, output.shape())?;
        self.normalise_groups(isa, input, group_size("group_norm", channels, groups)?, output)
    }

    /// Checks the input, the weight and the bias against the output's `shape`, and returns the
    /// number of channels.
    fn count_channels(
        &self,
        operation: &'static str,
        input: &Operand<'_, f32>,
        shape: &[usize],
    ) -> Result<usize> {
        input.check_shape(operation, shape)?;
        let Some(&channels) = shape.get(CHANNEL_AXIS) else {
            refuse!(operation, "input {shape:?} has no axis 1 for channels");
        };
        check_parameter(operation, "weight", &self.weight, shape)?;
        check_parameter(operation, "bias", &self.bias, shape)?;
        Ok(channels)
    }

    /// Normalises each group of `group_size` channels in each image by its own statistics.
    fn normalise_groups(
        &self,
        isa: Isa,
        input: Operand<'_, f32>,
        group_size: usize,
        mut output: ViewMut<'_, f32>,
    ) -> Result<()> {
        if output.is_empty() {
            return Ok(());
        }
        let images = output.shape()[BATCH_AXIS];
        let channel_count = output.shape()[CHANNEL_AXIS];

        for image in 0..images {
            let input = input.narrow(BATCH_AXIS, image..image + 1)?;
            let mut output = output.reborrow().narrow(BATCH_AXIS, image..image + 1)?;
            for channels in chunks_of_groups(channel_count, group_size) {
                let values = input.view_or(&output).narrow(CHANNEL_AXIS, channels.clone())?;
                let mut groups = [PooledMoments::default(); CHUNK];
                measure_groups(isa, values, group_size, &mut groups)?;

                let first = channels.start;
                let moments_of = |channel: usize| groups[(channel - first) / group_size].moments();
                self.normalise_channels(isa, &input, channels, &moments_of, &mut output)?;
            }
        }
        Ok(())
    }

    /// Normalises some `channels`, given a function for the mean and the variance of each.
    fn normalise_channels(
        &self,
        isa: Isa,
        input: &Operand<'_, f32>,
        channels: Range<usize>,
        moments_of: &dyn Fn(usize) -> Moments,
        output: &mut ViewMut<'_, f32>,
    ) -> Result<()> {
        for chunk in pieces(channels, CHUNK) {
            let mut means = [0.0; CHUNK];
            let mut scales = [0.0; CHUNK];
            let mut biases = [0.0; CHUNK];
            for (index, channel) in chunk.clone().enumerate() {
                let Moments { mean, variance } = moments_of(channel);
                let weight = channel_value(&self.weight, channel);
                means[index] = mean;
                scales[index] = inverse_deviation(variance, self.epsilon) * weight;
                biases[index] = channel_value(&self.bias, channel);
            }

            // The shape `[channels, 1, .., 1]` broadcasts over the images and their pixels.
            let len = chunk.len();
            let mut shape = Shape::from_elem(1, output.rank() - 1);
            shape[0] = len;
            let means = View::from_slice(&means[..len], &shape)?;
            let scales = View::from_slice(&scales[..len], &shape)?;
            let biases = View::from_slice(&biases[..len], &shape)?;

            let input = input.narrow(CHANNEL_AXIS, chunk.clone())?;
            let output = output.reborrow().narrow(CHANNEL_AXIS, chunk)?;
            standardise(isa, input, means, scales, biases, output)?;
        }
        Ok(())
    }
}

/// Computes the statistics of a [group norm](Norm::group) of `[batch, channels, ...]`. `mean` and
/// `variance` have the shape `[batch, channels]`, and each channel gets the values of its group.
///
/// # Errors
/// If the shapes do not fit, or `groups` does not divide the channels.
pub fn group_moments(
    isa: Isa,
    input: View<'_, f32>,
    groups: usize,
    mut mean: ViewMut<'_, f32>,
    mut variance: ViewMut<'_, f32>,
) -> Result<()> {
    const OPERATION: &str = "group_moments";

    let &[images, channels, ..] = input.shape() else {
        refuse!(OPERATION, "input {:?} has no axis 1 for channels", input.shape());
    };
    check_shape(OPERATION, "mean", mean.shape(), &[images, channels])?;
    check_shape(OPERATION, "variance", variance.shape(), &[images, channels])?;
    let group_size = group_size(OPERATION, channels, groups)?;
    if mean.is_empty() {
        return Ok(());
    }

    for image in 0..images {
        let input = input.clone().narrow(BATCH_AXIS, image..image + 1)?;
        for chunk in chunks_of_groups(channels, group_size) {
            let values = input.clone().narrow(CHANNEL_AXIS, chunk.clone())?;
            let mut pooled = [PooledMoments::default(); CHUNK];
            measure_groups(isa, values, group_size, &mut pooled)?;
            for (index, channel) in chunk.enumerate() {
                let moments = pooled[index / group_size].moments();
                mean[[image, channel]] = moments.mean;
                variance[[image, channel]] = moments.variance;
            }
        }
    }
    Ok(())
}

/// The number of channels in each of `groups`, which must be equal.
fn group_size(operation: &'static str, channels: usize, groups: usize) -> Result<usize> {
    if groups == 0 || !channels.is_multiple_of(groups) {
        refuse!(operation, "{channels} channels do not form {groups} equal groups");
    }
    Ok(channels / groups)
}

/// Cuts the channels into runs of whole groups, each with at most [`CHUNK`] groups.
fn chunks_of_groups(channels: usize, group_size: usize) -> impl Iterator<Item = Range<usize>> {
    let groups_at_a_time = (CHUNK / group_size).max(1);
    pieces(0..channels, groups_at_a_time * group_size)
}

/// Checks that a parameter is a scalar, or has a value for each channel of `shape`.
fn check_parameter(
    operation: &'static str,
    name: &str,
    parameter: &View<'_, f32>,
    shape: &[usize],
) -> Result<()> {
    let channels = shape[CHANNEL_AXIS];
    let given = parameter.shape();
    if parameter.rank() != 0 && given != [channels] {
        refuse!(operation, "input {shape:?} has {channels} channels, but the {name} is {given:?}");
    }
    Ok(())
}

/// One channel's value of a parameter, which is a scalar or a vector.
fn channel_value(parameter: &View<'_, f32>, channel: usize) -> f32 {
    if parameter.rank() == 0 { parameter[[]] } else { parameter[[channel]] }
}

/// Adds each channel of one image to the statistics of its group.
///
/// Measuring channel by channel and then pooling the results suits every layout.
fn measure_groups(
    isa: Isa,
    image: View<'_, f32>,
    group_size: usize,
    groups: &mut [PooledMoments],
) -> Result<()> {
    let other_axes: Shape = (0..image.rank()).filter(|&axis| axis != CHANNEL_AXIS).collect();
    for chunk in pieces(0..image.shape()[CHANNEL_AXIS], CHUNK) {
        let mut means = [0.0; CHUNK];
        let mut variances = [0.0; CHUNK];
        moments(
            isa,
            image.clone().narrow(CHANNEL_AXIS, chunk.clone())?,
            &other_axes,
            ViewMut::from(&mut means[..chunk.len()]),
            ViewMut::from(&mut variances[..chunk.len()]),
        )?;
        for (index, channel) in chunk.enumerate() {
            groups[channel / group_size].add(means[index].into(), variances[index].into());
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Moments {
    mean: f32,
    variance: f32,
}

/// The statistics of several channels of equal size, pooled by Welford's update of their means.
#[derive(Clone, Copy, Default)]
struct PooledMoments {
    channels: f64,
    mean: f64,
    /// The variances within the channels and between their means, summed over the channels.
    variance_sum: f64,
}

impl PooledMoments {
    /// Takes in the statistics of one more channel.
    fn add(&mut self, mean: f64, variance: f64) {
        let deviation = mean - self.mean;
        self.channels += 1.0;
        self.mean += deviation / self.channels;
        self.variance_sum += variance + deviation * (mean - self.mean);
    }

    fn moments(&self) -> Moments {
        Moments { mean: self.mean as f32, variance: (self.variance_sum / self.channels) as f32 }
    }
}
