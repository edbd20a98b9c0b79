//! `OrtStatus`: errors, with the API's codes and the library's messages.

use std::ffi::{CString, c_char, c_int};
use std::fmt::Display;
use std::io;

use bandwise::{graph, onnx};

/// The values of `OrtErrorCode` that are reported here.
#[derive(Clone, Copy)]
pub(crate) enum Code {
    Ok = 0,
    Fail = 1,
    InvalidArgument = 2,
    NoSuchFile = 3,
    RuntimeException = 6,
    InvalidProtobuf = 7,
    NotImplemented = 9,
    InvalidGraph = 10,
    LoadCancelled = 12,
}

pub(crate) struct Error {
    /// A caller may make a status with any code.
    code: c_int,
    message: CString,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;

/// An `OrtStatus*`, which is null for success.
pub(crate) type Status = Option<Box<Error>>;

impl Error {
    pub(crate) fn new(code: Code, message: impl Display) -> Self {
        Self { code: code as c_int, message: c_string(&message.to_string()) }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(Code::InvalidArgument, message)
    }

    pub(crate) fn unsupported(message: impl Display) -> Self {
        Self::new(Code::NotImplemented, message)
    }

    pub(crate) fn from_parts(code: c_int, message: CString) -> Self {
        Self { code, message }
    }

    /// Says which function, argument or value the error lies in.
    pub(crate) fn within(self, part: impl Display) -> Self {
        let message = format!("{part}: {}", self.message.to_string_lossy());
        Self { code: self.code, message: c_string(&message) }
    }
}

/// A text for C. Names in a model may hold NULs, which are spelled out.
pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).expect("no NUL is left")
}

pub(crate) extern "system" fn code(status: Option<&Error>) -> c_int {
    status.map_or(Code::Ok as c_int, |error| error.code)
}

pub(crate) extern "system" fn message(status: Option<&Error>) -> *const c_char {
    status.map_or(c"".as_ptr(), |error| error.message.as_ptr())
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(code_of_io(&error), error)
    }
}

/// This crate asks tensors only to be copied, which fails for lack of memory alone.
impl From<bandwise::Error> for Error {
    fn from(error: bandwise::Error) -> Self {
        Self::new(Code::Fail, error)
    }
}

impl From<graph::Error> for Error {
    fn from(error: graph::Error) -> Self {
        use graph::Error::{Graph, Input, Options, Output};

        let code = match error {
            Graph(_) => Code::InvalidGraph,
            Input(_) | Output(_) | Options(_) => Code::InvalidArgument,
            _ => Code::Fail,
        };
        Self::new(code, error)
    }
}

impl From<onnx::Error> for Error {
    fn from(error: onnx::Error) -> Self {
        let code = match error.kind() {
            onnx::ErrorKind::Io(cause) => code_of_io(cause),
            onnx::ErrorKind::Invalid(_) => Code::InvalidProtobuf,
            onnx::ErrorKind::Unsupported(_) => Code::NotImplemented,
            onnx::ErrorKind::Graph(_) => Code::InvalidGraph,
            _ => Code::Fail,
        };
        Self::new(code, error)
    }
}

fn code_of_io(error: &io::Error) -> Code {
    match error.kind() {
        io::ErrorKind::NotFound => Code::NoSuchFile,
        io::ErrorKind::InvalidInput => Code::InvalidArgument,
        _ => Code::Fail,
    }
}
