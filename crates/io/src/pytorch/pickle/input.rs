//! Reads the bytes of a pickle: its opcodes and their operands.

use std::io::{self, BufRead, Read, Take};

use super::Pickle;
use crate::error::{Fault, Result};

/// A length in the file may be a lie, so at most this much is set aside before the bytes arrive.
const MAX_RESERVED_BYTES: u64 = 1 << 16;

/// The unread part of a pickle.
pub(super) struct Input<'a> {
    reader: Take<&'a mut dyn BufRead>,
}

impl<'a> Input<'a> {
    pub(super) fn new(reader: &'a mut dyn BufRead) -> Self {
        Self { reader: reader.take(Pickle::MAX_BYTES) }
    }

    /// Reads `N` bytes.
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// Reads a little-endian unsigned integer of `width` bytes.
    pub(super) fn unsigned(&mut self, width: usize) -> Result<u64> {
        let mut bytes = [0; 8];
        self.read_exact(&mut bytes[..width])?;
        Ok(u64::from_le_bytes(bytes))
    }

    /// Reads a length of `length_width` bytes, and then that many bytes.
    pub(super) fn length_prefixed(&mut self, length_width: usize) -> Result<Vec<u8>> {
        let length = self.unsigned(length_width)?;
        let mut bytes = Vec::with_capacity(length.min(MAX_RESERVED_BYTES) as usize);
        self.reader.by_ref().take(length).read_to_end(&mut bytes)?;
        if bytes.len() as u64 != length {
            return Err(self.ended_early());
        }
        Ok(bytes)
    }

    /// Reads a line of text, and returns it without its newline.
    pub(super) fn line(&mut self) -> Result<String> {
        let mut line = Vec::new();
        self.reader.read_until(b'\n', &mut line)?;
        if line.pop() != Some(b'\n') {
            return Err(self.ended_early());
        }
        Ok(String::from_utf8_lossy(&line).into_owned())
    }

    fn read_exact(&mut self, bytes: &mut [u8]) -> Result<()> {
        match self.reader.read_exact(bytes) {
            Ok(()) => Ok(()),
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Err(self.ended_early()),
            Err(cause) => Err(cause.into()),
        }
    }

    /// The fault for running out of bytes, which happens at the end of the file or at the limit.
    fn ended_early(&self) -> Fault {
        let state = if self.reader.limit() == 0 {
            format!("past the limit of {} bytes", Pickle::MAX_BYTES)
        } else {
            "truncated or damaged: it ends too early".to_owned()
        };
        Fault::Content(format!("the checkpoint's pickle is {state}"))
    }
}
