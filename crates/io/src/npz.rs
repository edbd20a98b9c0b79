//! NumPy's archive of arrays: a zip file of `NAME.npy` members.

use std::io::{Seek, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::archive::{Archive, member_name, read_checked};
use crate::entry::{Contents, Entry};
use crate::error::{Result, refuse};
use crate::npy::{self, Header};
use crate::reader::Opened;
use crate::writer::Supply;

/// Members that may reach 4 GiB need the longer header. Widening can double a tensor.
const LARGE_MEMBER_BYTES: usize = 1 << 30;

pub(crate) fn open(mut archive: Archive) -> Result<Opened> {
    let (mut contents, mut members) = (Contents::default(), Vec::new());
    let mut has_arrays = false;
    for index in 0..archive.len() {
        let name = member_name(&archive, index)?;
        // Archivers add folders, and macOS adds attribute files.
        if name.ends_with('/') || name.starts_with("__MACOSX/") {
            continue;
        }
        let Some(name) = name.strip_suffix(".npy") else {
            contents.skipped.push((name, "it is not an .npy array".into()));
            continue;
        };
        has_arrays = true;
        let mut member = archive.by_index(index)?;
        if let Some(header) = contents.unless_unsupported(name, Header::read(&mut member))? {
            contents.entries.push(npy::checked_entry(&header, member.size(), name)?);
            members.push(index);
        }
    }
    if let (false, Some((name, _))) = (has_arrays, contents.skipped.first()) {
        refuse!("neither an .npz file nor a PyTorch checkpoint: the archive holds {name:?}");
    }
    let read_tensor = move |position: usize, _: &Entry| {
        read_checked(&mut archive.by_index(members[position])?, npy::read)
    };
    Ok((contents, Box::new(read_tensor)))
}

pub(crate) fn write(writer: impl Write + Seek, entries: &[Entry], supply: Supply) -> Result<()> {
    let mut archive = ZipWriter::new(writer);
    for (position, entry) in entries.iter().enumerate() {
        // Python cuts a member's name at a NUL.
        if entry.name().contains('\0') || entry.name().len() > usize::from(u16::MAX) - 4 {
            refuse!("an .npz file cannot hold the name {:?}", format!("{:.80}", entry.name()));
        }
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(entry.byte_len() >= LARGE_MEMBER_BYTES);
        archive.start_file(format!("{}.npy", entry.name()), options)?;
        supply(position, &mut |view| npy::write(&mut archive, view))?;
    }
    archive.finish()?;
    Ok(())
}
