//! Opens a tensor file of any format.

use std::collections::HashMap;
use std::fmt;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use bandwise_tensor::AnyTensor;

use crate::archive::{self, Archive};
use crate::contents::{Contents, OpenFile, ReadTensor};
use crate::entry::{Entry, index_by_name};
use crate::error::{Error, Fault, Result, refuse};
use crate::format::Format;
use crate::paths::{file_stem, open_regular};
use crate::pytorch::{stream, tarred, zipped};
use crate::{npy, npz, safetensors};

/// This many bytes from the start of a file are enough to tell its format.
const SIGNATURE_BYTES: u64 = 512;

/// An error lists at most this many of a file's tensors.
const MAX_LISTED_NAMES: usize = 8;

/// An open tensor file, whose tensors are listed at once and read one at a time.
pub struct Reader {
    path: PathBuf,
    format: Format,
    contents: Contents,
    /// The position of each entry, by its name.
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
        Self::read_headers(path).map_err(|fault| fault.in_file(path))
    }

    fn read_headers(path: &Path) -> Result<Self> {
        let (format, OpenFile { contents, read_tensor }) = detect_and_open(path)?;
        if contents.entries.is_empty()
            && let Some(skipped) = contents.skipped.first()
        {
            refuse!("tensor {:?}: {}", skipped.name, skipped.cause);
        }
        let positions = index_by_name(&contents.entries)?;
        Ok(Self { path: path.to_owned(), format, contents, positions, read_tensor })
    }

    /// The kind of file.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The tensors, in the file's order.
    pub fn entries(&self) -> &[Entry] {
        &self.contents.entries
    }

    /// The name of each tensor that is not among the [entries](Self::entries), and the reason in
    /// words. These are of kinds that have no counterpart here, such as strings or sparse tensors.
    pub fn skipped(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.contents.skipped.iter().map(|skipped| (skipped.name.as_str(), skipped.cause.as_str()))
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
        if let Some(skipped) = self.contents.skipped.iter().find(|skipped| skipped.name == name) {
            let fault = Fault::Content(skipped.cause.clone());
            return Err(fault.in_tensor(name).in_file(&self.path));
        }
        Err(self.error_listing_tensors(&format!("no tensor is named {name:?}")))
    }

    /// Reads the tensor at `position` among the entries.
    pub(crate) fn read_at(&mut self, position: usize) -> Result<AnyTensor, Error> {
        let entry = &self.contents.entries[position];
        let tensor = (self.read_tensor)(position, entry);
        tensor.map_err(|fault| fault.in_tensor(entry.name()).in_file(&self.path))
    }

    /// The number of tensors in the file, counting skipped ones.
    fn tensor_count(&self) -> usize {
        self.contents.entries.len() + self.contents.skipped.len()
    }

    /// An error that gives `cause`, and goes on to say which tensors the file holds.
    fn error_listing_tensors(&self, cause: &str) -> Error {
        let readable = self.entries().iter().map(Entry::name);
        let skipped = self.skipped().map(|(name, _)| name);
        let names: Vec<&str> = readable.chain(skipped).take(MAX_LISTED_NAMES).collect();
        let more = if self.tensor_count() > names.len() { " and more" } else { "" };
        Fault::Content(format!("{cause}; the file holds {names:?}{more}")).in_file(&self.path)
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Reader")
            .field("path", &self.path)
            .field("format", &self.format)
            .finish_non_exhaustive()
    }
}

/// Reads every tensor of a file, with its name, in the file's order. Tensors of kinds that are not
/// supported are left out: [`Reader::skipped`] lists them.
///
/// # Errors
/// As [`Reader::open`] and [`Reader::read`].
pub fn read(path: impl AsRef<Path>) -> Result<Vec<(String, AnyTensor)>, Error> {
    let mut reader = Reader::open(path)?;
    let mut tensors = Vec::new();
    for position in 0..reader.entries().len() {
        let name = reader.entries()[position].name().to_owned();
        tensors.push((name, reader.read_at(position)?));
    }
    Ok(tensors)
}

/// Reads the only tensor of a file, such as an `.npy` file.
///
/// # Errors
/// As [`read`], or if the file does not hold exactly one tensor, counting skipped ones.
pub fn read_one(path: impl AsRef<Path>) -> Result<AnyTensor, Error> {
    let mut reader = Reader::open(path)?;
    let count = reader.tensor_count();
    if count != 1 {
        let cause = format!("expected one tensor, but found {count}");
        return Err(reader.error_listing_tensors(&cause));
    }
    reader.read_at(0)
}

/// Tells a file's format from its first bytes, and hands the file to that format's reader.
fn detect_and_open(path: &Path) -> Result<(Format, OpenFile)> {
    let mut file = open_regular(path)?;
    let mut start = Vec::new();
    (&file).take(SIGNATURE_BYTES).read_to_end(&mut start)?;
    file.rewind()?;

    let stem = file_stem(path);
    if npy::has_signature(&start) {
        Ok((Format::Npy, npy::open(file, &stem)?))
    } else if archive::has_signature(&start) {
        let archive = Archive::open(file)?;
        match zipped::checkpoint_folder(&archive) {
            Some(folder) => Ok((Format::PyTorch, zipped::open(archive, path, &folder, &stem)?)),
            None => Ok((Format::Npz, npz::open(archive)?)),
        }
    } else if safetensors::has_signature(&start) {
        Ok((Format::Safetensors, safetensors::open(file)?))
    } else if stream::has_signature(&start) {
        Ok((Format::PyTorch, stream::open(file, &stem)?))
    } else if tarred::has_signature(&start) {
        Ok((Format::PyTorch, tarred::open(file, &stem)?))
    } else {
        refuse!("{}", describe_unknown_file(&start));
    }
}

/// Says what a file of no known format seems to be, from its first bytes.
fn describe_unknown_file(start: &[u8]) -> &'static str {
    // A pickle begins with the instruction `PROTO` and the number of its protocol.
    let is_pickle = matches!(start, [0x80, 2..=5, ..]);
    if start.is_empty() {
        "the file is empty"
    } else if start.starts_with(b"version https://git-lfs") {
        "this is a Git LFS pointer, not the file itself; fetch the file with `git lfs pull`"
    } else if is_pickle {
        "this is a plain Python pickle, not a PyTorch checkpoint; save it with `torch.save`"
    } else {
        "not an .npy, .npz or safetensors file, nor a PyTorch checkpoint"
    }
}
