//! Batch norm, fused with the sum and the clamp that may follow it.
//!
//! The forward pass goes over the data twice: once for the statistics, and once for the result. The
//! backward pass is in [`batch_norm_gradient`](super::batch_norm_gradient).

use std::collections::HashMap;

use bandwise_graph::{Op, Value};

use crate::builder::Builder;
use crate::error::{Result, require};
use crate::node::CHANNEL_AXIS;
use crate::stages::batch_norm::{self as stages, Clamp, MOMENTS_PER_CHANNEL};

/// The mean and the variance of each channel.
#[derive(Clone, Copy)]
pub(crate) struct Statistics {
    pub(crate) mean: Value,
    pub(crate) variance: Value,
}

/// The layer `y = clamp((x - mean) * scale + bias + residual)`, where `scale = gain * inverse_std`.
pub(crate) struct FusedBatchNorm {
    /// The name of the node that the norm stands for.
    name: String,
    pub(crate) input: Value,
    pub(crate) residual: Option<Value>,
    /// The minimum and the maximum of the clamp.
    pub(crate) bounds: Option<(f32, f32)>,
    /// The statistics by which the input is normalised.
    pub(crate) statistics: Statistics,
    /// Whether the statistics are the batch's own, and so depend on the input.
    pub(super) uses_batch_statistics: bool,
    /// The input, as a matrix of `[pixels, channels]`.
    pub(super) input_matrix: Value,
    pub(super) gain: Value,
    pub(super) bias: Value,
    /// `1 / √(variance + epsilon)`.
    pub(super) inverse_std: Value,
    pub(super) scale: Value,
}

impl FusedBatchNorm {
    /// Adds the nodes for a norm's statistics and scale. The result is left to
    /// [`forward`](Self::forward), so that a residual and a clamp can join first.
    ///
    /// `inputs` are the input, the gain, the bias, the running mean and the running variance. With a
    /// `momentum`, the norm uses the batch's statistics, and notes in `averages` what each running
    /// average becomes.
    pub(crate) fn new(
        builder: &mut Builder,
        inputs: &[Value],
        epsilon: f32,
        momentum: Option<f32>,
        averages: &mut HashMap<Value, Value>,
    ) -> Result<Self> {
        let &[input, gain, bias, mean, variance] = inputs else {
            unreachable!("the graph checked that a batch norm has five inputs");
        };
        let running = Statistics { mean, variance };
        let name = builder.node_name.clone();
        let shape = builder.owned_shape(input);
        let weights = [gain, bias, mean, variance];
        let weights_fit = shape.len() > CHANNEL_AXIS
            && weights.iter().all(|&weight| builder.shape(weight) == [shape[CHANNEL_AXIS]]);
        require!(
            weights_fit,
            Invalid,
            "node {name:?}: its input {shape:?} must have a channel for each of its weights"
        );
        require!(
            builder.element_count(input) > 0,
            Data,
            "node {name:?}: its input {shape:?} is empty"
        );

        let input_matrix = to_pixel_matrix(builder, input)?;
        let statistics = if let Some(momentum) = momentum {
            let pixels = builder.shape(input_matrix)[0];
            require!(
                pixels > 1,
                Data,
                "node {name:?} needs more than one value of each channel in a batch, but has {shape:?}"
            );
            let batch = batch_statistics(builder, input_matrix)?;
            update_running_averages(builder, averages, running, batch, momentum, pixels)?;
            batch
        } else {
            running
        };

        let inverse_std = inverse_std(builder, statistics.variance, epsilon)?;
        let scale = builder.mul(gain, inverse_std)?;
        Ok(Self {
            name,
            input,
            residual: None,
            bounds: None,
            statistics,
            uses_batch_statistics: momentum.is_some(),
            input_matrix,
            gain,
            bias,
            inverse_std,
            scale,
        })
    }

