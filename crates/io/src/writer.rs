//! Writes tensor files, in the format that their names ask for.

use std::io::{BufWriter, Write};
use std::path::Path;

use bandwise_tensor::AnyView;

use crate::atomic::Draft;
use crate::entry::{Entry, index_by_name};
use crate::error::{Error, Fault, Result, refuse};
use crate::reader::{Format, Reader, stem};
use crate::{npy, npz, safetensors};

/// Lends the tensor at a position to a function that writes it.
pub(crate) type Supply<'a> = &'a mut dyn FnMut(usize, Sink) -> Result<()>;
type Sink<'a> = &'a mut dyn FnMut(AnyView) -> Result<()>;

impl Format {
    /// The format that [`write()`] gives a file of this name.
    ///
    /// # Errors
    /// Unless the name ends in `.npy`, `.npz` or `.safetensors`.
    pub fn for_writing(path: impl AsRef<Path>) -> Result<Self, Error> {
        let (path, cause) = (path.as_ref(), "the name must end in .npy, .npz or .safetensors");
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("npy") => Ok(Self::Npy),
            Some("npz") => Ok(Self::Npz),
            Some("safetensors") => Ok(Self::Safetensors),
            _ => Err(Fault::Content(cause.into()).at(path)),
        }
    }
}

/// Writes named tensors, of any strides, to an `.npz` or `.safetensors` file, or one to an `.npy`
/// file. NumPy has no `bf16`, so its formats get the same values as `f32`.
///
/// The file appears whole or not at all: after an error, a file that was there is as it was. A
/// symbolic link is followed, and on Unix a file that is replaced passes on its permissions.
///
/// # Errors
/// If the extension is none of the three, two names are equal, the format cannot hold the tensors,
/// the path leads to something other than a regular file, or the file cannot be written.
pub fn write<'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, impl Into<AnyView<'a>>)>,
) -> Result<(), Error> {
    let named = tensors.into_iter().map(|(name, view)| (name.as_ref().to_owned(), view.into()));
    write_views(path.as_ref(), named.collect())
}

/// Writes one tensor, named after the file if the format has names.
///
/// # Errors
/// As [`write()`].
pub fn write_one<'a>(path: impl AsRef<Path>, tensor: impl Into<AnyView<'a>>) -> Result<(), Error> {
    write_views(path.as_ref(), vec![(stem(path.as_ref()), tensor.into())])
}

fn write_views(path: &Path, tensors: Vec<(String, AnyView)>) -> Result<(), Error> {
    let format = Format::for_writing(path)?;
    let describe = |(name, view): &(String, AnyView)| {
        Entry::new(name.clone(), view.element_type(), view.shape().to_vec())
    };
    let entries: Result<Vec<_>> = tensors.iter().map(describe).collect();
    let supply: Supply = &mut |position, sink| sink(tensors[position].1.clone());
    let written = entries.and_then(|all| write_entries(path, format, &all, supply));
    written.map_err(|fault| fault.at(path))
}

/// Copies every tensor of a file into a file of another format, holding one at a time in memory.
/// Those of kinds that are not supported are left out: [`Reader::skipped`] lists them.
///
/// # Errors
/// As [`read`](crate::read) and [`write()`].
pub fn convert(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<(), Error> {
    convert_paths(from.as_ref(), to.as_ref())
}

fn convert_paths(from: &Path, to: &Path) -> Result<(), Error> {
    let format = Format::for_writing(to)?;
    let mut reader = Reader::open(from)?;
    let entries = reader.entries().to_vec();
    let supply: Supply =
        &mut |position, sink| sink(reader.read_at(position).map_err(Fault::Elsewhere)?.view());
    write_entries(to, format, &entries, supply).map_err(|fault| fault.at(to))
}

fn write_entries(path: &Path, format: Format, entries: &[Entry], supply: Supply) -> Result<()> {
    index_by_name(entries)?;
    let draft = Draft::new(path)?;
    let mut writer = BufWriter::new(draft.file());
    match (format, entries.len()) {
        (Format::Npz, _) => npz::write(&mut writer, entries, supply)?,
        (Format::Safetensors, _) => safetensors::write(&mut writer, entries, supply)?,
        (_, 1) => supply(0, &mut |view| npy::write(&mut writer, view))?,
        (_, count) => refuse!("an .npy file holds one tensor, not {count}; write an .npz file"),
    }
    writer.flush()?;
    drop(writer);
    Ok(draft.publish()?)
}
