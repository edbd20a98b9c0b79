//! Checks of arguments that several kernels share.

use bandwise_storage::ElementType;
use bandwise_view::View;

use crate::error::{Result, refuse};

/// The product of some lengths. It saturates, so that an absurd size fails a check and never wraps.
#[inline]
pub(crate) fn product(lengths: &[usize]) -> usize {
    lengths.iter().fold(1, |product, &len| product.saturating_mul(len))
}

/// Checks that `shape` has `axis`.
pub(crate) fn check_axis(operation: &'static str, shape: &[usize], axis: usize) -> Result<()> {
    if axis >= shape.len() {
        refuse!(operation, "shape {shape:?} has no axis {axis}");
    }
    Ok(())
}

/// Checks that an input and an output differ in shape only along `axes`.
pub(crate) fn check_other_axes(
    operation: &'static str,
    input: &[usize],
    output: &[usize],
    axes: &[usize],
) -> Result<()> {
    let differs = |axis: usize| !axes.contains(&axis) && input[axis] != output[axis];
    if input.len() != output.len() || (0..input.len()).any(differs) {
        refuse!(
            operation,
            "input {input:?} and output {output:?} may differ only along axes {axes:?}"
        );
    }
    Ok(())
}

/// Checks the shape of the operand called `name`.
pub(crate) fn check_shape(
    operation: &'static str,
    name: &str,
    given: &[usize],
    expected: &[usize],
) -> Result<()> {
    if given != expected {
        refuse!(operation, "the {name} must have shape {expected:?}, not {given:?}");
    }
    Ok(())
}

/// Checks the element type of the operand called `name`.
#[inline]
pub(crate) fn check_type(
    operation: &'static str,
    name: &str,
    given: ElementType,
    expected: ElementType,
) -> Result<()> {
    if given != expected {
        refuse!(operation, "the {name} must hold {expected}, not {given}");
    }
    Ok(())
}

/// The elements of the operand called `name`, which must be row-major.
pub(crate) fn row_major<'a, T>(
    operation: &'static str,
    name: &str,
    view: &View<'a, T>,
) -> Result<&'a [T]> {
    let Some(elements) = view.as_slice() else {
        refuse!(operation, "the {name} must be row-major, not of strides {:?}", view.strides());
    };
    Ok(elements)
}

/// The size of the whole result of a kernel that writes only some consecutive rows in each call.
#[derive(Clone, Copy)]
pub(crate) struct WholeResult {
    pub(crate) rows: usize,
    pub(crate) row_len: usize,
}

impl WholeResult {
    /// Checks that an output of `output_len` elements is whole rows of the result, from `first_row`
    /// on. An empty output always is.
    pub(crate) fn check_part(
        self,
        operation: &'static str,
        first_row: usize,
        output_len: usize,
    ) -> Result<()> {
        let Self { rows, row_len } = self;
        if output_len == 0 {
            return Ok(());
        }
        if !output_len.is_multiple_of(row_len) {
            refuse!(operation, "an output of {output_len} elements is not whole rows of {row_len}");
        }
        let count = output_len / row_len;
        if count > rows.saturating_sub(first_row) {
            refuse!(
                operation,
                "the output holds {count} rows from {first_row} on, but the result has {rows}"
            );
        }
        Ok(())
    }
}
