//! A list of idle memory blocks, shared between threads.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::block::{EXACT_BUFFERS, MemoryBlock};

/// A list of blocks that wait to be used again. When the list is full, the oldest blocks are freed.
#[derive(Debug)]
pub(crate) struct FreeList {
    /// The idle blocks, oldest first.
    blocks: Mutex<Vec<MemoryBlock>>,
    max_blocks: usize,
    max_bytes: usize,
}

impl FreeList {
    pub(crate) const fn new(max_blocks: usize, max_bytes: usize) -> Self {
        Self { blocks: Mutex::new(Vec::new()), max_blocks, max_bytes }
    }

    pub(crate) const fn unbounded() -> Self {
        Self::new(usize::MAX, usize::MAX)
    }

    fn lock(&self) -> MutexGuard<'_, Vec<MemoryBlock>> {
        self.blocks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes out a block of `min_size..=max_size` bytes. Among several it takes the newest, which
    /// is the likeliest to be in cache.
    pub(crate) fn take(&self, min_size: usize, max_size: usize) -> Option<MemoryBlock> {
        let max_size = if EXACT_BUFFERS { min_size } else { max_size };
        let sizes = min_size..=max_size;
        let mut blocks = self.lock();
        let index = blocks.iter().rposition(|block| sizes.contains(&block.size()))?;
        Some(blocks.remove(index))
    }

    /// Adds a block, and frees the oldest ones until the list is within its limits. A block that
    /// is larger than `max_bytes` by itself is freed at once.
    pub(crate) fn put(&self, block: MemoryBlock) {
        if block.size() > self.max_bytes {
            return;
        }
        let mut blocks = self.lock();
        blocks.push(block);
        while blocks.len() > self.max_blocks || total_size(&blocks) > self.max_bytes {
            blocks.remove(0);
        }
    }

    pub(crate) fn free_oldest(&self) {
        let mut blocks = self.lock();
        if !blocks.is_empty() {
            blocks.remove(0);
        }
    }

    pub(crate) fn clear(&self) {
        self.lock().clear();
    }

    /// The total size of the idle blocks.
    pub(crate) fn bytes(&self) -> usize {
        total_size(&self.lock())
    }
}

fn total_size(blocks: &[MemoryBlock]) -> usize {
    blocks.iter().map(MemoryBlock::size).sum()
}
