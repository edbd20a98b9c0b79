//! Gives a program the addresses of the caller's tensors and of the workspace.
#![allow(unsafe_code)]

use std::iter::zip;

use bandwise_band::raw::{Observer, Stop};
use bandwise_simd::Isa;
use bandwise_storage::{ALIGNMENT, ElementType};
use bandwise_view::{DynView, DynViewMut, Layout};

use crate::passes::place::same_steps;
use crate::passes::program::Executable;

/// # Panics
/// If the tensors or the workspace are not those that the program was made for.
pub(super) fn run(
    executable: &Executable,
    isa: Isa,
    (inputs, outputs): (&[DynView<'_>], &mut [DynViewMut<'_>]),
    workspace: &mut [u8],
    observer: Option<&Observer<'_>>,
) -> Result<(), Stop> {
    assert!(inputs.len() == executable.inputs.len() && outputs.len() == executable.outputs.len());
    assert!(workspace.is_empty() || workspace.as_ptr().addr().is_multiple_of(ALIGNMENT));
    let (arena, scratch) = workspace.split_at_mut(executable.arena_bytes);
    let constants = executable.constants.iter();
    let constants = constants.map(|it| origin(&it.view().into(), it.element_type(), it.layout()));
    let inputs = zip(inputs, &executable.inputs).map(|(it, (of, layout))| origin(it, *of, layout));
    let outputs = zip(&*outputs, &executable.outputs);
    let outputs = outputs.map(|(it, (of, layout))| origin(&it.view(), *of, layout));
    let memories =
        Vec::from_iter(inputs.chain(constants).chain(outputs).chain([arena.as_mut_ptr()]));
    // SAFETY: the memories are borrowed, and have the layouts that placement derived its places
    // from. `check_bounds` has found each place inside its memory, and living slots apart.
    // Placement has no step write what it reads, nor read what has not been written.
    unsafe { executable.program.run(isa, &memories, scratch, observer) }
}

/// The address of position 0 of `layout`, which a view must step as.
fn origin(view: &DynView<'_>, of: ElementType, layout: &Layout) -> *mut u8 {
    assert!(view.element_type() == of && same_steps(view.layout(), layout));
    // It wraps only for an empty layout, which may have any offset.
    view.first().wrapping_sub(layout.offset().wrapping_mul(of.size()))
}
