//! The checkpoint of PyTorch 1.6 on: a zip file of `FOLDER/data.pkl` and `FOLDER/data/STORAGE`.

use std::fs::File;
use std::io::{BufReader, Cursor, Read, Seek, SeekFrom};

use bandwise_tensor::AnyTensor;
use zip::read::ZipFile;
use zip::{CompressionMethod, ZipReadOptions};

use super::pickle::Pickle;
use super::record::Records;
use super::{StorageView, list};
use crate::archive::{Archive, read_to_checksum};
use crate::elements::ByteOrder;
use crate::entry::Entry;
use crate::error::{Result, refuse};
use crate::reader::{Opened, Source};

/// The archive's one folder with its slash, if the archive is a checkpoint.
pub(crate) fn folder(archive: &Archive) -> Option<Vec<u8>> {
    let folders = archive.file_names_raw().filter_map(|name| name.strip_suffix(b"data.pkl"));
    let folders = folders.filter(|folder| folder.is_empty() || folder.ends_with(b"/"));
    folders.min_by_key(|folder| folder.len()).map(<[u8]>::to_vec)
}

struct Zipped {
    archive: Archive,
    /// A second handle, for reading parts of storages.
    file: File,
    byte_order: ByteOrder,
    /// Each storage is a member of the archive.
    views: Vec<StorageView<usize>>,
}

pub(crate) fn open(mut archive: Archive, file: File, folder: &[u8], stem: &str) -> Result<Opened> {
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
    Ok((contents, Box::new(Zipped { archive, file, byte_order, views })))
}

fn member(archive: &mut Archive, index: usize) -> Result<ZipFile<'_, BufReader<File>>> {
    // `torch.serialization.set_crc32_options(False)` leaves the checksums zero.
    let has_no_checksum = archive.by_index_data(index)?.crc32() == 0;
    Ok(archive.by_index_with_options(index, ZipReadOptions::new().ignore_crc32(has_no_checksum))?)
}

fn read_whole(mut member: ZipFile<BufReader<File>>) -> Result<Vec<u8>> {
    let (mut bytes, size) = (Vec::new(), member.size());
    bytes.try_reserve_exact(size as usize).map_err(std::io::Error::from)?;
    member.by_ref().take(size).read_to_end(&mut bytes)?;
    read_to_checksum(&mut member)?;
    Ok(bytes)
}

impl Source for Zipped {
    fn read(&mut self, position: usize, entry: &Entry) -> Result<AnyTensor> {
        let view = &self.views[position];
        let mut storage = member(&mut self.archive, view.storage)?;
        if storage.size() == entry.byte_len() as u64 && view.is_dense(entry)? {
            let tensor = view.read(entry, &mut storage, self.byte_order)?;
            read_to_checksum(&mut storage)?;
            Ok(tensor)
        } else if let (CompressionMethod::Stored, Some(start)) =
            (storage.compression(), storage.data_start())
        {
            let mut file = BufReader::new(&self.file);
            file.seek(SeekFrom::Start(start))?;
            view.gather(entry, file, self.byte_order)
        } else {
            // PyTorch never compresses, but people repack its files.
            view.gather(entry, Cursor::new(read_whole(storage)?), self.byte_order)
        }
    }
}
