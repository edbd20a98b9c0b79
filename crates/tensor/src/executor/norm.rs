//! Softmax and the norms.

use bandwise_band::{Call, Stage};
use bandwise_ops::{Norm, Operand};
use bandwise_view::{View, ViewMut};

use super::elementwise::check_broadcast;
use super::*;
use crate::Result;
use crate::stages::{LayerNorm, Simple, Softmax, operand};

/// Checks that `input` has the shape of `out`, and that it has `axis`.
fn check(name: &'static str, input: &Operand<'_, f32>, axis: usize, out: &[usize]) -> Result<()> {
    if let Operand::View(input) = input {
        check_output(name, out, input.shape())?;
    }
    require!(axis < out.len(), name, "shape {out:?} has no axis {axis}");
    Ok(())
}

/// Checks the weight, the bias, and then the mean and the variance if they are given.
fn check_channels(
    name: &'static str,
    shape: &[usize],
    norm: &Norm<'_>,
    statistics: &[&View<'_, f32>],
) -> Result<()> {
    let views = norm.parameters().into_iter().chain(statistics.iter().copied());
    for (view, role) in views.zip(["weight", "bias", "mean", "variance"]) {
        let (channels, given) = (shape[1], view.shape());
        require!(
            given.is_empty() || given == [channels],
            name,
            "input {shape:?} has {channels} channels, but the {role} is {given:?}"
        );
    }
    Ok(())
}

/// What a vector with a value for each channel, or a scalar, has for the channels of a call.
fn part<'a>(view: &View<'a, f32>, call: &Call<'_>) -> Result<View<'a, f32>, bandwise_view::Error> {
    let view = view.clone();
    if view.rank() == 0 { Ok(view) } else { view.narrow(0, call.region()[1].clone()) }
}

fn with_parts<'a>(norm: &Norm<'a>, call: &Call<'_>) -> Result<Norm<'a>, bandwise_view::Error> {
    let [weight, bias] = norm.parameters();
    Ok(norm.clone().weight(part(weight, call)?).bias(part(bias, call)?))
}

/// In all of these, `out` has the shape of `input`, and [`Operand::Output`] makes the operation
/// work in place. [`bandwise_ops::softmax`] and [`Norm`] give the details.
impl Executor {
    /// `e^x / Σ e^x` along `axis`.
    ///
    /// # Errors
    /// If there is no such axis, or the shapes differ.
    pub fn softmax<'a>(
        &self,
        input: impl Into<Operand<'a, f32>>,
        axis: usize,
        out: ViewMut<'_, f32>,
    ) -> Result<Plan> {
        self.softmax_of(Softmax { axis, log: false }, input.into(), out)
    }

    /// The logarithm of [`softmax`](Self::softmax).
    ///
    /// # Errors
    /// If there is no such axis, or the shapes differ.
    pub fn log_softmax<'a>(
        &self,
        input: impl Into<Operand<'a, f32>>,
        axis: usize,
        out: ViewMut<'_, f32>,
    ) -> Result<Plan> {
        self.softmax_of(Softmax { axis, log: true }, input.into(), out)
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
        let (name, input) = ("layer_norm", input.into());
        check(name, &input, first_axis, out.shape())?;
        for parameter in norm.parameters() {
            check_broadcast(name, parameter.shape(), out.shape())?;
        }
        let (axes, [weight, bias]) = (first_axis..out.rank(), norm.parameters());
        let stage = LayerNorm { axes, epsilon: norm.epsilon_value(), scale: true, bias: true };
        self.run(&stage, &mut [erased(input), erased(weight), erased(bias)], &mut [out.into()])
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
        let (name, input) = ("batch_norm", input.into());
        check(name, &input, 1, out.shape())?;
        check_channels(name, out.shape(), norm, &[&mean, &variance])?;
        let stage = Simple::new(name, 2.0, |mut call| {
            let (mean, variance) = (part(&mean, &call)?, part(&variance, &call)?);
            let input = operand(call.optional_input(0))?;
            Ok(with_parts(norm, &call)?.batch(call.isa(), input, mean, variance, call.output()?)?)
        });
        self.run(&stage, &mut [erased(input)], &mut [out.into()])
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
        let (name, input) = ("group_norm", input.into());
        check(name, &input, 1, out.shape())?;
        check_channels(name, out.shape(), norm, &[])?;
        let channels = out.shape()[1];
        let divides = groups != 0 && channels.is_multiple_of(groups);
        require!(divides, name, "{channels} channels do not form {groups} equal groups");
        let size = (channels / groups).max(1);
        let stage = Simple::new(name, 5.0, |mut call| {
            let groups = (call.region()[1].len() / size).max(1);
            let input = operand(call.optional_input(0))?;
            Ok(with_parts(norm, &call)?.group(call.isa(), input, groups, call.output()?)?)
        });
        let stage = stage.grouped(1, size).uncut(2..out.rank());
        self.run(&stage, &mut [erased(input)], &mut [out.into()])
    }

    fn softmax_of(&self, stage: Softmax, input: Operand<f32>, out: ViewMut<f32>) -> Result<Plan> {
        check(stage.name(), &input, stage.axis, out.shape())?;
        self.run(&stage, &mut [erased(input)], &mut [out.into()])
    }
}
