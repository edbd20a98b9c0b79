//! The header of a safetensors file: a JSON object that gives each tensor's type, shape and place.
//!
//! The `safetensors` crate's [`Metadata`] encodes it. Parsing into that type would refuse a whole
//! file for one unknown element type, keep only the last of two tensors with one name, and list
//! empty tensors in a random order. So the object's members are parsed here, one by one.

use std::fmt;

use bandwise_storage::ElementType;
use safetensors::tensor::{Dtype, Metadata, TensorInfo};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::entry::Entry;
use crate::error::{Fault, Result, refuse, unsupported};

/// The one key of the header that names no tensor.
const METADATA_KEY: &str = "__metadata__";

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

/// What the header says about one tensor.
pub(super) struct TensorRecord {
    pub(super) name: String,
    /// The name of the element type, such as `F32`. It may be one that is not supported.
    pub(super) dtype: String,
    pub(super) shape: Vec<usize>,
    /// The offset of the tensor's first byte, counted from the end of the header.
    pub(super) start: u64,
    /// The offset just past the tensor's last byte.
    pub(super) end: u64,
}

/// The fault for a header that makes no sense.
pub(super) fn damaged(cause: impl fmt::Display) -> Fault {
    Fault::Content(format!("the safetensors header is damaged: {cause}"))
}

/// Parses a header, and returns its tensors in the order of their data.
pub(super) fn parse(json: &[u8]) -> Result<Vec<TensorRecord>> {
    let mut deserializer = serde_json::Deserializer::from_slice(json);
    let mut records = deserializer.deserialize_map(RecordsVisitor).map_err(damaged)?;
    deserializer.end().map_err(damaged)?;

    // Empty tensors can have the same offsets, and then their names decide.
    records.sort_by(|a, b| (a.start, a.end, &a.name).cmp(&(b.start, b.end, &b.name)));
    Ok(records)
}

/// The element type that a header calls `name`.
pub(super) fn element_type(name: &str) -> Result<ElementType> {
    if let Ok(dtype) = Dtype::deserialize(Value::from(name))
        && let Some(&(_, element_type)) = TYPES.iter().find(|(known, _)| *known == dtype)
    {
        return Ok(element_type);
    }
    unsupported!("the element type {} is not supported", name.escape_debug())
}

/// Encodes the header for tensors whose data will follow it in this order.
pub(super) fn encode<'a>(entries: impl Iterator<Item = &'a Entry>) -> Result<Vec<u8>> {
    let mut tensors = Vec::new();
    let mut start = 0usize;
    for entry in entries {
        let end = start.saturating_add(entry.byte_len());
        let info = TensorInfo {
            dtype: dtype_for_writing(entry)?,
            shape: entry.shape().to_vec(),
            data_offsets: (start, end),
        };
        tensors.push((entry.name().to_owned(), info));
        start = end;
    }

    let metadata = Metadata::new(None, tensors).map_err(cannot_encode)?;
    serde_json::to_vec(&metadata).map_err(cannot_encode)
}

/// The format's element type for an entry, after checking that the format can hold the entry.
fn dtype_for_writing(entry: &Entry) -> Result<Dtype> {
    let name = entry.name();
    let element_type = entry.element_type();
    match TYPES.iter().find(|(_, known)| *known == element_type) {
        Some(&(dtype, _)) if name != METADATA_KEY => Ok(dtype),
        _ => refuse!("safetensors cannot hold a tensor of {element_type} named {name:?}"),
    }
}

fn cannot_encode(cause: impl fmt::Display) -> Fault {
    Fault::Content(format!("safetensors cannot hold these tensors: {cause}"))
}

/// The value of a member of the header, as it stands in the JSON.
#[derive(Deserialize)]
struct TensorFields {
    dtype: String,
    shape: Vec<u64>,
    data_offsets: (u64, u64),
}

impl TensorFields {
    fn into_record(self, name: String) -> TensorRecord {
        // A size that does not fit a `usize` saturates, and is refused later as too large to address.
        let saturate = |size: u64| usize::try_from(size).unwrap_or(usize::MAX);
        let shape = self.shape.into_iter().map(saturate).collect();
        let (start, end) = self.data_offsets;
        TensorRecord { name, dtype: self.dtype, shape, start, end }
    }
}

/// Collects a record from each member of the header, even if two members have the same name.
struct RecordsVisitor;

impl<'de> Visitor<'de> for RecordsVisitor {
    type Value = Vec<TensorRecord>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut records = Vec::new();
        while let Some((name, value)) = members.next_entry::<String, Value>()? {
            if name == METADATA_KEY {
                continue;
            }
            let Ok(fields) = TensorFields::deserialize(value) else {
                let cause = format!("{name:?} needs a dtype, a shape and data_offsets");
                return Err(de::Error::custom(cause));
            };
            records.push(fields.into_record(name));
        }
        Ok(records)
    }
}
