//! The norms of `[batch, channels, ...]` tensors, whose parameters belong to channels.

use std::ops::Range;

use bandwise_simd::Isa;
use bandwise_view::{Shape, View, ViewMut};

use super::{Norm, inverse_deviation};
use crate::error::{Result, refuse};
use crate::moments;
use crate::nest::pieces;
use crate::operand::{Operand, Output};
use crate::zip::{Zip, vector_function};

/// How many channels' parameters are on the stack at a time.
const CHUNK: usize = 256;

impl Norm<'_> {
    /// Batch norm as in inference: each channel, along axis 1, has a given mean and variance.
    /// They, the weight and the bias have the shape `[channels]`.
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
        let (input, statistics) = (input.into(), [mean, variance]);
        let channels = self.check("batch_norm", &input, &statistics, output.shape())?;
        let of_channel = |channel| statistics.each_ref().map(|view| parameter(view, channel));
        self.apply(isa, &input, 0..channels, &of_channel, &mut output)
    }

    /// Instance norm: the statistics are those of each channel of each image. The weight and the
    /// bias have the shape `[channels]`.
    ///
    /// # Errors
    /// As for [`batch`](Self::batch).
    pub fn instance<'a>(
        &self,
        isa: Isa,
        input: impl Into<Operand<'a, f32>>,
        output: ViewMut<'_, f32>,
    ) -> Result<()> {
        self.groups_of("instance_norm", isa, input.into(), None, output)
    }

    /// Group norm: the statistics are those of each of `groups` equal runs of channels in each
    /// image. The weight and the bias have the shape `[channels]`.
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
        self.groups_of("group_norm", isa, input.into(), Some(groups), output)
    }

    /// Checks the shapes, and returns the number of channels.
    fn check(
        &self,
        operation: &'static str,
        input: &Operand<'_, f32>,
        statistics: &[View<'_, f32>],
        shape: &[usize],
    ) -> Result<usize> {
        input.check_shape(operation, shape)?;
        let Some(&channels) = shape.get(1) else {
            refuse!(operation, "input {shape:?} has no axis 1 for channels");
        };
        let parameters = [&self.weight, &self.bias].into_iter().chain(statistics);
        for (view, name) in parameters.zip(["weight", "bias", "mean", "variance"]) {
            let given = view.shape();
            if view.rank() != 0 && given != [channels] {
                refuse!(
                    operation,
                    "input {shape:?} has {channels} channels, but the {name} is {given:?}"
                );
            }
        }
        Ok(channels)
    }

    fn groups_of(
        &self,
        operation: &'static str,
        isa: Isa,
        input: Operand<'_, f32>,
        groups: Option<usize>,
        mut output: ViewMut<'_, f32>,
    ) -> Result<()> {
        let channels = self.check(operation, &input, &[], output.shape())?;
        let size = match groups {
            None => 1,
            Some(groups) if groups != 0 && channels.is_multiple_of(groups) => channels / groups,
            Some(groups) => {
                refuse!(operation, "{channels} channels do not form {groups} equal groups")
            }
        };
        if output.is_empty() {
            return Ok(());
        }
        let pixels: Shape = (0..output.rank()).filter(|&axis| axis != 1).collect();
        for image in pieces(0..output.shape()[0], 1) {
            let (input, mut output) =
                (input.narrow(0, image.clone())?, output.reborrow().narrow(0, image)?);
            for span in pieces(0..channels, (CHUNK / size).max(1) * size) {
                // Statistics are taken by channel and then pooled, which suits every layout.
                let mut groups = [Pooled::default(); CHUNK];
                let place = |channel: usize| (channel - span.start) / size;
                for chunk in pieces(span.clone(), CHUNK) {
                    let [mut means, mut variances] = [[0.0; CHUNK]; 2];
                    let len = chunk.len();
                    let mean = ViewMut::from_slice(&mut means[..len], &[len])?;
                    let variance = ViewMut::from_slice(&mut variances[..len], &[len])?;
                    let part = input.or(&output).narrow(1, chunk.clone())?;
                    moments(isa, part, &pixels, mean, variance)?;
                    for (at, channel) in chunk.enumerate() {
                        groups[place(channel)].add(means[at].into(), variances[at].into());
                    }
                }
                let of_channel = |channel| groups[place(channel)].moments();
                self.apply(isa, &input, span.clone(), &of_channel, &mut output)?;
            }
        }
        Ok(())
    }

    /// Normalises `channels`, given the mean and the variance of each.
    fn apply(
        &self,
        isa: Isa,
        input: &Operand<'_, f32>,
        channels: Range<usize>,
        statistics: &dyn Fn(usize) -> [f32; 2],
        output: &mut ViewMut<'_, f32>,
    ) -> Result<()> {
        let mut shape = Shape::from_elem(1, output.rank() - 1);
        for chunk in pieces(channels, CHUNK) {
            let [mut means, mut scales, mut biases] = [[0.0; CHUNK]; 3];
            for (at, channel) in chunk.clone().enumerate() {
                let [mean, variance] = statistics(channel);
                means[at] = mean;
                scales[at] =
                    inverse_deviation(variance, self.epsilon) * parameter(&self.weight, channel);
                biases[at] = parameter(&self.bias, channel);
            }
            shape[0] = chunk.len();
            let [means, scales, biases] = [&means, &scales, &biases]
                .map(|values| View::from_slice(&values[..chunk.len()], &shape).map(Operand::View));
            let operands = [input.narrow(1, chunk.clone())?, means?, scales?, biases?];
            let inputs = operands.each_ref().map(Operand::erased);
            let mut output = output.reborrow().narrow(1, chunk)?;
            Zip { operation: "norm", isa, inputs, output: Output::new(&mut output) }.vectors::<5>(
                vector_function!(|x, mean, scale, bias| (x - mean).mul_add(scale, bias)),
            )?;
        }
        Ok(())
    }
}

/// A channel's value of a scalar or a vector.
fn parameter(view: &View<'_, f32>, channel: usize) -> f32 {
    if view.rank() == 0 { view[[]] } else { view[[channel]] }
}

/// The statistics of several channels of equal size, by Welford's update of their means.
#[derive(Clone, Copy, Default)]
struct Pooled {
    channels: f64,
    mean: f64,
    /// The variances within the channels and between their means, summed over the channels.
    spread: f64,
}

impl Pooled {
    fn add(&mut self, mean: f64, variance: f64) {
        let deviation = mean - self.mean;
        self.channels += 1.0;
        self.mean += deviation / self.channels;
        self.spread += variance + deviation * (mean - self.mean);
    }

    fn moments(&self) -> [f32; 2] {
        [self.mean as f32, (self.spread / self.channels) as f32]
    }
}
