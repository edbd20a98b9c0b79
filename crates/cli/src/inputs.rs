//! The `--input` option: files of tensors, and the model inputs that they are for.

use std::path::{Path, PathBuf};

use bandwise::AnyTensor;
use bandwise::graph::Port;
use bandwise::io::{Entry, Format, Reader};

use crate::{Result, tensor_file};

pub(crate) type Named<T> = Vec<(String, T)>;

/// `FILE` or `NAME=FILE`.
#[derive(Clone)]
pub(crate) struct InputFile {
    name: Option<String>,
    pub(crate) path: PathBuf,
}

impl From<&str> for InputFile {
    fn from(text: &str) -> Self {
        // A path may have an equals sign of its own, as in `runs/epoch=3/inputs.npz`.
        match text.split_once('=').filter(|_| !Path::new(text).exists()) {
            Some((name, path)) => Self { name: Some(name.to_owned()), path: path.into() },
            None => Self { name: None, path: text.into() },
        }
    }
}

impl InputFile {
    /// Makes `NAME.npy` mean `NAME=NAME.npy`, for this one name.
    pub(crate) fn or_named(&self, name: &str) -> Self {
        let is_named = self.path.file_name().is_some_and(|file| *file == *format!("{name}.npy"));
        Self { name: self.name.clone().or(is_named.then(|| name.to_owned())), ..self.clone() }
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

type Take<T> = fn(&mut Reader, &Entry) -> Result<T>;

/// What `take` makes of each of the files' tensors, under the name of the input that it is for.
fn gather<T>(files: &[InputFile], ports: &[Port], take: Take<T>) -> Result<Named<T>> {
    let mut all = Vec::new();
    for input in files {
        let mut file = tensor_file::open(&input.path)?;
        let is_array = input.name.is_some() || file.format() == Format::Npy;
        let (path, count) = (input.path.display(), file.entries().len());
        if is_array && count != 1 {
            return Err(format!("{path}: NAME=FILE takes one tensor, but it has {count}").into());
        }
        for entry in file.entries().to_vec() {
            let name = if is_array { input.array_name(ports) } else { entry.name().to_owned() };
            all.push((name, take(&mut file, &entry)?));
        }
    }
    Ok(all)
}

pub(crate) fn read_all(files: &[InputFile], ports: &[Port]) -> Result<Named<AnyTensor>> {
    gather(files, ports, |file, entry| Ok(file.read(entry.name())?))
}

pub(crate) fn read_shapes(files: &[InputFile], ports: &[Port]) -> Result<Named<Vec<usize>>> {
    gather(files, ports, |_, entry| Ok(entry.shape().to_vec()))
}
