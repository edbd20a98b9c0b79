//! Borrowed tensors.
//!
//! Both views keep one invariant: `base` plus any position of `layout` is a valid element that is
//! borrowed for `'a`. The memory between those elements is not theirs, so they hold no slice.
#![allow(unsafe_code)]

pub(crate) mod dynamic;

use std::marker::PhantomData;
use std::ops::{Index, IndexMut, Range};
use std::{fmt, slice};

use bandwise_storage::{Element, ElementType};

use crate::error::require;
use crate::layout::reach;
use crate::{Error, Iter, Layout, Slice, runs};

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
// SAFETY: as above.
unsafe impl<T: Sync> Sync for View<'_, T> {}
// SAFETY: a `ViewMut` is a set of `&mut T`.
unsafe impl<T: Send> Send for ViewMut<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for ViewMut<'_, T> {}

/// Methods that apply the [`Layout`] method of the same name.
macro_rules! transforms {
    ($($(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),*);)*) => {$(
        $(#[$doc])*
        ///
        /// # Errors
        #[doc = concat!("As for [`Layout::", stringify!($name), "`].")]
        #[inline]
        pub fn $name(self, $($argument: $type),*) -> Result<Self, Error> {
            Ok(Self { layout: self.layout.$name($($argument),*)?, ..self })
        }
    )*};
}

/// Methods that return what the [`Layout`] method of the same name does.
macro_rules! properties {
    ($($(#[$doc:meta])* $name:ident -> $type:ty;)*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $name(&self) -> $type {
            self.layout.$name()
        }
    )*};
}

macro_rules! common_methods {
    ($view:ident) => {
        impl<T> $view<'_, T> {
            /// Where the elements lie, counted from the start of the memory first viewed.
            #[inline]
            pub fn layout(&self) -> &Layout {
                &self.layout
            }

            properties! {
                /// The length of each axis.
                shape -> &[usize];
                /// The step in elements along each axis. On an axis of length 1 it means nothing.
                strides -> &[isize];
                /// The number of axes.
                rank -> usize;
                /// The number of elements.
                len -> usize;
                /// Whether some axis has length zero.
                is_empty -> bool;
            }

            /// The address of the element whose indices are all zero. An empty view's is
            /// not to be read.
            #[inline]
            pub fn as_ptr(&self) -> *const T {
                self.base.wrapping_add(self.layout.offset)
            }

            transforms! {
                /// Keeps a range of one axis.
                narrow(axis: usize, range: Range<usize>);
                /// Keeps one index of an axis, and drops the axis.
                select(axis: usize, index: usize);
                /// Slices one axis as NumPy does.
                slice(axis: usize, slice: impl Into<Slice>);
                /// Reverses one axis.
                flip(axis: usize);
                /// Reorders the axes: new axis `i` is old axis `axes[i]`.
                permute(axes: &[usize]);
                /// Exchanges two axes.
                transpose(first: usize, second: usize);
                /// Adds an axis of length 1.
                insert_axis(axis: usize);
                /// Drops an axis of length 1.
                remove_axis(axis: usize);
                /// Gives the same elements, in row-major order, another shape.
                reshape(shape: &[usize]);
            }
        }

        /// Panics if the index is not one of the shape's.
        impl<T, const N: usize> Index<[usize; N]> for $view<'_, T> {
            type Output = T;

            #[inline]
            #[track_caller]
            fn index(&self, index: [usize; N]) -> &T {
                // SAFETY: the position is one of the layout's.
                unsafe { &*self.base.add(position_or_panic(&self.layout, &index)) }
            }
        }

        impl<T> fmt::Debug for $view<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($view))
                    .field("shape", &self.shape())
                    .field("strides", &self.strides())
                    .finish_non_exhaustive()
            }
        }
    };
}

common_methods!(View);
common_methods!(ViewMut);

#[inline]
#[track_caller]
fn position_or_panic(layout: &Layout, index: &[usize]) -> usize {
    match layout.position(index) {
        Some(position) => position,
        None => panic!("index {index:?} is outside shape {:?}", layout.shape()),
    }
}

fn filling(len: usize, shape: &[usize]) -> Result<Layout, Error> {
    let layout = Layout::row_major(shape)?;
    let needed = layout.len();
    require!(
        needed == len,
        "view",
        "shape {shape:?} has {needed} elements, but the data has {len}"
    );
    Ok(layout)
}

