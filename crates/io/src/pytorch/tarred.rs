//! PyTorch's first checkpoint, in which torchvision's ResNets were published. It is a tar file of
//! three members. `storages` is a table of storages, `tensors` is a table of views of them, and
//! `pickle` holds what was saved, in which each tensor is a key into `tensors`.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom};

use bandwise_storage::ElementType;

use super::flat::{self, Extent, skip_storage};
use super::names::MAX_TENSORS;
use super::pickle::{Id, Pickle};
use super::record::Records;
use super::types::element_type;
use super::view::StorageView;
use crate::contents::OpenFile;
use crate::elements::read_u64;
use crate::entry::MAX_RANK;
use crate::error::{Fault, Result, refuse};

/// Whether a file starts with a tar header, which has a magic word at a fixed place.
pub(crate) fn has_signature(start: &[u8]) -> bool {
    const MAGIC: &[u8] = b"ustar";
    const MAGIC_OFFSET: usize = 257;

    start.get(MAGIC_OFFSET..MAGIC_OFFSET + MAGIC.len()) == Some(MAGIC)
}

/// Lists the tensors of a checkpoint. A tensor that was saved alone is named `file_stem`.
pub(crate) fn open(file: File, file_stem: &str) -> Result<OpenFile> {
    let members = Members::locate(&file)?;
    let mut file = BufReader::new(file);
    let storages = read_storages(&mut file, members.storages)?;
    let tensors = read_tensors(&mut file, members.tensors, &storages)?;
    file.seek(SeekFrom::Start(members.pickle.start))?;
    let pickle = Pickle::read(&mut file)?;

    let records = Records { pickle: &pickle, external: tensors };
    flat::open(file, &records, file_stem, |key| Some(storages.get(key)?.extent))
}

/// Where the three members are in the file.
struct Members {
    storages: Extent,
    tensors: Extent,
    pickle: Extent,
}

impl Members {
    fn locate(file: &File) -> Result<Self> {
        let file_len = file.metadata()?.len();
        let mut storages = None;
        let mut tensors = None;
        let mut pickle = None;

        let mut archive = tar::Archive::new(file);
        for member in archive.entries_with_seek().map_err(archive_fault)? {
            let member = member.map_err(archive_fault)?;
            let extent = Extent { start: member.raw_file_position(), len: member.size() };
            if extent.start.saturating_add(extent.len) > file_len {
                refuse!("the file is truncated");
            }
            match &*member.path_bytes() {
                b"storages" => storages = Some(extent),
                b"tensors" => tensors = Some(extent),
                b"pickle" => pickle = Some(extent),
                _ => {}
            }
        }

        Ok(Self {
            storages: storages.ok_or_else(|| missing_member("storages"))?,
            tensors: tensors.ok_or_else(|| missing_member("tensors"))?,
            pickle: pickle.ok_or_else(|| missing_member("pickle"))?,
        })
    }
}

/// Converts an error of the `tar` crate. That crate reports damage as an I/O error too, but one
/// without a code from the operating system.
fn archive_fault(error: io::Error) -> Fault {
    if error.raw_os_error().is_some() {
        return Fault::Io(error);
    }
    // The message may quote bytes of the file.
    let cause = error.to_string().escape_debug().to_string();
    Fault::Content(format!("the archive is truncated or damaged: {cause:.200}"))
}

fn missing_member(name: &str) -> Fault {
    Fault::Content(format!("a tar archive, but no whole PyTorch checkpoint: it has no {name:?}"))
}

fn damaged_table(name: &str) -> Fault {
    Fault::Content(format!("the checkpoint's table of {name} is damaged"))
}

/// Goes to the table called `name`, and reads the number of its rows.
fn read_row_count(file: &mut BufReader<File>, member: Extent, name: &str) -> Result<usize> {
    file.seek(SeekFrom::Start(member.start))?;
    let pickle = Pickle::read(file)?;
    let count = pickle.size(pickle.root).ok_or_else(|| damaged_table(name))?;
    if count > MAX_TENSORS {
        refuse!("the checkpoint is past the limit of {MAX_TENSORS} {name}");
    }
    Ok(count)
}

