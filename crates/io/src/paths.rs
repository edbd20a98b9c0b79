//! Opens a file by its path, and names a tensor after it.

use std::fs::File;
use std::path::Path;

use crate::error::{Result, refuse};

/// Opens a file for reading, and refuses a folder, pipe, socket or device.
pub(crate) fn open_regular(path: &Path) -> Result<File> {
    // The check comes first, since opening a pipe would wait for ever.
    if !path.metadata()?.is_file() {
        refuse!("not a regular file");
    }
    Ok(File::open(path)?)
}

/// The file's name without its extension, which is the name that an unnamed tensor gets.
pub(crate) fn file_stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}