/// The layout of strides that are counted from the first element rather than the lowest.
fn around_first(shape: &[usize], strides: &[isize]) -> Result<Layout, Error> {
    Layout::new(shape, strides, if shape.contains(&0) { 0 } else { reach(shape, strides).0 })
}

fn check_unique(layout: &Layout) -> Result<(), Error> {
    require!(
        !layout.may_overlap(),
        "view",
        "shape {:?} with strides {:?} overlaps itself, so it cannot be written",
        layout.shape(),
        layout.strides()
    );
    Ok(())
}

/// Whether every `T` is a valid `U` in the same place.
fn reads_as<T: Element, U: Element>() -> bool {
    let same_place = size_of::<T>() == size_of::<U>() && align_of::<T>() >= align_of::<U>();
    T::TYPE == U::TYPE || (same_place && U::TYPE != ElementType::Bool)
}

impl<'a, T> View<'a, T> {
    /// Views `data` in row-major order.
    ///
    /// # Errors
    /// If the shape does not have exactly as many elements as `data`.
    #[inline]
    pub fn from_slice(data: &'a [T], shape: &[usize]) -> Result<Self, Error> {
        Ok(Self { base: data.as_ptr(), layout: filling(data.len(), shape)?, borrow: PhantomData })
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
        let layout = Layout { shape: Default::default(), strides: Default::default(), offset: 0 };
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
        let layout = around_first(shape, strides)?;
        Ok(Self { base: first.wrapping_sub(layout.offset), layout, borrow: PhantomData })
    }

    transforms! {
        /// Broadcasts to `shape` by NumPy's rules.
        stretch(shape: &[usize]);
    }

    /// The element at an index, if the shape has that index.
    #[inline]
    pub fn get(&self, index: &[usize]) -> Option<&'a T> {
        // SAFETY: the position is one of the layout's.
        self.layout.position(index).map(|position| unsafe { &*self.base.add(position) })
    }

    /// The elements, if they lie in memory in row-major order with no gaps.
    #[inline]
    pub fn as_slice(&self) -> Option<&'a [T]> {
        match self.len() {
            0 => Some(&[]),
            // SAFETY: a row-major layout's positions are the `len` that start at its offset.
            len if self.layout.is_row_major() => unsafe {
                Some(slice::from_raw_parts(self.as_ptr(), len))
            },
            _ => None,
        }
    }

    /// The elements in row-major order.
    pub fn iter(&self) -> Iter<'a, T> {
        Iter::new(self)
    }

    /// A copy of the elements in row-major order.
    pub fn to_vec(&self) -> Vec<T>
    where
        T: Clone,
    {
        self.as_slice().map_or_else(|| self.iter().cloned().collect(), <[T]>::to_vec)
    }
}

impl<'a, T: Element> View<'a, T> {
    /// The same bits as another type of the same size, so that code which only moves elements
    /// needs one copy for each size. It is `None` if the sizes differ, or if it would make a
    /// `bool` of anything else.
    #[inline]
    pub fn reinterpret<U: Element>(self) -> Option<View<'a, U>> {
        let view = View { base: self.base.cast(), layout: self.layout, borrow: PhantomData };
        reads_as::<T, U>().then_some(view)
    }
}

impl<'a, T> ViewMut<'a, T> {
    /// Views `data` in row-major order.
    ///
    /// # Errors
    /// If the shape does not have exactly as many elements as `data`.
    #[inline]
    pub fn from_slice(data: &'a mut [T], shape: &[usize]) -> Result<Self, Error> {
        let layout = filling(data.len(), shape)?;
        Ok(Self { base: data.as_mut_ptr(), layout, borrow: PhantomData })
    }

    /// Views `data` through a layout.
    ///
    /// # Errors
    /// If the layout reaches past the end of `data`, or [may overlap](Layout::may_overlap) itself.
    #[inline]
    pub fn from_layout(data: &'a mut [T], layout: Layout) -> Result<Self, Error> {
        layout.check_within(data.len())?;
        check_unique(&layout)?;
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
        let layout = around_first(shape, strides)?;
        check_unique(&layout)?;
        Ok(Self { base: first.wrapping_sub(layout.offset), layout, borrow: PhantomData })
    }

