//! The small text files of the command: prices and pictures.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use crate::Result;

const MAX_BYTES: u64 = 1 << 20;

pub(crate) fn read(path: &Path) -> Result<String> {
    let read = || {
        let mut text = File::open(path)?.take(MAX_BYTES);
        let whole = io::read_to_string(&mut text)?;
        if text.limit() == 0 { Err(io::Error::other("it is not under 1 MiB")) } else { Ok(whole) }
    };
    read().map_err(|cause| format!("{}: {cause}", path.display()).into())
}

/// The file appears whole or not at all.
pub(crate) fn write(path: &Path, text: &str) -> Result<()> {
    let write = || -> io::Result<()> {
        let folder = path.parent().unwrap_or(Path::new("."));
        let mut draft = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        draft.write_all(text.as_bytes())?;
        draft.persist(path)?;
        Ok(())
    };
    write().map_err(|cause| format!("{}: {cause}", path.display()).into())
}
