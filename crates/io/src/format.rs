//! The kinds of tensor file.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;

use crate::error::Error;

/// A kind of tensor file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// NumPy's `.npy`: one array.
    Npy,
    /// NumPy's `.npz`: named arrays, compressed or not.
    Npz,
    /// Safetensors.
    Safetensors,
    /// What `torch.save` writes, under any extension. It is only read.
    PyTorch,
}

impl Format {
    /// The format that [`write()`](crate::write) gives a file of this name.
    ///
    /// # Errors
    /// Unless the name ends in `.npy`, `.npz` or `.safetensors`.
    pub fn for_writing(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let extension = path.extension().and_then(OsStr::to_str).map(str::to_ascii_lowercase);
        match extension.as_deref() {
            Some("npy") => Ok(Self::Npy),
            Some("npz") => Ok(Self::Npz),
            Some("safetensors") => Ok(Self::Safetensors),
            _ => Err(Error::Content {
                path: path.to_owned(),
                cause: "the name must end in .npy, .npz or .safetensors".into(),
            }),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Npy => "NumPy array",
            Self::Npz => "NumPy archive",
            Self::Safetensors => "safetensors",
            Self::PyTorch => "PyTorch checkpoint",
        })
    }
}
