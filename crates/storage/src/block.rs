//! Aligned, initialised bytes from the heap or straight from the operating system.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use memmap2::MmapMut;

/// The alignment in bytes of the memory that this crate allocates: one cache line.
pub const ALIGNMENT: usize = 64;

/// From this size, blocks are mapped: pages cost nothing until touched and go back when dropped.
const MAP_FROM: usize = 256 << 10;
const HUGE_PAGE: usize = 2 << 20;

/// Whether every buffer ends where a heap allocation ends, for a memory checker to watch.
pub(crate) const EXACT: bool = cfg!(any(miri, bandwise_exact_buffers));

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
// SAFETY: `&MemoryBlock` gives no way to write that is not itself unsafe.
unsafe impl Sync for MemoryBlock {}

impl MemoryBlock {
    pub(crate) fn zeroed(size: usize) -> Option<Self> {
        let mappable = cfg!(any(unix, windows)) && !EXACT;
        if mappable && size >= MAP_FROM { Self::mapped(size) } else { Self::on_heap(size) }
    }

    /// Aligns by hand, since the system allocator clears over-aligned memory the slow way.
    fn on_heap(size: usize) -> Option<Self> {
        let layout = match EXACT {
            true => Layout::from_size_align(size.max(1), ALIGNMENT).ok()?,
            false => Layout::from_size_align(size.checked_add(ALIGNMENT)?, 1).ok()?,
        };
        // SAFETY: the layout's size is not zero.
        let base = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
        // SAFETY: the gap is zero, or below `ALIGNMENT`, which was added to the size.
        let start = unsafe { base.add(gap(base, ALIGNMENT)) };
        Some(Self { start, size, backing: Backing::Heap { base, layout } })
    }

    fn mapped(size: usize) -> Option<Self> {
        let slack = if size >= HUGE_PAGE { HUGE_PAGE } else { 0 };
        let mut mapping = MmapMut::map_anon(size.checked_add(slack)?).ok()?;
        let base = NonNull::new(mapping.as_mut_ptr())?;
        let skipped = if slack == 0 { 0 } else { gap(base, HUGE_PAGE) };
        #[cfg(target_os = "linux")]
        if slack != 0 {
            // Whole huge pages only, so that resident memory never exceeds the size. It is a
            // hint: the memory is as good if the kernel declines.
            let whole = size - size % HUGE_PAGE;
            let _ = mapping.advise_range(memmap2::Advice::HugePage, skipped, whole);
        }
        // SAFETY: `skipped` is at most `slack`, which was added to the size.
        let start = unsafe { base.add(skipped) };
        Some(Self { start, size, backing: Backing::Map { _mapping: mapping } })
    }

    pub(crate) fn start(&self) -> NonNull<u8> {
        self.start
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }
}

/// The distance from `address` up to the next multiple of `alignment`.
fn gap(address: NonNull<u8>, alignment: usize) -> usize {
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
