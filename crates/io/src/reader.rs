//! Opens a tensor file of any format.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use bandwise_tensor::AnyTensor;

use crate::archive::Archive;
use crate::entry::{Contents, Entry, index_by_name};
use crate::error::{Error, Fault, Result, refuse};
use crate::pytorch::{stream, tarred, zipped};
use crate::{npy, npz, safetensors};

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

/// Reads the tensor at a position among an open file's entries.
type ReadTensor = Box<dyn FnMut(usize, &Entry) -> Result<AnyTensor> + Send + Sync>;

pub(crate) type Opened = (Contents, ReadTensor);

/// An open tensor file, whose tensors are listed at once and read one at a time.
pub struct Reader {
    path: PathBuf,
    format: Format,
    entries: Vec<Entry>,
    skipped: Vec<(String, String)>,
    positions: HashMap<String, usize>,
    read_tensor: ReadTensor,
}

impl Reader {
    /// Reads a file's headers. Its content tells its format, whatever its name.
    ///
    /// # Errors
    /// If the file cannot be read, is of no known format, is damaged or past a limit, or holds
    /// only tensors that would be [skipped](Self::skipped).
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::detect(path).map_err(|fault| fault.at(path))
    }

    fn detect(path: &Path) -> Result<Self> {
        let mut file = open_regular(path)?;
        let mut start = Vec::new();
        Read::take(&mut file, 512).read_to_end(&mut start)?;
        file.rewind()?;

        let stem = stem(path);
        let (format, (contents, read_tensor)) = if start.starts_with(npy::MAGIC) {
            (Format::Npy, npy::open(file, &stem)?)
        } else if start.starts_with(b"PK\x03\x04") || start.starts_with(b"PK\x05\x06") {
            let archive = Archive::open(file)?;
            match zipped::folder(&archive) {
                Some(folder) => (Format::PyTorch, zipped::open(archive, path, &folder, &stem)?),
                None => (Format::Npz, npz::open(archive)?),
            }
        } else if safetensors::is_start(&start) {
            (Format::Safetensors, safetensors::open(file)?)
        } else if stream::is_start(&start) {
            (Format::PyTorch, stream::open(file, &stem)?)
        } else if tarred::is_start(&start) {
            (Format::PyTorch, tarred::open(file, &stem)?)
        } else {
            refuse!("{}", what_it_is_instead(&start));
        };
        let Contents { entries, skipped } = contents;
        if let ([], [(name, cause), ..]) = (&entries[..], &skipped[..]) {
            refuse!("tensor {name:?}: {cause}");
        }
        let positions = index_by_name(&entries)?;
        Ok(Self { path: path.to_owned(), format, entries, skipped, positions, read_tensor })
    }

    /// The kind of file.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The tensors, in the file's order.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The name of each tensor that is not among the [entries](Self::entries), and the reason in
    /// words. These are of kinds that have no counterpart here, such as strings or sparse tensors.
    pub fn skipped(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.skipped.iter().map(|(name, cause)| (name.as_str(), cause.as_str()))
    }

    /// Reads one tensor. Its axes keep the order in memory that they have in the file, so a
    /// column-major array or channels-last weights are not row-major.
    ///
    /// # Errors
    /// If no entry has the name, the file is damaged, or the memory cannot be had.
    pub fn read(&mut self, name: &str) -> Result<AnyTensor, Error> {
        if let Some(&position) = self.positions.get(name) {
            return self.read_at(position);
        }
        Err(match self.skipped().find(|skipped| skipped.0 == name) {
            Some((_, cause)) => Fault::Content(cause.into()).in_tensor(name).at(&self.path),
            None => self.refusal(format!("no tensor is named {name:?}")),
        })
    }

    pub(crate) fn read_at(&mut self, position: usize) -> Result<AnyTensor, Error> {
        let entry = &self.entries[position];
        let tensor = (self.read_tensor)(position, entry);
        tensor.map_err(|fault| fault.in_tensor(entry.name()).at(&self.path))
    }

    /// An error that goes on to say which tensors there are.
    fn refusal(&self, cause: String) -> Error {
        let mut all = self.entries.iter().map(Entry::name).chain(self.skipped().map(|one| one.0));
        let names: Vec<_> = all.by_ref().take(8).collect();
        let more = if all.next().is_some() { " and more" } else { "" };
        Fault::Content(format!("{cause}; the file holds {names:?}{more}")).at(&self.path)
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Reader");
        fields.field("path", &self.path).field("format", &self.format).finish_non_exhaustive()
    }
}

/// Reads every tensor of a file, with its name, in the file's order. Those of kinds that are not
/// supported are left out: [`Reader::skipped`] lists them.
///
/// # Errors
/// As [`Reader::open`] and [`Reader::read`].
pub fn read(path: impl AsRef<Path>) -> Result<Vec<(String, AnyTensor)>, Error> {
    let mut reader = Reader::open(path)?;
    (0..reader.entries.len())
        .map(|position| Ok((reader.entries[position].name().to_owned(), reader.read_at(position)?)))
        .collect()
}

/// Reads the only tensor of a file, such as an `.npy` file.
///
/// # Errors
/// As [`read`], or if the file does not hold exactly one tensor, counting skipped ones.
pub fn read_one(path: impl AsRef<Path>) -> Result<AnyTensor, Error> {
    let mut reader = Reader::open(path)?;
    match reader.entries.len() + reader.skipped.len() {
        1 => reader.read_at(0),
        count => Err(reader.refusal(format!("expected one tensor, but found {count}"))),
    }
}

pub(crate) fn open_regular(path: &Path) -> Result<File> {
    // Asked before opening, which would wait for ever on a pipe.
    if !path.metadata()?.is_file() {
        refuse!("not a regular file");
    }
    Ok(File::open(path)?)
}

pub(crate) fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

fn what_it_is_instead(start: &[u8]) -> &'static str {
    if start.is_empty() {
        "the file is empty"
    } else if start.starts_with(b"version https://git-lfs") {
        "this is a Git LFS pointer, not the file itself; fetch the file with `git lfs pull`"
    } else if matches!(start, [0x80, 2..=5, ..]) {
        "this is a plain Python pickle, not a PyTorch checkpoint; save it with `torch.save`"
    } else {
        "not an .npy, .npz or safetensors file, nor a PyTorch checkpoint"
    }
}
