//! What the two formats from before zip share: storages that lie in the file as they are, each
//! after its number of elements. Both are little-endian, whatever machine wrote them.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};

use bandwise_tensor::AnyTensor;

use super::record::Records;
use super::{StorageView, list};
use crate::elements::ByteOrder;
use crate::entry::Entry;
use crate::error::{Result, refuse};
use crate::reader::{Opened, Source};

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

pub(super) fn read_u64(file: &mut dyn Read) -> Result<u64> {
    let mut bytes = [0; 8];
    file.read_exact(&mut bytes)?;
    Ok(u64::from_le_bytes(bytes))
}

struct Flat {
    file: BufReader<File>,
    /// Each storage is a position in the file.
    views: Vec<StorageView<u64>>,
}

pub(super) fn open(
    file: BufReader<File>,
    records: &Records,
    storages: &HashMap<String, Extent>,
    stem: &str,
) -> Result<Opened> {
    let locate = |key: &str| storages.get(key).map(|extent| (extent.start, extent.len));
    let (contents, views) = list(records, stem, locate)?;
    Ok((contents, Box::new(Flat { file, views })))
}

impl Source for Flat {
    fn read(&mut self, position: usize, entry: &Entry) -> Result<AnyTensor> {
        let view = &self.views[position];
        self.file.seek(SeekFrom::Start(view.storage))?;
        view.gather(entry, &mut self.file, ByteOrder::Little)
    }
}
