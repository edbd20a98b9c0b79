//! The errors of reading and writing models.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// Why a model could not be loaded or written. The message names the file, the node or tensor, and
/// the cause.
#[derive(Debug)]
pub struct Error {
    path: Option<PathBuf>,
    kind: ErrorKind,
}

/// The cause of an [`Error`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operating system refused to open or read a file.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file is not an ONNX model, breaks the format's rules, or is past a limit.
    #[error("{0}")]
    Invalid(String),
    /// The model needs features that are not supported. The list names each operator, attribute and
    /// type.
    #[error("the model needs what is not supported: {}", .0.join("; "))]
    Unsupported(Vec<String>),
    /// The model's nodes do not fit together.
    #[error(transparent)]
    Graph(#[from] bandwise_graph::Error),
    /// A model could not be written. The cause names the file.
    #[cfg(feature = "write")]
    #[error(transparent)]
    Write(bandwise_io::Error),
}

/// A result inside the crate, whose error does not know the model's path yet.
pub(crate) type Result<T, E = ErrorKind> = std::result::Result<T, E>;

/// Returns an [`ErrorKind::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)*) => {
        return Err($crate::error::ErrorKind::invalid(format_args!($($message)*)))
    };
}
pub(crate) use invalid;

impl Error {
    /// The path of the model's file. There is none if the model was loaded from bytes, or if
    /// writing failed.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The cause of the error.
    pub fn kind(&self) -> &ErrorKind {
        &self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = &self.path {
            write!(formatter, "{}: ", path.display())?;
        }
        self.kind.fmt(formatter)
    }
}

impl std::error::Error for Error {}

impl ErrorKind {
    #[cold]
    pub(crate) fn invalid(cause: fmt::Arguments<'_>) -> Self {
        Self::Invalid(cause.to_string())
    }

    /// Makes the public error, which names the model's file if there is one.
    pub(crate) fn with_path(self, path: Option<&Path>) -> Error {
        Error { path: path.map(Path::to_owned), kind: self }
    }

    /// Says which part of the model the cause lies in.
    pub(crate) fn within(self, part: impl fmt::Display) -> Self {
        match self {
            Self::Invalid(cause) => Self::Invalid(format!("{part}: {cause}")),
            Self::Io(cause) => Self::Io(io::Error::new(cause.kind(), format!("{part}: {cause}"))),
            other => other,
        }
    }
}

impl From<bandwise_tensor::Error> for ErrorKind {
    #[cold]
    fn from(error: bandwise_tensor::Error) -> Self {
        Self::Invalid(error.to_string())
    }
}
