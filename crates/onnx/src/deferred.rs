//! Large tensors that stay in their files until the model is prepared.

use std::error::Error;

use bandwise_graph::op::{Deferred, TensorSource};
use bandwise_storage::ElementType;

use crate::error::Result;
use crate::external::{self, ModelFolder};
use crate::proto::{KeyValue, TensorData, TensorProto};
use crate::source::Source;
use crate::types;

/// A tensor of fewer bytes than this is read at once.
const MIN_DEFERRED_BYTES: u64 = 16 << 10;

/// The tensor as a deferred one, if it is large and its bytes lie in a file as they would in memory.
/// All else, and every tensor that is invalid, is left to the ordinary reader.
pub(crate) fn try_defer(
    source: &Source,
    folder: Option<&ModelFolder>,
    tensor: &TensorProto,
) -> Result<Option<Deferred>> {
    let Ok(element_type) = types::stored_type(tensor.data_type) else { return Ok(None) };
    let needs_converting = cfg!(target_endian = "big")
        || element_type == ElementType::Bool
        || types::sub_byte_type(tensor.data_type).is_some();
    let byte_len = tensor.element_count().saturating_mul(element_type.size() as u64);
    if needs_converting || byte_len < MIN_DEFERRED_BYTES {
        return Ok(None);
    }

    let place = match (&tensor.data, source, folder) {
        (TensorData::Raw(span), Source::File { file, len }, _) if span.len == byte_len => {
            Place::Model { file: Source::File { file: file.clone(), len: *len }, start: span.start }
        }
        (TensorData::External(entries), _, Some(folder))
            if external::open_data(Some(folder), entries, byte_len).is_ok() =>
        {
            Place::External { folder: folder.clone(), entries: entries.clone(), byte_len }
        }
        _ => return Ok(None),
    };
    Ok(Some(Deferred::new(element_type, &tensor.shape, place)?))
}

/// Where the bytes of a deferred tensor are.
enum Place {
    /// In the model's own file, from byte `start` on.
    Model { file: Source<'static>, start: u64 },
    /// In a file that is opened for each read, since a model may have more such files than a process
    /// may keep open.
    External { folder: ModelFolder, entries: Vec<KeyValue>, byte_len: u64 },
}

impl TensorSource for Place {
    fn read_at(&self, offset: usize, bytes: &mut [u8]) -> Result<(), Box<dyn Error + Send + Sync>> {
        let offset = offset as u64;
        match self {
            Self::Model { file, start } => file.read_in_parallel(start + offset, bytes)?,
            Self::External { folder, entries, byte_len } => {
                let data = external::open_data(Some(folder), entries, *byte_len)?;
                data.file.read_in_parallel(data.offset + offset, bytes)?;
            }
        }
        Ok(())
    }
}
