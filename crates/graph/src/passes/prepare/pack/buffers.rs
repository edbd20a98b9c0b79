//! The memory into which packing jobs read deferred weights.
//!
//! Clearing new pages takes longer than reading into them, so the jobs pass a few buffers on.

use std::sync::{Mutex, PoisonError};

use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;

use crate::error::Fault;
use crate::passes::prepare::constant::Constant;

/// A buffer of more bytes than this is freed with its job, since it would raise the peak of memory.
const MAX_KEPT_BYTES: usize = 16 << 20;

/// The buffers that no job is using. Each is a vector.
#[derive(Default)]
pub(super) struct ReadBuffers(Mutex<Vec<AnyTensor>>);

impl ReadBuffers {
    /// The reader for one job.
    pub(super) fn reader(&self) -> Reader<'_> {
        Reader { buffers: self, in_use: Vec::new() }
    }

    /// A vector of at least `len` elements. A spare one that is too short is freed.
    fn take(&self, element_type: ElementType, len: usize) -> Result<AnyTensor, Fault> {
        let mut spare = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(index) = spare.iter().position(|buffer| buffer.element_type() == element_type) {
            let buffer = spare.swap_remove(index);
            if buffer.len() >= len {
                return Ok(buffer);
            }
        }
        Ok(AnyTensor::zeros(element_type, &[len])?)
    }
}

/// Reads the tensors of one job, and gives their buffers back when it is dropped.
pub(super) struct Reader<'a> {
    buffers: &'a ReadBuffers,
    in_use: Vec<AnyTensor>,
}

impl Reader<'_> {
    pub(super) fn read(&mut self, constant: Constant) -> Result<AnyTensor, Fault> {
        let deferred = match constant {
            Constant::Loaded(tensor) => return Ok(tensor),
            Constant::Deferred(deferred) => deferred,
        };
        let len = deferred.layout().len();
        if len > MAX_KEPT_BYTES / deferred.element_type().size() {
            return deferred.read();
        }

        let mut buffer = self.buffers.take(deferred.element_type(), len)?;
        deferred.read_into(0..len, &mut buffer)?;
        let tensor = buffer.with_layout(deferred.layout().clone())?;
        self.in_use.push(buffer);
        Ok(tensor)
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        self.buffers.0.lock().unwrap_or_else(PoisonError::into_inner).append(&mut self.in_use);
    }
}
