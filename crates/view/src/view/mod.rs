//! Borrowed tensors.
//!
//! Both views keep one invariant: `base` plus any position of `layout` is a valid element that is
//! borrowed for `'a`. The memory between those elements is not theirs, so they hold no slice.
#![allow(unsafe_code)]

mod common;
pub(crate) mod dynamic;
mod mutable;
mod shared;

use std::marker::PhantomData;

use bandwise_storage::{Element, ElementType};

use crate::error::require;
use crate::layout::Reach;
use crate::{Error, Layout};

/// A shared borrow of a tensor's elements, with any strides.
pub struct View<'a, T> {
    base: *const T,
    layout: Layout,
    borrow: PhantomData<&'a T>,
}

/// A unique borrow of a tensor's elements, with any strides that give each index its own element.
pub struct ViewMut<'a, T> {
    base: *mut T,
    layout: Layout,
    borrow: PhantomData<&'a mut T>,
}

// SAFETY: a `View` is a set of `&T`.
unsafe impl<T: Sync> Send for View<'_, T> {}
// SAFETY: a `View` is a set of `&T`.
unsafe impl<T: Sync> Sync for View<'_, T> {}
// SAFETY: a `ViewMut` is a set of `&mut T`.
unsafe impl<T: Send> Send for ViewMut<'_, T> {}
// SAFETY: a `ViewMut` is a set of `&mut T`.
unsafe impl<T: Sync> Sync for ViewMut<'_, T> {}

#[inline]
#[track_caller]
fn position_or_panic(layout: &Layout, index: &[usize]) -> usize {
    match layout.position(index) {
        Some(position) => position,
        None => panic!("index {index:?} is outside shape {:?}", layout.shape()),
    }
}

/// The row-major layout of `shape`, which must have exactly `len` elements.
fn row_major_over(len: usize, shape: &[usize]) -> Result<Layout, Error> {
    let layout = Layout::row_major(shape)?;
    let needed = layout.len();
    require!(
        needed == len,
        "view",
        "shape {shape:?} has {needed} elements, but the data has {len}"
    );
    Ok(layout)
}

/// The layout with these strides whose lowest element is at position 0. Where a stride is
/// negative, the element whose indices are all zero lies above that.
fn layout_from_lowest(shape: &[usize], strides: &[isize]) -> Result<Layout, Error> {
    let offset = if shape.contains(&0) { 0 } else { Reach::of(shape, strides).below };
    Layout::new(shape, strides, offset)
}

/// Whether the memory of every `T` also holds a valid `U`.
fn is_readable_as<T: Element, U: Element>() -> bool {
    let fits = size_of::<T>() == size_of::<U>() && align_of::<T>() >= align_of::<U>();
    T::TYPE == U::TYPE || (fits && U::TYPE != ElementType::Bool)
}
