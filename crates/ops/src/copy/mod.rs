//! Copying between any two layouts, one [`Plane`] at a time.
#![allow(unsafe_code)]

mod choice;
mod plane;
mod transpose;

use bandwise_simd::Isa;
use bandwise_storage::Element;
use bandwise_view::{View, ViewMut};

use crate::erased::{Input, Output};
use crate::error::Result;
use crate::nest::{Axis, Nest, PlaneAxes};
pub(crate) use plane::Plane;

/// Copies `input`, broadcast to the shape of `output`, bit for bit.
///
/// Any pair of layouts is fast: transpositions go through registers, and images of two to four
/// channels have loops of their own.
///
/// # Errors
/// If `input` does not broadcast to the shape of `output`.
pub fn copy<T: Element>(isa: Isa, input: View<'_, T>, mut output: ViewMut<'_, T>) -> Result<()> {
    copy_erased(isa, Input::new(&input), Output::new(&mut output))
}

/// Sets every element of `output` to `value`.
pub fn fill<T: Element>(isa: Isa, value: T, output: ViewMut<'_, T>) {
    let outcome = copy(isa, View::scalar(&value), output);
    debug_assert!(outcome.is_ok(), "a scalar broadcasts to every shape");
}

/// The body of [`copy`]. Panics if the views differ in element type.
pub(crate) fn copy_erased(isa: Isa, input: Input<'_>, output: Output<'_>) -> Result<()> {
    let output = output.as_input();
    let shape = output.shape();
    assert_eq!(input.element_type(), output.element_type());
    input.check_broadcast("copy", shape)?;
    if shape.contains(&0) {
        return Ok(());
    }

    let nest = Nest::in_memory_order(shape.iter().enumerate().map(|(axis, &len)| Axis {
        len,
        strides: [output.strides()[axis], input.broadcast_stride(axis, shape.len())],
    }));
    let element_size = input.element_type().size();
    // SAFETY: the nest reaches just the elements of the two views, and one is borrowed mutably.
    unsafe { copy_nest(isa, element_size, nest, output.address().cast_mut(), input.address()) };
    Ok(())
}

/// Copies elements along a nest whose two operands are the target and the source.
///
/// # Safety
/// The nest must reach only valid elements from each address, and no target may be a source.
pub(crate) unsafe fn copy_nest(
    isa: Isa,
    element_size: usize,
    mut nest: Nest<2>,
    target: *mut u8,
    source: *const u8,
) {
    let PlaneAxes { rows, columns } = nest.pop_plane();
    nest.for_each(|[target_offset, source_offset]| {
        let plane = Plane {
            target: target.wrapping_offset(target_offset * element_size as isize),
            source: source.wrapping_offset(source_offset * element_size as isize),
            rows,
            columns,
        };
        // SAFETY: the plane is part of the nest.
        unsafe { plane.copy(isa, element_size) };
    });
}
