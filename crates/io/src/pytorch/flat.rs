//! What the two formats from before zip share: storages that lie in the file as they are, each
//! after its number of elements. Both are little-endian, whatever machine wrote them.

use std::fs::File;
use std::io::{BufReader, Seek, SeekFrom};

use super::list;
use super::record::Records;
use crate::elements::{ByteOrder, read_u64};
use crate::entry::Entry;
use crate::error::{Result, refuse};
use crate::reader::Opened;

/// Where a storage is in the file, in bytes.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub(super) start: u64,
    pub(super) len: u64,
}

impl Extent {
    /// Moves past the storage that the file stands at, which must be over by `end`.
    pub(super) fn skip(file: &mut BufReader<File>, element_size: u64, end: u64) -> Result<Self> {
        let len = read_u64(file)?.saturating_mul(element_size);
        let start = file.stream_position()?;
        let present = end.saturating_sub(start);
        if len > present {
            refuse!("the file is truncated: a storage needs {len} bytes, but has {present}");
        }
        file.seek_relative(len as i64)?;
        Ok(Self { start, len })
    }
}

pub(super) fn open(
    mut file: BufReader<File>,
    records: &Records,
    stem: &str,
    locate: impl Fn(&str) -> Option<Extent>,
) -> Result<Opened> {
    let (contents, views) = list(records, stem, |key| locate(key).map(|at| (at.start, at.len)))?;
    let read_tensor = move |position: usize, _: &Entry| {
        let (start, view) = &views[position];
        file.seek(SeekFrom::Start(*start))?;
        view.gather(&mut file, ByteOrder::Little)
    };
    Ok((contents, Box::new(read_tensor)))
}
