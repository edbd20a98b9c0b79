//! What the two containers from before zip share: storages that lie in the file as they are, each
//! after its number of elements. Both are little-endian, whatever machine wrote them.

use std::fs::File;
use std::io::{BufReader, Seek, SeekFrom};

use super::listing::{Listing, LocatedTensor, Storage, list_tensors};
use super::record::Records;
use crate::contents::OpenFile;
use crate::elements::{ByteOrder, read_u64};
use crate::entry::Entry;
use crate::error::{Result, refuse};

/// A range of the file's bytes.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub(super) start: u64,
    pub(super) len: u64,
}

/// Moves past the storage that the file stands at, and returns where its elements are. They must
/// not reach beyond the offset `limit`.
pub(super) fn skip_storage(
    file: &mut BufReader<File>,
    element_size: u64,
    limit: u64,
) -> Result<Extent> {
    let len = read_u64(file)?.saturating_mul(element_size);
    let start = file.stream_position()?;
    let present = limit.saturating_sub(start);
    if len > present {
        refuse!("the file is truncated: a storage needs {len} bytes, but has {present}");
    }
    file.seek_relative(len as i64)?;
    Ok(Extent { start, len })
}

/// Lists the tensors of a pickle. `find_extent` looks a storage up by its key.
pub(super) fn open(
    mut file: BufReader<File>,
    records: &Records,
    file_stem: &str,
    find_extent: impl Fn(&str) -> Option<Extent>,
) -> Result<OpenFile> {
    let find_storage = |key: &str| {
        let extent = find_extent(key)?;
        Some(Storage { location: extent.start, byte_len: extent.len })
    };
    let Listing { contents, tensors } = list_tensors(records, file_stem, find_storage)?;

    let read_tensor = move |position: usize, _: &Entry| {
        let LocatedTensor { storage_location, view } = &tensors[position];
        file.seek(SeekFrom::Start(*storage_location))?;
        view.read_strided(&mut file, ByteOrder::Little)
    };
    Ok(OpenFile { contents, read_tensor: Box::new(read_tensor) })
}
