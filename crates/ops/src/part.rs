//! The part of a windowed axis that one call of a pool or a sweep computes.

use bandwise_view::Window;

use crate::error::{Result, refuse};

/// Where the views of one call lie, along one axis of the whole input and the whole output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Part {
    /// The length of the whole input.
    pub(crate) input_len: usize,
    /// The index in the whole input at which the input view starts.
    pub(crate) input_origin: usize,
    /// The index in the whole output at which the output view starts.
    pub(crate) output_origin: usize,
}

/// The lengths of one call's views along a windowed axis.
#[derive(Clone, Copy)]
pub(crate) struct ViewLengths {
    pub(crate) input: usize,
    pub(crate) output: usize,
}

impl Part {
    /// Checks that the views lie within the whole, and that the input holds all that the output
    /// needs. If no part was `requested`, the views must be the whole. Returns the part that the
    /// views hold.
    pub(crate) fn resolve(
        operation: &'static str,
        requested: Option<Self>,
        window: Window,
        lengths: ViewLengths,
    ) -> Result<Self> {
        let whole = Self { input_len: lengths.input, input_origin: 0, output_origin: 0 };
        let part = requested.unwrap_or(whole);
        let Self { input_len, input_origin, output_origin } = part;

        let output_len = window.output_len(input_len)?;
        let outputs = output_origin..output_origin.saturating_add(lengths.output);
        let outputs_fit =
            if requested.is_some() { outputs.end <= output_len } else { outputs.end == output_len };
        if !outputs_fit {
            refuse!(
                operation,
                "length {input_len} gives {output_len} outputs, but the output holds {outputs:?}"
            );
        }

        let inputs = input_origin..input_origin.saturating_add(lengths.input);
        let needed = window.input_range(outputs.clone(), input_len);
        let holds_needed =
            needed.is_empty() || (inputs.start <= needed.start && needed.end <= inputs.end);
        if inputs.end > input_len || !holds_needed {
            refuse!(
                operation,
                "outputs {outputs:?} need inputs {needed:?} of {input_len}, \
                 but the input holds {inputs:?}"
            );
        }
        Ok(part)
    }
}
