//! The tensors that are carried from one run to the next, and how an output takes over their memory.
//!
//! A tensor is written in place only while nothing else shares its storage. So a clone of a session,
//! or a value that is still in use elsewhere, is never disturbed: it causes a copy.

use bandwise_tensor::{AnyTensor, AnyView, Executor};
use bandwise_view::Layout;

use crate::error::{Error, Result};
use crate::passes::place::{Takeover, prefix, same_strides};

/// The tensor for one of a graph's inputs.
pub(in crate::runtime) enum Argument<'a> {
    Borrowed(AnyView<'a>),
    /// A tensor that is only read. Unlike a view, it can be handed to a node without a copy.
    Shared(&'a AnyTensor),
    /// A tensor that was made for this run, and is only read.
    Owned(AnyTensor),
    /// A tensor whose memory an output may take over. It keeps its elements, whether or not the run
    /// succeeds, unless the run overwrites more than its padding: it then becomes `None`.
    Carried {
        tensor: &'a mut Option<AnyTensor>,
        /// Whether the caller may go on with this tensor after a run that succeeds. Such a tensor is
        /// appended to, but never overwritten.
        may_outlast_run: bool,
    },
}

impl Argument<'_> {
    /// The elements, unless they have been overwritten.
    pub(in crate::runtime) fn view(&self) -> Option<AnyView<'_>> {
        match self {
            Self::Borrowed(view) => Some(view.clone()),
            Self::Shared(tensor) => Some(tensor.view()),
            Self::Owned(tensor) => Some(tensor.view()),
            Self::Carried { tensor, .. } => tensor.as_ref().map(AnyTensor::view),
        }
    }
}

/// Makes sure that a tensor can grow into an output with this layout, and moves its elements to new
/// storage if it cannot.
pub(super) fn reserve(tensor: &mut AnyTensor, takeover: &Takeover, output: &Layout) -> Result<()> {
    let has_capacity = tensor.is_writable()
        && tensor.layout().offset() == output.offset()
        && same_strides(tensor.layout(), &prefix(output, tensor.shape()))
        && tensor.with_layout(output.clone()).is_ok();
    if !has_capacity {
        *tensor = copy_with_capacity(tensor, takeover, output)?;
    }
    Ok(())
}

/// The output with this layout, in storage of its own that starts as a copy of a carried tensor.
pub(super) fn copy_as_output(
    tensor: &AnyTensor,
    takeover: &Takeover,
    output: &Layout,
) -> Result<AnyTensor> {
    let copy = copy_with_capacity(tensor, takeover, output)?;
    Ok(copy.with_layout(output.clone()).expect("the copy has the capacity"))
}

/// A copy of a tensor that can grow into an output with this layout.
fn copy_with_capacity(
    tensor: &AnyTensor,
    takeover: &Takeover,
    output: &Layout,
) -> Result<AnyTensor> {
    let out_of_memory = |error| Error::Memory(format!("cannot copy a carried tensor: {error}"));
    let element_type = tensor.element_type();
    let storage = if output.shape() == &takeover.capacity[..] {
        AnyTensor::for_overwrite(element_type, output.clone())
    } else {
        // Large zeros are untouched pages, so spare capacity takes no memory until it is written.
        AnyTensor::zeros(element_type, &takeover.capacity)
    };
    let layout = prefix(output, tensor.shape());
    let mut copy =
        storage.and_then(|storage| storage.with_layout(layout)).map_err(out_of_memory)?;
    // A cast to the same type is a copy.
    Executor::new().cast(tensor, copy.view_mut()).map_err(out_of_memory)?;
    Ok(copy)
}

/// The memory of a carried tensor, while an output has it.
pub(super) struct Loan {
    carried_layout: Layout,
}

impl Loan {
    /// Turns a tensor that was [reserved](reserve) into the output with this layout, which is then
    /// the only owner of the storage.
    pub(super) fn begin(carried: &mut Option<AnyTensor>, output: &Layout) -> (Self, AnyTensor) {
        let tensor = carried.take().expect("no two outputs take over one input");
        let output = tensor.with_layout(output.clone()).expect("the capacity was reserved");
        (Self { carried_layout: tensor.layout().clone() }, output)
    }

    /// Gives the carried tensor back as a part of the output, with whatever was written there.
    pub(super) fn end(self, carried: &mut Option<AnyTensor>, output: &AnyTensor) {
        let tensor = output.with_layout(self.carried_layout);
        *carried = Some(tensor.expect("the output has the same storage"));
    }
}
