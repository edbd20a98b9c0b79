//! Constants that stay in their file until a model is prepared.

use std::fmt;
use std::ops::Range;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;
use bandwise_view::Layout;

use crate::error::{Error, Fault, Result, fail};

/// The place where the bytes of a [`Deferred`] tensor lie, such as a part of a file.
pub trait TensorSource: Send + Sync + RefUnwindSafe {
    /// Fills `bytes` with the tensor's bytes from `offset` on. The elements are in row-major order
    /// and in the machine's byte order.
    ///
    /// # Errors
    /// If the bytes cannot be read. The message goes into the error of the model.
    fn read_at(
        &self,
        offset: usize,
        bytes: &mut [u8],
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>>;
}

/// A constant whose elements [`Model::new`](crate::Model::new) reads when it needs them.
///
/// A layer's matrix is read just before it is packed, so a model's weights are never all in memory
/// in their original form. Two deferred tensors are equal if one is a clone of the other.
#[derive(Clone)]
pub struct Deferred(Arc<Description>);

struct Description {
    element_type: ElementType,
    /// The row-major layout of the elements.
    layout: Layout,
    source: Box<dyn TensorSource>,
}

impl Deferred {
    /// A tensor of numbers whose bytes `source` gives.
    ///
    /// # Errors
    /// If the type is `bool`, or the shape is too large to address.
    pub fn new(
        element_type: ElementType,
        shape: &[usize],
        source: impl TensorSource + 'static,
    ) -> Result<Self> {
        if element_type == ElementType::Bool {
            return Err(Error::Graph("a deferred tensor must hold numbers".to_owned()));
        }
        let layout = Layout::row_major(shape).map_err(|cause| Error::Graph(cause.to_string()))?;
        Ok(Self(Arc::new(Description { element_type, layout, source: Box::new(source) })))
    }

    /// The type of the elements.
    pub fn element_type(&self) -> ElementType {
        self.0.element_type
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.layout.shape()
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.0.layout
    }

    /// An address that this tensor shares with its clones alone.
    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Reads the whole tensor.
    pub(crate) fn read(&self) -> Result<AnyTensor, Fault> {
        let mut tensor = AnyTensor::zeros(self.element_type(), self.shape())?;
        self.read_into(0..tensor.len(), &mut tensor)?;
        Ok(tensor)
    }

    /// Reads a range of the elements into the start of a row-major tensor of the same type.
    pub(crate) fn read_into(
        &self,
        elements: Range<usize>,
        tensor: &mut AnyTensor,
    ) -> Result<(), Fault> {
        let size = self.element_type().size();
        let bytes = tensor.as_bytes_mut().expect("the tensor is row-major, and holds numbers");
        match self.0.source.read_at(elements.start * size, &mut bytes[..elements.len() * size]) {
            Ok(()) => Ok(()),
            Err(cause) => fail!("{cause}"),
        }
    }
}

impl PartialEq for Deferred {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Deferred {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {:?}", self.element_type(), self.shape())
    }
}
