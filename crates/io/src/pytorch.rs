//! PyTorch's checkpoints: a pickle that describes views of storages, in one of three containers.

mod flat;
mod gather;
mod key;
mod names;
mod opcode;
mod pickle;
mod record;
pub(crate) mod stream;
pub(crate) mod tarred;
pub(crate) mod zipped;

use std::cmp::Reverse;
use std::io::{Read, Seek};

use bandwise_tensor::AnyTensor;
use bandwise_view::Layout;
use gather::{Axis, Gather};
use record::{Record, Records};

use crate::elements::{self, ByteOrder};
use crate::entry::{Contents, Entry};
use crate::error::{Result, refuse};

/// Expanded views repeat their storage, so a few bytes could otherwise ask for all memory.
const MAX_REPEATED_BYTES: usize = 256 << 20;

/// A checkpoint's tensors, each with its storage's place and its view of that. `locate` gives a
/// storage's place and size in bytes.
fn list<S>(
    records: &Records,
    stem: &str,
    locate: impl Fn(&str) -> Option<(S, u64)>,
) -> Result<(Contents, Vec<(S, Record)>)> {
    let (mut contents, mut views) = (Contents::default(), Vec::new());
    let mut repeated_bytes = 0usize;
    for (name, id) in names::find_tensors(records)? {
        let name = if id == records.pickle.root { stem.to_owned() } else { name };
        let Some(record) = contents.unless_unsupported(&name, records.get(id))? else { continue };
        let Some((storage, storage_bytes)) = locate(&record.storage) else {
            refuse!("tensor {name:?}: its storage {:?} is missing", record.storage);
        };
        let entry = Entry::new(name, record.element_type, record.shape.clone())?;
        let (name, shape) = (entry.name(), entry.shape());
        let reach = record.reach(storage_bytes).map_err(|fault| fault.in_tensor(name))?;
        repeated_bytes += entry.byte_len().saturating_sub(reach);
        if repeated_bytes > MAX_REPEATED_BYTES {
            let limit = format!("the limit of {} MiB", MAX_REPEATED_BYTES >> 20);
            refuse!("tensor {name:?} of shape {shape:?} repeats its storage past {limit}");
        }
        contents.entries.push(entry);
        views.push((storage, record));
    }
    Ok((contents, views))
}

impl Record {
    /// The bytes of its storage that the view reaches, if the storage has them.
    fn reach(&self, storage_bytes: u64) -> Result<usize> {
        let Self { element_type, offset, shape, strides, .. } = self;
        if shape.contains(&0) {
            return Ok(0);
        }
        let last = shape.iter().zip(strides).try_fold(*offset, |last, (size, stride)| {
            last.checked_add((size - 1).checked_mul(*stride)?)
        });
        match last.and_then(|last| last.checked_add(1)?.checked_mul(element_type.size())) {
            Some(bytes) if bytes as u64 <= storage_bytes => Ok(bytes),
            _ => refuse!(
                "{element_type} {shape:?} with strides {strides:?} from element {offset} reaches \
                 past its storage of {storage_bytes} bytes"
            ),
        }
    }

    /// Outermost first. A tensor keeps this order, so channels-last weights are read as they lie.
    fn axis_order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.strides.len()).collect();
        bandwise_view::sort_indices(&mut order, |axis| Reverse(self.strides[axis]));
        order
    }

    /// Whether the elements lie side by side, with none repeated.
    fn is_dense(&self) -> Result<bool> {
        let dense = Layout::dense(&self.shape, &self.axis_order())?;
        let mut axes = self.shape.iter().zip(dense.strides()).zip(&self.strides);
        Ok(axes.all(|((&size, &dense), &stride)| size == 1 || dense as usize == stride))
    }

    /// Reads the tensor from a stream of just its elements.
    fn read(&self, from: &mut dyn Read, order: ByteOrder) -> Result<AnyTensor> {
        let tensor = elements::read(from, self.element_type, &self.shape, order)?;
        Ok(tensor.with_layout(Layout::dense(&self.shape, &self.axis_order())?)?)
    }

    /// Picks the tensor out of a buffered source that stands at the start of its storage.
    fn gather(&self, mut storage: impl Read + Seek, order: ByteOrder) -> Result<AnyTensor> {
        // An empty view's offset and strides are unchecked.
        if self.shape.contains(&0) {
            return Ok(AnyTensor::zeros(self.element_type, &self.shape)?);
        }
        let size = self.element_type.size();
        let axes = self.axis_order().into_iter().map(|axis| Axis {
            size: self.shape[axis],
            step: self.strides[axis].wrapping_mul(size) as i64,
        });
        storage.seek_relative((self.offset * size) as i64)?;
        self.read(&mut Gather::new(storage, axes.collect(), size), order)
    }
}
