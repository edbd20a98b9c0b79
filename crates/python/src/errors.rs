//! Turns the library's errors into the exceptions of `bandwise._errors`, with the same messages.

use std::fmt::Display;
use std::io;

use bandwise::{generate, graph, onnx, train};
use pyo3::exceptions::PyOSError;
use pyo3::{PyErr, import_exception};

import_exception!(bandwise._errors, CancelledError);
import_exception!(bandwise._errors, InputError);
import_exception!(bandwise._errors, InternalError);
import_exception!(bandwise._errors, ModelError);
import_exception!(bandwise._errors, OutOfMemoryError);
import_exception!(bandwise._errors, RunError);
import_exception!(bandwise._errors, UnsupportedError);

/// An exception that is yet to be raised. Making one does not need the GIL.
pub(crate) struct Error(PyErr);

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// The error for an argument that does not suit the model or the call.
    pub(crate) fn input(message: impl Display) -> Self {
        Self(InputError::new_err(message.to_string()))
    }

    /// The error for a panic.
    pub(crate) fn internal(cause: &str) -> Self {
        Self(InternalError::new_err(format!("this is a bug in Bandwise: {cause}")))
    }

    /// The error for a graph that cannot be prepared. Here a node's failure is the model's fault.
    pub(crate) fn preparing(cause: &graph::Error, message: String) -> Self {
        match cause {
            graph::Error::Node { .. } => Self(ModelError::new_err(message)),
            _ => Self::of_graph(cause, message),
        }
    }

    fn of_graph(cause: &graph::Error, message: String) -> Self {
        use graph::Error::{Cancelled, Graph, Input, Memory, MemoryLimit, Options, Output};

        Self(match cause {
            Graph(_) => ModelError::new_err(message),
            Input(_) | Output(_) | Options(_) => InputError::new_err(message),
            Memory(_) | MemoryLimit { .. } => OutOfMemoryError::new_err(message),
            Cancelled => CancelledError::new_err(message),
            _ => RunError::new_err(message),
        })
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        error.0
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::InvalidInput => Self::input(error),
            _ => Self(error.into()),
        }
    }
}

/// This crate asks tensors only to be copied, which fails for lack of memory alone.
impl From<bandwise::Error> for Error {
    fn from(error: bandwise::Error) -> Self {
        Self(OutOfMemoryError::new_err(error.to_string()))
    }
}

impl From<graph::Error> for Error {
    fn from(error: graph::Error) -> Self {
        Self::of_graph(&error, error.to_string())
    }
}

impl From<onnx::Error> for Error {
    fn from(error: onnx::Error) -> Self {
        let message = error.to_string();
        match error.kind() {
            onnx::ErrorKind::Io(cause) => Self(io::Error::new(cause.kind(), message).into()),
            onnx::ErrorKind::Write(_) => Self(PyOSError::new_err(message)),
            onnx::ErrorKind::Unsupported(_) => Self(UnsupportedError::new_err(message)),
            onnx::ErrorKind::Graph(cause) => Self::preparing(cause, message),
            _ => Self(ModelError::new_err(message)),
        }
    }
}

impl From<generate::Error> for Error {
    fn from(error: generate::Error) -> Self {
        match error {
            generate::Error::Onnx(cause) => cause.into(),
            generate::Error::Graph(cause) => cause.into(),
            generate::Error::Tensor(cause) => cause.into(),
            generate::Error::File { .. } | generate::Error::Model(_) => {
                Self(ModelError::new_err(error.to_string()))
            }
            _ => Self::input(error),
        }
    }
}

impl From<train::Error> for Error {
    fn from(error: train::Error) -> Self {
        match error {
            train::Error::Graph(cause) => cause.into(),
            train::Error::File(_) => Self(PyOSError::new_err(error.to_string())),
            train::Error::NoGradient { .. } => Self(UnsupportedError::new_err(error.to_string())),
            train::Error::NotFinite { .. } | train::Error::Tensor(_) => {
                Self(RunError::new_err(error.to_string()))
            }
            _ => Self::input(error),
        }
    }
}
