//! The memory of a tensor that C can reach.
//!
//! C holds a pointer to the elements, and may use it between calls. So Rust refers to them only
//! during a call, in which the API lets no other thread write what the call uses.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ops::Range;
use std::{fmt, slice};

use bandwise::view::{DynView, DynViewMut};
use bandwise::{AnyTensor, AnyView, AnyViewMut, ElementType, Layout};

use crate::allocator::{Allocator, Block};
use crate::memory_info::{self, MemoryInfo};
use crate::status::{Error, Result};

/// The type and the row-major shape of a tensor whose bytes can be counted.
#[derive(Clone)]
pub(crate) struct Format {
    pub(crate) element_type: ElementType,
    /// The shape, as C reads it.
    pub(crate) sizes: Vec<i64>,
    layout: Layout,
}

impl Format {
    pub(crate) fn new(element_type: ElementType, sizes: &[i64]) -> Result<Self> {
        let shape: Option<Vec<usize>> = sizes.iter().map(|&size| size.try_into().ok()).collect();
        let Some(shape) = shape else {
            return Err(Error::invalid(format!("the shape {sizes:?} has a negative size")));
        };
        let layout = Layout::row_major(&shape).map_err(Error::invalid)?;
        if layout.len() > isize::MAX as usize / element_type.size() {
            return Err(Error::invalid(format!("the shape {sizes:?} has too many elements")));
        }
        Ok(Self { element_type, sizes: sizes.to_vec(), layout })
    }

    pub(crate) fn byte_count(&self) -> usize {
        self.layout.len() * self.element_type.size()
    }

    /// How many bytes lie before the element at these indices.
    pub(crate) fn byte_offset(&self, indices: &[i64]) -> Result<usize> {
        let is_inside = indices.len() == self.sizes.len()
            && indices.iter().zip(&self.sizes).all(|(index, &size)| (0..size).contains(index));
        if !is_inside {
            let problem = format!("{indices:?} is no index into the shape {:?}", self.sizes);
            return Err(Error::invalid(problem));
        }
        let mut position = 0;
        for (&index, &size) in indices.iter().zip(self.layout.shape()) {
            position = position * size + index as usize;
        }
        Ok(position * self.element_type.size())
    }

    /// Checks that the caller's memory can hold such a tensor.
    fn check_memory(&self, first: *mut c_void, len: usize) -> Result {
        let needed = self.byte_count();
        if len < needed {
            return Err(Error::invalid(format!("{self} needs {needed} bytes, but has {len}")));
        }
        if first.is_null() && needed > 0 {
            return Err(Error::invalid(format!("{self} has null for its data")));
        }
        Ok(())
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "a tensor of {} {:?}", self.element_type, self.sizes)
    }
}

pub(crate) struct Tensor {
    pub(crate) format: Format,
    pub(crate) memory: MemoryInfo,
    /// It need not be aligned, and may be null if there are no elements.
    first: *mut u8,
    _owner: Owner,
}

/// What keeps a tensor's elements alive.
#[expect(dead_code, reason = "the fields are there to be dropped")]
enum Owner {
    Caller,
    Allocator(Block),
    Library(AnyTensor),
}

// SAFETY: the API lets any thread use a value and its allocator, and leaves it to the caller to keep
// writes apart from other uses.
unsafe impl Send for Tensor {}
// SAFETY: as for `Send`.
unsafe impl Sync for Tensor {}

impl Tensor {
    pub(crate) fn allocate(format: Format, allocator: Allocator) -> Result<Self> {
        let block = allocator.allocate(format.byte_count())?;
        Ok(Self::in_block(format, block))
    }

    /// A tensor over `len` bytes of the caller's.
    ///
    /// # Safety
    /// The bytes must live for as long as the tensor is used.
    pub(crate) unsafe fn borrow(
        format: Format,
        memory: MemoryInfo,
        first: *mut c_void,
        len: usize,
    ) -> Result<Self> {
        format.check_memory(first, len)?;
        Ok(Self { format, memory, first: first.cast(), _owner: Owner::Caller })
    }

    /// A tensor that takes `len` bytes over from the caller, who keeps them after an error.
    ///
    /// # Safety
    /// As for [`Allocator::adopt`], and the block must have `len` bytes.
    pub(crate) unsafe fn adopt(
        format: Format,
        deleter: Allocator,
        first: *mut c_void,
        len: usize,
    ) -> Result<Self> {
        format.check_memory(first, len)?;
        // SAFETY: the caller's promise is passed on.
        let block = unsafe { deleter.adopt(first) }?;
        Ok(Self::in_block(format, block))
    }

