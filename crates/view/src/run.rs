//! Safe iteration over evenly spaced elements.
#![allow(unsafe_code)]

use std::iter::FusedIterator;
use std::marker::PhantomData;
use std::slice;

/// Evenly spaced elements of a [`View`](crate::View). It iterates over those that remain.
#[derive(Debug)]
pub struct Run<'a, T> {
    first: *const T,
    len: usize,
    stride: isize,
    borrow: PhantomData<&'a T>,
}

/// Evenly spaced elements of a [`ViewMut`](crate::ViewMut). It iterates over those that remain.
#[derive(Debug)]
pub struct RunMut<'a, T> {
    first: *mut T,
    len: usize,
    stride: isize,
    borrow: PhantomData<&'a mut T>,
}

// SAFETY: a `Run` is a set of `&T`.
unsafe impl<T: Sync> Send for Run<'_, T> {}
// SAFETY: a `Run` is a set of `&T`.
unsafe impl<T: Sync> Sync for Run<'_, T> {}
// SAFETY: a `RunMut` is a set of `&mut T`.
unsafe impl<T: Send> Send for RunMut<'_, T> {}
// SAFETY: a `RunMut` is a set of `&mut T`.
unsafe impl<T: Sync> Sync for RunMut<'_, T> {}

impl<'a, T> Run<'a, T> {
    /// The run of `len` elements that starts at `first`, with a step of `stride` elements.
    ///
    /// # Safety
    /// Each of those elements is valid, and nothing writes it during `'a`.
    #[inline(always)]
    pub(crate) unsafe fn new(first: *const T, len: usize, stride: isize) -> Self {
        Self { first, len, stride, borrow: PhantomData }
    }

    /// The step in elements. It is zero when one element repeats.
    #[inline(always)]
    pub fn stride(&self) -> isize {
        self.stride
    }

    /// The address of the first element.
    #[inline(always)]
    pub fn as_ptr(&self) -> *const T {
        self.first
    }

    /// The elements, if the stride is 1.
    #[inline(always)]
    pub fn as_slice(&self) -> Option<&'a [T]> {
        if self.stride != 1 {
            return None;
        }
        // SAFETY: with stride 1 the `len` remaining elements are adjacent. If none remain, `first`
        // is still aligned and not null, since it lies just past the last one.
        Some(unsafe { slice::from_raw_parts(self.first, self.len) })
    }
}

impl<T> RunMut<'_, T> {
    /// The run of `len` elements that starts at `first`, with a step of `stride` elements.
    ///
    /// # Safety
    /// Those elements are valid and distinct, and nothing else uses them during the run's lifetime.
    #[inline(always)]
    pub(crate) unsafe fn new(first: *mut T, len: usize, stride: isize) -> Self {
        Self { first, len, stride, borrow: PhantomData }
    }

    /// The step in elements.
    #[inline(always)]
    pub fn stride(&self) -> isize {
        self.stride
    }

    /// The address of the first element.
    #[inline(always)]
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.first
    }

    /// The elements, if the stride is 1.
    #[inline(always)]
    pub fn as_mut_slice(&mut self) -> Option<&mut [T]> {
        if self.stride != 1 {
            return None;
        }
        // SAFETY: with stride 1 the `len` remaining elements are adjacent. If none remain, `first`
        // is still aligned and not null, since it lies just past the last one.
        Some(unsafe { slice::from_raw_parts_mut(self.first, self.len) })
    }
}

impl<T> Clone for Run<'_, T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<'a, T> Iterator for Run<'a, T> {
    type Item = &'a T;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.len = self.len.checked_sub(1)?;
        // SAFETY: an element remained, and the run now moves past it.
        let element = unsafe { &*self.first };
        self.first = self.first.wrapping_offset(self.stride);
        Some(element)
    }

    #[inline(always)]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len, Some(self.len))
    }
}

impl<T> ExactSizeIterator for Run<'_, T> {}
impl<T> FusedIterator for Run<'_, T> {}

impl<'a, T> Iterator for RunMut<'a, T> {
    type Item = &'a mut T;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.len = self.len.checked_sub(1)?;
        // SAFETY: an element remained, and the run now moves past it.
        let element = unsafe { &mut *self.first };
        self.first = self.first.wrapping_offset(self.stride);
        Some(element)
    }

    #[inline(always)]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len, Some(self.len))
    }
}

impl<T> ExactSizeIterator for RunMut<'_, T> {}
impl<T> FusedIterator for RunMut<'_, T> {}
