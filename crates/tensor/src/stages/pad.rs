//! Padding and cropping.

use bandwise_view::Shape;

use super::*;
use crate::AnyTensor;

#[derive(Clone, Debug)]
pub struct Pad<'a> {
    pub pad: Held<'a, bandwise_band::Pad>,
    /// A scalar of the input's type.
    pub value: AnyTensor,
}

impl Stage for Pad<'_> {
    fn name(&self) -> &'static str {
        "pad"
    }

    fn needs(&self, _: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        self.pad.input_range(axis, outputs)
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(1.0).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let from: Shape = (0..call.region().len()).map(|axis| call.input_start(0, axis)).collect();
        let to: Shape = call.region().iter().map(|range| range.start).collect();
        let inputs = [call.any_input(0)?, self.value.view().into()];
        self.pad.compute_any(call.isa(), inputs, call.any_output()?, [&from, &to])
    }
}
