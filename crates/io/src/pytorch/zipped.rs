//! The checkpoint of PyTorch 1.6 on: a zip file of `FOLDER/data.pkl` and `FOLDER/data/STORAGE`.

use std::fs::File;
use std::io::{BufReader, Cursor, Seek, SeekFrom};
use std::path::Path;

use bandwise_tensor::AnyTensor;

use super::listing::{Listing, LocatedTensor, Storage, list_tensors};
use super::pickle::Pickle;
use super::record::Records;
use crate::archive::Archive;
use crate::contents::OpenFile;
use crate::elements::ByteOrder;
use crate::entry::Entry;
use crate::error::{Result, refuse};

const PICKLE_NAME: &str = "data.pkl";

/// The member `byteorder` holds the word "little" or "big".
const MAX_BYTE_ORDER_BYTES: u64 = 16;

/// The outermost folder that holds a checkpoint's pickle, with its slash. It is `None` if the
/// archive is no checkpoint.
pub(crate) fn checkpoint_folder(archive: &Archive) -> Option<String> {
    archive
        .members
        .iter()
        .filter_map(|member| member.name.strip_suffix(PICKLE_NAME))
        .filter(|folder| folder.is_empty() || folder.ends_with('/'))
        .min_by_key(|folder| folder.len())
        .map(str::to_owned)
}

/// Lists the tensors of the checkpoint in `folder` of the archive at `path`. A tensor that was
/// saved alone is named `file_stem`.
pub(crate) fn open(
    mut archive: Archive,
    path: &Path,
    folder: &str,
    file_stem: &str,
) -> Result<OpenFile> {
    // `torch.serialization.set_crc32_options(False)` leaves the checksums zero.
    for member in &mut archive.members {
        if member.checksum == Some(0) {
            member.checksum = None;
        }
    }
    let file = File::open(path)?;

    let byte_order_name = read_small_member(&archive, folder, "byteorder", MAX_BYTE_ORDER_BYTES)?;
    let byte_order = match byte_order_name.as_deref() {
        Some(b"big") => ByteOrder::Big,
        _ => ByteOrder::Little,
    };
    let pickle = read_pickle(&archive, folder)?;
    let find_storage = |key: &str| {
        let index = archive.find(&format!("{folder}data/{key}"))?;
        Some(Storage { location: index, byte_len: archive.members[index].size })
    };
    let Listing { contents, tensors } =
        list_tensors(&Records::new(&pickle), file_stem, find_storage)?;

    let checkpoint = Checkpoint { archive, file, byte_order };
    let read_tensor =
        move |position: usize, entry: &Entry| checkpoint.read(&tensors[position], entry);
    Ok(OpenFile { contents, read_tensor: Box::new(read_tensor) })
}

fn read_pickle(archive: &Archive, folder: &str) -> Result<Pickle> {
    let bytes = read_small_member(archive, folder, PICKLE_NAME, Pickle::MAX_BYTES)?
        .expect("the folder was chosen because it holds the pickle");
    Pickle::read(&mut bytes.as_slice())
}

/// Reads a member of `folder` into memory, if there is one called `name`.
fn read_small_member(
    archive: &Archive,
    folder: &str,
    name: &str,
    max_bytes: u64,
) -> Result<Option<Vec<u8>>> {
    let Some(index) = archive.find(&format!("{folder}{name}")) else {
        return Ok(None);
    };
    let size = archive.members[index].size;
    if size > max_bytes {
        refuse!("{name} takes {size} bytes, and the limit is {max_bytes}");
    }
    Ok(Some(archive.read_to_vec(index)?))
}

/// What reading the tensors of an open checkpoint needs.
struct Checkpoint {
    archive: Archive,
    /// A second handle on the archive's file, for seeking within storages.
    file: File,
    byte_order: ByteOrder,
}

impl Checkpoint {
    /// Reads a tensor, whose storage is located by its index among the archive's members.
    fn read(&self, tensor: &LocatedTensor<usize>, entry: &Entry) -> Result<AnyTensor> {
        let Self { archive, file, byte_order } = self;
        let index = tensor.storage_location;
        let view = &tensor.view;

        let has_size_of_storage = archive.members[index].size == entry.byte_len() as u64;
        if has_size_of_storage && view.is_dense()? {
            return archive.read_checked(index, |storage| view.read_dense(storage, *byte_order));
        }
        if let Some(offset) = archive.uncompressed_offset(index)? {
            let mut storage = BufReader::new(file);
            storage.seek(SeekFrom::Start(offset))?;
            return view.read_strided(storage, *byte_order);
        }
        // PyTorch never compresses, but people repack its files. A compressed stream cannot seek.
        view.read_strided(Cursor::new(archive.read_to_vec(index)?), *byte_order)
    }
}
