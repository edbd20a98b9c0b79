//! The `--input` option: files of tensors, and the model inputs that they are for.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::str::FromStr;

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

    /// What `take` makes of each of the file's tensors, under the name of the input that it is for.
    fn each<T>(&self, ports: &[Port], take: Take<T>) -> Result<Named<T>> {
        let mut file = tensor_file::open(&self.path)?;
        let entries = file.entries().to_vec();
        if self.name.is_none() && file.format() != Format::Npy {
            let named = |entry: &Entry| Ok((entry.name().to_owned(), take(&mut file, entry)?));
            return entries.iter().map(named).collect();
        }
        let [entry] = &entries[..] else {
            let (path, count) = (self.path.display(), entries.len());
            return Err(format!("{path}: NAME=FILE takes one tensor, but it has {count}").into());
        };
        Ok(vec![(self.array_name(ports), take(&mut file, entry)?)])
    }
}

type Take<T> = fn(&mut Reader, &Entry) -> Result<T>;

fn gather<T>(files: &[InputFile], ports: &[Port], take: Take<T>) -> Result<Named<T>> {
    let mut all = Vec::new();
    for file in files {
        all.extend(file.each(ports, take)?);
    }
    Ok(all)
}

pub(crate) fn read_all(files: &[InputFile], ports: &[Port]) -> Result<Named<AnyTensor>> {
    gather(files, ports, |file, entry| Ok(file.read(entry.name())?))
}

pub(crate) fn read_shapes(files: &[InputFile], ports: &[Port]) -> Result<Named<Vec<usize>>> {
    gather(files, ports, |_, entry| Ok(entry.shape().to_vec()))
}
