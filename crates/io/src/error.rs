//! The public error, and the form that it has before its file is known.

use std::io;
use std::path::{Path, PathBuf};

/// Why a tensor file could not be read or written. The message names the file and the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused to open, read or write the file.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// What the operating system said.
        cause: io::Error,
    },
    /// The file is damaged or past a limit, or holds something that has no counterpart here; or
    /// the tensors do not fit the format asked for.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Content {
        /// The file.
        path: PathBuf,
        /// What is wrong.
        cause: String,
    },
}

/// An [`Error`] that has not been given its file yet.
#[derive(Debug)]
pub(crate) enum Fault {
    /// It becomes an [`Error::Io`].
    Io(io::Error),
    /// It becomes an [`Error::Content`].
    Content(String),
    /// A valid tensor of a kind that has no counterpart here. The rest of its file can be read.
    Unsupported(String),
    /// A finished error about another file, such as the source of a conversion.
    OtherFile(Error),
}

pub(crate) type Result<T, E = Fault> = std::result::Result<T, E>;

/// Returns a [`Fault::Content`] with a formatted message.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::error::Fault::Content(format!($($message)*)))
    };
}
pub(crate) use refuse;

/// Returns a [`Fault::Unsupported`] with a formatted message.
macro_rules! unsupported {
    ($($message:tt)*) => {
        return Err($crate::error::Fault::Unsupported(format!($($message)*)))
    };
}
pub(crate) use unsupported;

impl Fault {
    /// Makes the public error, which names the file.
    pub(crate) fn in_file(self, path: &Path) -> Error {
        let path = path.to_owned();
        match self {
            Self::Io(cause) => Error::Io { path, cause },
            Self::Content(cause) | Self::Unsupported(cause) => Error::Content { path, cause },
            Self::OtherFile(error) => error,
        }
    }

    /// Puts the name of the tensor at fault before the message.
    pub(crate) fn in_tensor(self, name: &str) -> Self {
        match self {
            Self::Content(cause) | Self::Unsupported(cause) => {
                Self::Content(format!("tensor {name:?}: {cause}"))
            }
            other => other,
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Content("the file is truncated".into()),
            io::ErrorKind::InvalidData => Self::Content(format!("the file is damaged: {error}")),
            _ => Self::Io(error),
        }
    }
}

impl From<rawzip::Error> for Fault {
    fn from(error: rawzip::Error) -> Self {
        match error.into_kind() {
            rawzip::ErrorKind::IO(error) => error.into(),
            other => Self::Content(format!("the archive is truncated or damaged: {other}")),
        }
    }
}

impl From<zip::result::ZipError> for Fault {
    fn from(error: zip::result::ZipError) -> Self {
        match error {
            zip::result::ZipError::Io(error) => error.into(),
            other => Self::Content(format!("the archive cannot be written: {other}")),
        }
    }
}

impl From<bandwise_tensor::Error> for Fault {
    fn from(error: bandwise_tensor::Error) -> Self {
        Self::Content(error.to_string())
    }
}

impl From<bandwise_view::Error> for Fault {
    fn from(error: bandwise_view::Error) -> Self {
        Self::Content(error.to_string())
    }
}
