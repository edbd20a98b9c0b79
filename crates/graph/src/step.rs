//! What a computation tells the compiler about itself, and how it is run.

use std::any::Any;
use std::fmt::Debug;

use bandwise_storage::Element;
use bandwise_tensor::{AnyView, AnyViewMut, Executor};
use bandwise_view::{Layout, View, ViewMut};

use crate::error::{Fault, fail};
use crate::monitor::Meter;
use crate::net::{Net, Node};

/// The order in memory that a step would like for an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    RowMajor,
    /// Axis 1 innermost.
    ChannelsLast,
    /// That of the input at this position, which has the output's rank.
    Like(usize),
    /// That of the first input that is as large as the output, or else row-major.
    LikeLargest,
}

/// The layouts that a step can work with. Placement adds the copies that this calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Any,
    /// Dense and row-major.
    RowMajor,
}

/// A computation with all its attributes resolved.
pub(crate) trait Step: Any + Debug + Send + Sync {
    /// What to call it in profiles and errors.
    fn kind(&self) -> &'static str;

    /// Writes every element of every output. It is not called when all outputs are empty.
    fn run(&self, call: Call<'_, '_>) -> Result<(), Fault>;

    /// What it needs of all its inputs and outputs.
    fn need(&self) -> Need {
        Need::Any
    }

    /// The order for an output that has no place yet. One that is part of a concat or of the net's
    /// outputs may come in any layout that [`Step::need`] allows.
    fn order(&self, _output: usize) -> Order {
        Order::RowMajor
    }

    /// The number of `f32` in [`Call::scratch`].
    fn scratch_len(&self) -> usize {
        0
    }

    /// The same, once the layouts of its operands are known.
    fn scratch_len_for(&self, _inputs: &[&Layout], _outputs: &[&Layout]) -> usize {
        self.scratch_len()
    }

    fn multiply_adds(&self, _net: &Net, _node: &Node) -> u64 {
        0
    }
}

/// The operands of one run of a step.
pub(crate) struct Call<'a, 'data> {
    pub(crate) executor: &'a Executor,
    pub(crate) inputs: &'a [AnyView<'data>],
    pub(crate) outputs: &'a mut [AnyViewMut<'data>],
    /// Aligned to 64 bytes, and holding whatever was there before.
    pub(crate) scratch: &'a mut [f32],
    pub(crate) meter: Meter<'a>,
}

impl<'data> Call<'_, 'data> {
    pub(crate) fn input<T: Element>(&self, position: usize) -> Result<View<'data, T>, Fault> {
        Ok(self.inputs[position].clone().try_into()?)
    }

    /// An input of a step that needs [`Need::RowMajor`].
    pub(crate) fn slice<T: Element>(&self, position: usize) -> Result<&'data [T], Fault> {
        match self.input(position)?.as_slice() {
            Some(slice) => Ok(slice),
            None => fail!("input {position} is not row-major"),
        }
    }

    /// The first output.
    pub(crate) fn output<T: Element>(&mut self) -> Result<ViewMut<'_, T>, Fault> {
        typed(&mut self.outputs[0])
    }

    /// The first output of a step that needs [`Need::RowMajor`].
    pub(crate) fn output_slice<T: Element>(&mut self) -> Result<&mut [T], Fault> {
        typed_slice(&mut self.outputs[0])
    }
}

pub(crate) fn typed<'a, T: Element>(view: &'a mut AnyViewMut<'_>) -> Result<ViewMut<'a, T>, Fault> {
    Ok(view.reborrow().try_into()?)
}

pub(crate) fn typed_slice<'a, T: Element>(
    view: &'a mut AnyViewMut<'_>,
) -> Result<&'a mut [T], Fault> {
    match typed(view)?.into_slice() {
        Some(slice) => Ok(slice),
        None => fail!("an output is not row-major"),
    }
}
