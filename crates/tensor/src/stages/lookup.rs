//! A function of int8 values, as a table.

use std::ops::Range;

use bandwise_band::{Call, Error, Load, Stage};
use bandwise_ops::quantization::look_up;

/// About how many simple operations it takes to look up one element.
const OPERATIONS_PER_ELEMENT: f64 = 2.0;

/// Any function from int8 to int8, as a table that is indexed by the bits of each input element.
#[derive(Clone, Debug)]
pub struct Lookup(pub [u8; 256]);

impl Stage for Lookup {
    fn name(&self) -> &'static str {
        "look_up"
    }

    fn needs(&self, _input: usize, _axis: usize, outputs: Range<usize>) -> Range<usize> {
        outputs
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(OPERATIONS_PER_ELEMENT).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        Ok(look_up(call.isa(), call.any_input(0)?, &self.0, call.any_output()?)?)
    }
}
