//! Any file gives tensors that match its entries, or an error.
//!
//! `docs/formats.md` has the command.
#![no_main]

use std::error::Error;
use std::io::{Cursor, Read, Write};

use bandwise_io::Reader;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    _ = read(bytes);
    // A changed byte fails the archive's checksum, and would never reach the pickle.
    _ = resealed(bytes).and_then(|archive| read(&archive));
});

fn read(bytes: &[u8]) -> Result<(), Box<dyn Error>> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(bytes)?;
    let mut reader = Reader::open(file.path())?;
    for entry in reader.entries().to_vec() {
        let tensor = reader.read(entry.name())?;
        assert_eq!((tensor.shape(), tensor.element_type()), (entry.shape(), entry.element_type()));
    }
    Ok(())
}

/// An archive's files under fresh checksums. Other bytes become the pickle of a new checkpoint.
fn resealed(bytes: &[u8]) -> Result<Vec<u8>, Box<dyn Error>> {
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    let mut sealed = ZipWriter::new(Cursor::new(Vec::new()));
    if let Ok(mut archive) = ZipArchive::new(Cursor::new(bytes)) {
        for position in 0..archive.len().min(64) {
            let file = archive.by_index_raw(position)?;
            sealed.start_file(file.name()?, stored)?;
            std::io::copy(&mut file.take(1 << 20), &mut sealed)?;
        }
    } else {
        for (name, content) in [("a/data.pkl", bytes), ("a/data/0", &[1; 96])] {
            sealed.start_file(name, stored)?;
            sealed.write_all(content)?;
        }
    }
    Ok(sealed.finish()?.into_inner())
}
