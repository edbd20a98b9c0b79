//! Batches of images, and the checked cutting of planes from them.

use std::marker::PhantomData;

use bandwise_simd::prefetch;
use bandwise_view::{Layout, View, ViewMut};

use super::{Plane, PlaneLayout, PlaneMut};
use crate::axes::{CHANNELS, COLUMNS, IMAGE_RANK, ROWS};
use crate::error::{Error, Result};

/// `len` positions along one axis of a batch, `step` apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Line {
    axis: usize,
    len: usize,
    step: usize,
}

impl Line {
    /// `len` consecutive positions along `axis`.
    #[inline(always)]
    pub(crate) fn along(axis: usize, len: usize) -> Self {
        Self { axis, len, step: 1 }
    }

    /// As many positions along the same axis, but `step` apart.
    #[inline(always)]
    pub(crate) fn step(self, step: usize) -> Self {
        Self { step, ..self }
    }
}

/// The directions in which a plane extends through a batch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PlaneShape {
    /// The line from one item to the next.
    pub(crate) items: Line,
    /// The line through the elements of one item.
    pub(crate) elements: Line,
}

impl PlaneShape {
    /// Consecutive pixels of a row, each with some consecutive channels.
    #[inline(always)]
    pub(crate) fn pixels(columns: usize, channels: usize) -> Self {
        Self { items: Line::along(COLUMNS, columns), elements: Line::along(CHANNELS, channels) }
    }
}

/// The shape and strides of a batch of images.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BatchLayout {
    pub(crate) shape: [usize; 4],
    strides: [isize; 4],
}

impl BatchLayout {
    /// Refuses, in the name of `operation`, a layout that does not have four axes.
    pub(crate) fn new(operation: &'static str, layout: &Layout) -> Result<Self> {
        match (layout.shape().try_into(), layout.strides().try_into()) {
            (Ok(shape), Ok(strides)) => Ok(Self { shape, strides }),
            _ => {
                let shape = layout.shape();
                let reason = format!("shape {shape:?} is not [images, channels, rows, columns]");
                Err(Error::invalid(operation, reason))
            }
        }
    }

    /// Whether a pixel's channels lie closer together than a row's pixels.
    pub(crate) fn is_interleaved(&self) -> bool {
        let distance = |axis: usize| self.strides[axis].unsigned_abs();
        self.shape[CHANNELS] > 1
            && (self.shape[COLUMNS] == 1 || distance(CHANNELS) < distance(COLUMNS))
    }

    #[inline(always)]
    fn contains(&self, index: [usize; 4]) -> bool {
        (0..IMAGE_RANK).all(|axis| index[axis] < self.shape[axis])
    }

    /// The distance from the batch's first element to the one at `index`.
    #[inline(always)]
    fn offset(&self, index: [usize; 4]) -> isize {
        (0..IMAGE_RANK).map(|axis| index[axis] as isize * self.strides[axis]).sum()
    }

    /// The layout of the plane that starts at `first`. Panics unless all of it is inside the batch.
    #[inline(always)]
    fn plane_layout(&self, first: [usize; 4], shape: PlaneShape) -> PlaneLayout {
        let PlaneShape { items, elements } = shape;
        let mut last = first;
        for line in [items, elements] {
            let reach = line.len.saturating_sub(1).saturating_mul(line.step);
            last[line.axis] = last[line.axis].saturating_add(reach);
        }
        assert!(self.contains(last), "a plane leaves its image");

        // A line of one position has no stride, so it takes the one that makes the plane dense.
        PlaneLayout {
            items: items.len,
            width: elements.len,
            item_stride: self.stride_along(items).unwrap_or(elements.len as isize),
            element_stride: self.stride_along(elements).unwrap_or(1),
        }
    }

    /// The distance between a line's positions, if it has more than one.
    #[inline(always)]
    fn stride_along(&self, line: Line) -> Option<isize> {
        if line.len > 1 { Some(self.strides[line.axis] * line.step as isize) } else { None }
    }
}

