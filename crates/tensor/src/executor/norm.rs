//! Softmax and the norms.

use bandwise_band::{Call, Stage};
use bandwise_ops::{Norm, Operand};
use bandwise_plan::Plan;
use bandwise_view::{View, ViewMut};

use super::checks::{axis_len, check_broadcast, check_output};
use super::{Executor, stage_input};
use crate::Result;
use crate::error::require;
use crate::stages::{LayerNorm, Simple, Softmax, operand};

/// The axis of the channels, in a batch norm or a group norm.
const CHANNELS: usize = 1;

/// About how many simple operations a batch norm takes for each element.
const BATCH_NORM_OPERATIONS: f64 = 2.0;

/// About how many simple operations a group norm takes for each element.
const GROUP_NORM_OPERATIONS: f64 = 5.0;

/// Checks that `input` has the shape of `out`, and that it has `axis`.
fn check_input(
    name: &'static str,
    input: &Operand<'_, f32>,
    axis: usize,
    out: &[usize],
) -> Result<()> {
    if let Operand::View(input) = input {
        check_output(name, out, input.shape())?;
    }
    axis_len(name, out, axis)?;
    Ok(())
}

/// Checks that a parameter is a scalar, or has a value for each channel of an input of `shape`.
fn check_per_channel(
    name: &'static str,
    shape: &[usize],
    role: &str,
    parameter: &View<'_, f32>,
) -> Result<()> {
    let channels = shape[CHANNELS];
    let given = parameter.shape();
    require!(
        given.is_empty() || given == [channels],
        name,
        "input {shape:?} has {channels} channels, but the {role} is {given:?}"
    );
    Ok(())
}

fn check_weight_and_bias(name: &'static str, shape: &[usize], norm: &Norm<'_>) -> Result<()> {
    let [weight, bias] = norm.parameters();
    check_per_channel(name, shape, "weight", weight)?;
    check_per_channel(name, shape, "bias", bias)
}

/// The part of a checked parameter that belongs to a call's channels.
fn parameter_for<'a>(
    call: &Call<'_>,
    parameter: &View<'a, f32>,
) -> Result<View<'a, f32>, bandwise_view::Error> {
    if parameter.rank() == 0 {
        return Ok(parameter.clone());
    }
    parameter.clone().narrow(0, call.region()[CHANNELS].clone())
}

/// A norm with just the weight and the bias of a call's channels.
fn norm_for<'a>(call: &Call<'_>, norm: &Norm<'a>) -> Result<Norm<'a>, bandwise_view::Error> {
    let [weight, bias] = norm.parameters();
    Ok(norm.clone().weight(parameter_for(call, weight)?).bias(parameter_for(call, bias)?))
}

