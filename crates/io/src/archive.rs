//! What `.npz` files and PyTorch checkpoints share: both are zip archives.

use std::fs::File;
use std::io::{self, BufReader, Read};

use zip::{CompressionMethod, ZipArchive};

use crate::error::{Result, refuse};

pub(crate) type Archive = ZipArchive<BufReader<File>>;

/// Deflate cannot shrink anything by more.
const MAX_COMPRESSION_RATIO: u64 = 1032;

/// Opens an archive whose members' sizes can be believed before memory is set aside for them.
pub(crate) fn open(file: File) -> Result<Archive> {
    let len = file.metadata()?.len();
    let archive = ZipArchive::new(BufReader::new(file))?;
    if archive.has_duplicate_names() {
        refuse!("two members of the archive have the same name");
    }
    let mut packed_bytes = 0u64;
    for index in 0..archive.len() {
        let member = archive.by_index_data(index)?;
        let is_stored = member.compression() == CompressionMethod::Stored;
        let ratio = if is_stored { 1 } else { MAX_COMPRESSION_RATIO };
        packed_bytes = packed_bytes.saturating_add(member.compressed_size());
        if packed_bytes > len || member.size() > member.compressed_size().saturating_mul(ratio) {
            let name = member_name(&archive, index)?;
            refuse!("the archive is truncated or damaged: {name:?} claims more bytes than it has");
        }
    }
    Ok(archive)
}

/// PyTorch writes UTF-8 without saying so, so the archive's own flag is not asked.
pub(crate) fn member_name(archive: &Archive, index: usize) -> Result<String> {
    Ok(String::from_utf8_lossy(archive.by_index_data(index)?.name_raw()).into_owned())
}

/// Goes on to the member's end after `read`, since that is where its checksum is checked.
pub(crate) fn read_checked<T>(
    member: &mut dyn Read,
    read: impl FnOnce(&mut dyn Read) -> Result<T>,
) -> Result<T> {
    let content = read(member)?;
    io::copy(member, &mut io::sink())?;
    Ok(content)
}
