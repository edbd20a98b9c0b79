//! NumPy's archive of arrays: a zip file of `NAME.npy` members.

use std::io::{Seek, Write};

use bandwise_tensor::AnyTensor;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::archive::{Archive, member_name, read_to_checksum};
use crate::entry::{Contents, Entry};
use crate::error::{Result, refuse};
use crate::npy::{self, Header};
use crate::reader::{Opened, Source};
use crate::writer::Supply;

/// Members that may reach 4 GiB need the longer header. Widening can double a tensor.
const LARGE_MEMBER_BYTES: usize = 1 << 30;

struct Npz {
    archive: Archive,
    members: Vec<usize>,
}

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
    Ok((contents, Box::new(Npz { archive, members })))
}

impl Source for Npz {
    fn read(&mut self, position: usize, _: &Entry) -> Result<AnyTensor> {
        let mut member = self.archive.by_index(self.members[position])?;
        let tensor = npy::read(&mut member)?;
        read_to_checksum(&mut member)?;
        Ok(tensor)
    }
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
