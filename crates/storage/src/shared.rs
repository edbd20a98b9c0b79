//! Reference-counted buffers that copy on write.

use std::ops::Deref;
use std::sync::Arc;

use crate::{Buffer, Element, Error};

/// A [`Buffer`] with many owners. Cloning copies no element; a write first copies the elements if
/// another owner still holds them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Shared<T: Element>(Arc<Buffer<T>>);

impl<T: Element> Shared<T> {
    /// Whether this is the only owner.
    pub fn is_unique(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    /// The buffer for writing, after copying it if it has other owners.
    ///
    /// # Errors
    /// If the memory for the copy cannot be allocated.
    pub fn make_mut(&mut self) -> Result<&mut Buffer<T>, Error> {
        if !self.is_unique() {
            *self = Buffer::from_slice(self)?.into();
        }
        Ok(Arc::make_mut(&mut self.0))
    }

    /// The buffer, copied if it has other owners.
    ///
    /// # Errors
    /// If the memory for the copy cannot be allocated.
    pub fn into_buffer(self) -> Result<Buffer<T>, Error> {
        Arc::try_unwrap(self.0).or_else(|shared| Buffer::from_slice(&shared))
    }
}

impl<T: Element> From<Buffer<T>> for Shared<T> {
    fn from(buffer: Buffer<T>) -> Self {
        Self(Arc::new(buffer))
    }
}

impl<T: Element> Deref for Shared<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Element> AsRef<[T]> for Shared<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}
