//! NumPy's archive of arrays: a zip file of `NAME.npy` members.

use std::io::{Seek, Write};

use crate::archive::{self, Archive, ArchiveWriter};
use crate::contents::{Contents, OpenFile};
use crate::entry::Entry;
use crate::error::{Result, refuse};
use crate::npy::{self, Header};
use crate::source::TensorSource;

const MEMBER_EXTENSION: &str = ".npy";

/// No `.npy` header that this crate writes is longer than this.
const MAX_WRITTEN_HEADER_BYTES: u64 = 1 << 16;

/// Lists the arrays of an archive, from the header of each.
pub(crate) fn open(archive: Archive) -> Result<OpenFile> {
    let mut contents = Contents::default();
    let mut member_indices = Vec::new();
    let mut has_arrays = false;
    for (index, member) in archive.members.iter().enumerate() {
        // Archivers add folders, and macOS adds attribute files.
        if member.name.ends_with('/') || member.name.starts_with("__MACOSX/") {
            continue;
        }
        let Some(name) = member.name.strip_suffix(MEMBER_EXTENSION) else {
            contents.skip(&member.name, "it is not an .npy array".into());
            continue;
        };
        has_arrays = true;
        let header = Header::read(&mut archive.reader(index)?);
        if let Some(header) = contents.skip_if_unsupported(name, header)? {
            contents.entries.push(npy::checked_entry(&header, member.size, name)?);
            member_indices.push(index);
        }
    }
    if !has_arrays && let Some(other_member) = contents.skipped.first() {
        let name = &other_member.name;
        refuse!("neither an .npz file nor a PyTorch checkpoint: the archive holds {name:?}");
    }

    let read_tensor =
        move |position: usize, _: &Entry| archive.read_checked(member_indices[position], npy::read);
    Ok(OpenFile { contents, read_tensor: Box::new(read_tensor) })
}

/// Writes an archive with one uncompressed member for each entry.
pub(crate) fn write(
    stream: impl Write + Seek,
    entries: &[Entry],
    source: &mut dyn TensorSource,
) -> Result<()> {
    let mut archive = ArchiveWriter::new(stream);
    for (position, entry) in entries.iter().enumerate() {
        let name = member_name(entry.name())?;
        // A `bf16` tensor is written as `f32`, which doubles its size.
        let max_bytes = (entry.byte_len() as u64 + MAX_WRITTEN_HEADER_BYTES).saturating_mul(2);
        archive.add(&name, max_bytes, |member| npy::write(member, source.tensor(position)?))?;
    }
    archive.finish()
}

fn member_name(tensor_name: &str) -> Result<String> {
    let name = format!("{tensor_name}{MEMBER_EXTENSION}");
    // Python would cut the name short at a NUL.
    if name.contains('\0') || name.len() > archive::MAX_NAME_BYTES {
        let shortened = format!("{tensor_name:.80}");
        refuse!("an .npz file cannot hold the name {shortened:?}");
    }
    Ok(name)
}
