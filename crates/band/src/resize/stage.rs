//! A resize as a stage.

use std::ops::Range;

use bandwise_storage::with_element_type;

use super::{NAME, Resize};
use crate::{Call, Error, Load, Origins, Stage};

impl Stage for Resize {
    fn name(&self) -> &'static str {
        NAME
    }

    fn needs(&self, _: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        match axis {
            2 => self.input_rows(outputs),
            3 => self.input_columns(outputs),
            _ => outputs,
        }
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(2.0).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let (origins, output) = (Origins::of(&call), call.any_output()?);
        with_element_type!(output.element_type(), T => {
            self.compute::<T>(call.isa(), call.input(0)?, output.typed()?, origins)
        })
    }
}
