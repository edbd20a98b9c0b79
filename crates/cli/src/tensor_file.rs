//! Opens tensor files, and warns of what cannot be read in them.

use std::io::{self, Write};
use std::path::Path;

use bandwise::io::Reader;

use crate::Result;
use crate::table::printable;

pub(crate) fn open(path: &Path) -> Result<Reader> {
    let file = Reader::open(path)?;
    for (name, cause) in file.skipped() {
        let warning = printable(&format!("{}: skipping {name:?}: {cause}", path.display()));
        _ = writeln!(io::stderr(), "warning: {warning}");
    }
    Ok(file)
}
