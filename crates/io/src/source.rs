//! Where the writer of each format gets its tensors.

use bandwise_tensor::AnyView;

use crate::error::Result;

/// The tensors of a file that is being written. They are asked for one at a time, so a source
/// need not hold them all in memory.
pub(crate) trait TensorSource {
    /// The tensor at `position` among the entries that are being written.
    fn tensor(&mut self, position: usize) -> Result<AnyView<'_>>;
}

impl TensorSource for Vec<AnyView<'_>> {
    fn tensor(&mut self, position: usize) -> Result<AnyView<'_>> {
        Ok(self[position].clone())
    }
}
