//! NumPy's archive of arrays: a zip file of `NAME.npy` members.

use std::fs::File;
use std::io::BufWriter;

use crate::archive::{Archive, ArchiveWriter};
use crate::entry::{Contents, Entry};
use crate::error::{Result, refuse};
use crate::npy::{self, Header};
use crate::reader::Opened;
use crate::writer::Supply;

/// More than any `.npy` header that is written.
const HEADER_BYTES: u64 = 1 << 16;

pub(crate) fn open(archive: Archive) -> Result<Opened> {
    let (mut contents, mut members) = (Contents::default(), Vec::new());
    let mut has_arrays = false;
    for (index, member) in archive.members.iter().enumerate() {
        let name = &member.name;
        // Archivers add folders, and macOS adds attribute files.
        if name.ends_with('/') || name.starts_with("__MACOSX/") {
            continue;
        }
        let Some(name) = name.strip_suffix(".npy") else {
            contents.skipped.push((name.clone(), "it is not an .npy array".into()));
            continue;
        };
        has_arrays = true;
        let header = Header::read(&mut archive.reader(index)?);
        if let Some(header) = contents.unless_unsupported(name, header)? {
            contents.entries.push(npy::checked_entry(&header, member.size, name)?);
            members.push(index);
        }
    }
    if let (false, Some((name, _))) = (has_arrays, contents.skipped.first()) {
        refuse!("neither an .npz file nor a PyTorch checkpoint: the archive holds {name:?}");
    }
    let read_tensor =
        move |position: usize, _: &Entry| archive.read_checked(members[position], npy::read);
    Ok((contents, Box::new(read_tensor)))
}

pub(crate) fn write(file: &mut BufWriter<&File>, entries: &[Entry], supply: Supply) -> Result<()> {
    let mut archive = ArchiveWriter::new(file);
    for (position, entry) in entries.iter().enumerate() {
        // Python cuts a member's name at a NUL.
        if entry.name().contains('\0') || entry.name().len() > usize::from(u16::MAX) - 4 {
            refuse!("an .npz file cannot hold the name {:?}", format!("{:.80}", entry.name()));
        }
        // Widening can double a tensor.
        let most_bytes = (entry.byte_len() as u64 + HEADER_BYTES).saturating_mul(2);
        archive.add(&format!("{}.npy", entry.name()), most_bytes, &mut |member| {
            supply(position, &mut |view| npy::write(member, view))
        })?;
    }
    archive.finish()
}
