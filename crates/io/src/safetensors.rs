//! Safetensors: the length of a JSON header, the header, and then little-endian elements.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::fmt::Display;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};

use bandwise_storage::ElementType;
use bandwise_view::{sort_indices, sort_indices_by};
use hifijson::token::Lex;
use hifijson::value::{Value, parse_bounded};

use crate::elements::{self, ByteOrder, read_u64};
use crate::entry::{Contents, Entry};
use crate::error::{Fault, Result, refuse};
use crate::reader::Opened;
use crate::writer::Supply;

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const LENGTH_BYTES: u64 = 8;
/// A header needs four levels.
const MAX_NESTING: usize = 128;
/// The one key of the header that names no tensor.
const METADATA: &str = "__metadata__";

const TYPES: [(&str, ElementType); 13] = [
    ("BOOL", ElementType::Bool),
    ("U8", ElementType::U8),
    ("I8", ElementType::I8),
    ("U16", ElementType::U16),
    ("I16", ElementType::I16),
    ("U32", ElementType::U32),
    ("I32", ElementType::I32),
    ("U64", ElementType::U64),
    ("I64", ElementType::I64),
    ("F16", ElementType::F16),
    ("BF16", ElementType::BF16),
    ("F32", ElementType::F32),
    ("F64", ElementType::F64),
];

/// Whether a file starts with a length below 4 GiB and then a JSON object.
pub(crate) fn is_start(bytes: &[u8]) -> bool {
    matches!(bytes, [_, _, _, _, 0, 0, 0, 0, json @ ..] if json.trim_ascii_start().starts_with(b"{"))
}

/// What the header says of one tensor.
struct Listed<'a> {
    name: &'a str,
    dtype: &'a str,
    shape: Vec<usize>,
    offsets: [u64; 2],
}

impl<'a> Listed<'a> {
    fn new(name: &'a str, fields: &'a Json<'_>) -> Option<Self> {
        let Value::Object(fields) = fields else { return None };
        let field = |key: &str| fields.iter().find(|field| field.0 == key).map(|field| &field.1);
        let Value::String(dtype) = field("dtype")? else { return None };
        let (shape, offsets) = (sizes(field("shape")?)?, sizes(field("data_offsets")?)?);
        let shape = shape.into_iter().map(|size| size.try_into().unwrap_or(usize::MAX)).collect();
        Some(Self { name, dtype, shape, offsets: offsets.try_into().ok()? })
    }
}

type Json<'a> = Value<&'a str, Cow<'a, str>>;

fn sizes(list: &Json<'_>) -> Option<Vec<u64>> {
    let Value::Array(items) = list else { return None };
    let size = |item: &Json<'_>| match item {
        Value::Number((digits, _)) => digits.parse().ok(),
        _ => None,
    };
    items.iter().map(size).collect()
}

pub(crate) fn open(mut file: File) -> Result<Opened> {
    let len = file.metadata()?.len();
    let length = read_u64(&mut file)?;
    if length > MAX_HEADER_BYTES {
        refuse!("the header takes {length} bytes, and the limit is {MAX_HEADER_BYTES}");
    }
    let mut header = vec![0; length as usize];
    file.read_exact(&mut header)?;
    let damaged = |cause: &dyn Display| {
        Fault::content(format_args!("the safetensors header is damaged: {cause}"))
    };
    let header = hifijson::SliceLexer::new(&header)
        .exactly_one(Lex::ws_peek, |next, lexer| parse_bounded(MAX_NESTING, next, lexer));
    let Value::Object(header) = header.map_err(|cause| damaged(&cause))? else {
        return Err(damaged(&"it is no JSON object"));
    };
    let mut tensors = Vec::new();
    for (name, fields) in header.iter().filter(|it| it.0 != METADATA) {
        let lacking = || damaged(&format_args!("{name:?} needs a dtype, a shape and data_offsets"));
        tensors.push(Listed::new(name, fields).ok_or_else(lacking)?);
    }
    let mut order: Vec<_> = (0..tensors.len()).collect();
    let place = |at: usize| (tensors[at].offsets, tensors[at].name);
    sort_indices_by(&mut order, &|one, other| place(one).cmp(&place(other)));

    let data_start = LENGTH_BYTES + length;
    let (mut contents, mut starts, mut needed) = (Contents::default(), Vec::new(), 0);
    for Listed { name, dtype, shape, offsets: [start, end] } in order.iter().map(|&at| &tensors[at])
    {
        if *start != needed || end < start {
            return Err(damaged(&format_args!(
                "{name:?} does not start where the one before ends"
            )));
        }
        needed = *end;
        let Some(&(_, element_type)) = TYPES.iter().find(|row| row.0 == *dtype) else {
            let cause = format!("the element type {} is not supported", dtype.escape_debug());
            contents.skipped.push((name.to_string(), cause));
            continue;
        };
        let entry = Entry::new(name.to_string(), element_type, shape.clone())?;
        if entry.byte_len() as u64 != end - start {
            return Err(damaged(&format_args!("the offsets of {name:?} do not fit its shape")));
        }
        contents.entries.push(entry);
        starts.push(data_start.saturating_add(*start));
    }
    let present = len.saturating_sub(data_start);
    if needed != present {
        refuse!("the file is truncated or damaged: it lists {needed} bytes, but has {present}");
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
    sort_indices(&mut order, |position| Reverse(entries[position].element_type().size()));
    let header = header(order.iter().map(|&position| &entries[position]))?;
    writer.write_all(&(header.len() as u64).to_le_bytes())?;
    writer.write_all(&header)?;
    for position in order {
        supply(position, &mut |view| elements::write(writer, view, ByteOrder::Little))?;
    }
    Ok(())
}

/// A name as it stands between quotes in JSON.
fn escaped(name: &str) -> String {
    let mut text = String::new();
    for character in name.chars() {
        match character {
            '"' | '\\' => text.extend(['\\', character]),
            ..' ' => text += &format!("\\u{:04x}", u32::from(character)),
            _ => text.push(character),
        }
    }
    text
}

fn header<'a>(entries: impl Iterator<Item = &'a Entry>) -> Result<Vec<u8>> {
    let mut end = 0usize;
    let mut tensors = Vec::new();
    for entry in entries {
        let (name, element_type) = (entry.name(), entry.element_type());
        let row = TYPES.iter().find(|row| row.1 == element_type);
        let Some(&(dtype, _)) = row.filter(|_| name != METADATA) else {
            refuse!("safetensors cannot hold a tensor of {element_type} named {name:?}");
        };
        let (start, shape) = (end, entry.shape());
        end = start.saturating_add(entry.byte_len());
        let (name, shape) = (escaped(name), format!("{shape:?}").replace(' ', ""));
        tensors.push(format!(
            r#""{name}":{{"dtype":"{dtype}","shape":{shape},"data_offsets":[{start},{end}]}}"#
        ));
    }
    let mut header = format!("{{{}}}", tensors.join(",")).into_bytes();
    header.resize(header.len().next_multiple_of(LENGTH_BYTES as usize), b' ');
    if header.len() as u64 > MAX_HEADER_BYTES {
        refuse!("the header takes {} bytes, and the limit is {MAX_HEADER_BYTES}", header.len());
    }
    Ok(header)
}
