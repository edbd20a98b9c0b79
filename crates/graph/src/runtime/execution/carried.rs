//! The tensors that are carried from one run to the next, and how an output takes over their memory.
//!
//! A tensor is written in place only while nothing else shares its storage. So a clone of a session,
//! or a value that is still in use elsewhere, is never disturbed: it causes a copy.

use bandwise_tensor::{AnyTensor, AnyView, Executor};
use bandwise_view::Layout;

use crate::error::{Error, Result};
use crate::passes::place::{Permission, Takeover, prefix, same_strides};

/// The tensor for one of a graph's inputs.
pub(in crate::runtime) enum Argument<'a> {
    Borrowed(AnyView<'a>),
    /// A tensor whose memory an output may take over. It keeps its elements, whether or not the run
    /// succeeds, unless the run overwrites them: it then becomes `None`.
    Carried(&'a mut Option<AnyTensor>),
}

impl Argument<'_> {
    /// The elements, unless they have been overwritten.
    pub(in crate::runtime) fn view(&self) -> Option<AnyView<'_>> {
        match self {
            Self::Borrowed(view) => Some(view.clone()),
            Self::Carried(tensor) => tensor.as_ref().map(AnyTensor::view),
        }
    }
}

/// Makes sure that a tensor can grow into an output with this layout, and moves its elements to new
/// storage if it cannot.
pub(super) fn reserve(tensor: &mut AnyTensor, takeover: &Takeover, output: &Layout) -> Result<()> {
    let start_of_output = prefix(output, tensor.shape());
    let has_capacity = tensor.is_writable()
        && tensor.layout().offset() == output.offset()
        && same_strides(tensor.layout(), &start_of_output)
        && tensor.with_layout(output.clone()).is_ok();
    if !has_capacity {
        *tensor = copy_into_storage(tensor, &takeover.capacity, start_of_output)
            .map_err(|error| Error::Memory(format!("cannot grow a carried tensor: {error}")))?;
    }
    Ok(())
}

/// A copy of a tensor that has `layout`, in new storage with the shape `capacity`.
fn copy_into_storage(
    tensor: &AnyTensor,
    capacity: &[usize],
    layout: Layout,
) -> Result<AnyTensor, bandwise_tensor::Error> {
    // Large zeros are untouched pages, so spare capacity takes no memory until it is written.
    let mut copy = AnyTensor::zeros(tensor.element_type(), capacity)?.with_layout(layout)?;
    // A cast to the same type is a copy.
    Executor::new().cast(tensor, copy.view_mut())?;
    Ok(copy)
}

/// The memory of a carried tensor, while an output has it.
pub(super) struct Loan {
    /// The carried tensor's layout, or `None` if the output overwrites its elements.
    carried_layout: Option<Layout>,
}

impl Loan {
    /// Turns a tensor that was [reserved](reserve) into the output with this layout, which is then
    /// the only owner of the storage.
    pub(super) fn begin(
        carried: &mut Option<AnyTensor>,
        takeover: &Takeover,
        output: &Layout,
    ) -> (Self, AnyTensor) {
        let tensor = carried.take().expect("no two outputs take over one input");
        let output = tensor.with_layout(output.clone()).expect("the capacity was reserved");
        let keeps_elements = takeover.needs < Permission::Overwrite;
        (Self { carried_layout: keeps_elements.then(|| tensor.layout().clone()) }, output)
    }

    /// Gives the carried tensor back as a part of the output, unless it was overwritten.
    pub(super) fn end(self, carried: &mut Option<AnyTensor>, output: &AnyTensor) {
        if let Some(layout) = self.carried_layout {
            *carried = Some(output.with_layout(layout).expect("the output has the same storage"));
        }
    }
}