    fn in_block(format: Format, block: Block) -> Self {
        let first = block.as_ptr();
        Self { format, memory: memory_info::CPU, first, _owner: Owner::Allocator(block) }
    }

    /// Takes an output over. It is copied only if it shares its storage, since C may write to it.
    pub(crate) fn from_output(mut tensor: AnyTensor) -> Result<Self> {
        if !tensor.is_writable() || !tensor.layout().is_row_major() {
            tensor = AnyTensor::from_view(tensor.view())?;
        }
        let sizes: Vec<i64> = tensor.shape().iter().map(|&size| size as i64).collect();
        let format = Format::new(tensor.element_type(), &sizes)?;
        let first = DynViewMut::from(tensor.view_mut()).first();
        Ok(Self { format, memory: memory_info::CPU, first, _owner: Owner::Library(tensor) })
    }

    pub(crate) fn data(&self) -> *mut c_void {
        self.first.cast()
    }

    fn bytes(&self) -> &[u8] {
        match self.format.byte_count() {
            0 => &[],
            // SAFETY: every constructor makes sure of this many bytes.
            len => unsafe { slice::from_raw_parts(self.first, len) },
        }
    }

    fn addresses(&self) -> Range<usize> {
        self.first.addr()..self.first.addr().saturating_add(self.format.byte_count())
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let ours = self.addresses();
        let theirs = other.addresses();
        ours.start.max(theirs.start) < ours.end.min(theirs.end)
    }

    fn is_aligned(&self) -> bool {
        !self.first.is_null() && self.first.addr().is_multiple_of(self.format.element_type.size())
    }

    /// The elements, in place unless Rust cannot read them there.
    pub(crate) fn elements(&self) -> Result<Elements<'_>> {
        let Format { element_type, layout, .. } = &self.format;
        // C takes any byte for a `bool`, and Rust only these.
        let is_valid =
            *element_type != ElementType::Bool || self.bytes().iter().all(|&byte| byte <= 1);
        if !is_valid || !self.is_aligned() {
            return Ok(Elements::Copied(self.to_owned_tensor()?));
        }
        // SAFETY: the elements are aligned and valid, and nothing writes them during a call.
        let view = unsafe { DynView::from_raw(*element_type, self.first, layout.clone()) };
        Ok(Elements::InPlace(view.into()))
    }

    pub(crate) fn to_owned_tensor(&self) -> Result<AnyTensor> {
        let shape = self.format.layout.shape();
        if self.format.element_type == ElementType::Bool {
            let truths = self.bytes().iter().map(|&byte| byte != 0).collect();
            return Ok(bandwise::Tensor::<bool>::from_vec(truths, shape)?.into());
        }
        let mut copy = AnyTensor::zeros(self.format.element_type, shape)?;
        let bytes = copy.as_bytes_mut().expect("a new tensor of numbers lends its bytes");
        bytes.copy_from_slice(self.bytes());
        Ok(copy)
    }

    /// A view to write through. There is none of unaligned elements, or of truths, whose present
    /// bytes may not be valid.
    ///
    /// # Safety
    /// Nothing else may use the elements while the view lives.
    pub(crate) unsafe fn view_mut(&self) -> Option<AnyViewMut<'_>> {
        let Format { element_type, layout, .. } = &self.format;
        if *element_type == ElementType::Bool || !self.is_aligned() {
            return None;
        }
        // SAFETY: any bytes are valid numbers, and the caller vouches for the rest.
        Some(unsafe { DynViewMut::from_raw(*element_type, self.first, layout.clone()) }.into())
    }

    /// Overwrites the elements with those of a tensor of the same format, which may overlap them.
    ///
    /// # Safety
    /// No view of the elements may be alive.
    pub(crate) unsafe fn copy_from(&self, source: &Self) -> Result {
        let ours = &self.format;
        let theirs = &source.format;
        if ours.element_type != theirs.element_type || ours.sizes != theirs.sizes {
            return Err(Error::invalid(format!("{theirs} cannot be written to {ours}")));
        }
        // SAFETY: both have this many bytes, and the caller vouches for the rest.
        unsafe { self.first.copy_from(source.first, ours.byte_count()) };
        Ok(())
    }

    pub(crate) fn duplicate(&self, allocator: Allocator) -> Result<Self> {
        Ok(Self::in_block(self.format.clone(), allocator.copy(self.bytes())?))
    }
}

/// A tensor's elements, as a run reads them.
pub(crate) enum Elements<'a> {
    InPlace(AnyView<'a>),
    Copied(AnyTensor),
}

impl Elements<'_> {
    pub(crate) fn view(&self) -> AnyView<'_> {
        match self {
            Self::InPlace(view) => view.clone(),
            Self::Copied(tensor) => tensor.view(),
        }
    }
}
