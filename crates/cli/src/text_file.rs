//! Reads a small text file, such as one of prices.

use std::fs::File;
use std::io::{self, Read};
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
