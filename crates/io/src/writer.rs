//! Writes tensor files, in the format that their names ask for.

use std::io::{BufWriter, Write};
use std::path::Path;

use bandwise_tensor::{AnyTensor, AnyView};

use crate::atomic::Draft;
use crate::entry::{Entry, index_by_name};
use crate::error::{Error, Fault, Result, refuse};
use crate::format::Format;
use crate::paths::file_stem;
use crate::reader::Reader;
use crate::source::TensorSource;
use crate::{npy, npz, safetensors};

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
    let path = path.as_ref();
    let format = Format::for_writing(path)?;

    let mut entries = Vec::new();
    let mut views: Vec<AnyView> = Vec::new();
    for (name, tensor) in tensors {
        let view: AnyView = tensor.into();
        let entry =
            Entry::new(name.as_ref().to_owned(), view.element_type(), view.shape().to_vec());
        entries.push(entry.map_err(|fault| fault.in_file(path))?);
        views.push(view);
    }
    write_file(path, format, &entries, &mut views).map_err(|fault| fault.in_file(path))
}

/// Writes one tensor, named after the file if the format has names.
///
/// # Errors
/// As [`write()`].
pub fn write_one<'a>(path: impl AsRef<Path>, tensor: impl Into<AnyView<'a>>) -> Result<(), Error> {
    let path = path.as_ref();
    write(path, [(file_stem(path), tensor)])
}

/// Copies every tensor of a file into a file of another format, holding one at a time in memory.
/// Tensors of kinds that are not supported are left out: [`Reader::skipped`] lists them.
///
/// # Errors
/// As [`read`](crate::read) and [`write()`].
pub fn convert(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<(), Error> {
    let to = to.as_ref();
    let format = Format::for_writing(to)?;
    let reader = Reader::open(from)?;
    let entries = reader.entries().to_vec();
    let mut source = FileSource { reader, current: None };
    write_file(to, format, &entries, &mut source).map_err(|fault| fault.in_file(to))
}

/// The tensors of another file, each read when it is asked for.
struct FileSource {
    reader: Reader,
    /// The tensor that is being written.
    current: Option<AnyTensor>,
}

impl TensorSource for FileSource {
    fn tensor(&mut self, position: usize) -> Result<AnyView<'_>> {
        // The previous tensor is freed first, so that two are never in memory together.
        self.current = None;
        let tensor = self.reader.read_at(position).map_err(Fault::OtherFile)?;
        Ok(self.current.insert(tensor).view())
    }
}

/// Writes the tensors to a draft, and puts that at `path` once it is whole.
fn write_file(
    path: &Path,
    format: Format,
    entries: &[Entry],
    source: &mut dyn TensorSource,
) -> Result<()> {
    // The index itself is not needed, but making it refuses a name that occurs twice.
    index_by_name(entries)?;

    let draft = Draft::new(path)?;
    let mut writer = BufWriter::new(draft.file());
    match format {
        Format::Npy => {
            let count = entries.len();
            if count != 1 {
                refuse!("an .npy file holds one tensor, not {count}; write an .npz file");
            }
            npy::write(&mut writer, source.tensor(0)?)?;
        }
        Format::Npz => npz::write(&mut writer, entries, source)?,
        Format::Safetensors => safetensors::write(&mut writer, entries, source)?,
        Format::PyTorch => unreachable!("`Format::for_writing` never chooses a checkpoint"),
    }
    writer.flush()?;
    drop(writer);
    Ok(draft.publish()?)
}
