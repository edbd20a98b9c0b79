//! The methods that only a [`ViewMut`] has.

use std::marker::PhantomData;
use std::ops::IndexMut;
use std::slice;

use bandwise_storage::Element;

use super::{View, ViewMut, is_readable_as, layout_from_lowest, position_or_panic, row_major_over};
use crate::error::require;
use crate::{Error, Layout};

impl<'a, T> ViewMut<'a, T> {
    /// Views `data` in row-major order.
    ///
    /// # Errors
    /// If the shape does not have exactly as many elements as `data`.
    #[inline]
    pub fn from_slice(data: &'a mut [T], shape: &[usize]) -> Result<Self, Error> {
        let layout = row_major_over(data.len(), shape)?;
        Ok(Self { base: data.as_mut_ptr(), layout, borrow: PhantomData })
    }

    /// Views `data` through a layout.
    ///
    /// # Errors
    /// If the layout reaches past the end of `data`, or [may overlap](Layout::may_overlap) itself.
    #[inline]
    pub fn from_layout(data: &'a mut [T], layout: Layout) -> Result<Self, Error> {
        layout.check_within(data.len())?;
        check_no_overlap(&layout)?;
        Ok(Self { base: data.as_mut_ptr(), layout, borrow: PhantomData })
    }

    /// Views the elements around `first`, which is the one whose indices are all zero.
    ///
    /// # Errors
    /// As for [`Layout::new`], or if the layout may overlap itself.
    ///
    /// # Safety
    /// Every index must lead to a valid element of one allocation that nothing else reads or
    /// writes during `'a`.
    pub unsafe fn from_raw_parts(
        first: *mut T,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<Self, Error> {
        let layout = layout_from_lowest(shape, strides)?;
        check_no_overlap(&layout)?;
        Ok(Self { base: first.wrapping_sub(layout.offset), layout, borrow: PhantomData })
    }

    /// The address, for writing, of the element whose indices are all zero. An empty view's
    /// address must not be used.
    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.base.wrapping_add(self.layout.offset)
    }

    /// Borrows the elements for reading.
    #[inline]
    pub fn view(&self) -> View<'_, T> {
        View { base: self.base, layout: self.layout.clone(), borrow: PhantomData }
    }

    /// Turns this view into a read-only one for all of `'a`.
    #[inline]
    pub fn into_view(self) -> View<'a, T> {
        View { base: self.base, layout: self.layout, borrow: PhantomData }
    }

    /// Borrows the elements for writing, so that a transform need not consume this view.
    #[inline]
    pub fn reborrow(&mut self) -> ViewMut<'_, T> {
        ViewMut { base: self.base, layout: self.layout.clone(), borrow: PhantomData }
    }

    /// Cuts any axis into `..mid` and `mid..`. The halves share no element.
    ///
    /// # Errors
    /// If there is no such axis, or `mid` is past its end.
    #[inline]
    pub fn split_at(self, axis: usize, mid: usize) -> Result<(Self, Self), Error> {
        let len = self.layout.axis_len("split_at", axis)?;
        let head = Self { layout: self.layout.clone().narrow(axis, 0..mid)?, ..self };
        let tail = self.narrow(axis, mid..len)?;
        Ok((head, tail))
    }

    /// The element at an index, if the shape has that index.
    #[inline]
    pub fn get(&self, index: &[usize]) -> Option<&T> {
        let position = self.layout.position(index)?;
        // SAFETY: the position is one of the layout's.
        Some(unsafe { &*self.base.add(position) })
    }

    /// The element at an index for writing, if the shape has that index.
    #[inline]
    pub fn get_mut(&mut self, index: &[usize]) -> Option<&mut T> {
        let position = self.layout.position(index)?;
        // SAFETY: the position is one of the layout's, and `self` is borrowed uniquely.
        Some(unsafe { &mut *self.base.add(position) })
    }

    /// The elements, if they lie in memory in row-major order with no gaps.
    #[inline]
    pub fn as_slice(&self) -> Option<&[T]> {
        self.view().as_slice()
    }

    /// The elements for writing, if they lie in memory in row-major order with no gaps.
    #[inline]
    pub fn as_mut_slice(&mut self) -> Option<&mut [T]> {
        self.reborrow().into_slice()
    }

    /// The elements for writing during all of `'a`, if they lie in memory in row-major order with
    /// no gaps.
    #[inline]
    pub fn into_slice(mut self) -> Option<&'a mut [T]> {
        let len = self.len();
        if len == 0 {
            return Some(&mut []);
        }
        if !self.layout.is_row_major() {
            return None;
        }
        // SAFETY: a row-major layout's positions are the `len` that start at its offset.
        Some(unsafe { slice::from_raw_parts_mut(self.as_mut_ptr(), len) })
    }
}

impl<'a, T: Element> ViewMut<'a, T> {
    /// Views the same bits as another type of the same size. The result is `None` if the sizes
    /// differ, or if just one of the types is `bool`.
    #[inline]
    pub fn reinterpret<U: Element>(self) -> Option<ViewMut<'a, U>> {
        // What is written as `U` is later read as `T`, so each type must be readable as the other.
        if !is_readable_as::<T, U>() || !is_readable_as::<U, T>() {
            return None;
        }
        Some(ViewMut { base: self.base.cast(), layout: self.layout, borrow: PhantomData })
    }
}

/// Views a slice as a vector.
///
/// # Panics
/// If the slice is longer than `isize::MAX`, which only elements of size zero allow.
impl<'a, T> From<&'a mut [T]> for ViewMut<'a, T> {
    fn from(data: &'a mut [T]) -> Self {
        let len = data.len();
        Self::from_slice(data, &[len]).expect("a slice's length fits an isize")
    }
}

impl<T, const N: usize> IndexMut<[usize; N]> for ViewMut<'_, T> {
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, index: [usize; N]) -> &mut T {
        let position = position_or_panic(&self.layout, &index);
        // SAFETY: the position is one of the layout's, and `self` is borrowed uniquely.
        unsafe { &mut *self.base.add(position) }
    }
}

/// Checks that each index has an element of its own, which writing needs.
fn check_no_overlap(layout: &Layout) -> Result<(), Error> {
    require!(
        !layout.may_overlap(),
        "view",
        "shape {:?} with strides {:?} overlaps itself, so it cannot be written",
        layout.shape(),
        layout.strides()
    );
    Ok(())
}
