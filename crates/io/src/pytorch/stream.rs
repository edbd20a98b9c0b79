//! The checkpoint that PyTorch wrote until 1.6: five pickles and then the storages. The pickles
//! hold a magic number, a version, facts about the machine, what was saved, and the storages' keys.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;

use super::flat::{self, Extent};
use super::pickle::Pickle;
use super::record::{Records, StorageId, storage_element_size};
use crate::error::{Result, refuse};
use crate::reader::Opened;

const MAGIC: &[u8] = b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
const VERSION: usize = 1001;

/// Whether a file starts with the pickled magic number, whose place depends on the protocol.
pub(crate) fn is_start(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x80") && bytes.windows(MAGIC.len()).take(16).any(|window| window == MAGIC)
}

pub(crate) fn open(file: File, stem: &str) -> Result<Opened> {
    let end = file.metadata()?.len();
    let mut file = BufReader::new(file);
    let _magic = Pickle::read(&mut file)?;
    let version = Pickle::read(&mut file)?;
    if version.size(version.root) != Some(VERSION) {
        refuse!("the checkpoint is damaged: its version is not {VERSION}");
    }
    let _machine = Pickle::read(&mut file)?;
    let pickle = Pickle::read(&mut file)?;
    let keys = Pickle::read(&mut file)?;

    // Storages of skipped tensors count too, since each one's end is the next one's start.
    let mut classes = HashMap::new();
    for storage in (0..pickle.values.len()).filter_map(|id| StorageId::parse(&pickle, id)) {
        classes.entry(storage.key).or_insert(storage.class);
    }
    let mut storages = HashMap::new();
    for &key in keys.items(keys.root) {
        let Some((key, class)) = keys.key(key).and_then(|key| classes.remove_entry(&key)) else {
            refuse!(
                "the checkpoint is damaged: it lists a storage twice, or one that nothing uses"
            );
        };
        storages.insert(key, Extent::skip(&mut file, storage_element_size(class)?, end)?);
    }
    flat::open(file, &Records::new(&pickle), stem, |key| storages.get(key).copied())
}
