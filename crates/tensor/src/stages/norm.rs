//! Softmax and layer norm. Without their first input, they work in place.

use bandwise_ops::{self as ops, Norm, Operand};
use bandwise_view::View;

use super::*;

#[derive(Clone, Copy, Debug)]
pub struct Softmax {
    pub axis: usize,
    pub log: bool,
}

impl Stage for Softmax {
    fn name(&self) -> &'static str {
        if self.log { "log_softmax" } else { "softmax" }
    }

    fn needs(&self, _: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if axis == self.axis { WHOLE_AXIS } else { outputs }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        (axis != self.axis).then_some(1)
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(3.0).activations(1.0).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let kernel = if self.log { ops::log_softmax } else { ops::softmax };
        Ok(kernel(call.isa(), operand(call.optional_input(0))?, self.axis, call.output()?)?)
    }
}

/// Its inputs are `x`, and then the parameters that it says it has, which broadcast to `x`.
#[derive(Clone, Debug)]
pub struct LayerNorm {
    /// Either the last axes, or a single one.
    pub axes: Range<usize>,
    pub epsilon: f32,
    pub scale: bool,
    pub bias: bool,
}

impl Stage for LayerNorm {
    fn name(&self) -> &'static str {
        "layer_norm"
    }

    fn needs(&self, _: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if self.axes.contains(&axis) { WHOLE_AXIS } else { outputs }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        (!self.axes.contains(&axis)).then_some(1)
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(5.0).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let output = call.output()?;
        // The kernel works on the last axes.
        let (axis, last) = (self.axes.end - 1, output.rank() - 1);
        let transposed = |input| -> Result<View<'_, f32>, Error> {
            let view = call.input(input)?;
            if axis == last {
                return Ok(view);
            }
            Ok(view.stretch(output.shape())?.transpose(axis, last)?)
        };
        let mut norm = Norm::new().epsilon(self.epsilon);
        if self.scale {
            norm = norm.weight(transposed(1)?);
        }
        if self.bias {
            norm = norm.bias(transposed(1 + usize::from(self.scale))?);
        }
        let input = call
            .optional_input(0)
            .map_or(Ok(Operand::Output), |_| transposed(0).map(Operand::View))?;
        let first = last + 1 - self.axes.len();
        Ok(norm.layer(call.isa(), input, first, output.transpose(axis, last)?)?)
    }
}
