//! Files that appear whole or not at all.

use std::fs::{self, File, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::drafts::Listed;
use crate::error::Error;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// Writes a file of any kind in the way that [`write()`](crate::write) writes tensors: whole or
/// not at all, through links, and with the permissions of the file that it replaces.
///
/// # Errors
/// If the file cannot be written, or the path leads to something other than a regular file.
pub fn write_bytes(path: impl AsRef<Path>, bytes: &[u8]) -> Result<(), Error> {
    let path = path.as_ref();
    let write = || {
        let draft = Draft::new(path)?;
        draft.file().write_all(bytes)?;
        draft.publish()
    };
    write().map_err(|cause| Error::Io { path: path.to_owned(), cause })
}

/// A hidden file beside its destination. Dropping it deletes it.
#[derive(Debug)]
pub(crate) struct Draft {
    file: File,
    // After the file, which some systems cannot delete while it is open.
    name: Listed,
    /// With no link at its end, since a rename would replace the link.
    destination: PathBuf,
}

impl Draft {
    pub(crate) fn new(path: &Path) -> io::Result<Self> {
        let (destination, old) = match path.metadata() {
            Ok(old) if old.is_file() => (path.canonicalize()?, Some(old)),
            Ok(_) => return Err(io::Error::other("not a regular file, so it is not replaced")),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => (end_of_links(path)?, None),
            Err(cause) => return Err(cause),
        };
        let mut options = File::options();
        options.read(true).write(true).create_new(true);
        #[cfg(unix)]
        if old.is_some() {
            // Whoever opened it before it got the old file's mode could go on reading it.
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        }
        let folder = destination.parent().unwrap_or(Path::new("."));
        // The hasher's keys are random, and no two `RandomState`s share them.
        let name = format!(".bandwise-{:016x}", RandomState::new().hash_one(()));
        let (file, name) = Listed::create(&folder.join(name), &options)?;
        if let Some(old) = old {
            inherit_access(&file, &old);
        }
        Ok(Self { file, name, destination })
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// Puts the finished file in its destination's place.
    pub(crate) fn publish(self) -> io::Result<()> {
        self.file.sync_data()?;
        fs::rename(self.name.path(), &self.destination)
    }
}

/// Where a file that does not exist yet would be, which `canonicalize` cannot say.
fn end_of_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..=MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    Err(io::Error::other(format!("it leads through more than {MAX_LINKS} links")))
}

/// Not every user or file system allows these changes, and the draft is private without them.
#[cfg(unix)]
fn inherit_access(draft: &File, old: &Metadata) {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

    // What the old group was allowed must not pass to another.
    let kept = if fchown(draft, None, Some(old.gid())).is_ok() { 0o777 } else { 0o707 };
    _ = draft.set_permissions(fs::Permissions::from_mode(old.mode() & kept));
    _ = fchown(draft, Some(old.uid()), None);
}

/// Elsewhere a file has no mode, and takes its access rules from its folder.
#[cfg(not(unix))]
fn inherit_access(_: &File, _: &Metadata) {}
