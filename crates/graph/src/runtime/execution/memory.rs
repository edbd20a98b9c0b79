//! Gives a program the addresses of its tensors and of the workspace. This is the crate's only
//! `unsafe` code.
#![allow(unsafe_code)]

use std::iter::zip;

use bandwise_band::executor::{Observer, Stop};
use bandwise_simd::Isa;
use bandwise_storage::{ALIGNMENT, ElementType};
use bandwise_view::{DynView, DynViewMut, Layout};

use crate::passes::place::same_strides;
use crate::passes::program::Executable;

/// Runs an executable's program on these tensors.
///
/// # Panics
/// If the tensors or the workspace are not those that the program was made for.
pub(super) fn run(
    executable: &Executable,
    isa: Isa,
    inputs: &[DynView<'_>],
    outputs: &mut [DynViewMut<'_>],
    workspace: &mut [u8],
    observer: Option<&Observer<'_>>,
) -> Result<(), Stop> {
    assert_eq!(inputs.len(), executable.inputs.len());
    assert_eq!(outputs.len(), executable.outputs.len());
    assert!(workspace.is_empty() || workspace.as_ptr().addr().is_multiple_of(ALIGNMENT));
    let (arena, scratch) = workspace.split_at_mut(executable.arena_bytes);

    let mut memories =
        Vec::with_capacity(inputs.len() + executable.constants.len() + outputs.len() + 1);
    for (input, compiled) in zip(inputs, &executable.inputs) {
        memories.push(base_address(input, compiled.element_type, &compiled.layout));
    }
    for constant in &executable.constants {
        memories.push(base_address(
            &constant.view().into(),
            constant.element_type(),
            constant.layout(),
        ));
    }
    for (output, compiled) in zip(&*outputs, &executable.outputs) {
        memories.push(base_address(&output.view(), compiled.element_type, &compiled.layout));
    }
    memories.push(arena.as_mut_ptr());

    // SAFETY: the memories are borrowed for this call, and have the layouts that placement derived
    // its places from. `check_bounds` has found each place inside its memory, and has found that slots
    // which are live together do not overlap. Placement lets no step write what it reads, or read
    // what has not been written. Tasks are ordered by the input regions that each stage says it
    // needs. A built-in stage always names the same regions, and lowering holds a user's stage to
    // the regions that it named first.
    unsafe { executable.program.run(isa, &memories, scratch, observer) }
}

/// The address from which `layout` reaches a view's elements. The offset of `layout` may differ
/// from the view's own.
///
/// # Panics
/// Unless the view has this element type, and the shape and strides of `layout`.
fn base_address(view: &DynView<'_>, element_type: ElementType, layout: &Layout) -> *mut u8 {
    assert!(view.element_type() == element_type && same_strides(view.layout(), layout));
    // The arithmetic wraps only for an empty layout, which may have any offset.
    let offset_bytes = layout.offset().wrapping_mul(element_type.size());
    view.first().wrapping_sub(offset_bytes)
}
