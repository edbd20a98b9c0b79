//! Files that appear whole or not at all.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::{Builder, NamedTempFile};

/// A hidden file beside its destination. Dropping it deletes it.
#[derive(Debug)]
pub(crate) struct Draft {
    file: NamedTempFile,
    destination: PathBuf,
}

impl Draft {
    pub(crate) fn new(destination: &Path) -> io::Result<Self> {
        let folder = destination.parent().unwrap_or(Path::new("."));
        // Opened here, so that it gets an ordinary file's permissions rather than a private one's.
        let file = Builder::new().prefix(".bandwise-").make_in(folder, |path| {
            File::options().read(true).write(true).create_new(true).open(path)
        })?;
        Ok(Self { file, destination: destination.to_owned() })
    }

    pub(crate) fn file(&self) -> &File {
        self.file.as_file()
    }

    pub(crate) fn destination(&self) -> &Path {
        &self.destination
    }

    /// Puts the finished file in its destination's place.
    pub(crate) fn publish(self) -> io::Result<()> {
        self.file().sync_data()?;
        self.file.persist(&self.destination)?;
        Ok(())
    }
}
