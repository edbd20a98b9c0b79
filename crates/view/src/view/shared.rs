//! The methods that only a [`View`] has.

use std::marker::PhantomData;
use std::slice;

use bandwise_storage::Element;

use super::{View, ViewMut, is_readable_as, layout_from_lowest, row_major_over};
use crate::{Error, Layout, Shape, Strides};

impl<'a, T> View<'a, T> {
    /// Views `data` in row-major order.
    ///
    /// # Errors
    /// If the shape does not have exactly as many elements as `data`.
    #[inline]
    pub fn from_slice(data: &'a [T], shape: &[usize]) -> Result<Self, Error> {
        let layout = row_major_over(data.len(), shape)?;
        Ok(Self { base: data.as_ptr(), layout, borrow: PhantomData })
    }

    /// Views `data` through a layout.
    ///
    /// # Errors
    /// If the layout reaches past the end of `data`.
    #[inline]
    pub fn from_layout(data: &'a [T], layout: Layout) -> Result<Self, Error> {
        layout.check_within(data.len())?;
        Ok(Self { base: data.as_ptr(), layout, borrow: PhantomData })
    }

    /// Views one value, with rank 0.
    #[inline]
    pub fn scalar(value: &'a T) -> Self {
        let layout = Layout { shape: Shape::new(), strides: Strides::new(), offset: 0 };
        Self { base: value, layout, borrow: PhantomData }
    }

    /// Views the elements around `first`, which is the one whose indices are all zero.
    ///
    /// # Errors
    /// As for [`Layout::new`].
    ///
    /// # Safety
    /// Every index must lead to a valid element of one allocation that nothing writes during `'a`.
    pub unsafe fn from_raw_parts(
        first: *const T,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<Self, Error> {
        let layout = layout_from_lowest(shape, strides)?;
        Ok(Self { base: first.wrapping_sub(layout.offset), layout, borrow: PhantomData })
    }

    /// Broadcasts to `shape` by NumPy's rules.
    ///
    /// # Errors
    /// As for [`Layout::stretch`].
    #[inline]
    pub fn stretch(self, shape: &[usize]) -> Result<Self, Error> {
        Ok(Self { layout: self.layout.stretch(shape)?, ..self })
    }

    /// The element at an index, if the shape has that index.
    #[inline]
    pub fn get(&self, index: &[usize]) -> Option<&'a T> {
        let position = self.layout.position(index)?;
        // SAFETY: the position is one of the layout's.
        Some(unsafe { &*self.base.add(position) })
    }

    /// The elements, if they lie in memory in row-major order with no gaps.
    #[inline]
    pub fn as_slice(&self) -> Option<&'a [T]> {
        let len = self.len();
        if len == 0 {
            return Some(&[]);
        }
        if !self.layout.is_row_major() {
            return None;
        }
        // SAFETY: a row-major layout's positions are the `len` that start at its offset.
        Some(unsafe { slice::from_raw_parts(self.as_ptr(), len) })
    }
}

impl<'a, T: Element> View<'a, T> {
    /// Views the same bits as another type of the same size, so that code which only moves
    /// elements is compiled once for each size. The result is `None` if the sizes differ, or if it
    /// would make a `bool` of anything else.
    #[inline]
    pub fn reinterpret<U: Element>(self) -> Option<View<'a, U>> {
        if !is_readable_as::<T, U>() {
            return None;
        }
        Some(View { base: self.base.cast(), layout: self.layout, borrow: PhantomData })
    }
}

impl<T> Clone for View<'_, T> {
    #[inline]
    fn clone(&self) -> Self {
        Self { layout: self.layout.clone(), ..*self }
    }
}

/// Views a slice as a vector.
///
/// # Panics
/// If the slice is longer than `isize::MAX`, which only elements of size zero allow.
impl<'a, T> From<&'a [T]> for View<'a, T> {
    fn from(data: &'a [T]) -> Self {
        Self::from_slice(data, &[data.len()]).expect("a slice's length fits an isize")
    }
}

impl<'a, T> From<ViewMut<'a, T>> for View<'a, T> {
    fn from(view: ViewMut<'a, T>) -> Self {
        view.into_view()
    }
}

impl<'a, T> From<&View<'a, T>> for View<'a, T> {
    fn from(view: &Self) -> Self {
        view.clone()
    }
}
