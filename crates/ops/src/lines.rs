//! Views of any rank and strides as planes, rows and columns, for the kernels that go by index.
//!
//! Such a kernel cuts each operand's axes into three groups: the axes that it indexes, those before
//! them, and those after. Within a group it counts in row-major order, so to the kernel every
//! operand is a stack of matrices. This module turns those counts into addresses. Wherever a line
//! is contiguous, the kernel can have it as a slice.
//!
//! The elements of an output are [`Cell`]s. So inputs and outputs share these types, and a kernel
//! can read one row of its output while it writes another.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;
use std::{ptr, slice};

use bandwise_view::{Layout, View, ViewMut};

/// Neighbouring axes that are counted as one, in row-major order.
///
/// The fastest axes are merged, as far as their strides allow, into a *run* of evenly spaced
/// elements. Usually the whole group is one run.
#[derive(Clone, Copy)]
pub(crate) struct AxisGroup<'a> {
    len: usize,
    run_len: usize,
    run_stride: isize,
    /// The lengths of the axes that could not be merged into the run.
    slower_shape: &'a [usize],
    /// The strides of the axes that could not be merged into the run.
    slower_strides: &'a [isize],
}

impl<'a> AxisGroup<'a> {
    /// A group with no elements. It is not contiguous, so no slice is ever made from its address.
    const EMPTY: Self =
        Self { len: 0, run_len: 0, run_stride: 0, slower_shape: &[], slower_strides: &[] };

    /// Groups axes of these lengths and strides. A group of no axes has one element.
    pub(crate) fn new(shape: &'a [usize], strides: &'a [isize]) -> Self {
        let len = shape.iter().product();
        if len == 0 {
            return Self::EMPTY;
        }

        let mut run_len = 1;
        let mut run_stride = 1isize;
        let mut slower_axes = shape.len();
        for (&axis_len, &stride) in shape.iter().zip(strides).rev() {
            if axis_len > 1 {
                if run_len == 1 {
                    run_stride = stride;
                } else if run_stride.checked_mul(run_len as isize) != Some(stride) {
                    break;
                }
                run_len *= axis_len;
            }
            slower_axes -= 1;
        }
        Self {
            len,
            run_len,
            run_stride,
            slower_shape: &shape[..slower_axes],
            slower_strides: &strides[..slower_axes],
        }
    }

    #[inline(never)]
    fn of_layout(layout: &'a Layout, axes: Range<usize>) -> Self {
        Self::new(&layout.shape()[axes.clone()], &layout.strides()[axes])
    }

    /// Whether the group is one run with this stride.
    #[inline(always)]
    fn is_run_of_stride(self, stride: isize) -> bool {
        self.slower_shape.is_empty() && self.run_stride == stride
    }

    /// The distance from the first element to that at `index`. Panics if there is no such element.
    ///
    /// The arithmetic wraps because the strides of an empty view may be anything.
    #[inline(always)]
    fn offset(&self, index: usize) -> isize {
        if index < self.run_len {
            (index as isize).wrapping_mul(self.run_stride)
        } else {
            self.offset_after_first_run(index)
        }
    }

    /// [`offset`](Self::offset) of an element that is not in the first run, which is rare.
    #[cold]
    #[inline(never)]
    fn offset_after_first_run(&self, index: usize) -> isize {
        assert!(index < self.len);
        let within_run = ((index % self.run_len) as isize).wrapping_mul(self.run_stride);
        let run = index / self.run_len;
        run_offset(run, self.slower_shape, self.slower_strides).wrapping_add(within_run)
    }

    /// The distance from the first element to each one, in order.
    #[inline(always)]
    pub(crate) fn offsets(self) -> Offsets<'a> {
        Offsets { group: self, run: 0, left_in_run: self.run_len, next_offset: 0 }
    }
}

/// The distance from the first run to a later one, given the axes around the runs.
#[inline(never)]
fn run_offset(run: usize, shape: &[usize], strides: &[isize]) -> isize {
    let mut rest = run;
    let mut offset = 0isize;
    for (&len, &stride) in shape.iter().zip(strides).rev() {
        offset = offset.wrapping_add(((rest % len) as isize).wrapping_mul(stride));
        rest /= len;
    }
    offset
}

