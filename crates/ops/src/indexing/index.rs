//! The meaning of indices, which gather and scatter share.

use bandwise_view::Shape;

use crate::error::{Error, Result, invalid, refuse};

/// The position that `index` means on an axis of `size`. A negative index counts from the end.
///
/// # Errors
/// If the index is not from `-size` to `size - 1`.
#[inline]
pub fn position(index: i64, size: usize) -> Result<usize> {
    let from_start = if index < 0 { index.wrapping_add_unsigned(size as u64) } else { index };
    match usize::try_from(from_start) {
        Ok(position) if position < size => Ok(position),
        _ => Err(out_of_range(index, size)),
    }
}

#[cold]
fn out_of_range(index: i64, size: usize) -> Error {
    invalid("index", format_args!("index {index} is out of range for an axis of size {size}"))
}

/// The row-major position of `coordinates` in a `shape` of as many axes.
#[inline(always)]
pub(super) fn flat_position<'a>(
    coordinates: impl IntoIterator<Item = &'a i64>,
    shape: &[usize],
) -> Result<usize> {
    let mut flat = 0;
    for (&size, &index) in shape.iter().zip(coordinates) {
        flat = flat * size + position(index, size)?;
    }
    Ok(flat)
}

/// The shape of all the slices that lists of coordinates select from some data: the indices' axes
/// but for the last, which holds the coordinates, and then the axes of one slice.
///
/// The data and the indices must agree on their first `batch_axes`, which the coordinates skip.
pub(super) fn shape_of_slices(
    operation: &'static str,
    data: &[usize],
    indices: &[usize],
    batch_axes: usize,
) -> Result<Shape> {
    if let Some((&coordinates, leading)) = indices.split_last()
        && let Some(batch) = leading.get(..batch_axes)
        && let Some(indexed) = data.strip_prefix(batch)
        && let Some(slice) = indexed.get(coordinates..)
    {
        return Ok(leading.iter().chain(slice).copied().collect());
    }
    refuse!(operation, "indices {indices:?} do not fit data {data:?} with {batch_axes} batch axes")
}
