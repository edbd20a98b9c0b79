//! Small two-dimensional parts of an image, checked once and then moved through pointers.
//!
//! A `View` is too heavy to narrow for every row. A plane is a pointer, two lengths and two
//! strides. It is a list of *items*, which all have the same number of *elements*: usually the
//! pixels of a row, and their channels.
//!
//! A plane keeps one invariant: every index within its lengths is an element of the view or slice
//! that it was cut from, which it borrows.
#![allow(unsafe_code)]

mod batch;
mod moves;
mod streaming;

use std::marker::PhantomData;
use std::slice;

pub(super) use self::batch::{Batch, BatchLayout, BatchMut, Line, PlaneShape};

/// The lengths and strides of a plane.
#[derive(Clone, Copy, Debug)]
struct PlaneLayout {
    items: usize,
    /// The number of elements in each item.
    width: usize,
    item_stride: isize,
    element_stride: isize,
}

impl PlaneLayout {
    /// As many items of `width` as fit in `len` adjacent elements.
    #[inline(always)]
    fn dense(len: usize, width: usize) -> Self {
        Self { items: len / width, width, item_stride: width as isize, element_stride: 1 }
    }

    /// Whether all the elements are adjacent, and in order.
    #[inline(always)]
    fn is_dense(&self) -> bool {
        self.item_stride == self.width as isize && self.element_stride == 1
    }

    /// The number of elements in all items together.
    #[inline(always)]
    fn len(&self) -> usize {
        self.items * self.width
    }

    /// The distance from the first element to another. Panics unless that is in the plane.
    #[inline(always)]
    fn offset(&self, item: usize, element: usize) -> isize {
        assert!(item < self.items && element < self.width, "an index leaves its plane");
        item as isize * self.item_stride + element as isize * self.element_stride
    }
}

/// A plane to read.
#[derive(Clone, Copy, Debug)]
pub(super) struct Plane<'a, T> {
    first: *const T,
    layout: PlaneLayout,
    borrow: PhantomData<&'a T>,
}

impl<'a, T: Copy> Plane<'a, T> {
    /// A dense plane whose items have `width` elements.
    #[inline(always)]
    pub(super) fn from_slice(elements: &'a [T], width: usize) -> Self {
        let layout = PlaneLayout::dense(elements.len(), width);
        Self { first: elements.as_ptr(), layout, borrow: PhantomData }
    }

    /// One element. Panics unless it is in the plane.
    #[inline(always)]
    pub(super) fn get(&self, item: usize, element: usize) -> T {
        let offset = self.layout.offset(item, element);
        // SAFETY: `offset` has checked the indices.
        unsafe { *self.first.offset(offset) }
    }

    /// All the elements, if they are adjacent.
    #[inline(always)]
    pub(super) fn as_slice(&self) -> Option<&'a [T]> {
        if !self.layout.is_dense() {
            return None;
        }
        // SAFETY: a dense plane is the `len` elements from its first.
        Some(unsafe { slice::from_raw_parts(self.first, self.layout.len()) })
    }

    /// Whether each item's elements are adjacent.
    #[inline(always)]
    pub(super) fn has_dense_items(&self) -> bool {
        self.layout.element_stride == 1
    }

    /// One item. Panics unless it is in the plane and its elements are adjacent.
    #[inline(always)]
    pub(super) fn item(&self, item: usize) -> &'a [T] {
        assert!(self.has_dense_items());
        let offset = self.layout.offset(item, 0);
        // SAFETY: the item is in the plane, and its `width` elements are adjacent.
        unsafe { slice::from_raw_parts(self.first.offset(offset), self.layout.width) }
    }
}

/// A plane to write.
#[derive(Debug)]
pub(super) struct PlaneMut<'a, T> {
    first: *mut T,
    layout: PlaneLayout,
    borrow: PhantomData<&'a mut T>,
}

impl<'a, T: Copy> PlaneMut<'a, T> {
    /// A dense plane whose items have `width` elements.
    #[inline(always)]
    pub(super) fn from_slice(elements: &'a mut [T], width: usize) -> Self {
        let layout = PlaneLayout::dense(elements.len(), width);
        Self { first: elements.as_mut_ptr(), layout, borrow: PhantomData }
    }

    /// All the elements, if they are adjacent.
    #[inline(always)]
    pub(super) fn as_mut_slice(&mut self) -> Option<&mut [T]> {
        if !self.layout.is_dense() {
            return None;
        }
        // SAFETY: a dense plane is the `len` elements from its first, and `self` is borrowed.
        Some(unsafe { slice::from_raw_parts_mut(self.first, self.layout.len()) })
    }
}