/// The iterator of [`AxisGroup::offsets`]. It divides only where a run starts.
pub(crate) struct Offsets<'a> {
    group: AxisGroup<'a>,
    /// The number of the current run.
    run: usize,
    left_in_run: usize,
    next_offset: isize,
}

impl Iterator for Offsets<'_> {
    type Item = isize;

    #[inline(always)]
    fn next(&mut self) -> Option<isize> {
        let group = self.group;
        if self.left_in_run == 0 {
            if (self.run + 1) * group.run_len == group.len {
                return None;
            }
            self.run += 1;
            self.left_in_run = group.run_len;
            self.next_offset = run_offset(self.run, group.slower_shape, group.slower_strides);
        }
        let offset = self.next_offset;
        self.next_offset = offset.wrapping_add(group.run_stride);
        self.left_in_run -= 1;
        Some(offset)
    }
}

/// A view as a stack of planes. A plane has a row for each index of some neighbouring axes, and a
/// column for each index of the axes after those.
///
/// Its invariant, and that of [`Plane`] and [`Line`], is that `first` plus one offset of each group
/// is a valid element, borrowed for `'a`.
pub(crate) struct Planes<'a, T> {
    first: *const T,
    planes: AxisGroup<'a>,
    rows: AxisGroup<'a>,
    columns: AxisGroup<'a>,
    borrow: PhantomData<&'a T>,
}

impl<'a, T> Planes<'a, Cell<T>> {
    /// The planes of an output whose rows are along `row_axes`. Panics if it lacks those axes.
    #[inline]
    pub(crate) fn of_output(view: &'a mut ViewMut<'_, T>, row_axes: Range<usize>) -> Self {
        let first = view.as_mut_ptr().cast::<Cell<T>>();
        // SAFETY: these are the view's elements. A `Cell<T>` is laid out as a `T` is, and the view
        // is borrowed mutably, so nothing but the cells reaches them.
        unsafe { Self::new(first, view.layout(), row_axes) }
    }
}

impl<'a, T> Planes<'a, T> {
    /// The planes of an input whose rows are along `row_axes`. Panics if it lacks those axes.
    #[inline]
    pub(crate) fn of_input(view: &'a View<'_, T>, row_axes: Range<usize>) -> Self {
        // SAFETY: these are the view's elements.
        unsafe { Self::new(view.as_ptr(), view.layout(), row_axes) }
    }

    /// # Safety
    /// From `first`, every index of `layout` must lead to a valid element, borrowed for `'a`.
    #[inline]
    unsafe fn new(first: *const T, layout: &'a Layout, row_axes: Range<usize>) -> Self {
        Self {
            first,
            planes: AxisGroup::of_layout(layout, 0..row_axes.start),
            columns: AxisGroup::of_layout(layout, row_axes.end..layout.rank()),
            rows: AxisGroup::of_layout(layout, row_axes),
            borrow: PhantomData,
        }
    }

    #[inline(always)]
    pub(crate) fn count(&self) -> usize {
        self.planes.len
    }

    /// Panics if there is no such plane.
    #[inline(always)]
    pub(crate) fn plane(&self, index: usize) -> Plane<'a, T> {
        let first = self.first.wrapping_offset(self.planes.offset(index));
        Plane { first, rows: self.rows, columns: self.columns, borrow: PhantomData }
    }
}

/// One of the matrices of [`Planes`].
pub(crate) struct Plane<'a, T> {
    first: *const T,
    rows: AxisGroup<'a>,
    columns: AxisGroup<'a>,
    borrow: PhantomData<&'a T>,
}

impl<'a, T> Plane<'a, Cell<T>> {
    /// A whole output as one plane, whose rows are along its first `row_axes` axes.
    #[inline]
    pub(crate) fn of_output(view: &'a mut ViewMut<'_, T>, row_axes: usize) -> Self {
        Planes::of_output(view, 0..row_axes).plane(0)
    }
}

impl<'a, T> Plane<'a, T> {
    /// A whole input as one plane, whose rows are along its first `row_axes` axes.
    #[inline]
    pub(crate) fn of_input(view: &'a View<'_, T>, row_axes: usize) -> Self {
        Planes::of_input(view, 0..row_axes).plane(0)
    }

