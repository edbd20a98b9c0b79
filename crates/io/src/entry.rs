//! The name, type and shape of a tensor in a file.

use std::collections::HashMap;

use bandwise_storage::ElementType;

use crate::error::{Result, refuse};

/// The most axes that a tensor in a file may have. It is NumPy's own limit.
pub(crate) const MAX_RANK: usize = 64;

/// What a file's header says about one tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    name: String,
    element_type: ElementType,
    shape: Vec<usize>,
    byte_len: usize,
}

impl Entry {
    /// Describes a tensor, unless it has too many axes or is too large to address.
    pub(crate) fn new(name: String, element_type: ElementType, shape: Vec<usize>) -> Result<Self> {
        if shape.len() > MAX_RANK {
            refuse!("tensor {name:?} has {} axes, and the limit is {MAX_RANK}", shape.len());
        }
        let Some(byte_len) = checked_byte_len(element_type, &shape) else {
            refuse!("tensor {name:?} has shape {shape:?}, which is too large to address");
        };
        Ok(Self { name, element_type, shape, byte_len })
    }

    /// The tensor's name. An unnamed tensor gets the name of its file, without the extension.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of the elements.
    pub fn element_type(&self) -> ElementType {
        self.element_type
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The bytes that the elements take in memory.
    pub fn byte_len(&self) -> usize {
        self.byte_len
    }
}

/// The bytes that a tensor takes, or `None` if it is too large to address.
fn checked_byte_len(element_type: ElementType, shape: &[usize]) -> Option<usize> {
    // Empty axes count as one, so that no product of the other sizes can overflow either.
    let mut bytes = element_type.size();
    for &size in shape {
        bytes = bytes.checked_mul(size.max(1))?;
    }
    if isize::try_from(bytes).is_err() {
        return None;
    }
    Some(if shape.contains(&0) { 0 } else { bytes })
}

/// Maps each entry's name to its position, and refuses a name that occurs twice.
pub(crate) fn index_by_name(entries: &[Entry]) -> Result<HashMap<String, usize>> {
    let mut positions = HashMap::with_capacity(entries.len());
    for (position, entry) in entries.iter().enumerate() {
        if positions.insert(entry.name.clone(), position).is_some() {
            refuse!("two tensors are named {:?}", entry.name);
        }
    }
    Ok(positions)
}
