//! Small two-dimensional parts of an image, checked once and then moved through pointers.
//!
//! A [`View`] is too heavy to narrow for every row. A plane is a pointer, two lengths and two
//! strides, and keeps one invariant: every index within its lengths is an element of the view that
//! it was cut from, which it borrows.
#![allow(unsafe_code)]

mod moves;
mod streaming;

use std::marker::PhantomData;
use std::slice;

use bandwise_simd::prefetch;
use bandwise_view::{Layout, View, ViewMut};

use crate::{Error, Result};

pub(crate) const CHANNELS: usize = 1;
pub(crate) const ROWS: usize = 2;
pub(crate) const COLUMNS: usize = 3;

/// `len` positions along one axis of an image, `step` apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Line {
    pub(crate) axis: usize,
    pub(crate) len: usize,
    pub(crate) step: usize,
}

impl Line {
    pub(crate) fn along(axis: usize, len: usize) -> Self {
        Self { axis, len, step: 1 }
    }

    pub(crate) fn step(self, step: usize) -> Self {
        Self { step, ..self }
    }
}

/// The shape and strides of a view of rank 4.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame {
    pub(crate) shape: [usize; 4],
    strides: [isize; 4],
}

impl Frame {
    pub(crate) fn new(operation: &'static str, layout: &Layout) -> Result<Self> {
        let (shape, strides) = (layout.shape(), layout.strides());
        let (Ok(shape), Ok(strides)) = (shape.try_into(), strides.try_into()) else {
            let reason = format!("shape {shape:?} is not [images, channels, rows, columns]");
            return Err(Error::invalid(operation, reason));
        };
        Ok(Self { shape, strides })
    }

    /// Whether a pixel's channels lie closer together than a row's pixels.
    pub(crate) fn is_interleaved(&self) -> bool {
        let distance = |axis: usize| self.strides[axis].unsigned_abs();
        self.shape[CHANNELS] > 1
            && (self.shape[COLUMNS] == 1 || distance(CHANNELS) < distance(COLUMNS))
    }

    /// The offset and the steps of a plane. Panics unless all of it is inside the image.
    #[inline(always)]
    fn locate(&self, first: [usize; 4], lines: [Line; 2]) -> (isize, Steps) {
        let mut last = first;
        for line in lines {
            let reach = line.len.saturating_sub(1).saturating_mul(line.step);
            last[line.axis] = last[line.axis].saturating_add(reach);
        }
        assert!((0..4).all(|axis| last[axis] < self.shape[axis]), "a plane leaves its image");
        let offset = (0..4).map(|axis| first[axis] as isize * self.strides[axis]).sum();
        // A line of one position has no stride, so it takes the one that makes the plane dense.
        let stride = |line: Line, dense: isize| {
            if line.len > 1 { self.strides[line.axis] * line.step as isize } else { dense }
        };
        let [outer, inner] = lines;
        let strides = [stride(outer, inner.len as isize), stride(inner, 1)];
        (offset, Steps { count: outer.len, width: inner.len, strides })
    }
}

/// A plane is `count` items of `width` elements: usually pixels and their channels.
#[derive(Clone, Copy, Debug)]
struct Steps {
    count: usize,
    width: usize,
    strides: [isize; 2],
}

impl Steps {
    #[inline(always)]
    fn is_dense(&self) -> bool {
        self.strides == [self.width as isize, 1]
    }

    #[inline(always)]
    fn offset(&self, item: usize, element: usize) -> isize {
        assert!(item < self.count && element < self.width, "an index leaves its plane");
        item as isize * self.strides[0] + element as isize * self.strides[1]
    }
}

/// A batch of images to cut planes from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Image<'a, T> {
    first: *const T,
    frame: Frame,
    borrow: PhantomData<&'a T>,
}

impl<'a, T> Image<'a, T> {
    pub(crate) fn new(operation: &'static str, view: View<'a, T>) -> Result<Self> {
        let frame = Frame::new(operation, view.layout())?;
        Ok(Self { first: view.as_ptr(), frame, borrow: PhantomData })
    }

    pub(crate) fn frame(&self) -> Frame {
        self.frame
    }

    #[inline(always)]
    pub(crate) fn plane(&self, first: [usize; 4], lines: [Line; 2]) -> Plane<'a, T> {
        let (offset, steps) = self.frame.locate(first, lines);
        Plane { first: self.first.wrapping_offset(offset), steps, borrow: PhantomData }
    }
}

/// A batch of images to cut writable planes from.
#[derive(Debug)]
pub(crate) struct ImageMut<'a, T> {
    first: *mut T,
    frame: Frame,
    borrow: PhantomData<&'a mut T>,
}

