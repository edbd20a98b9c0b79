//! Turns the places of a schedule into views of the caller's tensors and of the workspace.
//!
//! `bounds` has checked that each place lies inside its root, and that living slots are apart.

#![allow(unsafe_code)]

use std::marker::PhantomData;

use bandwise_storage::{ALIGNMENT, ElementType, with_element_type};
use bandwise_tensor::{AnyView, AnyViewMut, Executor};
use bandwise_view::{Layout, View, ViewMut};
use smallvec::SmallVec;

use crate::error::Fault;
use crate::monitor::Meter;
use crate::place::{Place, Root, Schedule, Task};
use crate::step::Call;

/// The memory of one run. Each address is that of position 0 of the layouts into it.
pub(super) struct Memory<'a> {
    schedule: &'a Schedule,
    inputs: SmallVec<[*mut u8; 4]>,
    outputs: SmallVec<[*mut u8; 4]>,
    workspace: *mut u8,
    borrows: PhantomData<&'a mut [u8]>,
}

impl<'a> Memory<'a> {
    /// # Panics
    /// If the tensors or the workspace are not those that the schedule was made for.
    pub(super) fn new(
        schedule: &'a Schedule,
        inputs: &'a [AnyView<'_>],
        outputs: &'a mut [AnyViewMut<'_>],
        workspace: &'a mut [u8],
    ) -> Self {
        assert!(inputs.len() == schedule.inputs.len() && outputs.len() == schedule.outputs.len());
        assert!(workspace.len() >= schedule.workspace_bytes);
        assert!(workspace.is_empty() || workspace.as_ptr().addr().is_multiple_of(ALIGNMENT));
        let inputs = inputs.iter().zip(&schedule.inputs).map(|(view, (element_type, layout))| {
            assert!(view.element_type() == *element_type && same_steps(view.layout(), layout));
            origin(first_element(view), *element_type, layout)
        });
        let outputs =
            outputs.iter_mut().zip(&schedule.outputs).map(|(view, (element_type, layout))| {
                assert!(view.element_type() == *element_type && same_steps(view.layout(), layout));
                let first: *mut u8 = with_element_type!(*element_type, T => {
                    view.reborrow().typed::<T>().expect("the type was checked").as_mut_ptr().cast()
                });
                origin(first, *element_type, layout)
            });
        let (inputs, outputs) = (inputs.collect(), outputs.collect());
        Self { schedule, inputs, outputs, workspace: workspace.as_mut_ptr(), borrows: PhantomData }
    }

    /// Runs the schedule's task at `position`.
    pub(super) fn run(
        &mut self,
        position: usize,
        executor: &Executor,
        meter: Meter,
    ) -> Result<(), Fault> {
        let task: &Task = &self.schedule.tasks[position];
        // Collected first, since it clears memory.
        let outputs = task.outputs.iter().map(|place| self.write(place));
        let mut outputs = outputs.collect::<Result<SmallVec<[_; 2]>, _>>()?;
        let inputs = task.inputs.iter().map(|place| self.read(place));
        let inputs = inputs.collect::<Result<SmallVec<[_; 4]>, _>>()?;
        let scratch = task.scratch.map_or(&mut [][..], |(slot, len)| {
            // SAFETY: the slot is aligned and holds `len` floats, any bytes are a float, and no
            // other slot of this task shares its part of the workspace.
            unsafe { std::slice::from_raw_parts_mut(self.root(Root::Slot(slot)).cast(), len) }
        });
        task.step.run(Call { executor, inputs: &inputs, outputs: &mut outputs, scratch, meter })
    }

    fn root(&self, root: Root) -> *mut u8 {
        match root {
            Root::Input(position) => self.inputs[position],
            Root::Output(position) => self.outputs[position],
            Root::Slot(slot) => self.workspace.wrapping_add(self.schedule.offsets[slot]),
            Root::Constant(position) => {
                let tensor = &self.schedule.constants[position];
                origin(first_element(&tensor.view()), tensor.element_type(), tensor.layout())
            }
        }
    }

    fn first(&self, place: &Place) -> *mut u8 {
        self.root(place.root).wrapping_add(offset_bytes(place.element_type, &place.layout))
    }

    fn read(&self, place: &Place) -> Result<AnyView<'_>, Fault> {
        let (first, shape, strides) =
            (self.first(place), place.layout.shape(), place.layout.strides());
        with_element_type!(place.element_type, T => {
            // SAFETY: a place selects elements of its root, which `self` borrows. By the contract
            // of `Task` they hold values of this type, and the running task does not write them.
            Ok(unsafe { View::<T>::from_raw_parts(first.cast_const().cast(), shape, strides) }?.into())
        })
    }

    fn write(&self, place: &Place) -> Result<AnyViewMut<'_>, Fault> {
        assert!(matches!(place.root, Root::Output(_) | Root::Slot(_)));
        let (first, shape, strides) =
            (self.first(place), place.layout.shape(), place.layout.strides());
        if place.element_type == ElementType::Bool {
            // SAFETY: as below. What an earlier value left here may not be a `bool`; zero is.
            unsafe { ViewMut::from_raw_parts(first, shape, strides) }?.fill(0);
        }
        with_element_type!(place.element_type, T => {
            // SAFETY: a place selects elements of its root, which `self` borrows uniquely, and
            // they are initialised. By the contract of `Task` no other operand has any of them.
            Ok(unsafe { ViewMut::<T>::from_raw_parts(first.cast(), shape, strides) }?.into())
        })
    }
}

fn first_element(view: &AnyView<'_>) -> *mut u8 {
    with_element_type!(view.element_type(), T => {
        view.clone().typed::<T>().expect("it is the view's own type").as_ptr().cast_mut().cast()
    })
}

fn origin(first: *mut u8, element_type: ElementType, layout: &Layout) -> *mut u8 {
    first.wrapping_sub(offset_bytes(element_type, layout))
}

/// It wraps only for an empty layout, which may have any offset.
fn offset_bytes(element_type: ElementType, layout: &Layout) -> usize {
    layout.offset().wrapping_mul(element_type.size())
}

/// Whether two layouts reach the same elements from their first.
pub(crate) fn same_steps(left: &Layout, right: &Layout) -> bool {
    let agrees = |axis| left.shape()[axis] == 1 || left.strides()[axis] == right.strides()[axis];
    left.shape() == right.shape() && (left.is_empty() || (0..left.rank()).all(agrees))
}
