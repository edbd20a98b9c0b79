//! Finding the elements that are not zero, or where a mask is true.

use std::cell::Cell;

use bandwise_storage::Element;
use bandwise_view::{View, ViewMut};

use crate::checks::check_shape;
use crate::error::Result;
use crate::lines::{Line, Plane};

/// Whether an element is `true` or a number other than zero. NaN is not zero, and `-0.0` is.
#[inline(always)]
fn is_nonzero<T: Element>(element: &T) -> bool {
    *element != T::default()
}

/// The number of elements that are `true` or a number other than zero.
pub fn count_nonzero<T: Element>(input: &View<'_, T>) -> usize {
    match input.as_slice() {
        Some(elements) => elements.iter().filter(|element| is_nonzero(*element)).count(),
        None => input.iter().filter(|element| is_nonzero(*element)).count(),
    }
}

/// Writes the coordinates of the elements that [`count_nonzero`] counts, in row-major order.
///
/// # Errors
/// Unless `coordinates` has a row for each axis, and a column for each of those elements.
pub fn nonzero<T: Element>(input: View<'_, T>, mut coordinates: ViewMut<'_, i64>) -> Result<()> {
    check_shape("nonzero", "output", coordinates.shape(), &[input.rank(), count_nonzero(&input)])?;
    let row_axes = 1;
    let coordinates = Plane::of_output(&mut coordinates, row_axes);
    match input.as_slice() {
        Some(elements) => write_coordinates(elements.iter(), input.shape(), &coordinates),
        None => write_coordinates(input.iter(), input.shape(), &coordinates),
    }
    Ok(())
}

fn write_coordinates<'a, T: Element>(
    elements: impl Iterator<Item = &'a T>,
    shape: &[usize],
    coordinates: &Plane<'_, Cell<i64>>,
) {
    let found = elements.enumerate().filter(|&(_, element)| is_nonzero(element));
    let positions = found.map(|(position, _)| position);
    for (index, position) in positions.enumerate() {
        let column = coordinates.column(index);
        let mut rest = position;
        for (axis, &len) in shape.iter().enumerate().rev() {
            column.element(axis).set((rest % len) as i64);
            rest /= len;
        }
    }
}

/// Writes the elements of `input` where `mask` is true, in row-major order.
///
/// # Errors
/// If the mask differs in shape from the input, or `output` is not a vector with an element for
/// each that is true.
pub fn masked_select<T: Element>(
    input: View<'_, T>,
    mask: View<'_, bool>,
    mut output: ViewMut<'_, T>,
) -> Result<()> {
    check_shape("masked_select", "mask", mask.shape(), input.shape())?;
    check_shape("masked_select", "output", output.shape(), &[count_nonzero(&mask)])?;

    let selected = input.iter().zip(mask.iter()).filter(|&(_, &is_true)| is_true);
    for (result, (&element, _)) in Line::of_output(&mut output).iter().zip(selected) {
        result.set(element);
    }
    Ok(())
}
