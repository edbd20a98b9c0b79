//! PyTorch's first checkpoint, in which torchvision's ResNets were published: a tar file whose
//! `pickle` refers to the table in `tensors`, which refers to `storages`.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::ops::Range;

use super::flat::{self, Extent};
use super::names::MAX_TENSORS;
use super::pickle::Pickle;
use super::record::{Record, Records, Table, element_type};
use crate::elements::read_u64;
use crate::entry::MAX_RANK;
use crate::error::{Fault, Result, refuse};
use crate::reader::Opened;

pub(crate) fn is_start(bytes: &[u8]) -> bool {
    bytes.get(257..262) == Some(b"ustar")
}

/// The storages by their keys: where each is, and the type of its elements.
type Storages = HashMap<String, (Extent, bandwise_storage::ElementType)>;

pub(crate) fn open(file: File, stem: &str) -> Result<Opened> {
    let [storages, tensors, pickle] = members(&file, ["storages", "tensors", "pickle"])?;
    let mut file = BufReader::new(file);
    let storages = read_storages(&mut file, storages)?;
    let table = read_tensors(&mut file, tensors, &storages)?;
    file.seek(SeekFrom::Start(pickle.start))?;
    let pickle = Pickle::read(&mut file)?;
    flat::open(file, &Records { pickle: &pickle, table }, stem, |key| Some(storages.get(key)?.0))
}

/// Each member is a header of one block, and then its bytes in whole blocks.
fn members<const N: usize>(mut file: &File, names: [&str; N]) -> Result<[Extent; N]> {
    const BLOCK: u64 = 512;
    let (file_len, mut found, mut start) = (file.metadata()?.len(), [None; N], 0);
    while start < file_len {
        let mut header = [0; BLOCK as usize];
        file.seek(SeekFrom::Start(start))?;
        file.read_exact(&mut header)?;
        let field = |place: Range<usize>| header[place].split(|&byte| byte == 0).next();
        let Some(name @ [_, ..]) = field(0..100) else { break };
        let octal = field(124..136).and_then(|size| str::from_utf8(size.trim_ascii()).ok());
        let Some(len) = octal.and_then(|size| u64::from_str_radix(size, 8).ok()) else {
            refuse!("the archive is damaged, or has a member of 8 GiB or more");
        };
        start += BLOCK;
        if start + len > file_len {
            refuse!("the file is truncated");
        }
        if let Some(at) = names.iter().position(|wanted| wanted.as_bytes() == name) {
            found[at] = Some(Extent { start, len });
        }
        start += len.next_multiple_of(BLOCK);
    }
    if let Some(at) = found.iter().position(Option::is_none) {
        refuse!("a tar archive, but no whole PyTorch checkpoint: it has no {:?}", names[at]);
    }
    Ok(found.map(|extent| extent.expect("none is missing")))
}

fn damaged(member: &str) -> Fault {
    Fault::Content(format!("the checkpoint's table of {member} is damaged"))
}

/// Goes to a table, and reads its number of rows.
fn start_table(file: &mut BufReader<File>, member: Extent, name: &str) -> Result<usize> {
    file.seek(SeekFrom::Start(member.start))?;
    let count = Pickle::read(file)?;
    match count.size(count.root).ok_or_else(|| damaged(name))? {
        count @ ..=MAX_TENSORS => Ok(count),
        _ => refuse!("the checkpoint is past the limit of {MAX_TENSORS} {name}"),
    }
}

/// Each is a pickled `(key, device, class)` and its elements. Then comes a list of those that are
/// parts of others, as `(key, key of the whole, offset, count)`.
fn read_storages(file: &mut BufReader<File>, member: Extent) -> Result<Storages> {
    let damaged = || damaged("storages");
    let mut storages = Storages::default();
    for _ in 0..start_table(file, member, "storages")? {
        let row = Pickle::read(file)?;
        let &[key, _, class] = row.items(row.root) else { return Err(damaged()) };
        let (key, (_, class)) = row.key(key).zip(row.global(class)).ok_or_else(damaged)?;
        let of = element_type(class)?;
        let extent = Extent::skip(file, of.size() as u64, member.start + member.len)?;
        storages.insert(key, (extent, of));
    }
    let parts = Pickle::read(file)?;
    for &part in parts.items(parts.root) {
        let mut add = || {
            let &[key, whole, offset, count] = parts.items(part) else { return None };
            let (key, whole) = (parts.key(key)?, parts.key(whole)?);
            let &(whole, of) = storages.get(&whole)?;
            let bytes = |id| (parts.size(id)? as u64).checked_mul(of.size() as u64);
            let (offset, len) = (bytes(offset)?, bytes(count)?);
            let fits = offset.checked_add(len)? <= whole.len;
            fits.then(|| storages.insert(key, (Extent { start: whole.start + offset, len }, of)))
        };
        add().ok_or_else(damaged)?;
    }
    Ok(storages)
}

/// Each is a pickled `(key, storage's key, class)`, and then the rank, sizes, strides and offset.
fn read_tensors(file: &mut BufReader<File>, member: Extent, storages: &Storages) -> Result<Table> {
    let damaged = || damaged("tensors");
    let mut table = HashMap::new();
    for _ in 0..start_table(file, member, "tensors")? {
        let row = Pickle::read(file)?;
        let &[key, storage, _] = row.items(row.root) else { return Err(damaged()) };
        let (key, storage) = row.key(key).zip(row.key(storage)).ok_or_else(damaged)?;
        let &(_, element_type) = storages.get(&storage).ok_or_else(damaged)?;
        // Only four of the rank's eight bytes were set.
        let rank = read_u64(file)? as u32 as usize;
        if rank > MAX_RANK {
            refuse!("a tensor has {rank} axes, and the limit is {MAX_RANK}");
        }
        let mut numbers = |count| -> Result<Vec<usize>> {
            (0..count).map(|_| read_u64(file)?.try_into().map_err(|_| damaged())).collect()
        };
        let (shape, strides, offset) = (numbers(rank)?, numbers(rank)?, numbers(1)?[0]);
        table.insert(key, Record { storage, element_type, offset, shape, strides });
    }
    Ok(table)
}
