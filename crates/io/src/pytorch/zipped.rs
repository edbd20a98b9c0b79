//! The checkpoint of PyTorch 1.6 on: a zip file of `FOLDER/data.pkl` and `FOLDER/data/STORAGE`.

use std::fs::File;
use std::io::{BufReader, Cursor, Read, Seek, SeekFrom};
use std::path::Path;

use zip::read::ZipFile;
use zip::{CompressionMethod, ZipReadOptions};

use super::list;
use super::pickle::Pickle;
use super::record::Records;
use crate::archive::{Archive, read_checked};
use crate::elements::ByteOrder;
use crate::entry::Entry;
use crate::error::{Result, refuse};
use crate::reader::Opened;

/// The archive's one folder with its slash, if the archive is a checkpoint.
pub(crate) fn folder(archive: &Archive) -> Option<Vec<u8>> {
    let folders = archive.file_names_raw().filter_map(|name| name.strip_suffix(b"data.pkl"));
    let folders = folders.filter(|folder| folder.is_empty() || folder.ends_with(b"/"));
    folders.min_by_key(|folder| folder.len()).map(<[u8]>::to_vec)
}

pub(crate) fn open(mut archive: Archive, path: &Path, folder: &[u8], stem: &str) -> Result<Opened> {
    // A second handle, for reading parts of storages.
    let file = File::open(path)?;
    let find = |archive: &Archive, name: &str| {
        archive.index_for_name_raw(&[folder, name.as_bytes()].concat())
    };
    let mut small_member = |name: &str, limit: u64| -> Result<Vec<u8>> {
        let Some(index) = find(&archive, name) else { return Ok(Vec::new()) };
        let member = member(&mut archive, index)?;
        if member.size() > limit {
            refuse!("{name} takes {} bytes, and the limit is {limit}", member.size());
        }
        read_whole(member)
    };
    let is_big_endian = small_member("byteorder", 16)? == b"big";
    let byte_order = if is_big_endian { ByteOrder::Big } else { ByteOrder::Little };
    let pickle = Pickle::read(&mut &small_member("data.pkl", Pickle::MAX_BYTES)?[..])?;
    let (contents, views) = list(&Records::new(&pickle), stem, |key| {
        let member = find(&archive, &format!("data/{key}"))?;
        Some((member, archive.by_index_data(member).ok()?.size()))
    })?;
    let read_tensor = move |position: usize, entry: &Entry| {
        let (index, view) = &views[position];
        let mut storage = member(&mut archive, *index)?;
        let is_stored = storage.compression() == CompressionMethod::Stored;
        if storage.size() == entry.byte_len() as u64 && view.is_dense()? {
            read_checked(&mut storage, |storage| view.read(storage, byte_order))
        } else if let Some(start) = storage.data_start().filter(|_| is_stored) {
            let mut file = BufReader::new(&file);
            file.seek(SeekFrom::Start(start))?;
            view.gather(file, byte_order)
        } else {
            // PyTorch never compresses, but people repack its files.
            view.gather(Cursor::new(read_whole(storage)?), byte_order)
        }
    };
    Ok((contents, Box::new(read_tensor)))
}

fn member(archive: &mut Archive, index: usize) -> Result<ZipFile<'_, BufReader<File>>> {
    // `torch.serialization.set_crc32_options(False)` leaves the checksums zero.
    let has_no_checksum = archive.by_index_data(index)?.crc32() == 0;
    Ok(archive.by_index_with_options(index, ZipReadOptions::new().ignore_crc32(has_no_checksum))?)
}

fn read_whole(mut member: ZipFile<BufReader<File>>) -> Result<Vec<u8>> {
    let (mut bytes, size) = (Vec::new(), member.size());
    bytes.try_reserve_exact(size as usize).map_err(std::io::Error::from)?;
    read_checked(&mut member, |member| Ok(member.take(size).read_to_end(&mut bytes)?))?;
    Ok(bytes)
}