    /// As [`as_ptr`](Self::as_ptr), for writing.
    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.base.wrapping_add(self.layout.offset)
    }

    /// Lends the elements for reading.
    #[inline]
    pub fn view(&self) -> View<'_, T> {
        View { base: self.base, layout: self.layout.clone(), borrow: PhantomData }
    }

    /// Gives up writing, for all of `'a`.
    #[inline]
    pub fn into_view(self) -> View<'a, T> {
        View { base: self.base, layout: self.layout, borrow: PhantomData }
    }

    /// Lends the elements for writing, so that a transform need not consume this view.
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
        Ok((head, self.narrow(axis, mid..len)?))
    }

    /// The element at an index, if the shape has that index.
    #[inline]
    pub fn get(&self, index: &[usize]) -> Option<&T> {
        // SAFETY: the position is one of the layout's.
        self.layout.position(index).map(|position| unsafe { &*self.base.add(position) })
    }

    /// As [`get`](Self::get), for writing.
    #[inline]
    pub fn get_mut(&mut self, index: &[usize]) -> Option<&mut T> {
        // SAFETY: the position is one of the layout's, and `self` is borrowed uniquely.
        self.layout.position(index).map(|position| unsafe { &mut *self.base.add(position) })
    }

    /// The elements, if they lie in memory in row-major order with no gaps.
    #[inline]
    pub fn as_slice(&self) -> Option<&[T]> {
        self.view().as_slice()
    }

    /// As [`as_slice`](Self::as_slice), for writing.
    #[inline]
    pub fn as_mut_slice(&mut self) -> Option<&mut [T]> {
        self.reborrow().into_slice()
    }

    /// As [`as_mut_slice`](Self::as_mut_slice), for all of `'a`.
    #[inline]
    pub fn into_slice(mut self) -> Option<&'a mut [T]> {
        match self.len() {
            0 => Some(&mut []),
            // SAFETY: a row-major layout's positions are the `len` that start at its offset.
            len if self.layout.is_row_major() => unsafe {
                Some(slice::from_raw_parts_mut(self.as_mut_ptr(), len))
            },
            _ => None,
        }
    }

    /// Sets every element.
    pub fn fill(&mut self, value: T)
    where
        T: Copy,
    {
        for (mut run,) in runs((self.reborrow(),)).into_iter().flatten() {
            match run.as_mut_slice() {
                Some(elements) => elements.fill(value),
                None => run.for_each(|element| *element = value),
            }
        }
    }
}

impl<'a, T: Element> ViewMut<'a, T> {
    /// The same bits as another type of the same size. It is `None` if the sizes differ, or if
    /// just one of the types is `bool`.
    #[inline]
    pub fn reinterpret<U: Element>(self) -> Option<ViewMut<'a, U>> {
        let view = ViewMut { base: self.base.cast(), layout: self.layout, borrow: PhantomData };
        (reads_as::<T, U>() && reads_as::<U, T>()).then_some(view)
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

/// As for [`View`].
impl<'a, T> From<&'a mut [T]> for ViewMut<'a, T> {
    fn from(data: &'a mut [T]) -> Self {
        let len = data.len();
        Self::from_slice(data, &[len]).expect("a slice's length fits an isize")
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

/// Views are equal when their shapes and elements are, whatever their strides.
impl<T: PartialEq> PartialEq for View<'_, T> {
    fn eq(&self, other: &Self) -> bool {
        self.shape() == other.shape() && self.iter().eq(other.iter())
    }
}

impl<T: Eq> Eq for View<'_, T> {}

impl<'a, T> IntoIterator for &View<'a, T> {
    type Item = &'a T;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        self.iter()
    }
}

impl<'a, T> IntoIterator for View<'a, T> {
    type Item = &'a T;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        self.iter()
    }
}

impl<T, const N: usize> IndexMut<[usize; N]> for ViewMut<'_, T> {
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, index: [usize; N]) -> &mut T {
        // SAFETY: the position is one of the layout's, and `self` is borrowed uniquely.
        unsafe { &mut *self.base.add(position_or_panic(&self.layout, &index)) }
    }
}
