//! A tensor as a checkpoint describes it: a strided view of a storage.

use std::cmp::Reverse;
use std::io::{Read, Seek};

use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;
use bandwise_view::Layout;

use super::gather::{Axis, Gather};
use crate::elements::{self, ByteOrder};
use crate::error::{Result, refuse};

/// A strided view of one of the file's storages. The offset and the strides count elements.
#[derive(Clone, Debug)]
pub(super) struct StorageView {
    pub(super) storage_key: String,
    pub(super) element_type: ElementType,
    pub(super) offset: usize,
    pub(super) shape: Vec<usize>,
    pub(super) strides: Vec<usize>,
}

impl StorageView {
    /// The number of bytes from the start of the storage to the end of the view's last element. It
    /// is an error if the storage, which is `storage_bytes` long, does not have them.
    pub(super) fn reached_bytes(&self, storage_bytes: u64) -> Result<usize> {
        let Self { element_type, offset, shape, strides, .. } = self;
        if shape.contains(&0) {
            return Ok(0);
        }
        match self.end_of_last_element() {
            Some(end) if end as u64 <= storage_bytes => Ok(end),
            _ => refuse!(
                "{element_type} {shape:?} with strides {strides:?} from element {offset} reaches \
                 past its storage of {storage_bytes} bytes"
            ),
        }
    }

    /// The byte offset just past the last element of a view that is not empty, unless it overflows.
    fn end_of_last_element(&self) -> Option<usize> {
        let mut last_element = self.offset;
        for (size, &stride) in self.shape.iter().zip(&self.strides) {
            last_element = last_element.checked_add((size - 1).checked_mul(stride)?)?;
        }
        last_element.checked_add(1)?.checked_mul(self.element_type.size())
    }

    /// The axes in the order that they have in the storage, outermost first.
    fn axis_order(&self) -> Vec<usize> {
        let mut axes: Vec<usize> = (0..self.strides.len()).collect();
        axes.sort_by_key(|&axis| Reverse(self.strides[axis]));
        axes
    }

    /// The layout of the tensor that is read. It keeps the storage's order of axes, so that
    /// channels-last weights are read as they lie.
    fn dense_layout(&self) -> Result<Layout> {
        Ok(Layout::dense(&self.shape, &self.axis_order())?)
    }

    /// Whether the elements lie side by side in the storage, with none repeated.
    pub(super) fn is_dense(&self) -> Result<bool> {
        let dense = self.dense_layout()?;
        let has_dense_stride = |axis: usize| {
            self.shape[axis] == 1 || dense.strides()[axis] as usize == self.strides[axis]
        };
        Ok((0..self.shape.len()).all(has_dense_stride))
    }

    /// Reads the tensor from a stream that holds just its elements, in the storage's order.
    pub(super) fn read_dense(&self, stream: &mut dyn Read, order: ByteOrder) -> Result<AnyTensor> {
        let tensor = elements::read(stream, self.element_type, &self.shape, order)?;
        Ok(tensor.with_layout(self.dense_layout()?)?)
    }

    /// Picks the tensor out of a buffered stream that stands at the start of its storage.
    pub(super) fn read_strided(
        &self,
        mut storage: impl Read + Seek,
        order: ByteOrder,
    ) -> Result<AnyTensor> {
        // The offset and strides of an empty view have not been checked, so they must not be used.
        if self.shape.contains(&0) {
            return Ok(AnyTensor::zeros(self.element_type, &self.shape)?);
        }

        let element_size = self.element_type.size();
        let mut axes = Vec::new();
        for axis in self.axis_order() {
            // Only an axis of one element can have a stride that wraps, and it is never followed.
            let byte_stride = self.strides[axis].wrapping_mul(element_size) as i64;
            axes.push(Axis { size: self.shape[axis], byte_stride });
        }
        storage.seek_relative((self.offset * element_size) as i64)?;
        self.read_dense(&mut Gather::new(storage, axes, element_size), order)
    }
}
