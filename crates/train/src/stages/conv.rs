//! The stage for the gradient of a convolution's weights.

use std::ops::Range;
use std::sync::Arc;

use bandwise_band::{Call, Error, Load, Operands, Stage, WHOLE_AXIS};
use bandwise_conv::WeightGradient;

// The axes of the stage's output. Axis 1 holds the filter's taps, and is never cut.
const PARTS: usize = 0;
const INPUT_CHANNELS: usize = 2;
const OUTPUT_CHANNELS: usize = 3;

/// The stage that computes a weight gradient in parts, which a later step adds up.
///
/// Its inputs are the convolution's input and the gradient of its output, both with the channels
/// last. Its output is `[parts, taps, input channels / groups, output channels]`.
pub(crate) fn weight_gradient(kernel: WeightGradient) -> Arc<dyn Stage> {
    Arc::new(WeightGradientStage { kernel })
}

struct WeightGradientStage {
    kernel: WeightGradient,
}

impl Stage for WeightGradientStage {
    fn name(&self) -> &'static str {
        "WeightGradient"
    }

    fn needs(&self, _input: usize, _axis: usize, _outputs: Range<usize>) -> Range<usize> {
        WHOLE_AXIS
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        match axis {
            PARTS => Some(1),
            INPUT_CHANNELS => Some(self.kernel.input_channel_step()),
            OUTPUT_CHANNELS => Some(self.kernel.output_channel_step()),
            _ => None,
        }
    }

    fn load(&self, size: &[usize]) -> Load {
        let cost_per_part = self.kernel.cost(size[INPUT_CHANNELS], size[OUTPUT_CHANNELS]);
        Load::new().multiply_adds(size[PARTS] as f64 * cost_per_part)
    }

    fn scratch_bytes(&self, _size: &[usize], _operands: Operands) -> usize {
        self.kernel.scratch_len() * size_of::<f32>()
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let input = call.input(0)?;
        let output_grad = call.input(1)?;
        let origin = std::array::from_fn(|axis| call.region()[axis].start);
        let sums = call.output()?;
        self.kernel
            .compute(call.isa(), &input, &output_grad, origin, sums, call.scratch())
            .map_err(|error| Error::invalid(self.name(), error))
    }
}
