//! Weights kept in files beside the model.

use std::path::{Component, Path, PathBuf};

use crate::error::{Result, invalid};
use crate::source::Source;

/// The folders that a model's weights may be in.
pub(crate) struct Folder {
    /// The folder of the model's path.
    given: PathBuf,
    /// The folder of the file that the path leads to.
    resolved: PathBuf,
}

impl Folder {
    pub(crate) fn of(model: &Path) -> Result<Self> {
        let parent = |path: PathBuf| path.parent().map(Path::to_owned).unwrap_or(path);
        let given = parent(std::path::absolute(model)?).canonicalize()?;
        Ok(Self { given, resolved: parent(model.canonicalize()?) })
    }

    fn open(&self, location: &str) -> Result<Source<'static>> {
        let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(location).components().all(descends) {
            invalid!("it must be a relative path within the model's folder, with no `..`");
        }
        let path = self.given.join(location).canonicalize()?;
        if !path.starts_with(&self.given)
            && !path.starts_with(&self.resolved)
            && !self.is_cached_blob(&path)
        {
            invalid!("it is a link that leads outside the model's folder");
        }
        Source::open(&path)
    }

    /// Whether the model is in a Hugging Face cache, under `CACHE/models--NAME/snapshots`, and a
    /// file is a blob of it: named by a hash, under `CACHE/models--NAME/blobs` or `CACHE/blobs`.
    fn is_cached_blob(&self, path: &Path) -> bool {
        let name =
            |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let hash = name(path);
        let is_hash = hash.len() >= 40 && hash.bytes().all(|digit| digit.is_ascii_hexdigit());
        let snapshots = self.given.ancestors().filter(|folder| folder.ends_with("snapshots"));
        let repository =
            snapshots.filter_map(Path::parent).find(|folder| name(folder).starts_with("models--"));
        let mut owners = repository.into_iter().flat_map(|folder| folder.ancestors().take(2));
        // `blobs` is not resolved, so making it a link opens no other folder.
        is_hash && owners.any(|owner| path.starts_with(owner.join("blobs")))
    }
}

/// Opens the file that holds a tensor of `byte_len` bytes, and says where they start.
pub(crate) fn locate(
    folder: Option<&Folder>,
    entries: &[(String, String)],
    byte_len: u64,
) -> Result<(Source<'static>, u64)> {
    let entry = |key: &str| entries.iter().find(|entry| entry.0 == key).map(|entry| &entry.1);
    let number = |key: &str, default: u64| -> Result<u64> {
        let Some(text) = entry(key) else { return Ok(default) };
        text.parse().or_else(|_| invalid!("the {key} of its external data is {text:?}"))
    };
    let Some(location) = entry("location") else { invalid!("its external data has no location") };
    let Some(folder) = folder else {
        invalid!("its data is in the file {location:?}, so the model must be loaded from its path");
    };
    let source = folder
        .open(location)
        .map_err(|cause| cause.within(format!("external data {location:?}")))?;

    let (offset, length) = (number("offset", 0)?, number("length", byte_len)?);
    // Some writers give a length of 0 for "as much as the shape needs".
    if length != byte_len && length != 0 {
        invalid!("its shape needs {byte_len} bytes, but its external data is {length} bytes long");
    }
    if offset.checked_add(byte_len).is_none_or(|end| end > source.len()) {
        let len = source.len();
        invalid!(
            "it needs {byte_len} bytes from byte {offset} of {location:?}, which has only {len}: \
             the file is truncated, or a Git LFS pointer"
        );
    }
    Ok((source, offset))
}
