//! The ways in: from a path or from bytes, to a graph or to a model.

use std::path::Path;

use bandwise_graph::{Graph, Model, Options};

use crate::error::{Error, ErrorKind, Result};
use crate::external::Folder;
use crate::import::import;
use crate::source::Source;

/// Reads an ONNX file, and any external data from its folder, into a graph.
///
/// # Errors
/// If a file cannot be read, or the model is invalid, past a limit or not supported.
pub fn read(path: impl AsRef<Path>) -> Result<Graph, Error> {
    fn read(path: &Path) -> Result<Graph> {
        import(&Source::open(path)?, Some(&Folder::of(path)?))
    }
    read(path.as_ref()).map_err(|cause| cause.at(Some(path.as_ref())))
}

/// Reads the bytes of an ONNX file into a graph.
///
/// # Errors
/// As [`read`], and if the model has external data.
pub fn from_bytes(bytes: &[u8]) -> Result<Graph, Error> {
    import(&Source::Bytes(bytes), None).map_err(|cause| cause.at(None))
}

mod sealed {
    pub trait Sealed: Sized {}
    impl Sealed for bandwise_graph::Model {}
}

/// Gives [`Model`] its constructors from ONNX.
pub trait Load: sealed::Sealed {
    /// Loads an ONNX file with the default options.
    ///
    /// # Errors
    /// As [`read`] and [`Model::new`].
    fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::load_with(path, Options::default())
    }

    /// Loads an ONNX file.
    ///
    /// # Errors
    /// As [`read`] and [`Model::new`].
    fn load_with(path: impl AsRef<Path>, options: Options) -> Result<Self, Error>;

    /// Loads the bytes of an ONNX file.
    ///
    /// # Errors
    /// As [`from_bytes`] and [`Model::new`].
    fn load_bytes(bytes: &[u8], options: Options) -> Result<Self, Error>;
}

impl Load for Model {
    fn load_with(path: impl AsRef<Path>, options: Options) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::new(read(path)?, options).map_err(|cause| ErrorKind::from(cause).at(Some(path)))
    }

    fn load_bytes(bytes: &[u8], options: Options) -> Result<Self, Error> {
        Self::new(from_bytes(bytes)?, options).map_err(|cause| ErrorKind::from(cause).at(None))
    }
}
