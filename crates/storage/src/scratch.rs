//! A pool of working memory, and the loans that it makes.

use std::ops::{Deref, DerefMut};

use crate::buffer::OnDrop;
use crate::free_list::FreeList;
use crate::{Buffer, Element, Error};

/// Hands out working memory and takes it back, so that repeated work allocates nothing.
///
/// It is shared between threads by reference. Unlike a thread-local, it stays correct when work
/// stealing re-enters a thread. It keeps no more buffers than were once in use at the same time.
#[derive(Debug)]
pub struct ScratchPool {
    idle: FreeList,
}

impl ScratchPool {
    /// An empty pool.
    pub const fn new() -> Self {
        Self { idle: FreeList::unbounded() }
    }

    /// Borrows `len` aligned elements of unspecified value.
    ///
    /// # Errors
    /// If the pool has nothing large enough and new memory cannot be allocated.
    pub fn take<T: Element>(&self, len: usize) -> Result<Scratch<'_, T>, Error> {
        if len == 0 {
            return Ok(Scratch { buffer: Buffer::default(), pool: self });
        }

        let size = len.saturating_mul(size_of::<T>());
        let recycled = self.idle.take(size, usize::MAX);
        if recycled.is_none() {
            // The new block replaces one that has proved too small.
            self.idle.free_oldest();
        }
        let buffer = Buffer::allocate(len, recycled, OnDrop::Free)?;
        Ok(Scratch { buffer, pool: self })
    }

    /// The bytes that wait in the pool.
    pub fn idle_bytes(&self) -> usize {
        self.idle.bytes()
    }

    /// Frees the memory that waits in the pool.
    pub fn clear(&self) {
        self.idle.clear();
    }
}

impl Default for ScratchPool {
    fn default() -> Self {
        Self::new()
    }
}

/// Memory on loan from a [`ScratchPool`], to which it returns when dropped.
#[derive(Debug)]
pub struct Scratch<'pool, T: Element> {
    buffer: Buffer<T>,
    pool: &'pool ScratchPool,
}

impl<T: Element> Deref for Scratch<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.buffer
    }
}

impl<T: Element> DerefMut for Scratch<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.buffer
    }
}

impl<T: Element> Drop for Scratch<'_, T> {
    fn drop(&mut self) {
        if let Some(block) = self.buffer.take_block() {
            self.pool.idle.put(block);
        }
    }
}
