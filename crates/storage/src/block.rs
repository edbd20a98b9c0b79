//! Aligned, initialised bytes from the heap or straight from the operating system.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use memmap2::MmapMut;

/// The alignment in bytes of the memory that this crate allocates: one cache line.
pub const ALIGNMENT: usize = 64;

/// Blocks of at least this many bytes are mapped, so that their pages cost nothing until they are
/// touched and go back to the system when the block is dropped.
const MIN_MAPPED_SIZE: usize = 256 << 10;

/// The size in bytes of a transparent huge page.
const HUGE_PAGE: usize = 2 << 20;

/// Whether every buffer ends exactly where a heap allocation ends, so that a memory checker sees
/// each overrun.
pub(crate) const EXACT_BUFFERS: bool = cfg!(any(miri, bandwise_exact_buffers));

/// The allocation that a block lies in, which is freed with the block.
#[derive(Debug)]
enum Backing {
    Heap { base: NonNull<u8>, layout: Layout },
    Map { _mapping: MmapMut },
}

/// A uniquely owned run of initialised bytes that starts at a multiple of [`ALIGNMENT`].
#[derive(Debug)]
pub(crate) struct MemoryBlock {
    start: NonNull<u8>,
    size: usize,
    backing: Backing,
}

// SAFETY: a block owns its bytes alone, like a `Box<[u8]>`.
unsafe impl Send for MemoryBlock {}
// SAFETY: writing through a `&MemoryBlock` takes its raw pointer, and so needs unsafe code.
unsafe impl Sync for MemoryBlock {}

impl MemoryBlock {
    /// Allocates `size` bytes of zeros, or returns `None` if the system refuses them.
    pub(crate) fn zeroed(size: usize) -> Option<Self> {
        let can_map = cfg!(any(unix, windows)) && !EXACT_BUFFERS;
        if can_map && size >= MIN_MAPPED_SIZE { Self::mapped(size) } else { Self::on_heap(size) }
    }

    /// Allocates from the heap. The system allocator clears over-aligned memory the slow way, so
    /// this asks for extra unaligned bytes and skips to the first aligned one.
    fn on_heap(size: usize) -> Option<Self> {
        let layout = if EXACT_BUFFERS {
            Layout::from_size_align(size.max(1), ALIGNMENT).ok()?
        } else {
            Layout::from_size_align(size.checked_add(ALIGNMENT)?, 1).ok()?
        };
        // SAFETY: the layout's size is not zero.
        let base = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
        // SAFETY: the padding stays inside the allocation. An exact buffer is aligned already, so
        // its padding is zero. Any other has `ALIGNMENT` extra bytes, and its padding is less than
        // that.
        let start = unsafe { base.add(padding_to_align(base, ALIGNMENT)) };
        Some(Self { start, size, backing: Backing::Heap { base, layout } })
    }

    /// Maps anonymous pages. A block that can fill a huge page starts at the boundary of one.
    fn mapped(size: usize) -> Option<Self> {
        let uses_huge_pages = size >= HUGE_PAGE;
        let mapped_size = if uses_huge_pages { size.checked_add(HUGE_PAGE)? } else { size };
        let mut mapping = MmapMut::map_anon(mapped_size).ok()?;
        let base = NonNull::new(mapping.as_mut_ptr())?;
        let padding = if uses_huge_pages { padding_to_align(base, HUGE_PAGE) } else { 0 };

        #[cfg(target_os = "linux")]
        if uses_huge_pages {
            // Only whole huge pages are advised, so that resident memory never exceeds the size.
            // The advice is a hint: the memory is as good if the kernel declines it.
            let advised_size = size - size % HUGE_PAGE;
            let _ = mapping.advise_range(memmap2::Advice::HugePage, padding, advised_size);
        }

        // SAFETY: the padding stays inside the mapping. Without huge pages it is zero. With them,
        // the mapping has `HUGE_PAGE` extra bytes, and the padding is less than that.
        let start = unsafe { base.add(padding) };
        Some(Self { start, size, backing: Backing::Map { _mapping: mapping } })
    }

    /// The address of the first byte.
    #[inline]
    pub(crate) fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// The number of bytes.
    pub(crate) fn size(&self) -> usize {
        self.size
    }
}

/// The distance in bytes from `address` up to the next multiple of `alignment`.
fn padding_to_align(address: NonNull<u8>, alignment: usize) -> usize {
    address.addr().get().wrapping_neg() % alignment
}

impl Drop for MemoryBlock {
    fn drop(&mut self) {
        if let Backing::Heap { base, layout } = self.backing {
            // SAFETY: `base` came from the global allocator with this layout.
            unsafe { alloc::dealloc(base.as_ptr(), layout) }
        }
    }
}
