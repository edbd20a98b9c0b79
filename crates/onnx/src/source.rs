//! Bytes that several threads can read at any position.

use std::fs::File;
use std::io;
use std::path::Path;

use crate::error::{Result, invalid};

/// A range of the bytes of a [`Source`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) start: u64,
    pub(crate) len: u64,
}

/// The bytes of a model, or of its external data.
///
/// A file is read rather than mapped, so that its pages do not add to the memory that the tensors
/// take.
pub(crate) enum Source<'a> {
    Bytes(&'a [u8]),
    File { file: File, len: u64 },
}

impl Source<'_> {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        // This is checked before opening, because opening a pipe would wait for ever.
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            invalid!("not a regular file");
        }
        Ok(Self::File { file: File::open(path)?, len: metadata.len() })
    }

    pub(crate) fn len(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::File { len, .. } => *len,
        }
    }

    /// The span of all the bytes.
    pub(crate) fn whole(&self) -> Span {
        Span { start: 0, len: self.len() }
    }

    /// Fills `buffer` with the bytes from `position` on, or fails if there are too few.
    pub(crate) fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        match self {
            Self::Bytes(bytes) => {
                let mut rest = &bytes[position.min(self.len()) as usize..];
                io::Read::read_exact(&mut rest, buffer)
            }
            Self::File { file, .. } => read_file_at(file, position, buffer),
        }
    }
}

#[cfg(unix)]
fn read_file_at(file: &File, position: u64, buffer: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, buffer, position)
}

#[cfg(not(unix))]
fn read_file_at(mut file: &File, position: u64, buffer: &mut [u8]) -> io::Result<()> {
    use std::io::{Read, Seek};

    // Threads share a file's cursor, so they take turns to seek and read.
    static CURSOR: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _guard = CURSOR.lock();
    file.seek(io::SeekFrom::Start(position))?;
    file.read_exact(buffer)
}
