//! PyTorch's zip checkpoint: `FOLDER/data.pkl` describes views of the storages in `FOLDER/data/`.

mod gather;
mod names;
mod opcode;
mod pickle;
mod record;

use std::cmp::Reverse;
use std::fs::File;
use std::io::{BufReader, Cursor, Read, Seek, SeekFrom};

use bandwise_tensor::AnyTensor;
use bandwise_view::Layout;
use gather::{Axis, Gather};
use pickle::Pickle;
use record::Record;
use zip::read::ZipFile;
use zip::{CompressionMethod, ZipReadOptions};

use crate::archive::{Archive, read_to_checksum};
use crate::elements::{self, ByteOrder};
use crate::entry::Entry;
use crate::error::{Result, refuse};
use crate::reader::{Opened, Source};

const MAX_PICKLE_BYTES: u64 = 256 << 20;
/// Expanded views repeat their storage, so a few bytes could otherwise ask for all memory.
const MAX_REPEATED_BYTES: usize = 256 << 20;

/// Whether a file starts as `torch.save` wrote before the zip format: with a pickled magic number.
pub(crate) fn is_legacy_start(bytes: &[u8]) -> bool {
    const MAGIC: &[u8] = b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    bytes.starts_with(b"\x80") && bytes.windows(MAGIC.len()).any(|window| window == MAGIC)
}

/// The archive's one folder with its slash, if the archive is a checkpoint.
pub(crate) fn folder(archive: &Archive) -> Option<Vec<u8>> {
    let folders = archive.file_names_raw().filter_map(|name| name.strip_suffix(b"data.pkl"));
    let folders = folders.filter(|folder| folder.is_empty() || folder.ends_with(b"/"));
    folders.min_by_key(|folder| folder.len()).map(<[u8]>::to_vec)
}

struct Checkpoint {
    archive: Archive,
    /// A second handle, for reading parts of storages.
    file: File,
    byte_order: ByteOrder,
    views: Vec<StorageView>,
}

/// Where a tensor's elements are. The offset and strides count elements.
struct StorageView {
    member: usize,
    offset: usize,
    strides: Vec<usize>,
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
    let bytes = small_member("data.pkl", MAX_PICKLE_BYTES)?;
    let pickle = Pickle::parse(&bytes)?;

    let (mut entries, mut views) = (Vec::new(), Vec::new());
    let mut repeated_bytes = 0;
    for (name, id) in names::find_tensors(&pickle)? {
        let name = if id == pickle.root { stem.to_owned() } else { name };
        let record = Record::parse(&pickle, id).map_err(|fault| fault.in_tensor(&name))?;
        let Some(member) = find(&archive, &format!("data/{:.256}", record.storage)) else {
            refuse!("tensor {name:?}: its storage \"{:.256}\" is missing", record.storage);
        };
        let entry = Entry::new(name, record.element_type, record.shape.clone())?;
        let reach = checked_reach(&record, archive.by_index_data(member)?.size())
            .map_err(|fault| fault.in_tensor(entry.name()))?;
        repeated_bytes += entry.byte_len().saturating_sub(reach);
        if repeated_bytes > MAX_REPEATED_BYTES {
            refuse!(
                "tensor {:?} of shape {:?} repeats its storage past the limit of {} MiB",
                entry.name(),
                entry.shape(),
                MAX_REPEATED_BYTES >> 20
            );
        }
        entries.push(entry);
        views.push(StorageView { member, offset: record.offset, strides: record.strides });
    }
    let byte_order = if is_big_endian { ByteOrder::Big } else { ByteOrder::Little };
    Ok((entries, Box::new(Checkpoint { archive, file, byte_order, views })))
}

/// The bytes of its storage that a view reaches, if the storage has them.
fn checked_reach(record: &Record, storage_bytes: u64) -> Result<usize> {
    let Record { element_type, offset, shape, strides, .. } = record;
    match record.reach().and_then(|elements| elements.checked_mul(element_type.size())) {
        Some(bytes) if bytes as u64 <= storage_bytes => Ok(bytes),
        _ => refuse!(
            "{element_type} {shape:?} with strides {strides:?} from element {offset} reaches past \
             its storage of {storage_bytes} bytes"
        ),
    }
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

impl Source for Checkpoint {
    /// The tensor's axes keep their order in memory, so channels-last weights are read as they lie.
    fn read(&mut self, position: usize, entry: &Entry) -> Result<AnyTensor> {
        let (view, shape) = (&self.views[position], entry.shape());
        if entry.byte_len() == 0 {
            return Ok(AnyTensor::zeros(entry.element_type(), shape)?);
        }
        let mut order: Vec<_> = (0..shape.len()).collect();
        order.sort_by_key(|&axis| Reverse(view.strides[axis]));
        let layout = Layout::dense(shape, &order)?;
        let is_dense = |axis: &usize| {
            shape[*axis] == 1 || layout.strides()[*axis] as usize == view.strides[*axis]
        };

        let element_type = entry.element_type();
        let read = |from: &mut dyn Read| elements::read(from, element_type, shape, self.byte_order);
        let size = element_type.size();
        let start = (view.offset * size) as u64;
        let axis = |&axis: &usize| Axis {
            size: shape[axis],
            step: view.strides[axis].wrapping_mul(size) as i64,
        };
        let axes = order.iter().map(axis).collect();

        let mut storage = member(&mut self.archive, view.member)?;
        let tensor = if order.iter().all(is_dense) && storage.size() == entry.byte_len() as u64 {
            let tensor = read(&mut storage)?;
            read_to_checksum(&mut storage)?;
            tensor
        } else if let (CompressionMethod::Stored, Some(data_start)) =
            (storage.compression(), storage.data_start())
        {
            let mut file = BufReader::new(&self.file);
            file.seek(SeekFrom::Start(data_start + start))?;
            read(&mut Gather::new(file, axes, size))?
        } else {
            // PyTorch never compresses, but people repack its files.
            let mut bytes = Cursor::new(read_whole(storage)?);
            bytes.set_position(start);
            read(&mut Gather::new(bytes, axes, size))?
        };
        Ok(tensor.with_layout(layout)?)
    }
}
