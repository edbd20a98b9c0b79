//! Bytes that several threads can read at any position.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::{IndexedParallelIterator, ParallelIterator, ParallelSliceMut};

use crate::error::{Result, invalid};

/// A long range is read in parallel pieces of this size. It is a whole number of huge pages, so
/// that no two threads fault the same page in at once.
const PIECE_BYTES: usize = 4 << 20;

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
    File { file: Arc<File>, len: u64 },
}

impl Source<'_> {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        // This is checked before opening, because opening a pipe would wait for ever.
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            invalid!("not a regular file");
        }
        Ok(Self::File { file: File::open(path)?.into(), len: metadata.len() })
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

    /// Does what [`read_at`](Self::read_at) does, in parallel if there are several pieces.
    pub(crate) fn read_in_parallel(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        let pieces = buffer.par_chunks_mut(PIECE_BYTES).enumerate().with_max_len(1);
        let outcomes: Vec<_> = pieces
            .map(|(index, piece)| self.read_at(position + (index * PIECE_BYTES) as u64, piece))
            .collect();
        outcomes.into_iter().collect()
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
