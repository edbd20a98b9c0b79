//! Any file gives tensors that match its entries, or an error.
//!
//! `docs/formats.md` has the command.
#![no_main]

use std::error::Error;
use std::io::{Cursor, Read, Write};

use bandwise_io::Reader;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

/// An archive is cut down to this many members, each of at most this many bytes.
const MAX_MEMBERS: usize = 64;
const MAX_MEMBER_BYTES: u64 = 1 << 20;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    _ = read(bytes);
    // A changed byte fails the archive's checksum, and would never reach the pickle.
    if let Ok(archive) = with_fresh_checksums(bytes) {
        _ = read(&archive);
    }
});

/// Reads every tensor of a file with this content, and checks each against its entry.
fn read(bytes: &[u8]) -> Result<(), Box<dyn Error>> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(bytes)?;
    let mut reader = Reader::open(file.path())?;
    for entry in reader.entries().to_vec() {
        let tensor = reader.read(entry.name())?;
        assert_eq!(tensor.shape(), entry.shape());
        assert_eq!(tensor.element_type(), entry.element_type());
    }
    Ok(())
}

/// Copies an archive's members into a new archive, which gives them the right checksums. Bytes
/// that are no archive become the pickle of a new checkpoint.
fn with_fresh_checksums(bytes: &[u8]) -> Result<Vec<u8>, Box<dyn Error>> {
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    let mut copy = ZipWriter::new(Cursor::new(Vec::new()));
    if let Ok(mut archive) = ZipArchive::new(Cursor::new(bytes)) {
        for position in 0..archive.len().min(MAX_MEMBERS) {
            let file = archive.by_index_raw(position)?;
            copy.start_file(file.name(), stored)?;
            std::io::copy(&mut file.take(MAX_MEMBER_BYTES), &mut copy)?;
        }
    } else {
        for (name, content) in [("a/data.pkl", bytes), ("a/data/0", &[1; 96])] {
            copy.start_file(name, stored)?;
            copy.write_all(content)?;
        }
    }
    Ok(copy.finish()?.into_inner())
}
