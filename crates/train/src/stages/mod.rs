//! The stages that only gradients need. Their operands have the channels last.

mod activation;
pub(crate) mod batch_norm;
mod pass;
mod pool;
mod runs;

// What every stage's file takes with `use super::*`.
use std::ops::Range;

use bandwise_band::{Call, Error, Load, Operands, Stage, WHOLE_AXIS};
use bandwise_conv::WeightGradient;
use bandwise_simd::{F32x16, Kernel, LANES, Simd, Vector};
use bandwise_tensor::stages::Simple;

pub(crate) use self::activation::activation_gradient;
pub(crate) use self::pool::{max_pool_gradient, weighted_sums};
use self::runs::{Runs, RunsMut};

/// Runs `$body` with `$lanes` as each vector's range of `0..$len`. It is written out twice, so that
/// whole vectors need no masks.
macro_rules! for_lanes {
    ($lanes:ident in $len:expr => $body:block) => {{
        let (len, whole) = ($len, $len / LANES * LANES);
        for first in (0..whole).step_by(LANES) {
            let $lanes = || first..first + LANES;
            $body
        }
        if whole < len {
            let $lanes = || whole..len;
            $body
        }
    }};
}
use for_lanes;

/// The partial sums of a convolution's weight gradient, from its input and its result's gradient.
pub(crate) struct WeightSums(pub(crate) WeightGradient);

impl Stage for WeightSums {
    fn name(&self) -> &'static str {
        "WeightGradient"
    }

    fn needs(&self, _: usize, _: usize, _: Range<usize>) -> Range<usize> {
        WHOLE_AXIS
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        let [inputs, outputs] = self.0.channel_steps();
        [Some(1), None, Some(inputs), Some(outputs)][axis]
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().multiply_adds(size[0] as f64 * self.0.effort([size[2], size[3]]))
    }

    fn scratch_bytes(&self, _: &[usize], _: Operands) -> usize {
        self.0.scratch_len() * size_of::<f32>()
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let (batches, origin) = (
            [&call.input(0)?, &call.input(1)?],
            [0, 1, 2, 3].map(|axis| call.region()[axis].start),
        );
        self.0
            .compute(call.isa(), batches, origin, call.output()?, call.scratch())
            .map_err(|error| Error::invalid(self.name(), error))
    }
}
