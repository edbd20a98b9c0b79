//! Softmax and layer norm.

use std::ops::Range;

use bandwise_band::{Call, Error, Load, Stage, WHOLE_AXIS};
use bandwise_ops::{self as ops, Norm, Operand};
use bandwise_view::View;

use super::elementwise::operand;

/// About how many simple operations a softmax takes for each element, besides the exponential.
const SOFTMAX_OPERATIONS: f64 = 3.0;

/// About how many simple operations a layer norm takes for each element.
const LAYER_NORM_OPERATIONS: f64 = 5.0;

/// The softmax of one `f32` input. If the input is left out, the stage works in place.
#[derive(Clone, Copy, Debug)]
pub struct Softmax {
    /// The axis along which the results sum to one.
    pub axis: usize,
    /// Whether the stage gives the logarithm of the softmax.
    pub log: bool,
}

impl Stage for Softmax {
    fn name(&self) -> &'static str {
        if self.log { "log_softmax" } else { "softmax" }
    }

    fn needs(&self, _input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if axis == self.axis { WHOLE_AXIS } else { outputs }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        (axis != self.axis).then_some(1)
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(SOFTMAX_OPERATIONS).activations(1.0).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let kernel = if self.log { ops::log_softmax } else { ops::softmax };
        let input = operand(call.optional_input(0))?;
        Ok(kernel(call.isa(), input, self.axis, call.output()?)?)
    }
}

/// A layer norm of `f32` elements.
///
/// Its inputs are the values, and then the scale and the bias if it has them, which broadcast to
/// the values. If the values are left out, the stage works in place.
#[derive(Clone, Debug)]
pub struct LayerNorm {
    /// The axes that are normalised: either the last few, or a single one.
    pub axes: Range<usize>,
    /// Whether the mean is subtracted first. A layer norm that subtracts none is an RMS norm.
    pub is_centred: bool,
    /// What is added to the variance.
    pub epsilon: f32,
    /// Whether an input scales the normalised values.
    pub scale: bool,
    /// Whether an input is added to the scaled values.
    pub bias: bool,
}

impl Stage for LayerNorm {
    fn name(&self) -> &'static str {
        "layer_norm"
    }

    fn needs(&self, _input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if self.axes.contains(&axis) { WHOLE_AXIS } else { outputs }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        (!self.axes.contains(&axis)).then_some(1)
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(LAYER_NORM_OPERATIONS).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let output = call.output()?;

        // The kernel works on the last axes, so a single axis elsewhere changes places with the
        // last.
        let normalised_axis = self.axes.end - 1;
        let last_axis = output.rank() - 1;
        let transposed_input = |input| -> Result<View<'_, f32>, Error> {
            let view = call.input(input)?;
            if normalised_axis == last_axis {
                return Ok(view);
            }
            Ok(view.stretch(output.shape())?.transpose(normalised_axis, last_axis)?)
        };

        let mut norm = Norm::new().epsilon(self.epsilon);
        let mut next_input = 1;
        if self.scale {
            norm = norm.weight(transposed_input(next_input)?);
            next_input += 1;
        }
        if self.bias {
            norm = norm.bias(transposed_input(next_input)?);
        }
        let is_in_place = call.optional_input(0).is_none();
        let values =
            if is_in_place { Operand::Output } else { Operand::View(transposed_input(0)?) };

        let first_axis = output.rank() - self.axes.len();
        let output = output.transpose(normalised_axis, last_axis)?;
        if self.is_centred {
            Ok(norm.layer(call.isa(), values, first_axis, output)?)
        } else {
            Ok(norm.root_mean_square(call.isa(), values, first_axis, output)?)
        }
    }
}
