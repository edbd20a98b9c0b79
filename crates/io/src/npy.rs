//! NumPy's file of one array: a header, and then the elements.

mod dictionary;
mod header;
mod mapped;

use std::fs::File;
use std::io::{Read, Seek, Write};

use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, AnyView};

pub(crate) use self::header::{Header, has_signature};
pub use self::mapped::{MappedNpy, MappedNpyMut};
use crate::contents::{Contents, OpenFile};
use crate::elements::{self, ByteOrder};
use crate::entry::Entry;
use crate::error::{Result, refuse};

/// Lists the file's one array, under `name`.
pub(crate) fn open(mut file: File, name: &str) -> Result<OpenFile> {
    let (_, entry) = describe(&mut file, name)?;
    let contents = Contents { entries: vec![entry], skipped: Vec::new() };
    let read_tensor = move |_: usize, _: &Entry| {
        file.rewind()?;
        read(&mut file)
    };
    Ok(OpenFile { contents, read_tensor: Box::new(read_tensor) })
}

/// Reads the header of a file's array, and checks that the array is all there.
fn describe(file: &mut File, name: &str) -> Result<(Header, Entry)> {
    let header = Header::read(file).map_err(|fault| fault.in_tensor(name))?;
    let entry = checked_entry(&header, file.metadata()?.len(), name)?;
    Ok((header, entry))
}

/// The entry for an array, after checking that a file of `file_len` bytes holds all its elements.
pub(crate) fn checked_entry(header: &Header, file_len: u64, name: &str) -> Result<Entry> {
    let entry = Entry::new(name.to_owned(), header.element_type, header.shape.clone())?;
    let needed = entry.byte_len() as u64;
    let present = file_len.saturating_sub(header.data_start as u64);
    if present < needed {
        let tensor = format!("tensor {name:?} of {} {:?}", header.element_type, header.shape);
        refuse!("the file is truncated: {tensor} needs {needed} bytes, but has {present}");
    }
    Ok(entry)
}

/// Reads a header and its array. A column-major array keeps its order in memory.
pub(crate) fn read(reader: &mut dyn Read) -> Result<AnyTensor> {
    let header = Header::read(reader)?;
    let tensor = elements::read(reader, header.element_type, &header.shape, header.byte_order)?;
    Ok(tensor.with_layout(header.layout()?)?)
}

/// Writes a header and a row-major array. NumPy has no `bf16`, so that type is written as `f32`,
/// which holds every one of its values.
pub(crate) fn write(writer: &mut dyn Write, view: AnyView) -> Result<()> {
    if view.element_type() == ElementType::BF16 {
        writer.write_all(&Header::encode(ElementType::F32, view.shape())?)?;
        return elements::write_bf16_as_f32(writer, view);
    }
    writer.write_all(&Header::encode(view.element_type(), view.shape())?)?;
    elements::write(writer, view, ByteOrder::NATIVE)
}