    /// Adds the nodes for the norm's result, under the norm's name. `input` is the norm's own, or a
    /// recomputed copy of it.
    pub(crate) fn forward(&self, builder: &mut Builder, input: Value) -> Result<Value> {
        let callers_name = std::mem::replace(&mut builder.node_name, self.name.clone());

        let input_matrix = self.as_matrix(builder, input)?;
        let mut inputs = vec![input_matrix, self.statistics.mean, self.scale, self.bias];
        if let Some(residual) = self.residual {
            inputs.push(to_pixel_matrix(builder, residual)?);
        }
        let shape = builder.owned_shape(input_matrix);
        let output_matrix =
            builder.apply_stage(stages::normalize(self.clamp()), &inputs, &shape)?;
        let output = from_pixel_matrix(builder, output_matrix, self.input)?;

        builder.node_name = callers_name;
        Ok(output)
    }

    pub(super) fn clamp(&self) -> Clamp {
        match self.bounds {
            Some((min, max)) => Clamp { min, max },
            None => Clamp::UNBOUNDED,
        }
    }

    /// The norm's input, or a recomputed copy of it, as a matrix of `[pixels, channels]`.
    pub(super) fn as_matrix(&self, builder: &mut Builder, input: Value) -> Result<Value> {
        if input == self.input { Ok(self.input_matrix) } else { to_pixel_matrix(builder, input) }
    }
}

/// The mean and the biased variance of each column of a matrix of `[pixels, channels]`.
fn batch_statistics(builder: &mut Builder, matrix: Value) -> Result<Statistics> {
    let pixels = builder.shape(matrix)[0];
    let channels = builder.shape(matrix)[1];
    let parts_shape = [stages::part_count(pixels, channels), MOMENTS_PER_CHANNEL * channels];
    let parts = builder.apply_stage(stages::partial_moments(channels), &[matrix], &parts_shape)?;
    let [mean, variance] =
        builder.add_stage(stages::merged_moments(pixels), &[parts], &[channels])?;
    Ok(Statistics { mean, variance })
}

/// Notes in `averages` that each running average becomes `running * (1 - momentum) + batch * momentum`.
fn update_running_averages(
    builder: &mut Builder,
    averages: &mut HashMap<Value, Value>,
    running: Statistics,
    batch: Statistics,
    momentum: f32,
    pixels: usize,
) -> Result<()> {
    let mut update = |average: Value, observed: Value, observed_weight: f32| -> Result<()> {
        // A layer that runs more than once in a step goes on from its latest average.
        let latest = averages.get(&average).copied().unwrap_or(average);
        let old_share = builder.apply_scalar(Op::Mul, latest, 1.0 - momentum)?;
        let new_share = builder.apply_scalar(Op::Mul, observed, observed_weight)?;
        averages.insert(average, builder.add(old_share, new_share)?);
        Ok(())
    };

    // The running variance is unbiased, as PyTorch's is.
    let bessel_correction = pixels as f32 / (pixels - 1) as f32;
    update(running.mean, batch.mean, momentum)?;
    update(running.variance, batch.variance, momentum * bessel_correction)
}

/// Computes `1 / √(variance + epsilon)`.
pub(super) fn inverse_std(builder: &mut Builder, variance: Value, epsilon: f32) -> Result<Value> {
    let padded_variance = builder.apply_scalar(Op::Add, variance, epsilon)?;
    let deviation = builder.apply(Op::Sqrt, &[padded_variance])?;
    builder.apply(Op::Reciprocal, &[deviation])
}

/// Turns `[batch, channels, ..]` into a matrix of `[pixels, channels]`.
pub(super) fn to_pixel_matrix(builder: &mut Builder, tensor: Value) -> Result<Value> {
    let channels = builder.shape(tensor)[CHANNEL_AXIS];
    let pixels = builder.element_count(tensor) / channels;
    let channels_last = builder.channels_last(tensor)?;
    builder.reshape(channels_last, &[pixels, channels])
}

/// Turns a matrix of `[pixels, channels]` back into a tensor with the shape of `original`.
pub(super) fn from_pixel_matrix(
    builder: &mut Builder,
    matrix: Value,
    original: Value,
) -> Result<Value> {
    let mut channels_last_shape = builder.owned_shape(original);
    let channels = channels_last_shape.remove(CHANNEL_AXIS);
    channels_last_shape.push(channels);
    let channels_last = builder.reshape(matrix, &channels_last_shape)?;
    builder.channels_first(channels_last)
}