/// A batch of images to cut planes from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Batch<'a, T> {
    first: *const T,
    layout: BatchLayout,
    borrow: PhantomData<&'a T>,
}

impl<'a, T> Batch<'a, T> {
    /// Refuses, in the name of `operation`, a view that does not have four axes.
    pub(crate) fn new(operation: &'static str, view: View<'a, T>) -> Result<Self> {
        let layout = BatchLayout::new(operation, view.layout())?;
        Ok(Self { first: view.as_ptr(), layout, borrow: PhantomData })
    }

    pub(crate) fn layout(&self) -> BatchLayout {
        self.layout
    }

    /// The plane that starts at index `first`. Panics unless all of it is inside the batch.
    #[inline(always)]
    pub(crate) fn plane(&self, first: [usize; 4], shape: PlaneShape) -> Plane<'a, T> {
        let layout = self.layout.plane_layout(first, shape);
        let first = self.first.wrapping_offset(self.layout.offset(first));
        Plane { first, layout, borrow: PhantomData }
    }
}

/// A batch of images to cut writable planes from.
#[derive(Debug)]
pub(crate) struct BatchMut<'a, T> {
    first: *mut T,
    layout: BatchLayout,
    borrow: PhantomData<&'a mut T>,
}

impl<'a, T> BatchMut<'a, T> {
    /// Refuses, in the name of `operation`, a view that does not have four axes.
    pub(crate) fn new(operation: &'static str, mut view: ViewMut<'a, T>) -> Result<Self> {
        let layout = BatchLayout::new(operation, view.layout())?;
        Ok(Self { first: view.as_mut_ptr(), layout, borrow: PhantomData })
    }

    pub(crate) fn layout(&self) -> BatchLayout {
        self.layout
    }

    /// The plane that starts at index `first`. Panics unless all of it is inside the batch.
    #[inline(always)]
    pub(crate) fn plane(&mut self, first: [usize; 4], shape: PlaneShape) -> PlaneMut<'_, T> {
        let layout = self.layout.plane_layout(first, shape);
        let first = self.first.wrapping_offset(self.layout.offset(first));
        PlaneMut { first, layout, borrow: PhantomData }
    }

    /// Two planes of one shape: the one `rows_above` rows above `first` to read, and the one at
    /// `first` to write. Panics unless each is inside the batch and within one row.
    #[inline(always)]
    pub(crate) fn earlier_row_and_plane(
        &mut self,
        first: [usize; 4],
        rows_above: usize,
        shape: PlaneShape,
    ) -> (Plane<'_, T>, PlaneMut<'_, T>) {
        // The planes are then in different rows, and a `ViewMut`'s rows share no element.
        assert!((1..=first[ROWS]).contains(&rows_above));
        assert!(shape.items.axis != ROWS && shape.elements.axis != ROWS);

        let distance = self.layout.strides[ROWS].wrapping_mul(-(rows_above as isize));
        let plane = self.plane(first, shape);
        let earlier_first = plane.first.wrapping_offset(distance);
        (Plane { first: earlier_first, layout: plane.layout, borrow: PhantomData }, plane)
    }

    /// Prefetches `len` elements from index `first` on, which will soon be written. It does nothing
    /// if that index is outside the batch.
    #[inline(always)]
    pub(crate) fn prefetch(&self, first: [usize; 4], len: usize) {
        const CACHE_LINE: usize = 64;
        /// The hardware takes over within a long row. It only stops fetching ahead between rows.
        const MAX_BYTES: usize = 4096;

        if self.layout.contains(first) {
            let start = self.first.wrapping_offset(self.layout.offset(first));
            let bytes = (len * size_of::<T>()).min(MAX_BYTES);
            for byte in (0..bytes).step_by(CACHE_LINE) {
                prefetch(start.wrapping_byte_add(byte));
            }
        }
    }
}
