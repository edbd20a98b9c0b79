//! The checkpoint of PyTorch 1.6 on: a zip file of `FOLDER/data.pkl` and `FOLDER/data/STORAGE`.

use std::fs::File;
use std::io::{BufReader, Cursor, Seek, SeekFrom};
use std::path::Path;

use super::list;
use super::pickle::Pickle;
use super::record::Records;
use crate::archive::Archive;
use crate::elements::ByteOrder;
use crate::entry::Entry;
use crate::error::{Result, refuse};
use crate::reader::Opened;

/// The archive's one folder with its slash, if the archive is a checkpoint.
pub(crate) fn folder(archive: &Archive) -> Option<String> {
    let folders = archive.members.iter().filter_map(|member| member.name.strip_suffix("data.pkl"));
    let folders = folders.filter(|folder| folder.is_empty() || folder.ends_with('/'));
    folders.min_by_key(|folder| folder.len()).map(str::to_owned)
}

pub(crate) fn open(mut archive: Archive, path: &Path, folder: &str, stem: &str) -> Result<Opened> {
    // `torch.serialization.set_crc32_options(False)` leaves the checksums zero.
    for member in &mut archive.members {
        member.checksum.take_if(|checksum| *checksum == 0);
    }
    // A second handle, for reading parts of storages.
    let file = File::open(path)?;
    let find = |name: &str| archive.find(&format!("{folder}{name}"));
    let small_member = |name: &str, limit: u64| -> Result<Vec<u8>> {
        let Some(index) = find(name) else { return Ok(Vec::new()) };
        let size = archive.members[index].size;
        if size > limit {
            refuse!("{name} takes {size} bytes, and the limit is {limit}");
        }
        read_whole(&archive, index)
    };
    let is_big_endian = small_member("byteorder", 16)? == b"big";
    let byte_order = if is_big_endian { ByteOrder::Big } else { ByteOrder::Little };
    let pickle = Pickle::read(&mut &small_member("data.pkl", Pickle::MAX_BYTES)?[..])?;
    let (contents, views) = list(&Records::new(&pickle), stem, |key| {
        find(&format!("data/{key}")).map(|index| (index, archive.members[index].size))
    })?;
    let read_tensor = move |position: usize, entry: &Entry| {
        let &(index, ref view) = &views[position];
        if archive.members[index].size == entry.byte_len() as u64 && view.is_dense()? {
            archive.read_checked(index, |storage| view.read(storage, byte_order))
        } else if let Some(start) = archive.stored_at(index)? {
            let mut file = BufReader::new(&file);
            file.seek(SeekFrom::Start(start))?;
            view.gather(file, byte_order)
        } else {
            // PyTorch never compresses, but people repack its files.
            view.gather(Cursor::new(read_whole(&archive, index)?), byte_order)
        }
    };
    Ok((contents, Box::new(read_tensor)))
}

fn read_whole(archive: &Archive, index: usize) -> Result<Vec<u8>> {
    let (mut bytes, size) = (Vec::new(), archive.members[index].size);
    bytes.try_reserve_exact(size as usize).map_err(std::io::Error::from)?;
    archive.read_checked(index, |member| Ok(member.read_to_end(&mut bytes)?))?;
    Ok(bytes)
}