/// A row of the table of storages.
#[derive(Clone, Copy)]
struct TypedStorage {
    extent: Extent,
    element_type: ElementType,
}

/// The storages, by their keys.
type Storages = HashMap<String, TypedStorage>;

/// Reads the table of storages. Each row is a pickled `(key, device, class)`, and then the
/// storage's elements. After the rows comes a pickled list of storages that are parts of others.
fn read_storages(file: &mut BufReader<File>, member: Extent) -> Result<Storages> {
    let damaged = || damaged_table("storages");
    let member_end = member.start + member.len;

    let mut storages = Storages::new();
    for _ in 0..read_row_count(file, member, "storages")? {
        let row = Pickle::read(file)?;
        let &[key, _device, class] = row.items(row.root) else {
            return Err(damaged());
        };
        let key = row.key(key).ok_or_else(damaged)?;
        let (_module, class) = row.global(class).ok_or_else(damaged)?;
        let element_type = element_type(class)?;
        let extent = skip_storage(file, element_type.size() as u64, member_end)?;
        storages.insert(key, TypedStorage { extent, element_type });
    }

    let parts = Pickle::read(file)?;
    for &part in parts.items(parts.root) {
        let (key, storage) = parse_part(&parts, part, &storages).ok_or_else(damaged)?;
        storages.insert(key, storage);
    }
    Ok(storages)
}

/// Parses a storage that is a part of another: `(key, key of the whole, offset, count)`.
fn parse_part(pickle: &Pickle, part: Id, storages: &Storages) -> Option<(String, TypedStorage)> {
    let &[key, whole_key, offset, count] = pickle.items(part) else {
        return None;
    };
    let whole = storages.get(&pickle.key(whole_key)?)?;
    let element_size = whole.element_type.size() as u64;
    let byte_offset = (pickle.size(offset)? as u64).checked_mul(element_size)?;
    let len = (pickle.size(count)? as u64).checked_mul(element_size)?;
    if byte_offset.checked_add(len)? > whole.extent.len {
        return None;
    }

    let extent = Extent { start: whole.extent.start + byte_offset, len };
    Some((pickle.key(key)?, TypedStorage { extent, element_type: whole.element_type }))
}

/// Reads the table of tensors, and returns them by their keys. Each row is a pickled
/// `(key, storage's key, class)`, and then the rank, the shape, the strides and the offset.
fn read_tensors(
    file: &mut BufReader<File>,
    member: Extent,
    storages: &Storages,
) -> Result<HashMap<String, StorageView>> {
    let damaged = || damaged_table("tensors");

    let mut tensors = HashMap::new();
    for _ in 0..read_row_count(file, member, "tensors")? {
        let row = Pickle::read(file)?;
        let &[key, storage_key, _class] = row.items(row.root) else {
            return Err(damaged());
        };
        let key = row.key(key).ok_or_else(damaged)?;
        let storage_key = row.key(storage_key).ok_or_else(damaged)?;
        let element_type = storages.get(&storage_key).ok_or_else(damaged)?.element_type;

        // PyTorch set only the lower four of the rank's eight bytes.
        let rank = read_u64(file)? as u32 as usize;
        if rank > MAX_RANK {
            refuse!("a tensor has {rank} axes, and the limit is {MAX_RANK}");
        }
        let shape = read_sizes(file, rank)?;
        let strides = read_sizes(file, rank)?;
        let offset = read_size(file)?;
        tensors.insert(key, StorageView { storage_key, element_type, offset, shape, strides });
    }
    Ok(tensors)
}

/// Reads one number of a tensor's layout.
fn read_size(file: &mut BufReader<File>) -> Result<usize> {
    usize::try_from(read_u64(file)?).map_err(|_| damaged_table("tensors"))
}

fn read_sizes(file: &mut BufReader<File>, count: usize) -> Result<Vec<usize>> {
    (0..count).map(|_| read_size(file)).collect()
}
