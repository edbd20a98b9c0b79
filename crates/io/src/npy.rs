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
use crate::reader::{Opened, Source};

pub(crate) fn open(mut file: File, name: &str) -> Result<Opened> {
    let len = file.metadata()?.len();
    let (_, entry) = describe(&mut file, len, name)?;
    Ok((Contents { entries: vec![entry], skipped: Vec::new() }, Box::new(Npy(file))))
}

struct Npy(File);

impl Source for Npy {
    fn read(&mut self, _: usize, _: &Entry) -> Result<AnyTensor> {
        self.0.rewind()?;
        read(&mut self.0)
    }
}

/// Reads the header of an array that takes `len` bytes in all, and checks that it is all there.
pub(crate) fn describe(reader: &mut dyn Read, len: u64, name: &str) -> Result<(Header, Entry)> {
    let header = Header::read(reader).map_err(|fault| fault.in_tensor(name))?;
    let entry = checked_entry(&header, len, name)?;
    Ok((header, entry))
}

pub(crate) fn checked_entry(header: &Header, len: u64, name: &str) -> Result<Entry> {
    let entry = Entry::new(name.to_owned(), header.element_type, header.shape.clone())?;
    let (needed, present) = (entry.byte_len() as u64, len.saturating_sub(header.data_start as u64));
    if present < needed {
        refuse!(
            "the file is truncated: tensor {name:?} of {} {:?} needs {needed} bytes, but has \
             {present}",
            header.element_type,
            header.shape
        );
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
