use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::block::{EXACT, MemoryBlock};

/// Blocks that wait to be used again. When it is full, the oldest are freed.
#[derive(Debug)]
pub(crate) struct FreeList {
    blocks: Mutex<Vec<MemoryBlock>>,
    max_blocks: usize,
    max_bytes: usize,
}

impl FreeList {
    pub(crate) const fn new(max_blocks: usize, max_bytes: usize) -> Self {
        Self { blocks: Mutex::new(Vec::new()), max_blocks, max_bytes }
    }

    fn lock(&self) -> MutexGuard<'_, Vec<MemoryBlock>> {
        self.blocks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A block of `size..=largest` bytes: the newest, which is the likeliest to be in cache.
    pub(crate) fn take(&self, size: usize, largest: usize) -> Option<MemoryBlock> {
        let largest = if EXACT { size } else { largest };
        let mut blocks = self.lock();
        let index = blocks.iter().rposition(|block| (size..=largest).contains(&block.size()))?;
        Some(blocks.remove(index))
    }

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

    pub(crate) fn drop_oldest(&self) {
        let mut blocks = self.lock();
        if !blocks.is_empty() {
            blocks.remove(0);
        }
    }

    pub(crate) fn clear(&self) {
        self.lock().clear();
    }

    pub(crate) fn bytes(&self) -> usize {
        total_size(&self.lock())
    }
}

fn total_size(blocks: &[MemoryBlock]) -> usize {
    blocks.iter().map(MemoryBlock::size).sum()
}
