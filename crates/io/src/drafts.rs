//! The list of unfinished files, for a program that must end without running destructors.

use std::fs::{self, File, OpenOptions};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, mem, thread};

static DRAFTS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn drafts() -> MutexGuard<'static, Vec<PathBuf>> {
    DRAFTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The name of a file in the list. Dropping it deletes what still has that name.
#[derive(Debug)]
pub(crate) struct Listed(PathBuf);

impl Listed {
    pub(crate) fn create(path: &Path, options: &OpenOptions) -> io::Result<(File, Self)> {
        // All memory is taken first, so that no failure can come between creating and listing.
        let (own, listed) = (path.to_owned(), path.to_owned());
        let mut drafts = drafts();
        drafts.reserve(1);
        let file = options.open(path)?;
        drafts.push(listed);
        Ok((file, Self(own)))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
        drafts().retain(|path| *path != self.0);
    }
}

/// Deletes every unfinished file. The process must then end: its writers wait for ever.
#[doc(hidden)]
pub fn abandon_drafts() {
    // The wait is bounded, since the caller may be an allocation that failed under the lock.
    for _ in 0..1000 {
        if let Ok(drafts) = DRAFTS.try_lock() {
            drafts.iter().for_each(|path| _ = fs::remove_file(path));
            return mem::forget(drafts);
        }
        thread::sleep(Duration::from_millis(1));
    }
}
