//! Safetensors: the length of a JSON header, the header, and then little-endian elements.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};

use bandwise_storage::ElementType;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use crate::elements::{self, ByteOrder, read_u64};
use crate::entry::{Contents, Entry};
use crate::error::{Result, refuse};
use crate::reader::Opened;
use crate::writer::Supply;

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const LENGTH_BYTES: u64 = 8;

const TYPES: [(Dtype, ElementType); 13] = [
    (Dtype::BOOL, ElementType::Bool),
    (Dtype::U8, ElementType::U8),
    (Dtype::I8, ElementType::I8),
    (Dtype::U16, ElementType::U16),
    (Dtype::I16, ElementType::I16),
    (Dtype::U32, ElementType::U32),
    (Dtype::I32, ElementType::I32),
    (Dtype::U64, ElementType::U64),
    (Dtype::I64, ElementType::I64),
    (Dtype::F16, ElementType::F16),
    (Dtype::BF16, ElementType::BF16),
    (Dtype::F32, ElementType::F32),
    (Dtype::F64, ElementType::F64),
];

/// Whether a file starts with a length below 4 GiB and then a JSON object.
pub(crate) fn is_start(bytes: &[u8]) -> bool {
    matches!(bytes, [_, _, _, _, 0, 0, 0, 0, json @ ..] if json.trim_ascii_start().starts_with(b"{"))
}

pub(crate) fn open(mut file: File) -> Result<Opened> {
    let len = file.metadata()?.len();
    let length = read_u64(&mut file)?;
    if length > MAX_HEADER_BYTES {
        refuse!("the header takes {length} bytes, and the limit is {MAX_HEADER_BYTES}");
    }
    let mut header = vec![0; length as usize];
    file.read_exact(&mut header)?;
    let metadata: Metadata = serde_json::from_slice(&header)
        .or_else(|cause| refuse!("the safetensors header is damaged: {cause}"))?;

    let data_start = LENGTH_BYTES + length;
    let (needed, present) = (metadata.data_len() as u64, len.saturating_sub(data_start));
    if needed != present {
        refuse!("the file is truncated or damaged: it lists {needed} bytes, but has {present}");
    }
    let mut tensors: Vec<_> = metadata.tensors().into_iter().collect();
    tensors.sort_by(|a, b| (a.1.data_offsets, &a.0).cmp(&(b.1.data_offsets, &b.0)));
    let (mut contents, mut starts) = (Contents::default(), Vec::new());
    for (name, info) in tensors {
        let Some(&(_, element_type)) = TYPES.iter().find(|row| row.0 == info.dtype) else {
            let cause = format!("the element type {:?} is not supported", info.dtype);
            contents.skipped.push((name, cause));
            continue;
        };
        contents.entries.push(Entry::new(name, element_type, info.shape.clone())?);
        starts.push(data_start + info.data_offsets.0 as u64);
    }
    let read_tensor = move |position: usize, entry: &Entry| {
        file.seek(SeekFrom::Start(starts[position]))?;
        elements::read(&mut file, entry.element_type(), entry.shape(), ByteOrder::Little)
    };
    Ok((contents, Box::new(read_tensor)))
}

pub(crate) fn write(writer: &mut dyn Write, entries: &[Entry], supply: Supply) -> Result<()> {
    // The format allows no gaps, so wide types go first to keep every tensor aligned.
    let mut order: Vec<_> = (0..entries.len()).collect();
    order.sort_by_key(|&position| Reverse(entries[position].element_type().size()));
    let header = header(order.iter().map(|&position| &entries[position]))?;
    writer.write_all(&(header.len() as u64).to_le_bytes())?;
    writer.write_all(&header)?;
    for position in order {
        supply(position, &mut |view| elements::write(writer, view, ByteOrder::Little))?;
    }
    Ok(())
}

fn header<'a>(entries: impl Iterator<Item = &'a Entry>) -> Result<Vec<u8>> {
    let mut end = 0usize;
    let mut tensors = Vec::new();
    for entry in entries {
        let (name, element_type) = (entry.name(), entry.element_type());
        let row = TYPES.iter().find(|row| row.1 == element_type);
        let Some(&(dtype, _)) = row.filter(|_| name != "__metadata__") else {
            refuse!("safetensors cannot hold a tensor of {element_type} named {name:?}");
        };
        let data_offsets = (end, end.saturating_add(entry.byte_len()));
        end = data_offsets.1;
        let info = TensorInfo { dtype, shape: entry.shape().into(), data_offsets };
        tensors.push((name.into(), info));
    }
    let metadata = Metadata::new(None, tensors).or_else(|cause| refuse!("{cause}"))?;
    let mut header = serde_json::to_vec(&metadata).map_err(std::io::Error::from)?;
    header.resize(header.len().next_multiple_of(LENGTH_BYTES as usize), b' ');
    if header.len() as u64 > MAX_HEADER_BYTES {
        refuse!("the header takes {} bytes, and the limit is {MAX_HEADER_BYTES}", header.len());
    }
    Ok(header)
}
