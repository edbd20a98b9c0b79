//! The `--input` option: files of tensors, and the model inputs that they are for.

use std::path::{Path, PathBuf};

use bandwise::AnyTensor;
use bandwise::graph::Port;
use bandwise::io::{Entry, Format, Reader};

use crate::error::in_file;
use crate::{Result, tensor_file};

/// Values with the names of the inputs that they are for.
pub(crate) type Named<T> = Vec<(String, T)>;

/// An argument of the form `FILE` or `NAME=FILE`.
#[derive(Clone)]
pub(crate) struct InputFile {
    name: Option<String>,
    pub(crate) path: PathBuf,
}

impl From<&str> for InputFile {
    fn from(text: &str) -> Self {
        // A path may have an equals sign of its own, as in `runs/epoch=3/inputs.npz`.
        if let Some((name, path)) = text.split_once('=')
            && !Path::new(text).exists()
        {
            return Self { name: Some(name.to_owned()), path: path.into() };
        }
        Self { name: None, path: text.into() }
    }
}

impl InputFile {
    /// Makes `NAME.npy` mean `NAME=NAME.npy`, for this one name.
    pub(crate) fn or_named(&self, name: &str) -> Self {
        let has_that_file_name = self.path.file_name() == Some(format!("{name}.npy").as_ref());
        if self.name.is_none() && has_that_file_name {
            Self { name: Some(name.to_owned()), path: self.path.clone() }
        } else {
            self.clone()
        }
    }

    /// The input that a file of one array is for: the one named, or else the model's only one, or
    /// else the one that the file is named after.
    pub(crate) fn array_name(&self, ports: &[Port]) -> String {
        match (&self.name, ports) {
            (Some(name), _) => name.clone(),
            (None, [only]) => only.name().to_owned(),
            (None, _) => self.path.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
        }
    }
}

/// Every tensor of the files.
pub(crate) fn read_tensors(files: &[InputFile], ports: &[Port]) -> Result<Named<AnyTensor>> {
    read_each(files, ports, |file, entry| Ok(file.read(entry.name())?))
}

/// The shape of every tensor of the files. Their elements are not read.
pub(crate) fn read_shapes(files: &[InputFile], ports: &[Port]) -> Result<Named<Vec<usize>>> {
    read_each(files, ports, |_, entry| Ok(entry.shape().to_vec()))
}

/// Calls `read` on each of the files' tensors, and names each result by the input that it is for.
fn read_each<T>(
    files: &[InputFile],
    ports: &[Port],
    read: impl Fn(&mut Reader, &Entry) -> Result<T>,
) -> Result<Named<T>> {
    let mut results = Vec::new();
    for input in files {
        let mut file = tensor_file::open(&input.path)?;
        let is_array = input.name.is_some() || file.format() == Format::Npy;
        let count = file.entries().len();
        if is_array && count != 1 {
            let cause = format!("NAME=FILE takes one tensor, but it has {count}");
            return Err(in_file(&input.path, cause));
        }
        for entry in file.entries().to_vec() {
            let name = if is_array { input.array_name(ports) } else { entry.name().to_owned() };
            results.push((name, read(&mut file, &entry)?));
        }
    }
    Ok(results)
}