/// In all of these methods, `out` has the shape of `input`, and [`Operand::Output`] makes the
/// operation work in place. [`bandwise_ops::softmax`] and [`Norm`] give the details.
impl Executor {
    /// Writes `e^x / Σ e^x` along `axis`.
    ///
    /// # Errors
    /// If there is no such axis, or the shapes differ.
    pub fn softmax<'a>(
        &self,
        input: impl Into<Operand<'a, f32>>,
        axis: usize,
        out: ViewMut<'_, f32>,
    ) -> Result<Plan> {
        self.run_softmax(Softmax { axis, log: false }, input.into(), out)
    }

    /// Writes the logarithm of [`softmax`](Self::softmax).
    ///
    /// # Errors
    /// If there is no such axis, or the shapes differ.
    pub fn log_softmax<'a>(
        &self,
        input: impl Into<Operand<'a, f32>>,
        axis: usize,
        out: ViewMut<'_, f32>,
    ) -> Result<Plan> {
        self.run_softmax(Softmax { axis, log: true }, input.into(), out)
    }

    /// Normalises over `first_axis` and all later axes.
    ///
    /// # Errors
    /// If there is no such axis, the shapes differ, or the weight or the bias does not broadcast.
    pub fn layer_norm<'a>(
        &self,
        input: impl Into<Operand<'a, f32>>,
        first_axis: usize,
        norm: &Norm<'_>,
        out: ViewMut<'_, f32>,
    ) -> Result<Plan> {
        let name = "layer_norm";
        let input = input.into();
        check_input(name, &input, first_axis, out.shape())?;
        let [weight, bias] = norm.parameters();
        check_broadcast(name, weight.shape(), out.shape())?;
        check_broadcast(name, bias.shape(), out.shape())?;

        let axes = first_axis..out.rank();
        let stage = LayerNorm {
            axes,
            is_centred: true,
            epsilon: norm.epsilon_value(),
            scale: true,
            bias: true,
        };
        let inputs = &mut [stage_input(input), stage_input(weight), stage_input(bias)];
        self.run(&stage, inputs, &mut [out.into()])
    }

    /// Normalises each channel, along axis 1, by a given mean and variance.
    ///
    /// # Errors
    /// If there is no axis 1, the shapes differ, or a parameter's shape is not `[channels]`.
    pub fn batch_norm<'a>(
        &self,
        input: impl Into<Operand<'a, f32>>,
        mean: View<'_, f32>,
        variance: View<'_, f32>,
        norm: &Norm<'_>,
        out: ViewMut<'_, f32>,
    ) -> Result<Plan> {
        let name = "batch_norm";
        let input = input.into();
        check_input(name, &input, CHANNELS, out.shape())?;
        check_weight_and_bias(name, out.shape(), norm)?;
        check_per_channel(name, out.shape(), "mean", &mean)?;
        check_per_channel(name, out.shape(), "variance", &variance)?;

        let stage = Simple::new(name, BATCH_NORM_OPERATIONS, |mut call| {
            let norm = norm_for(&call, norm)?;
            let mean = parameter_for(&call, &mean)?;
            let variance = parameter_for(&call, &variance)?;
            let input = operand(call.optional_input(0))?;
            Ok(norm.batch(call.isa(), input, mean, variance, call.output()?)?)
        });
        self.run(&stage, &mut [stage_input(input)], &mut [out.into()])
    }

    /// Normalises each of `groups` equal runs of channels in each image. With a group for each
    /// channel, it is an instance norm.
    ///
    /// # Errors
    /// As for [`batch_norm`](Self::batch_norm), or if `groups` does not divide the channels.
    pub fn group_norm<'a>(
        &self,
        input: impl Into<Operand<'a, f32>>,
        groups: usize,
        norm: &Norm<'_>,
        out: ViewMut<'_, f32>,
    ) -> Result<Plan> {
        let name = "group_norm";
        let input = input.into();
        check_input(name, &input, CHANNELS, out.shape())?;
        check_weight_and_bias(name, out.shape(), norm)?;
        let channels = out.shape()[CHANNELS];
        let divides = groups != 0 && channels.is_multiple_of(groups);
        require!(divides, name, "{channels} channels do not form {groups} equal groups");

        let group_size = (channels / groups).max(1);
        let stage = Simple::new(name, GROUP_NORM_OPERATIONS, |mut call| {
            let norm = norm_for(&call, norm)?;
            let groups_in_region = (call.region()[CHANNELS].len() / group_size).max(1);
            let input = operand(call.optional_input(0))?;
            Ok(norm.group(call.isa(), input, groups_in_region, call.output()?)?)
        });
        let stage = stage.grouped(CHANNELS, group_size).uncut(CHANNELS + 1..);
        self.run(&stage, &mut [stage_input(input)], &mut [out.into()])
    }

    fn run_softmax(&self, stage: Softmax, input: Operand<f32>, out: ViewMut<f32>) -> Result<Plan> {
        check_input(stage.name(), &input, stage.axis, out.shape())?;
        self.run(&stage, &mut [stage_input(input)], &mut [out.into()])
    }
}
