//! Reads the small text files that options name.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::Result;

/// The text of a file that must be smaller than `limit_mib` mebibytes.
pub(crate) fn read(path: &Path, limit_mib: u64) -> Result<String> {
    let mut file = File::open(path)?.take(limit_mib << 20);
    let text = io::read_to_string(&mut file)?;
    if file.limit() == 0 {
        return Err(format!("it is not under {limit_mib} MiB").into());
    }
    Ok(text)
}
