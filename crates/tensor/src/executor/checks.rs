//! Checks of shapes that several operations share. Each names the `operation` in its error.

use crate::Result;
use crate::error::{invalid, require};

/// Checks that the caller's output has the shape of the result.
pub(super) fn check_output(
    operation: &'static str,
    output: &[usize],
    result: &[usize],
) -> Result<()> {
    require!(output == result, operation, "the output is {output:?}, but the result is {result:?}");
    Ok(())
}

/// Checks that an operand broadcasts to the output.
pub(super) fn check_broadcast(
    operation: &'static str,
    operand: &[usize],
    output: &[usize],
) -> Result<()> {
    let mut from_the_last = operand.iter().rev().zip(output.iter().rev());
    let axes_fit = from_the_last.all(|(&len, &output_len)| len == output_len || len == 1);
    require!(
        operand.len() <= output.len() && axes_fit,
        operation,
        "operand {operand:?} does not broadcast to the output's {output:?}"
    );
    Ok(())
}

/// Checks that `shape` has `axis`, and gives its length.
pub(crate) fn axis_len(operation: &'static str, shape: &[usize], axis: usize) -> Result<usize> {
    require!(axis < shape.len(), operation, "shape {shape:?} has no axis {axis}");
    Ok(shape[axis])
}

/// Checks that `shape` is that of a batch of images.
pub(crate) fn image_shape(operation: &'static str, shape: &[usize]) -> Result<[usize; 4]> {
    let reason = format_args!("input {shape:?} must be [batch, channels, rows, columns]");
    shape.try_into().map_err(|_| invalid(operation, reason))
}

/// Checks that `shape` is that of a batch of volumes.
pub(crate) fn volume_shape(operation: &'static str, shape: &[usize]) -> Result<[usize; 5]> {
    let reason = format_args!("input {shape:?} must be [batch, channels, depth, rows, columns]");
    shape.try_into().map_err(|_| invalid(operation, reason))
}
