//! Gives a program the addresses of its tensors and of the workspace. This is the crate's only
//! `unsafe` code.
#![allow(unsafe_code)]

use std::iter::zip;

use bandwise_band::executor::{Observer, Stop};
use bandwise_simd::Isa;
use bandwise_storage::{ALIGNMENT, ElementType};
use bandwise_view::{DynView, DynViewMut, Layout};

use crate::passes::place::{TensorType, same_strides};
use crate::passes::program::Executable;

/// Runs an executable's program on these tensors. An input that an output takes over is not read,
/// and may be `None`. So may an output that repeats such an output, which is not written.
///
/// # Panics
/// If the tensors or the workspace are not those that the program was made for.
pub(super) fn run(
    executable: &Executable,
    isa: Isa,
    inputs: &[Option<DynView<'_>>],
    outputs: &mut [Option<DynViewMut<'_>>],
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
        memories.push(address_if_given(input.as_ref(), compiled));
    }
    for constant in &executable.constants {
        memories.push(base_address(
            &constant.view().into(),
            constant.element_type(),
            constant.layout(),
        ));
    }
    for (output, compiled) in zip(&*outputs, &executable.outputs) {
        memories.push(address_if_given(output.as_ref().map(DynViewMut::view).as_ref(), compiled));
    }
    memories.push(arena.as_mut_ptr());
    assert_only_unused_are_missing(executable, inputs, outputs);

    // SAFETY: the memories are borrowed for this call, and have the layouts that placement derived
    // its places from. No place lies in an input that is taken over, or in an output that repeats
    // another, and only those are missing. `check_bounds` has found each place inside its memory,
    // and has found that slots which are live together do not overlap.
    // Placement lets no step write what it reads, or read what has not been written. Tasks are
    // ordered by the input regions that each stage says it needs. A built-in stage always names the
    // same regions, and lowering holds a user's stage to the regions that it named first.
    unsafe { executable.program.run(isa, &memories, scratch, observer) }
}

/// Panics if a tensor is missing that the program may touch.
fn assert_only_unused_are_missing(
    executable: &Executable,
    inputs: &[Option<DynView<'_>>],
    outputs: &[Option<DynViewMut<'_>>],
) {
    let mut missing = inputs.iter().filter(|input| input.is_none()).count();
    missing += outputs.iter().filter(|output| output.is_none()).count();
    // No two takeovers share an input or an output, so none is counted twice.
    let mut unused = 0;
    for takeover in &executable.takeovers {
        if inputs[takeover.input].is_none() {
            unused += 1;
        }
        unused += takeover.repeats.iter().filter(|&&repeat| outputs[repeat].is_none()).count();
    }
    assert_eq!(missing, unused);
}

/// The [base address](base_address) of an input or an output, or null if it is missing.
fn address_if_given(view: Option<&DynView<'_>>, compiled: &TensorType) -> *mut u8 {
    match view {
        Some(view) => base_address(view, compiled.element_type, &compiled.layout),
        None => std::ptr::null_mut(),
    }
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
