//! Batch norm, with the sum and the clamp after it: two passes forward, and two or three back.

use std::collections::HashMap;

use super::norm::inverse_deviation;
use super::*;
use crate::error::require;
use crate::stages::batch_norm::{self as stages, UNBOUNDED};

/// `clamp((x - mean) * scale + bias + residual)`, where `scale = gain * inverse`.
pub(crate) struct Norm {
    pub(crate) name: String,
    pub(crate) x: Value,
    pub(crate) residual: Option<Value>,
    pub(crate) bounds: Option<(f32, f32)>,
    /// `x` as `[pixels, channels]`.
    pub(crate) rows: Value,
    pub(crate) gain: Value,
    pub(crate) bias: Value,
    pub(crate) mean: Value,
    pub(crate) inverse: Value,
    pub(crate) scale: Value,
    /// Whether the mean and the variance are the batch's own.
    pub(crate) of_batch: bool,
}

fn as_rows(b: &mut Builder, x: Value) -> Result<Value> {
    let channels = b.shape(x)[1];
    let shape = [b.len(x) / channels, channels];
    b.move_axis(x, 1, -1).and_then(|it| b.reshape(it, &shape))
}

/// Rows in the shape of `like`.
fn from_rows(b: &mut Builder, rows: Value, like: Value) -> Result<Value> {
    let mut shape = b.size(like);
    shape[1..].rotate_left(1);
    b.reshape(rows, &shape).and_then(|it| b.move_axis(it, -1, 1))
}

impl Norm {
    /// Also gives the mean and the variance. With a momentum they are the batch's, and what the
    /// running averages become is noted in `averages`.
    pub(crate) fn new(
        b: &mut Builder,
        inputs: &[Value],
        epsilon: f32,
        momentum: Option<f32>,
        averages: &mut HashMap<Value, Value>,
    ) -> Result<(Self, [Value; 2])> {
        let (x, name, shape) = (inputs[0], b.name.clone(), b.size(inputs[0]));
        let fits = shape.len() >= 2
            && b.len(x) > 0
            && inputs[1..].iter().all(|&it| b.shape(it) == &shape[1..2]);
        require!(
            fits,
            Invalid,
            "node {name:?}: its input {shape:?} must have a channel for each of its weights"
        );
        let (rows, [gain, bias]) = (as_rows(b, x)?, [inputs[1], inputs[2]]);
        let (pixels, mut statistics) = (b.shape(rows)[0], [inputs[3], inputs[4]]);
        if let Some(momentum) = momentum {
            require!(
                pixels > 1,
                Data,
                "node {name:?} needs more than one value of each channel in a batch, but has {shape:?}"
            );
            let [parts] = b.stage(
                stages::partial_moments(shape[1]),
                &[rows],
                &[stages::parts(pixels, shape[1]), 3 * shape[1]],
            )?;
            let own: [Value; 2] =
                b.stage(stages::merged_moments(pixels), &[parts], &shape[1..2])?;
            // PyTorch's running variance is unbiased.
            for (at, correction) in
                [1.0, pixels as f32 / (pixels - 1) as f32].into_iter().enumerate()
            {
                let old = b.by(
                    Op::Mul,
                    *averages.get(&statistics[at]).unwrap_or(&statistics[at]),
                    1.0 - momentum,
                )?;
                let new = b.by(Op::Mul, own[at], momentum * correction)?;
                averages.insert(statistics[at], b.add(old, new)?);
            }
            statistics = own;
        }
        let (mean, inverse) = (statistics[0], inverse_deviation(b, statistics[1], epsilon)?);
        let (scale, of_batch) = (b.mul(gain, inverse)?, momentum.is_some());
        Ok((
            Self {
                name,
                x,
                residual: None,
                bounds: None,
                rows,
                gain,
                bias,
                mean,
                inverse,
                scale,
                of_batch,
            },
            statistics,
        ))
    }

    /// `x` is its own, or the same computed again.
    pub(crate) fn result(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let (reader, shape) =
            (std::mem::replace(&mut b.name, self.name.clone()), b.size(self.rows));
        let mut inputs = vec![self.rows_of(b, x)?, self.mean, self.scale, self.bias];
        inputs.extend(self.residual.map(|it| as_rows(b, it)).transpose()?);
        let [rows] =
            b.stage(stages::normalize(self.bounds.unwrap_or(UNBOUNDED)), &inputs, &shape)?;
        let result = from_rows(b, rows, self.x);
        b.name = reader;
        result
    }

    fn rows_of(&self, b: &mut Builder, x: Value) -> Result<Value> {
        if x == self.x { Ok(self.rows) } else { as_rows(b, x) }
    }

    pub(crate) fn backward(&self, b: &mut Backward, result: Value, g: Value) -> Result<()> {
        let (mut g, mut bounds, shape) = (as_rows(b, g)?, self.bounds, b.size(self.rows));
        let [pixels, channels] = [shape[0], shape[1]];
        if self.residual.is_some() {
            // The other stages would need the residual to tell what was clamped.
            if let Some(bounds) = bounds.take() {
                let result = as_rows(b, result)?;
                [g] = b.stage(stages::gate(bounds), &[g, result], &shape)?;
            }
            b.give(self.residual, |b| from_rows(b, g, self.x))?;
        }
        let rows = b.saved(self.x).and_then(|x| self.rows_of(b, x))?;
        let (bounds, inputs) =
            (bounds.unwrap_or(UNBOUNDED), [g, rows, self.mean, self.scale, self.bias]);
        let [parts] = b.stage(
            stages::partial_sums(channels, bounds),
            &inputs,
            &[stages::parts(pixels, channels), 2 * channels],
        )?;
        let sums = b.sum_to(parts, &[2 * channels])?;
        let (of_bias, centred) =
            (b.slice(sums, 0, 0..channels, 1)?, b.slice(sums, 0, channels..2 * channels, 1)?);
        let of_gain = b.mul(centred, self.inverse)?;
        b.give(self.gain, |_| Ok(of_gain))?;
        b.give(self.bias, |_| Ok(of_bias))?;
        b.give(self.x, |b| {
            let terms = match self.of_batch {
                true => [
                    b.by(Op::Div, of_bias, pixels as f32)?,
                    b.mul(of_gain, self.inverse).and_then(|it| b.by(Op::Div, it, pixels as f32))?,
                ],
                false => {
                    [b.constant(bandwise_tensor::Tensor::<f32>::zeros(&[channels])?.into()); 2]
                }
            };
            let [rows] =
                b.stage(stages::input_gradient(bounds), &[&inputs[..], &terms].concat(), &shape)?;
            from_rows(b, rows, self.x)
        })
    }
}