    #[inline(always)]
    pub(crate) fn row_count(&self) -> usize {
        self.rows.len
    }

    #[inline(always)]
    pub(crate) fn column_count(&self) -> usize {
        self.columns.len
    }

    /// Panics if there is no such row.
    #[inline(always)]
    pub(crate) fn row(&self, index: usize) -> Line<'a, T> {
        let first = self.first.wrapping_offset(self.rows.offset(index));
        Line { first, axes: self.columns, borrow: PhantomData }
    }

    /// Panics if there is no such column.
    #[inline(always)]
    pub(crate) fn column(&self, index: usize) -> Line<'a, T> {
        let first = self.first.wrapping_offset(self.columns.offset(index));
        Line { first, axes: self.rows, borrow: PhantomData }
    }

    /// The elements, if the rows are contiguous and follow each other with no gap.
    #[inline(always)]
    pub(crate) fn as_slice(&self) -> Option<&'a [T]> {
        let row_len = self.columns.len;
        let rows_adjoin = self.rows.len == 1 || self.rows.is_run_of_stride(row_len as isize);
        if !self.columns.is_run_of_stride(1) || !rows_adjoin {
            return None;
        }
        // SAFETY: the plane's elements are just these. Neither group is empty, since an empty one
        // has a stride of zero.
        Some(unsafe { slice::from_raw_parts(self.first, self.rows.len * row_len) })
    }
}

/// A row or a column of a [`Plane`].
#[derive(Clone, Copy)]
pub(crate) struct Line<'a, T> {
    first: *const T,
    axes: AxisGroup<'a>,
    borrow: PhantomData<&'a T>,
}

impl<'a, T> Line<'a, T> {
    /// All the elements of an input, in row-major order.
    #[inline]
    pub(crate) fn of_input(view: &'a View<'_, T>) -> Self {
        Plane::of_input(view, 0).row(0)
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.axes.len
    }

    /// Panics if there is no such element.
    #[inline(always)]
    pub(crate) fn element(&self, index: usize) -> &'a T {
        // SAFETY: the offset is one of the group's.
        unsafe { &*self.first.offset(self.axes.offset(index)) }
    }

    #[inline(always)]
    pub(crate) fn iter(&self) -> impl Iterator<Item = &'a T> + use<'a, T> {
        let first = self.first;
        // SAFETY: the offset is one of the group's.
        self.axes.offsets().map(move |offset| unsafe { &*first.offset(offset) })
    }

    /// The elements, if they are contiguous.
    #[inline(always)]
    pub(crate) fn as_slice(&self) -> Option<&'a [T]> {
        if !self.axes.is_run_of_stride(1) {
            return None;
        }
        // SAFETY: the line's elements are just these. It is not empty, since an empty group has a
        // stride of zero.
        Some(unsafe { slice::from_raw_parts(self.first, self.axes.len) })
    }
}

impl<'a, T: Copy> Line<'a, Cell<T>> {
    /// All the elements of an output, in row-major order.
    #[inline]
    pub(crate) fn of_output(view: &'a mut ViewMut<'_, T>) -> Self {
        Plane::of_output(view, 0).row(0)
    }

    pub(crate) fn fill(&self, value: T) {
        if let Some(cells) = self.as_slice() {
            for cell in cells {
                cell.set(value);
            }
        } else {
            for cell in self.iter() {
                cell.set(value);
            }
        }
    }

    /// Copies `source`. Panics if it has another length.
    #[inline(always)]
    pub(crate) fn copy_from(&self, source: &Line<'_, T>) {
        assert!(self.len() == source.len());
        if let (Some(cells), Some(values)) = (self.as_slice(), source.as_slice()) {
            // SAFETY: cells may be written through a shared reference, and there are as many as
            // values. The values are borrowed immutably, so they are none of those cells.
            unsafe {
                ptr::copy_nonoverlapping(values.as_ptr(), cells.as_ptr() as *mut T, values.len());
            }
        } else {
            self.copy_one_by_one(source);
        }
    }

    #[inline(never)]
    fn copy_one_by_one(&self, source: &Line<'_, T>) {
        for (cell, &value) in self.iter().zip(source.iter()) {
            cell.set(value);
        }
    }
}
