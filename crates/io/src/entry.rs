use std::collections::HashMap;

use bandwise_storage::ElementType;

use crate::error::{Fault, Result, refuse};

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
    pub(crate) fn new(name: String, element_type: ElementType, shape: Vec<usize>) -> Result<Self> {
        if shape.len() > MAX_RANK {
            refuse!("tensor {name:?} has {} axes, and the limit is {MAX_RANK}", shape.len());
        }
        // Empty axes count as one, so that no product of the other sizes can overflow either.
        let bound =
            shape.iter().try_fold(element_type.size(), |n, &size| n.checked_mul(size.max(1)));
        let Some(bound) = bound.filter(|&bytes| isize::try_from(bytes).is_ok()) else {
            refuse!("tensor {name:?} has shape {shape:?}, which is too large to address");
        };
        let byte_len = if shape.contains(&0) { 0 } else { bound };
        Ok(Self { name, element_type, shape, byte_len })
    }

    /// The tensor's name. A file of one unnamed tensor lends it its own, without the extension.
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

/// What a file holds.
#[derive(Default)]
pub(crate) struct Contents {
    pub(crate) entries: Vec<Entry>,
    /// The name of each tensor that cannot be read, and why.
    pub(crate) skipped: Vec<(String, String)>,
}

impl Contents {
    /// What was found out about a tensor, or `None` after noting it as skipped.
    pub(crate) fn unless_unsupported<T>(
        &mut self,
        name: &str,
        found: Result<T>,
    ) -> Result<Option<T>> {
        match found {
            Ok(found) => Ok(Some(found)),
            Err(Fault::Unsupported(cause)) => {
                self.skipped.push((name.to_owned(), cause));
                Ok(None)
            }
            Err(fault) => Err(fault.in_tensor(name)),
        }
    }
}

/// Each entry's position by its name, which must be unique.
pub(crate) fn index_by_name(entries: &[Entry]) -> Result<HashMap<String, usize>> {
    let mut positions = HashMap::with_capacity(entries.len());
    for (position, entry) in entries.iter().enumerate() {
        if positions.insert(entry.name.clone(), position).is_some() {
            refuse!("two tensors are named {:?}", entry.name);
        }
    }
    Ok(positions)
}
