//! Writes a zip archive whose members are uncompressed, and keep their exact names.

use std::io::{Seek, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, System, ZipWriter};

use super::deferred::{DeferredErrors, PendingError};
use crate::error::Result;

/// The longest name that a member can have.
pub(crate) const MAX_NAME_BYTES: usize = u16::MAX as usize;

/// A member that may be this large gets Zip64 sizes. The 32-bit size fields hold twice this
/// size, but some readers take them as signed.
const ZIP64_THRESHOLD: u64 = 1 << 31;

/// An archive that is being written.
pub(crate) struct ArchiveWriter<W: Write + Seek> {
    zip: ZipWriter<DeferredErrors<W>>,
    stream_error: PendingError,
}

impl<W: Write + Seek> ArchiveWriter<W> {
    /// Starts an archive in an empty stream.
    pub(crate) fn new(stream: W) -> Self {
        let stream_error = PendingError::default();
        let zip = ZipWriter::new(DeferredErrors::new(stream, stream_error.clone()));
        Self { zip, stream_error }
    }

    /// Adds a member. `write` gives its content, which must be at most `max_bytes` long.
    pub(crate) fn add(
        &mut self,
        name: &str,
        max_bytes: u64,
        write: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        // The date and the system are fixed, so that the same tensors always give the same file.
        let options = SimpleFileOptions::DEFAULT
            .last_modified_time(DateTime::DEFAULT)
            .system(System::Unix)
            .compression_method(CompressionMethod::Stored)
            .large_file(max_bytes >= ZIP64_THRESHOLD);
        self.zip.start_file(name, options)?;
        write(&mut self.zip)?;
        Ok(self.stream_error.check()?)
    }

    /// Writes the archive's directory.
    pub(crate) fn finish(self) -> Result<()> {
        self.zip.finish()?;
        Ok(self.stream_error.check()?)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Seek, Write};

    use super::ArchiveWriter;
    use crate::archive::reader::Archive;
    use crate::error::{Fault, Result};

    /// Writes an archive of two small members, which claim that they may be `max_bytes` long.
    fn write_archive(stream: impl Write + Seek, max_bytes: u64) -> Result<()> {
        let mut archive = ArchiveWriter::new(stream);
        for name in ["first", "second"] {
            archive.add(name, max_bytes, |member| Ok(member.write_all(b"content")?))?;
        }
        archive.finish()
    }

    #[test]
    fn running_out_of_space_at_any_byte_is_an_error() {
        let mut whole = Vec::new();
        write_archive(Cursor::new(&mut whole), 7).unwrap();

        for capacity in 0..whole.len() {
            let mut disk = vec![0; capacity];
            let written = write_archive(Cursor::new(disk.as_mut_slice()), 7);
            assert!(matches!(written, Err(Fault::Io(_))), "{capacity}: {written:?}");
        }
    }

    #[test]
    fn members_with_zip64_sizes_are_read_back() {
        let file = tempfile::tempfile().unwrap();
        write_archive(&file, u64::MAX).unwrap();

        let archive = Archive::open(file).unwrap();
        let second = archive.find("second").unwrap();
        assert_eq!(archive.read_to_vec(second).unwrap(), b"content");
    }
}
