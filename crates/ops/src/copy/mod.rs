//! Copying between any two layouts.
#![allow(unsafe_code)]

mod plane;
mod transpose;

use bandwise_simd::Isa;
use bandwise_storage::Element;
use bandwise_view::{View, ViewMut};

use crate::Result;
use crate::nest::{Axis, Nest};
use crate::operand::{Input, Output};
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

pub(crate) fn copy_erased(isa: Isa, input: Input<'_>, output: Output<'_>) -> Result<()> {
    let (output, shape) = (output.as_input(), output.shape());
    assert_eq!(input.element(), output.element());
    input.check_stretch("copy", shape)?;
    if !shape.contains(&0) {
        let nest = Nest::in_memory_order(shape.iter().enumerate().map(|(axis, &len)| Axis {
            len,
            strides: [output.strides()[axis], input.stretched_stride(axis, shape.len())],
        }));
        let (to, from) = (output.address().cast_mut(), input.address());
        // SAFETY: the nest reaches just the elements of the two views, and one is borrowed mutably.
        unsafe { copy_nest(isa, input.element().size(), nest, to, from) };
    }
    Ok(())
}

/// Copies elements of `size` bytes along a nest whose operands are the target and the source.
///
/// # Safety
/// The nest must reach only valid elements from each address, and no target may be a source.
pub(crate) unsafe fn copy_nest(
    isa: Isa,
    size: usize,
    mut nest: Nest<2>,
    to: *mut u8,
    from: *const u8,
) {
    let [rows, columns] = nest.pop_plane();
    nest.for_each(|offsets| {
        let to = to.wrapping_offset(offsets[0] * size as isize);
        let from = from.wrapping_offset(offsets[1] * size as isize);
        // SAFETY: the plane is part of the nest.
        unsafe { Plane { to, from, rows, columns }.copy(isa, size) };
    });
}
