//! The list of unfinished files, for a program that must end without running destructors.

use std::fs::{self, File, OpenOptions};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, mem, thread};

/// The paths of all drafts that exist now.
static DRAFTS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn lock_drafts() -> MutexGuard<'static, Vec<PathBuf>> {
    DRAFTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A draft's place in the list. Dropping it takes the draft off the list.
#[derive(Debug)]
pub(crate) struct Registration {
    path: PathBuf,
}

impl Drop for Registration {
    fn drop(&mut self) {
        lock_drafts().retain(|path| *path != self.path);
    }
}

/// Creates a file and lists it as a draft, under one lock, so that [`abandon_drafts`] misses none.
pub(crate) fn create_registered(
    path: &Path,
    options: &OpenOptions,
) -> io::Result<(File, Registration)> {
    // All memory is taken first, so that no allocation can fail between creating and listing.
    let path_for_list = path.to_owned();
    let path_for_registration = path.to_owned();
    let mut drafts = lock_drafts();
    drafts.reserve(1);

    let file = options.open(path)?;
    drafts.push(path_for_list);
    Ok((file, Registration { path: path_for_registration }))
}

/// Deletes the hidden draft of every file that this crate is writing.
///
/// Call it when the process is about to end without running destructors, as from a thread that
/// watches for signals. The process must then end: from here on every writer blocks for ever, so
/// that no new draft can appear.
pub fn abandon_drafts() {
    const MAX_ATTEMPTS: usize = 1000;
    const PAUSE: Duration = Duration::from_millis(1);

    // The wait is bounded, since the caller may be an allocation that failed under the lock.
    for _ in 0..MAX_ATTEMPTS {
        if let Ok(drafts) = DRAFTS.try_lock() {
            for path in drafts.iter() {
                _ = fs::remove_file(path);
            }
            // The lock is never released.
            mem::forget(drafts);
            return;
        }
        thread::sleep(PAUSE);
    }
}
