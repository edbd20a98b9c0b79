use std::path::{Path, PathBuf};
use std::{fmt, io};

/// Why a model could not be loaded or written. The message names the file, the node or tensor, and the cause.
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
    /// The file is no ONNX model, breaks the format's rules, or is past a limit.
    #[error("{0}")]
    Invalid(String),
    /// The model needs what is not supported: here is each operator, attribute and type.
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

pub(crate) type Result<T, E = ErrorKind> = std::result::Result<T, E>;

/// Returns an [`ErrorKind::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)*) => {
        return Err($crate::error::ErrorKind::invalid(format_args!($($message)*)))
    };
}
pub(crate) use invalid;

impl Error {
    /// The model's file, unless it was loaded from bytes, or the fault is in writing.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The cause.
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
    #[inline(never)]
    pub(crate) fn invalid(cause: fmt::Arguments<'_>) -> Self {
        Self::Invalid(cause.to_string())
    }

    pub(crate) fn at(self, path: Option<&Path>) -> Error {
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
