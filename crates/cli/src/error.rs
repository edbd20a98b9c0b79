//! The command's errors, which are only ever printed.

use std::fmt::Display;
use std::path::Path;

pub(crate) type Error = Box<dyn std::error::Error + Send + Sync>;
pub(crate) type Result<T> = std::result::Result<T, Error>;

/// An error that names the file that caused it.
pub(crate) fn in_file(path: &Path, cause: impl Display) -> Error {
    format!("{}: {cause}", path.display()).into()
}