impl<'a, T> ImageMut<'a, T> {
    pub(crate) fn new(operation: &'static str, mut view: ViewMut<'a, T>) -> Result<Self> {
        let frame = Frame::new(operation, view.layout())?;
        Ok(Self { first: view.as_mut_ptr(), frame, borrow: PhantomData })
    }

    pub(crate) fn frame(&self) -> Frame {
        self.frame
    }

    #[inline(always)]
    pub(crate) fn plane(&mut self, first: [usize; 4], lines: [Line; 2]) -> PlaneMut<'_, T> {
        let (offset, steps) = self.frame.locate(first, lines);
        PlaneMut { first: self.first.wrapping_offset(offset), steps, borrow: PhantomData }
    }

    /// Prefetches the first `len` elements from an index that will soon be written, if it is one.
    /// Between short rows, the hardware stops fetching ahead.
    #[inline(always)]
    pub(crate) fn prefetch(&self, first: [usize; 4], len: usize) {
        const CACHE_LINE: usize = 64;
        const MOST_BYTES: usize = 4096;
        if (0..4).all(|axis| first[axis] < self.frame.shape[axis]) {
            let offset = (0..4).map(|axis| first[axis] as isize * self.frame.strides[axis]).sum();
            let start = self.first.wrapping_offset(offset);
            for byte in (0..(len * size_of::<T>()).min(MOST_BYTES)).step_by(CACHE_LINE) {
                prefetch(start.wrapping_byte_add(byte));
            }
        }
    }

    /// The plane `rows` above `first`, to read, and the plane at `first`, to write.
    #[inline(always)]
    pub(crate) fn plane_with_above(
        &mut self,
        first: [usize; 4],
        rows: usize,
        lines: [Line; 2],
    ) -> (Plane<'_, T>, PlaneMut<'_, T>) {
        // Each plane then stays in its own row, and a `ViewMut`'s rows share no element.
        assert!((1..=first[ROWS]).contains(&rows) && lines.iter().all(|line| line.axis != ROWS));
        let row_stride = self.frame.strides[ROWS];
        let plane = self.plane(first, lines);
        let above = plane.first.wrapping_offset(row_stride.wrapping_mul(-(rows as isize)));
        (Plane { first: above, steps: plane.steps, borrow: PhantomData }, plane)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Plane<'a, T> {
    first: *const T,
    steps: Steps,
    borrow: PhantomData<&'a T>,
}

impl<'a, T: Copy> Plane<'a, T> {
    #[inline(always)]
    pub(crate) fn get(&self, item: usize, element: usize) -> T {
        // SAFETY: `offset` checks the indices.
        unsafe { *self.first.offset(self.steps.offset(item, element)) }
    }

    /// All the elements, if they are adjacent.
    #[inline(always)]
    pub(crate) fn as_slice(&self) -> Option<&'a [T]> {
        let len = self.steps.count * self.steps.width;
        // SAFETY: a dense plane is the `len` elements from its first.
        self.steps.is_dense().then(|| unsafe { slice::from_raw_parts(self.first, len) })
    }

    /// Whether each item's elements are adjacent.
    #[inline(always)]
    pub(crate) fn has_dense_items(&self) -> bool {
        self.steps.strides[1] == 1
    }

    /// One item. Panics unless its elements are adjacent.
    #[inline(always)]
    pub(crate) fn item(&self, item: usize) -> &'a [T] {
        assert!(self.has_dense_items());
        let offset = self.steps.offset(item, 0);
        // SAFETY: the item is in the plane, and its `width` elements are adjacent.
        unsafe { slice::from_raw_parts(self.first.offset(offset), self.steps.width) }
    }

    /// A dense plane of items `width` long.
    #[inline(always)]
    pub(crate) fn from_slice(data: &'a [T], width: usize) -> Self {
        let steps = Steps { count: data.len() / width, width, strides: [width as isize, 1] };
        Self { first: data.as_ptr(), steps, borrow: PhantomData }
    }
}

#[derive(Debug)]
pub(crate) struct PlaneMut<'a, T> {
    first: *mut T,
    steps: Steps,
    borrow: PhantomData<&'a mut T>,
}

impl<'a, T: Copy> PlaneMut<'a, T> {
    /// A dense plane of items `width` long.
    #[inline(always)]
    pub(crate) fn from_slice(data: &'a mut [T], width: usize) -> Self {
        let steps = Plane::from_slice(data, width).steps;
        Self { first: data.as_mut_ptr(), steps, borrow: PhantomData }
    }

    /// All the elements, if they are adjacent.
    #[inline(always)]
    pub(crate) fn as_mut_slice(&mut self) -> Option<&mut [T]> {
        let len = self.steps.count * self.steps.width;
        // SAFETY: a dense plane is the `len` elements from its first, and `self` is borrowed.
        self.steps.is_dense().then(|| unsafe { slice::from_raw_parts_mut(self.first, len) })
    }
}
