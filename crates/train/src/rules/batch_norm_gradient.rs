//! The gradient of a fused batch norm. It goes over the data twice, or three times if the norm has
//! both a residual and a clamp.

use bandwise_graph::{Op, Value};
use bandwise_tensor::Tensor;

use super::batch_norm::{FusedBatchNorm, from_pixel_matrix, to_pixel_matrix};
use super::context::RuleContext;
use crate::builder::Builder;
use crate::error::Result;
use crate::stages::batch_norm::{self as stages, Clamp, SUMS_PER_CHANNEL};

/// Adds the gradients of a norm's inputs. With `dz` for `dy` taken back through the clamp, and with
/// sums over all pixels:
///
/// ```text
/// dresidual = dz
/// dbias     = sum(dz)
/// dgain     = sum(dz * (x - mean)) * inverse_std
/// dx        = (dz - offset - (x - mean) * slope) * scale
/// ```
///
/// The offset and the slope are those of [`Correction`].
pub(crate) fn fused_batch_norm(
    cx: &mut RuleContext,
    norm: &FusedBatchNorm,
    output: Value,
    output_grad: Value,
) -> Result<()> {
    let matrix_shape = cx.owned_shape(norm.input_matrix);
    let pixels = matrix_shape[0];
    let channels = matrix_shape[1];

    // The stages below take the gradient back through this clamp as they go.
    let mut clamp = norm.clamp();
    let mut gradient = to_pixel_matrix(cx, output_grad)?;
    if norm.residual.is_some() && norm.bounds.is_some() {
        // Those stages would need the residual to tell what was clamped. So the gradient is taken
        // back through the clamp here, by looking at the output.
        let output_matrix = to_pixel_matrix(cx, output)?;
        let stage = stages::clamp_gradient(clamp);
        gradient = cx.apply_stage(stage, &[gradient, output_matrix], &matrix_shape)?;
        clamp = Clamp::UNBOUNDED;
    }
    cx.add_gradient(norm.residual, |cx| from_pixel_matrix(cx, gradient, norm.input))?;

    let input = cx.saved(norm.input)?;
    let input_matrix = norm.as_matrix(cx, input)?;
    let mut inputs = vec![gradient, input_matrix, norm.statistics.mean, norm.scale, norm.bias];

    let sum_count = SUMS_PER_CHANNEL * channels;
    let parts_shape = [stages::part_count(pixels, channels), sum_count];
    let parts = cx.apply_stage(stages::partial_sums(channels, clamp), &inputs, &parts_shape)?;
    let sums = cx.sum_to(parts, &[sum_count])?;
    let bias_grad = cx.slice(sums, 0, 0..channels)?;
    let centred_sums = cx.slice(sums, 0, channels..sum_count)?;
    let gain_grad = cx.mul(centred_sums, norm.inverse_std)?;
    cx.add_gradient(norm.gain, |_| Ok(gain_grad))?;
    cx.add_gradient(norm.bias, |_| Ok(bias_grad))?;

    cx.add_gradient(norm.input, |cx| {
        let correction = if norm.uses_batch_statistics {
            Correction::for_batch_statistics(cx, norm, bias_grad, gain_grad)?
        } else {
            Correction::zero(cx, channels)?
        };
        inputs.extend([correction.offset, correction.slope]);
        let input_grad = cx.apply_stage(stages::input_gradient(clamp), &inputs, &matrix_shape)?;
        from_pixel_matrix(cx, input_grad, norm.input)
    })
}

/// The terms of `dx` that account for the effect of `x` on the statistics, for each channel.
struct Correction {
    /// The effect through the mean: `dbias / pixels`.
    offset: Value,
    /// The effect through the variance: `dgain * inverse_std / pixels`.
    slope: Value,
}

impl Correction {
    fn for_batch_statistics(
        builder: &mut Builder,
        norm: &FusedBatchNorm,
        bias_grad: Value,
        gain_grad: Value,
    ) -> Result<Self> {
        let pixels = builder.shape(norm.input_matrix)[0] as f32;
        let offset = builder.apply_scalar(Op::Div, bias_grad, pixels)?;
        let summed_slope = builder.mul(gain_grad, norm.inverse_std)?;
        let slope = builder.apply_scalar(Op::Div, summed_slope, pixels)?;
        Ok(Self { offset, slope })
    }

    /// The correction for running statistics, which do not depend on `x`.
    fn zero(builder: &mut Builder, channels: usize) -> Result<Self> {
        let zeros = builder.constant(Tensor::<f32>::zeros(&[channels])?.into());
        Ok(Self { offset: zeros, slope: zeros })
    }
}
