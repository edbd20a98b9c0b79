//! Softmax and the norms.

use std::ops::Range;

use bandwise_ops::{self as ops, Norm, Operand};
use bandwise_plan::{Load, Plan, Stream};
use bandwise_view::{View, ViewMut};

use super::elementwise::check_broadcast;
use super::tile::Tile;
use super::{Executor, check_output};
use crate::Error;
use crate::error::require;

/// Reads and writes each element, with `operations` between.
fn passing(operations: f64) -> Load {
    Load::new().bytes(2.0 * size_of::<f32>() as f64).operations(operations)
}

/// Checks that `input` has the shape of `out`, and that it has `axis`.
fn check(
    name: &'static str,
    input: &Operand<'_, f32>,
    axis: usize,
    out: &[usize],
) -> Result<(), Error> {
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
) -> Result<(), Error> {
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

fn channels_of(tile: &Tile<'_>, out: &ViewMut<'_, f32>) -> Range<usize> {
    tile.start(1)..tile.start(1) + out.shape()[1]
}

fn narrowed<'a>(view: &View<'a, f32>, channels: Range<usize>) -> Result<View<'a, f32>, Error> {
    Ok(if view.rank() == 0 { view.clone() } else { view.clone().narrow(0, channels)? })
}

/// `norm` with a part of each of its parameters.
fn with_parts<'a>(
    norm: &Norm<'a>,
    part: impl Fn(&View<'a, f32>) -> Result<View<'a, f32>, Error>,
) -> Result<Norm<'a>, Error> {
    let [weight, bias] = norm.parameters();
    Ok(norm.clone().weight(part(weight)?).bias(part(bias)?))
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
    ) -> Result<Plan, Error> {
        self.softmax_of(false, input.into(), axis, out)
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
    ) -> Result<Plan, Error> {
        self.softmax_of(true, input.into(), axis, out)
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
    ) -> Result<Plan, Error> {
        self.layer_norm_of(input.into(), first_axis, norm, out)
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
    ) -> Result<Plan, Error> {
        self.batch_norm_of(input.into(), [&mean, &variance], norm, out)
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
    ) -> Result<Plan, Error> {
        self.group_norm_of(input.into(), groups, norm, out)
    }

    fn softmax_of(
        &self,
        logarithm: bool,
        input: Operand<'_, f32>,
        axis: usize,
        out: ViewMut<'_, f32>,
    ) -> Result<Plan, Error> {
        let name = if logarithm { "log_softmax" } else { "softmax" };
        check(name, &input, axis, out.shape())?;
        let work = Stream::new(name, out.shape(), out.strides(), passing(3.0).activations(1.0));
        Tile::walk(self.plan_stream(&work.whole_axis(axis)), out, &|tile, out| {
            let kernel = if logarithm { ops::log_softmax } else { ops::softmax };
            Ok(kernel(self.isa(), tile.of_operand(&input)?, axis, out)?)
        })
    }

    fn layer_norm_of(
        &self,
        input: Operand<'_, f32>,
        first_axis: usize,
        norm: &Norm<'_>,
        out: ViewMut<'_, f32>,
    ) -> Result<Plan, Error> {
        let name = "layer_norm";
        check(name, &input, first_axis, out.shape())?;
        for parameter in norm.parameters() {
            check_broadcast(name, parameter.shape(), out.shape())?;
        }
        let work = Stream::new(name, out.shape(), out.strides(), passing(5.0));
        let work = (first_axis..out.rank()).fold(work, Stream::whole_axis);
        Tile::walk(self.plan_stream(&work), out, &|tile, out| {
            let norm = with_parts(norm, |parameter| tile.of(parameter))?;
            Ok(norm.layer(self.isa(), tile.of_operand(&input)?, first_axis, out)?)
        })
    }

    fn batch_norm_of(
        &self,
        input: Operand<'_, f32>,
        [mean, variance]: [&View<'_, f32>; 2],
        norm: &Norm<'_>,
        out: ViewMut<'_, f32>,
    ) -> Result<Plan, Error> {
        let name = "batch_norm";
        check(name, &input, 1, out.shape())?;
        check_channels(name, out.shape(), norm, &[mean, variance])?;
        let work = Stream::new(name, out.shape(), out.strides(), passing(2.0));
        Tile::walk(self.plan_stream(&work), out, &|tile, out| {
            let channels = channels_of(tile, &out);
            let norm = with_parts(norm, |parameter| narrowed(parameter, channels.clone()))?;
            let (mean, variance) =
                (narrowed(mean, channels.clone())?, narrowed(variance, channels)?);
            Ok(norm.batch(self.isa(), tile.of_operand(&input)?, mean, variance, out)?)
        })
    }

    fn group_norm_of(
        &self,
        input: Operand<'_, f32>,
        groups: usize,
        norm: &Norm<'_>,
        out: ViewMut<'_, f32>,
    ) -> Result<Plan, Error> {
        let name = "group_norm";
        check(name, &input, 1, out.shape())?;
        check_channels(name, out.shape(), norm, &[])?;
        let channels = out.shape()[1];
        require!(
            groups != 0 && channels.is_multiple_of(groups),
            name,
            "{channels} channels do not form {groups} equal groups"
        );
        let size = (channels / groups).max(1);
        let work = Stream::new(name, out.shape(), out.strides(), passing(5.0)).grouped(1, size);
        let work = (2..out.rank()).fold(work, Stream::whole_axis);
        Tile::walk(self.plan_stream(&work), out, &|tile, out| {
            let channels = channels_of(tile, &out);
            let norm = with_parts(norm, |parameter| narrowed(parameter, channels.clone()))?;
            let groups = (channels.len() / size).max(1);
            Ok(norm.group(self.isa(), tile.of_operand(&input)?, groups, out)?)
        })
    }
}
