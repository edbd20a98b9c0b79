//! External data: weights that are kept in files beside the model.
//!
//! A model names those files itself, so they are opened only within the model's folder.

use std::path::{Component, Path, PathBuf};

use crate::error::{Result, invalid};
use crate::proto::{KeyValue, find_value};
use crate::source::Source;

/// The folder that a model's external data may be in. If the model's path is a link, there are two.
#[derive(Clone)]
pub(crate) struct ModelFolder {
    /// The folder of the model's path.
    given: PathBuf,
    /// The folder of the file that the path leads to.
    resolved: PathBuf,
}

impl ModelFolder {
    pub(crate) fn of(model: &Path) -> Result<Self> {
        let given = parent_or_root(&std::path::absolute(model)?).canonicalize()?;
        let resolved = parent_or_root(&model.canonicalize()?).to_owned();
        Ok(Self { given, resolved })
    }

    fn open(&self, location: &str) -> Result<Source<'static>> {
        let mut components = Path::new(location).components();
        if !components.all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            invalid!("it must be a relative path within the model's folder, with no `..`");
        }
        let path = self.given.join(location).canonicalize()?;
        let is_inside = path.starts_with(&self.given) || path.starts_with(&self.resolved);
        if !is_inside && !self.is_cached_blob(&path) {
            invalid!("it is a link that leads outside the model's folder");
        }
        Source::open(&path)
    }

    /// Whether a file is a blob of the Hugging Face cache that the model is in. A blob is named by
    /// a hash, and lies under `CACHE/models--NAME/blobs` or `CACHE/blobs`.
    fn is_cached_blob(&self, path: &Path) -> bool {
        let Some(repository) = self.cached_repository() else { return false };
        let mut repository_and_cache = repository.ancestors().take(2);
        // `blobs` is not resolved, so making it a link opens no other folder.
        is_named_by_hash(path)
            && repository_and_cache.any(|folder| path.starts_with(folder.join("blobs")))
    }

    /// The folder `CACHE/models--NAME`, if the model is under its `snapshots`.
    fn cached_repository(&self) -> Option<&Path> {
        for folder in self.given.ancestors() {
            if folder.ends_with("snapshots")
                && let Some(repository) = folder.parent()
                && let Some(name) = repository.file_name()
                && name.to_string_lossy().starts_with("models--")
            {
                return Some(repository);
            }
        }
        None
    }
}

fn parent_or_root(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn is_named_by_hash(path: &Path) -> bool {
    // The cache uses SHA-1 and SHA-256, and a SHA-1 hash is the shorter, with this many hexadecimal
    // digits.
    const MIN_DIGITS: usize = 40;

    let Some(name) = path.file_name() else { return false };
    let name = name.to_string_lossy();
    name.len() >= MIN_DIGITS && name.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// An open file, and where one tensor's bytes start in it.
pub(crate) struct ExternalData {
    pub(crate) file: Source<'static>,
    pub(crate) offset: u64,
}

/// Opens the file that a tensor's entries name, and checks that it holds `byte_len` bytes for it.
pub(crate) fn open_data(
    folder: Option<&ModelFolder>,
    entries: &[KeyValue],
    byte_len: u64,
) -> Result<ExternalData> {
    let Some(location) = find_value(entries, "location") else {
        invalid!("its external data has no location");
    };
    let Some(folder) = folder else {
        invalid!("its data is in the file {location:?}, so the model must be loaded from its path");
    };
    let file = folder
        .open(location)
        .map_err(|cause| cause.within(format_args!("external data {location:?}")))?;

    let offset = find_number(entries, "offset")?.unwrap_or(0);
    let length = find_number(entries, "length")?.unwrap_or(byte_len);
    // Some writers give a length of 0 for "as much as the shape needs".
    if length != byte_len && length != 0 {
        invalid!("its shape needs {byte_len} bytes, but its external data is {length} bytes long");
    }
    let file_len = file.len();
    if offset.checked_add(byte_len).is_none_or(|end| end > file_len) {
        invalid!(
            "it needs {byte_len} bytes from byte {offset} of {location:?}, which has only {file_len}: \
             the file is truncated, or a Git LFS pointer"
        );
    }
    Ok(ExternalData { file, offset })
}

fn find_number(entries: &[KeyValue], key: &str) -> Result<Option<u64>> {
    let Some(text) = find_value(entries, key) else { return Ok(None) };
    let Ok(number) = text.parse() else {
        invalid!("the {key} of its external data is {text:?}");
    };
    Ok(Some(number))
}
