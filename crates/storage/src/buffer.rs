//! Typed, owned memory.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::{fmt, mem, slice};

use crate::block::{EXACT_BUFFERS, MemoryBlock};
use crate::free_list::FreeList;
use crate::{Element, ElementType, Error};

/// This is enough for the keys and values of each layer of a large decoder.
const MAX_SPARE_BLOCKS: usize = 160;
const MAX_SPARE_BYTES: usize = 128 << 20;

/// The blocks of dropped buffers, for [`Buffer::for_overwrite`] to reuse.
///
/// Results of eager operations come and go quickly, and a page fault costs more than the
/// arithmetic on that page, so a few blocks are kept for the next result.
static SPARE_BLOCKS: FreeList = FreeList::new(MAX_SPARE_BLOCKS, MAX_SPARE_BYTES);

/// Below this size in bytes, clearing new memory is quicker than looking for a spare block.
const MIN_SPARE_SIZE: usize = 2 << 10;

/// A spare block is reused only if it exceeds the wanted size by at most that size divided by this.
const SPARE_EXCESS_DIVISOR: usize = 4;

/// A new block is larger than its buffer by the buffer's size over this. It can then also serve a
/// result that grows a little from call to call, such as a KV cache.
const HEADROOM_DIVISOR: usize = 8;

/// Frees the memory that [`Buffer::for_overwrite`] keeps for reuse, which is at most 128 MiB.
pub fn release_spare_memory() {
    SPARE_BLOCKS.clear();
}

/// Where a buffer's elements lie.
enum Memory<T> {
    /// A block of this crate's, which starts with `len` valid elements.
    Block { block: MemoryBlock, len: usize, on_drop: OnDrop },
    /// A vector that the caller handed over.
    Adopted(Vec<T>),
}

/// What becomes of a buffer's block when the buffer is dropped.
#[derive(Clone, Copy)]
pub(crate) enum OnDrop {
    Free,
    KeepAsSpare,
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
    /// If the memory cannot be allocated.
    pub fn zeroed(len: usize) -> Result<Self, Error> {
        Self::allocate(len, None, OnDrop::Free)
    }

    /// A buffer of unspecified values, for a caller who will write every element.
    ///
    /// It may reuse the memory of a dropped buffer that was made the same way, which saves
    /// clearing it and faulting it in. See [`release_spare_memory`].
    ///
    /// # Errors
    /// If the memory cannot be allocated.
    pub fn for_overwrite(len: usize) -> Result<Self, Error> {
        let size = len.saturating_mul(size_of::<T>());
        if size < MIN_SPARE_SIZE {
            return Self::zeroed(len);
        }

        // A much larger block would hold memory that this buffer never uses.
        let max_size = size.saturating_add(size / SPARE_EXCESS_DIVISOR);
        let mut block = SPARE_BLOCKS.take(size, max_size);
        if block.is_none() && !EXACT_BUFFERS {
            block = MemoryBlock::zeroed(size.saturating_add(size / HEADROOM_DIVISOR));
        }
        Self::allocate(len, block, OnDrop::KeepAsSpare)
    }

    /// An aligned copy of `elements`.
    ///
    /// # Errors
    /// If the memory cannot be allocated.
    pub fn from_slice(elements: &[T]) -> Result<Self, Error> {
        let mut buffer = Self::zeroed(elements.len())?;
        buffer.copy_from_slice(elements);
        Ok(buffer)
    }

    /// A buffer of `len` elements in the `recycled` block, if there is one and it is large enough,
    /// and otherwise in new, zeroed memory.
    pub(crate) fn allocate(
        len: usize,
        recycled: Option<MemoryBlock>,
        on_drop: OnDrop,
    ) -> Result<Self, Error> {
        let out_of_memory = || Error::OutOfMemory { len, element_type: T::TYPE };
        let size = len.checked_mul(size_of::<T>()).ok_or_else(out_of_memory)?;

        let block = match recycled.filter(|block| block.size() >= size) {
            Some(block) => {
                // The block's old bytes are valid for every element type but `bool`.
                if T::TYPE == ElementType::Bool {
                    // SAFETY: the block is ours and holds `size` bytes.
                    unsafe { block.start().write_bytes(0, size) };
                }
                block
            }
            None => MemoryBlock::zeroed(size).ok_or_else(out_of_memory)?,
        };
        Ok(Self(Memory::Block { block, len, on_drop }))
    }

    /// Leaves the buffer empty, and returns its block if it had one.
    pub(crate) fn take_block(&mut self) -> Option<MemoryBlock> {
        match mem::replace(&mut self.0, Memory::Adopted(Vec::new())) {
            Memory::Block { block, .. } => Some(block),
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

    /// The elements' bytes for writing. It is `None` for `bool`, since not every byte is a valid
    /// one.
    pub fn as_bytes_mut(&mut self) -> Option<&mut [u8]> {
        if T::TYPE == ElementType::Bool {
            return None;
        }
        let elements: &mut [T] = self;
        let size = size_of_val(elements);
        // SAFETY: elements have no padding, and all but `bool` are valid for any bits.
        Some(unsafe { slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), size) })
    }
}

impl<T: Element> Drop for Buffer<T> {
    fn drop(&mut self) {
        let keeps_block = matches!(self.0, Memory::Block { on_drop: OnDrop::KeepAsSpare, .. });
        if keeps_block && let Some(block) = self.take_block() {
            SPARE_BLOCKS.put(block);
        }
    }
}

impl<T: Element> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match &self.0 {
            // SAFETY: the block is aligned and starts with `len` valid elements.
            Memory::Block { block, len, .. } => unsafe {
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
            // SAFETY: the block is aligned, starts with `len` valid elements, and is borrowed
            // uniquely.
            Memory::Block { block, len, .. } => unsafe {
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

/// Panics if the memory cannot be allocated; [`Buffer::from_slice`] returns an error instead.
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
