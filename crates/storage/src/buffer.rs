//! Typed, owned memory.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::{fmt, mem, slice};

use crate::block::MemoryBlock;
use crate::free_list::FreeList;
use crate::{Element, ElementType, Error};

/// Results of eager operations come and go quickly, and a page fault costs more than the
/// arithmetic on that page, so a few of them are kept for the next result.
static SPARE: FreeList = FreeList::new(16, 128 << 20);

/// Below this size, clearing new memory is quicker than looking for a spare block.
const SPARE_FROM: usize = 2 << 10;

/// Frees the memory that [`Buffer::for_overwrite`] keeps for reuse, which is at most 128 MiB.
pub fn release_spare_memory() {
    SPARE.clear();
}

enum Memory<T> {
    /// The block starts with `len` valid elements.
    Block {
        block: Held,
        len: usize,
    },
    Adopted(Vec<T>),
}

/// A block that may become a spare when it is dropped. Dropping is one call, for any element type.
struct Held {
    block: ManuallyDrop<MemoryBlock>,
    keep_as_spare: bool,
}

impl Held {
    #[inline]
    fn start(&self) -> NonNull<u8> {
        self.block.start()
    }

    fn into_block(self) -> MemoryBlock {
        // SAFETY: `self` is not dropped, so the block is taken only here.
        unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).block) }
    }
}

impl Drop for Held {
    #[inline(never)]
    fn drop(&mut self) {
        // SAFETY: nothing uses the field after this.
        let block = unsafe { ManuallyDrop::take(&mut self.block) };
        if self.keep_as_spare {
            SPARE.put(block);
        }
    }
}

/// An owned run of elements of fixed length.
///
/// A buffer that this crate allocates starts at a multiple of [`ALIGNMENT`](crate::ALIGNMENT).
/// One made [from a `Vec`](#impl-From<Vec<T>>-for-Buffer<T>) keeps that vector's memory.
pub struct Buffer<T: Element>(Memory<T>);

impl<T: Element> Buffer<T> {
    /// A buffer of zeros. Large ones are untouched pages, which cost nothing until written.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn zeroed(len: usize) -> Result<Self, Error> {
        Self::reusing(None, len, false)
    }

    /// A buffer of unspecified values, for a caller who will write every element.
    ///
    /// It may reuse the memory of a dropped buffer that was made the same way, which saves
    /// clearing it and faulting it in. See [`release_spare_memory`].
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn for_overwrite(len: usize) -> Result<Self, Error> {
        let size = len.saturating_mul(size_of::<T>());
        if size < SPARE_FROM {
            return Self::zeroed(len);
        }
        Self::reusing(SPARE.take(size, size.saturating_add(size / 4)), len, true)
    }

    /// An aligned copy of `elements`.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn from_slice(elements: &[T]) -> Result<Self, Error> {
        let mut buffer = Self::zeroed(elements.len())?;
        buffer.copy_from_slice(elements);
        Ok(buffer)
    }

    /// `len` elements in `used` if that is large enough, and otherwise in new memory.
    pub(crate) fn reusing(
        used: Option<MemoryBlock>,
        len: usize,
        keep_as_spare: bool,
    ) -> Result<Self, Error> {
        let refusal = || Error::OutOfMemory { len, element_type: T::TYPE };
        let size = len.checked_mul(size_of::<T>()).ok_or_else(refusal)?;
        let block = match used.filter(|block| block.size() >= size) {
            Some(block) if T::TYPE == ElementType::Bool => {
                // SAFETY: the block is ours and holds `size` bytes. Old bytes may be no `bool`.
                unsafe { block.start().write_bytes(0, size) };
                block
            }
            Some(block) => block,
            None => MemoryBlock::zeroed(size).ok_or_else(refusal)?,
        };
        Ok(Self(Memory::Block {
            block: Held { block: ManuallyDrop::new(block), keep_as_spare },
            len,
        }))
    }

    /// Leaves the buffer empty, and returns its block if it had one.
    pub(crate) fn take_block(&mut self) -> Option<MemoryBlock> {
        match mem::replace(&mut self.0, Memory::Adopted(Vec::new())) {
            Memory::Block { block, .. } => Some(block.into_block()),
            Memory::Adopted(_) => None,
        }
    }

    /// The elements as a vector. This copies, unless the buffer was made from a vector.
    pub fn into_vec(mut self) -> Vec<T> {
        match &mut self.0 {
            Memory::Adopted(elements) => mem::take(elements),
            Memory::Block { .. } => self.to_vec(),
        }
    }

    /// The elements' bytes, in the machine's byte order.
    pub fn as_bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }

    /// The elements' bytes for writing, or `None` for `bool`, which not every byte is.
    pub fn as_bytes_mut(&mut self) -> Option<&mut [u8]> {
        let elements: &mut [T] = self;
        let (start, size) = (elements.as_mut_ptr().cast(), size_of_val(elements));
        // SAFETY: elements have no padding, and all but `bool` are valid for any bits.
        (T::TYPE != ElementType::Bool).then(|| unsafe { slice::from_raw_parts_mut(start, size) })
    }
}

impl<T: Element> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match &self.0 {
            // SAFETY: the block is aligned and starts with `len` valid elements.
            Memory::Block { block, len } => unsafe {
                slice::from_raw_parts(block.start().as_ptr().cast(), *len)
            },
            Memory::Adopted(elements) => elements,
        }
    }
}

impl<T: Element> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        match &mut self.0 {
            // SAFETY: as in `deref`, and the block is borrowed uniquely.
            Memory::Block { block, len } => unsafe {
                slice::from_raw_parts_mut(block.start().as_ptr().cast(), *len)
            },
            Memory::Adopted(elements) => elements,
        }
    }
}

/// Takes over the vector's memory without a copy, so its alignment is only that of `T`.
impl<T: Element> From<Vec<T>> for Buffer<T> {
    fn from(elements: Vec<T>) -> Self {
        Self(Memory::Adopted(elements))
    }
}

impl<T: Element> Default for Buffer<T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

/// Panics if the memory cannot be had; [`Buffer::from_slice`] returns an error instead.
impl<T: Element> Clone for Buffer<T> {
    fn clone(&self) -> Self {
        Self::from_slice(self).unwrap_or_else(|error| panic!("{error}"))
    }
}

impl<T: Element> AsRef<[T]> for Buffer<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T: Element> AsMut<[T]> for Buffer<T> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<T: Element> PartialEq for Buffer<T> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl<T: Element> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer([{}; {}])", T::TYPE, self.len())
    }
}
