//! Picking and placing elements by their indices.

use bandwise_band::Stage;
use bandwise_ops::Reduction;
use bandwise_ops::indexing::{Gather, Scatter};

use super::simple::Simple;

/// The cost of picking one element, in simple operations. It is mostly that of a cache miss.
const GATHER_OPERATIONS: f64 = 16.0;

/// A stage that picks parts of its first input at the `i64` indices of its second.
///
/// The operands have the shapes that [`Gather`] documents.
pub fn gather(name: &'static str, kernel: Gather) -> impl Stage {
    let stage = Simple::new(name, GATHER_OPERATIONS, move |mut call| {
        let data = call.any_input(0)?;
        let indices = call.any_input(1)?;
        Ok(kernel.compute(data, indices, call.any_output()?)?)
    });
    // An axis can be cut only if the data, the indices and the output have it in common. Workers
    // share those before the indexed one, so that each has whole planes.
    match kernel {
        Gather::Elements { axis } => stage.uncut(axis..),
        Gather::Slices { .. } | Gather::Coordinates { .. } => stage.uncut(..),
    }
}

/// A stage that copies its first input, and places the updates of its third at the `i64` indices of
/// its second. With a `reduction`, an update is combined with the element that it lands on.
///
/// The operands have the shapes that [`Scatter`] documents. The stage is one task, since updates
/// must land in order.
pub fn scatter(name: &'static str, kernel: Scatter, reduction: Option<Reduction>) -> impl Stage {
    let stage = Simple::new(name, 1.0, move |mut call| {
        let data = call.any_input(0)?;
        let indices = call.any_input(1)?;
        let updates = call.any_input(2)?;
        Ok(kernel.compute(reduction, data, indices, updates, call.any_output()?)?)
    });
    stage.uncut(..)
}
