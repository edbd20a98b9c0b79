//! The methods that [`View`] and [`ViewMut`] have in common, most of which forward to the layout.

use std::fmt;
use std::ops::{Index, Range};

use super::{View, ViewMut, position_or_panic};
use crate::{Error, Layout, Slice};

/// Writes the common methods for one of the two view types.
macro_rules! common_methods {
    ($view:ident) => {
        impl<T> $view<'_, T> {
            /// Where the elements lie, counted from the start of the memory first viewed.
            #[inline]
            pub fn layout(&self) -> &Layout {
                &self.layout
            }

            /// The length of each axis.
            #[inline]
            pub fn shape(&self) -> &[usize] {
                self.layout.shape()
            }

            /// The step in elements along each axis. On an axis of length 1 it means nothing.
            #[inline]
            pub fn strides(&self) -> &[isize] {
                self.layout.strides()
            }

            /// The number of axes.
            #[inline]
            pub fn rank(&self) -> usize {
                self.layout.rank()
            }

            /// The number of elements.
            #[inline]
            pub fn len(&self) -> usize {
                self.layout.len()
            }

            /// Whether some axis has length zero.
            #[inline]
            pub fn is_empty(&self) -> bool {
                self.layout.is_empty()
            }

            /// The address of the element whose indices are all zero. An empty view's address
            /// must not be read.
            #[inline]
            pub fn as_ptr(&self) -> *const T {
                self.base.wrapping_add(self.layout.offset)
            }

            /// Keeps a range of one axis.
            ///
            /// # Errors
            /// As for [`Layout::narrow`].
            #[inline]
            pub fn narrow(self, axis: usize, range: Range<usize>) -> Result<Self, Error> {
                Ok(Self { layout: self.layout.narrow(axis, range)?, ..self })
            }

            /// Keeps one index of an axis, and drops the axis.
            ///
            /// # Errors
            /// As for [`Layout::select`].
            #[inline]
            pub fn select(self, axis: usize, index: usize) -> Result<Self, Error> {
                Ok(Self { layout: self.layout.select(axis, index)?, ..self })
            }

            /// Slices one axis as NumPy does.
            ///
            /// # Errors
            /// As for [`Layout::slice`].
            #[inline]
            pub fn slice(self, axis: usize, slice: impl Into<Slice>) -> Result<Self, Error> {
                Ok(Self { layout: self.layout.slice(axis, slice)?, ..self })
            }

            /// Reverses one axis.
            ///
            /// # Errors
            /// As for [`Layout::flip`].
            #[inline]
            pub fn flip(self, axis: usize) -> Result<Self, Error> {
                Ok(Self { layout: self.layout.flip(axis)?, ..self })
            }

            /// Reorders the axes: new axis `i` is old axis `axes[i]`.
            ///
            /// # Errors
            /// As for [`Layout::permute`].
            #[inline]
            pub fn permute(self, axes: &[usize]) -> Result<Self, Error> {
                Ok(Self { layout: self.layout.permute(axes)?, ..self })
            }

            /// Exchanges two axes.
            ///
            /// # Errors
            /// As for [`Layout::transpose`].
            #[inline]
            pub fn transpose(self, first: usize, second: usize) -> Result<Self, Error> {
                Ok(Self { layout: self.layout.transpose(first, second)?, ..self })
            }

            /// Adds an axis of length 1.
            ///
            /// # Errors
            /// As for [`Layout::insert_axis`].
            #[inline]
            pub fn insert_axis(self, axis: usize) -> Result<Self, Error> {
                Ok(Self { layout: self.layout.insert_axis(axis)?, ..self })
            }

            /// Drops an axis of length 1.
            ///
            /// # Errors
            /// As for [`Layout::remove_axis`].
            #[inline]
            pub fn remove_axis(self, axis: usize) -> Result<Self, Error> {
                Ok(Self { layout: self.layout.remove_axis(axis)?, ..self })
            }

            /// Gives the same elements, in row-major order, another shape.
            ///
            /// # Errors
            /// As for [`Layout::reshape`].
            #[inline]
            pub fn reshape(self, shape: &[usize]) -> Result<Self, Error> {
                Ok(Self { layout: self.layout.reshape(shape)?, ..self })
            }
        }

        /// Panics if the index is not one of the shape's.
        impl<T, const N: usize> Index<[usize; N]> for $view<'_, T> {
            type Output = T;

            #[inline]
            #[track_caller]
            fn index(&self, index: [usize; N]) -> &T {
                let position = position_or_panic(&self.layout, &index);
                // SAFETY: the position is one of the layout's.
                unsafe { &*self.base.add(position) }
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
