//! Safetensors: the length of a JSON header, the header, and then little-endian elements.
//!
//! The `safetensors` crate's own reader and writer need whole tensors or the whole file in memory,
//! so the elements are streamed here.

mod header;

use std::cmp::Reverse;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};

use self::header::{TensorRecord, damaged};
use crate::contents::{Contents, OpenFile};
use crate::elements::{self, ByteOrder, read_u64};
use crate::entry::Entry;
use crate::error::{Result, refuse};
use crate::source::TensorSource;

/// The format's own limit on the length of a header.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The size of the field that holds the header's length.
const LENGTH_FIELD_BYTES: u64 = 8;

/// Whether a file starts with a little-endian length below 4 GiB, and then a JSON object.
pub(crate) fn has_signature(start: &[u8]) -> bool {
    match start {
        [_, _, _, _, 0, 0, 0, 0, json @ ..] => json.trim_ascii_start().starts_with(b"{"),
        _ => false,
    }
}

/// Lists a file's tensors, and checks that they cover its data with no gap and no overlap.
pub(crate) fn open(mut file: File) -> Result<OpenFile> {
    let file_len = file.metadata()?.len();
    let header_len = read_u64(&mut file)?;
    check_header_len(header_len)?;
    let mut json = vec![0; header_len as usize];
    file.read_exact(&mut json)?;

    let data_start = LENGTH_FIELD_BYTES + header_len;
    let mut contents = Contents::default();
    let mut file_offsets = Vec::new();
    let mut listed_bytes = 0;
    for TensorRecord { name, dtype, shape, start, end } in header::parse(&json)? {
        if start != listed_bytes || end < start {
            return Err(damaged(format!("{name:?} does not start where the one before ends")));
        }
        listed_bytes = end;

        let element_type = header::element_type(&dtype);
        let Some(element_type) = contents.skip_if_unsupported(&name, element_type)? else {
            continue;
        };
        let entry = Entry::new(name, element_type, shape)?;
        if entry.byte_len() as u64 != end - start {
            let name = entry.name();
            return Err(damaged(format!("the offsets of {name:?} do not fit its shape")));
        }
        contents.entries.push(entry);
        file_offsets.push(data_start.saturating_add(start));
    }

    let present = file_len.saturating_sub(data_start);
    if listed_bytes != present {
        refuse!(
            "the file is truncated or damaged: it lists {listed_bytes} bytes, but has {present}"
        );
    }

    let read_tensor = move |position: usize, entry: &Entry| {
        file.seek(SeekFrom::Start(file_offsets[position]))?;
        elements::read(&mut file, entry.element_type(), entry.shape(), ByteOrder::Little)
    };
    Ok(OpenFile { contents, read_tensor: Box::new(read_tensor) })
}

/// Writes a file in which every tensor is aligned for its element type.
pub(crate) fn write(
    writer: &mut dyn Write,
    entries: &[Entry],
    source: &mut dyn TensorSource,
) -> Result<()> {
    // The format allows no gaps, so the header is padded and the widest types come first.
    let mut positions: Vec<usize> = (0..entries.len()).collect();
    positions.sort_by_key(|&position| Reverse(entries[position].element_type().size()));
    let mut json = header::encode(positions.iter().map(|&position| &entries[position]))?;
    json.resize(json.len().next_multiple_of(size_of::<u64>()), b' ');

    let header_len = json.len() as u64;
    check_header_len(header_len)?;
    writer.write_all(&header_len.to_le_bytes())?;
    writer.write_all(&json)?;
    for position in positions {
        elements::write(writer, source.tensor(position)?, ByteOrder::Little)?;
    }
    Ok(())
}

fn check_header_len(header_len: u64) -> Result<()> {
    if header_len > MAX_HEADER_BYTES {
        refuse!("the header takes {header_len} bytes, and the limit is {MAX_HEADER_BYTES}");
    }
    Ok(())
}
