//! The checkpoint that PyTorch wrote until 1.6: five pickles and then the storages. The pickles
//! hold a magic number, a version, facts about the machine, what was saved, and the storages' keys.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;

use super::flat::{self, Extent, skip_storage};
use super::pickle::Pickle;
use super::record::{Records, StorageReference};
use super::types::storage_element_size;
use crate::contents::OpenFile;
use crate::error::{Result, refuse};

const MAGIC: &[u8] = b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

/// The magic number's place in its pickle depends on the protocol, but is always below this.
const MAX_MAGIC_OFFSET: usize = 16;

const VERSION: usize = 1001;

/// Whether a file starts with a pickle of the magic number.
pub(crate) fn has_signature(start: &[u8]) -> bool {
    // A pickle begins with the instruction `PROTO`.
    let is_pickle = start.starts_with(b"\x80");
    is_pickle && start.windows(MAGIC.len()).take(MAX_MAGIC_OFFSET).any(|window| window == MAGIC)
}

/// Lists the tensors of a checkpoint. A tensor that was saved alone is named `file_stem`.
pub(crate) fn open(file: File, file_stem: &str) -> Result<OpenFile> {
    let mut file = BufReader::new(file);
    let _magic = Pickle::read(&mut file)?;
    let version = Pickle::read(&mut file)?;
    if version.size(version.root) != Some(VERSION) {
        refuse!("the checkpoint is damaged: its version is not {VERSION}");
    }
    let _machine = Pickle::read(&mut file)?;
    let saved = Pickle::read(&mut file)?;
    let storage_keys = Pickle::read(&mut file)?;

    let extents = locate_storages(&mut file, &storage_keys, storage_classes(&saved))?;
    flat::open(file, &Records::new(&saved), file_stem, |key| extents.get(key).copied())
}

/// The class of every storage that a pickle refers to, by the storage's key. The storages of
/// skipped tensors count too, since each storage starts where the one before it ends.
fn storage_classes(pickle: &Pickle) -> HashMap<String, &str> {
    let mut classes = HashMap::new();
    for id in 0..pickle.values.len() {
        if let Some(storage) = StorageReference::parse(pickle, id) {
            classes.entry(storage.key).or_insert(storage.class);
        }
    }
    classes
}

/// Walks through the storages, which lie in the order of `keys`, and notes where each is.
fn locate_storages(
    file: &mut BufReader<File>,
    keys: &Pickle,
    mut classes: HashMap<String, &str>,
) -> Result<HashMap<String, Extent>> {
    let file_len = file.get_ref().metadata()?.len();
    let mut extents = HashMap::new();
    for &key in keys.items(keys.root) {
        let Some((key, class)) = keys.key(key).and_then(|key| classes.remove_entry(&key)) else {
            refuse!(
                "the checkpoint is damaged: it lists a storage twice, or one that nothing uses"
            );
        };
        let extent = skip_storage(file, storage_element_size(class)?, file_len)?;
        extents.insert(key, extent);
    }
    Ok(extents)
}
