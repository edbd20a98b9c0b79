//! Files that appear whole or not at all.
//!
//! A file is first written as a hidden draft in its destination's folder, and is then renamed,
//! which replaces the old file in one step.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::drafts::{Registration, create_registered};
use crate::error::Error;

/// The longest chain of symbolic links that is followed. It is Linux's own limit.
const MAX_LINKS: usize = 40;

/// Writes a file of any kind in the way that [`write()`](crate::write) writes tensors: whole or
/// not at all, through links, and with the permissions of the file that it replaces.
///
/// # Errors
/// If the file cannot be written, or the path leads to something other than a regular file.
pub fn write_bytes(path: impl AsRef<Path>, bytes: &[u8]) -> Result<(), Error> {
    let path = path.as_ref();
    write_through_draft(path, bytes).map_err(|cause| Error::Io { path: path.to_owned(), cause })
}

fn write_through_draft(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = Draft::new(path)?;
    draft.file().write_all(bytes)?;
    draft.publish()
}

/// A hidden file beside its destination. Dropping it deletes it.
#[derive(Debug)]
pub(crate) struct Draft {
    // The fields are dropped in this order. The file is closed first, since some systems cannot
    // delete an open file. It stays registered until it has been deleted.
    file: File,
    path: TempPath,
    _registration: Registration,
    /// The path that the draft is renamed to. It is never a link, which a rename would replace.
    destination: PathBuf,
}

impl Draft {
    /// Creates an empty draft of the file that `path` leads to.
    pub(crate) fn new(path: &Path) -> io::Result<Self> {
        let replaced = metadata_of_replaced_file(path)?;
        let destination = match replaced {
            Some(_) => path.canonicalize()?,
            None => follow_dangling_links(path)?,
        };

        let mut options = File::options();
        options.read(true).write(true).create_new(true);
        #[cfg(unix)]
        if replaced.is_some() {
            // The draft starts private. Otherwise anyone could open it before it gets the old
            // file's mode, and go on reading it afterwards.
            const OWNER_READ_WRITE: u32 = 0o600;
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, OWNER_READ_WRITE);
        }

        let folder = destination.parent().unwrap_or(Path::new("."));
        let created = tempfile::Builder::new()
            .prefix(".bandwise-")
            .make_in(folder, |draft_path| create_registered(draft_path, &options))?;
        let ((file, registration), draft_path) = created.into_parts();
        if let Some(replaced) = &replaced {
            inherit_access(&file, replaced);
        }
        Ok(Self { file, path: draft_path, _registration: registration, destination })
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// Puts the finished file in its destination's place.
    pub(crate) fn publish(mut self) -> io::Result<()> {
        self.file.sync_data()?;
        // Unlike `TempPath::persist`, this can replace a file that is still open on Windows.
        fs::rename(&self.path, &self.destination)?;
        self.path.disable_cleanup(true);
        Ok(())
    }
}

/// The metadata of the regular file that `path` leads to, or `None` if nothing is there yet.
fn metadata_of_replaced_file(path: &Path) -> io::Result<Option<Metadata>> {
    match path.metadata() {
        Ok(metadata) if metadata.is_file() => Ok(Some(metadata)),
        Ok(_) => Err(io::Error::other("not a regular file, so it is not replaced")),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(cause),
    }
}

/// Follows links to where a file that does not exist yet would be, which `canonicalize` cannot do.
fn follow_dangling_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..=MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else {
            return Ok(path);
        };
        // A relative target starts from the link's folder.
        path.pop();
        path.push(target);
    }
    Err(io::Error::other(format!("it leads through more than {MAX_LINKS} links")))
}

/// Gives a draft the group, mode and owner of the file that it replaces. Failures are ignored: not
/// every user or file system allows these changes, and the draft is private without them.
#[cfg(unix)]
fn inherit_access(draft: &File, replaced: &Metadata) {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

    const ALL_RIGHTS: u32 = 0o777;
    const GROUP_RIGHTS: u32 = 0o070;

    let mut mode = replaced.mode() & ALL_RIGHTS;
    if fchown(draft, None, Some(replaced.gid())).is_err() {
        // What the old group was allowed must not pass to another group.
        mode &= !GROUP_RIGHTS;
    }
    _ = draft.set_permissions(fs::Permissions::from_mode(mode));
    _ = fchown(draft, Some(replaced.uid()), None);
}

/// Outside Unix a file has no mode, and takes its access rules from its folder.
#[cfg(not(unix))]
fn inherit_access(_draft: &File, _replaced: &Metadata) {}
