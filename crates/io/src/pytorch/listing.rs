//! Lists a checkpoint's tensors, and checks each against its storage.

use super::names::{FoundTensor, find_tensors};
use super::record::Records;
use super::view::StorageView;
use crate::contents::Contents;
use crate::entry::Entry;
use crate::error::{Result, refuse};

/// The most bytes by which a checkpoint's tensors, taken together, may exceed what they read from
/// their storages. Expanded views repeat elements, so a tiny file could otherwise ask for all memory.
const MAX_REPEATED_BYTES: usize = 256 << 20;

/// Where a container keeps a storage. The kind of `Location` differs between containers.
pub(super) struct Storage<Location> {
    pub(super) location: Location,
    pub(super) byte_len: u64,
}

/// A tensor, with the place of the storage that it is a view of.
pub(super) struct LocatedTensor<Location> {
    pub(super) storage_location: Location,
    pub(super) view: StorageView,
}

/// The tensors of a checkpoint.
pub(super) struct Listing<Location> {
    pub(super) contents: Contents,
    /// The tensor of each entry of the contents.
    pub(super) tensors: Vec<LocatedTensor<Location>>,
}

/// Lists the tensors of a pickle. `find_storage` looks a storage up by its key. A tensor that is
/// the whole pickle is named `file_stem`.
pub(super) fn list_tensors<Location>(
    records: &Records,
    file_stem: &str,
    find_storage: impl Fn(&str) -> Option<Storage<Location>>,
) -> Result<Listing<Location>> {
    let mut contents = Contents::default();
    let mut tensors = Vec::new();
    let mut repeated_bytes = 0usize;
    for FoundTensor { name, id } in find_tensors(records)? {
        let name = if id == records.pickle.root { file_stem.to_owned() } else { name };
        let Some(view) = contents.skip_if_unsupported(&name, records.view(id))? else {
            continue;
        };
        let Some(storage) = find_storage(&view.storage_key) else {
            refuse!("tensor {name:?}: its storage {:?} is missing", view.storage_key);
        };

        let entry = Entry::new(name, view.element_type, view.shape.clone())?;
        let name = entry.name();
        let reached_bytes =
            view.reached_bytes(storage.byte_len).map_err(|fault| fault.in_tensor(name))?;
        repeated_bytes += entry.byte_len().saturating_sub(reached_bytes);
        if repeated_bytes > MAX_REPEATED_BYTES {
            refuse!(
                "tensor {name:?} of shape {:?} repeats its storage past the limit of {} MiB",
                entry.shape(),
                MAX_REPEATED_BYTES >> 20
            );
        }

        contents.entries.push(entry);
        tensors.push(LocatedTensor { storage_location: storage.location, view });
    }
    Ok(Listing { contents, tensors })
}
