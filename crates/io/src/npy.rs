//! NumPy's file of one array.

mod header;
mod mapped;

use std::fs::File;
use std::io::{Read, Seek, Write};

use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, AnyView};
use bandwise_view::Layout;
pub(crate) use header::{Header, MAGIC};
pub use mapped::{MappedNpy, MappedNpyMut};

use crate::elements::{self, ByteOrder};
use crate::entry::{Contents, Entry};
use crate::error::{Result, refuse};
use crate::reader::Opened;

pub(crate) fn open(mut file: File, name: &str) -> Result<Opened> {
    let (_, entry) = describe(&mut file, name)?;
    let contents = Contents { entries: vec![entry], skipped: Vec::new() };
    let read_tensor = move |_, _: &Entry| {
        file.rewind()?;
        read(&mut file)
    };
    Ok((contents, Box::new(read_tensor)))
}

/// Reads the header of a file's array, and checks that the array is all there.
fn describe(file: &mut File, name: &str) -> Result<(Header, Entry)> {
    let header = Header::read(file).map_err(|fault| fault.in_tensor(name))?;
    let entry = checked_entry(&header, file.metadata()?.len(), name)?;
    Ok((header, entry))
}

pub(crate) fn checked_entry(header: &Header, len: u64, name: &str) -> Result<Entry> {
    let entry = Entry::new(name.to_owned(), header.element_type, header.shape.clone())?;
    let (needed, present) = (entry.byte_len() as u64, len.saturating_sub(header.data_start as u64));
    if present < needed {
        let tensor = format!("tensor {name:?} of {} {:?}", header.element_type, header.shape);
        refuse!("the file is truncated: {tensor} needs {needed} bytes, but has {present}");
    }
    Ok(entry)
}

/// A column-major array keeps its order in memory.
pub(crate) fn read(reader: &mut dyn Read) -> Result<AnyTensor> {
    let header = Header::read(reader)?;
    let tensor = elements::read(reader, header.element_type, &header.shape, header.byte_order)?;
    Ok(tensor.with_layout(layout(&header)?)?)
}

fn layout(header: &Header) -> Result<Layout> {
    let mut order: Vec<_> = (0..header.shape.len()).collect();
    if header.column_major {
        order.reverse();
    }
    Ok(Layout::dense(&header.shape, &order)?)
}

/// NumPy has no `bf16`, so that is written as `f32`, which holds every value.
pub(crate) fn write(writer: &mut dyn Write, view: AnyView) -> Result<()> {
    if view.element_type() == ElementType::BF16 {
        writer.write_all(&Header::encode(ElementType::F32, view.shape())?)?;
        return elements::write_widened(writer, view);
    }
    writer.write_all(&Header::encode(view.element_type(), view.shape())?)?;
    elements::write(writer, view, ByteOrder::NATIVE)
}
