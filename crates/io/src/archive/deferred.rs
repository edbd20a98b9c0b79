//! A stream that keeps its first error for later.

use std::cell::Cell;
use std::io::{self, Seek, SeekFrom, Write};
use std::rc::Rc;

/// The first error of a [`DeferredErrors`] stream, until its owner takes it.
#[derive(Clone, Default)]
pub(super) struct PendingError(Rc<Cell<Option<io::Error>>>);

impl PendingError {
    /// Returns the stream's error, if it has had one.
    pub(super) fn check(&self) -> io::Result<()> {
        match self.0.take() {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }
}

/// A stream that never returns an error. It stores the first in a [`PendingError`], and from then
/// on only keeps count of its position.
///
/// A `ZipWriter` that has met an error tries again to finish its archive when it is dropped, and
/// prints to standard error if that fails too, as it does on a full disk. Over this stream it meets
/// no error, and so prints nothing.
pub(super) struct DeferredErrors<W> {
    /// The real stream, until it fails.
    inner: Option<W>,
    error: PendingError,
    position: u64,
    len: u64,
}

impl<W> DeferredErrors<W> {
    /// Wraps a stream that is still empty.
    pub(super) fn new(inner: W, error: PendingError) -> Self {
        Self { inner: Some(inner), error, position: 0, len: 0 }
    }

    /// Runs an operation on the real stream, unless an earlier one has failed.
    fn attempt<T>(&mut self, operation: impl FnOnce(&mut W) -> io::Result<T>) {
        if let Some(inner) = &mut self.inner
            && let Err(error) = operation(inner)
        {
            self.error.0.set(Some(error));
            self.inner = None;
        }
    }
}

impl<W: Write> Write for DeferredErrors<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|inner| inner.write_all(bytes));
        self.position += bytes.len() as u64;
        self.len = self.len.max(self.position);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(W::flush);
        Ok(())
    }
}

impl<W: Seek> Seek for DeferredErrors<W> {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(distance) => self.position.saturating_add_signed(distance),
            SeekFrom::End(distance) => self.len.saturating_add_signed(distance),
        };
        if position != self.position {
            self.attempt(|inner| inner.seek(SeekFrom::Start(position)));
            self.position = position;
        }
        Ok(position)
    }
}
