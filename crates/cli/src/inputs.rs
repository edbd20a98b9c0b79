//! The `--input` option: files of tensors, and the model inputs that they are for.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use bandwise::AnyTensor;
use bandwise::graph::Port;
use bandwise::io::{Format, Reader};

use crate::Result;

pub(crate) type Named<T> = Vec<(String, T)>;

/// `FILE` or `NAME=FILE`.
#[derive(Clone)]
pub(crate) struct InputFile {
    name: Option<String>,
    pub(crate) path: PathBuf,
}

impl FromStr for InputFile {
    type Err = Infallible;

    fn from_str(text: &str) -> std::result::Result<Self, Infallible> {
        // A path may have an equals sign of its own, as in `runs/epoch=3/inputs.npz`.
        Ok(match text.split_once('=').filter(|_| !Path::new(text).exists()) {
            Some((name, path)) => Self { name: Some(name.to_owned()), path: path.into() },
            None => Self { name: None, path: text.into() },
        })
    }
}

impl InputFile {
    /// The input that a file of one array is for: the one named, or else the model's only one, or
    /// else the one that the file is named after.
    pub(crate) fn array_name(&self, ports: &[Port]) -> String {
        match (&self.name, ports) {
            (Some(name), _) => name.clone(),
            (None, [only]) => only.name().to_owned(),
            (None, _) => self.path.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
        }
    }

    fn read(&self, ports: &[Port]) -> Result<Named<AnyTensor>> {
        if self.name.is_some() || Reader::open(&self.path)?.format() == Format::Npy {
            return Ok(vec![(self.array_name(ports), bandwise::io::read_one(&self.path)?)]);
        }
        Ok(bandwise::io::read(&self.path)?)
    }
}

pub(crate) fn read_all(files: &[InputFile], ports: &[Port]) -> Result<Named<AnyTensor>> {
    Ok(files.iter().map(|file| file.read(ports)).collect::<Result<Vec<_>>>()?.concat())
}
