//! Views whose element type is a value, for code that passes operands on without reading them.
//!
//! Each wraps a view of `()` whose base was cast from the real type. Only its layout is ever
//! changed, so casting the base back restores the invariant of a typed view.

use std::marker::PhantomData;
use std::ops::Range;
use std::{ptr, slice};

use bandwise_storage::{Element, ElementType, with_element_type};

use super::{View, ViewMut};
use crate::error::{invalid, require};
use crate::{Error, Layout, Slice, elements_in, with_bits};

/// A [`View`] of any element type. `From` makes one, and [`typed`](Self::typed) turns it back.
///
/// ```
/// use bandwise_view::{DynView, ElementType, View};
///
/// let view = DynView::from(View::from_slice(&[1u8, 2, 3, 4], &[2, 2])?);
/// assert_eq!(view.element_type(), ElementType::U8);
/// assert_eq!(view.select(1, 0)?.typed::<u8>()?.to_vec(), [1, 3]);
/// # Ok::<(), bandwise_view::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct DynView<'a> {
    element_type: ElementType,
    untyped: View<'a, ()>,
}

/// A [`ViewMut`] of any element type. `From` makes one, and [`typed`](Self::typed) turns it back.
#[derive(Debug)]
pub struct DynViewMut<'a> {
    element_type: ElementType,
    untyped: ViewMut<'a, ()>,
}

/// Writes the methods that both dynamic views have, given one of them and its typed view.
macro_rules! common_methods {
    ($dynamic:ident, $view:ident) => {
        impl<'a, T: Element> From<$view<'a, T>> for $dynamic<'a> {
            #[inline]
            fn from(view: $view<'a, T>) -> Self {
                let $view { base, layout, .. } = view;
                let untyped = $view { base: base.cast(), layout, borrow: PhantomData };
                Self { element_type: T::TYPE, untyped }
            }
        }

        impl<'a> $dynamic<'a> {
            /// Views the memory in which `base` is position 0 of `layout`.
            ///
            /// # Safety
            /// Every position of the layout must hold a valid element of this type, in one
            /// allocation that nothing else writes during `'a`. For a mutable view, nothing else
            /// may read the elements either, and no two indices may share a position.
            #[inline]
            pub unsafe fn from_raw(
                element_type: ElementType,
                base: *mut u8,
                layout: Layout,
            ) -> Self {
                let untyped = $view { base: base.cast::<()>(), layout, borrow: PhantomData };
                Self { element_type, untyped }
            }

            /// The address of the element whose indices are all zero. Only a mutable view's may be
            /// written through.
            #[inline]
            pub fn first(&self) -> *mut u8 {
                let offset_bytes = self.untyped.layout.offset * self.element_type.size();
                (self.untyped.base as *mut u8).wrapping_add(offset_bytes)
            }

            /// The type of the elements.
            #[inline]
            pub fn element_type(&self) -> ElementType {
                self.element_type
            }

            /// Where the elements lie, counted from the start of the memory first viewed.
            #[inline]
            pub fn layout(&self) -> &Layout {
                &self.untyped.layout
            }

            /// The length of each axis.
            #[inline]
            pub fn shape(&self) -> &[usize] {
                self.untyped.shape()
            }

            /// The typed view of the same elements.
            ///
            /// # Errors
            /// If the elements are not of type `T`.
            #[inline]
            pub fn typed<T: Element>(self) -> Result<$view<'a, T>, Error> {
                if self.element_type != T::TYPE {
                    return Err(wrong_type(self.element_type, T::TYPE));
                }
                let $view { base, layout, .. } = self.untyped;
                Ok($view { base: base.cast(), layout, borrow: PhantomData })
            }

            /// Views the same bits as unsigned integers, so that code which only moves elements is
            /// compiled once for each size. A `bool` stays a `bool`. [`with_bits!`] names the type.
            pub fn bits(self) -> Self {
                let element_type = with_bits!(self.element_type, Bits => Bits::TYPE);
                Self { element_type, ..self }
            }

            /// Keeps a range of one axis.
            ///
            /// # Errors
            /// As for [`Layout::narrow`].
            pub fn narrow(self, axis: usize, range: Range<usize>) -> Result<Self, Error> {
                Ok(Self { untyped: self.untyped.narrow(axis, range)?, ..self })
            }

            /// Keeps one index of an axis, and drops the axis.
            ///
            /// # Errors
            /// As for [`Layout::select`].
            pub fn select(self, axis: usize, index: usize) -> Result<Self, Error> {
                Ok(Self { untyped: self.untyped.select(axis, index)?, ..self })
            }

            /// Slices one axis as NumPy does.
            ///
            /// # Errors
            /// As for [`Layout::slice`].
            pub fn slice(self, axis: usize, slice: Slice) -> Result<Self, Error> {
                Ok(Self { untyped: self.untyped.slice(axis, slice)?, ..self })
            }

            /// Reverses one axis.
            ///
            /// # Errors
            /// As for [`Layout::flip`].
            pub fn flip(self, axis: usize) -> Result<Self, Error> {
                Ok(Self { untyped: self.untyped.flip(axis)?, ..self })
            }

            /// Reorders the axes: new axis `i` is old axis `axes[i]`.
            ///
            /// # Errors
            /// As for [`Layout::permute`].
            pub fn permute(self, axes: &[usize]) -> Result<Self, Error> {
                Ok(Self { untyped: self.untyped.permute(axes)?, ..self })
            }

            /// Adds an axis of length 1.
            ///
            /// # Errors
            /// As for [`Layout::insert_axis`].
            pub fn insert_axis(self, axis: usize) -> Result<Self, Error> {
                Ok(Self { untyped: self.untyped.insert_axis(axis)?, ..self })
            }

            /// Gives the same elements, in row-major order, another shape.
            ///
            /// # Errors
            /// As for [`Layout::reshape`].
            pub fn reshape(self, shape: &[usize]) -> Result<Self, Error> {
                Ok(Self { untyped: self.untyped.reshape(shape)?, ..self })
            }

            /// Keeps one index of an axis, and reshapes the other axes to `shape`.
            ///
            /// # Errors
            /// As for [`Layout::select`] and [`Layout::reshape`].
            pub fn part(
                mut self,
                axis: usize,
                index: usize,
                shape: &[usize],
            ) -> Result<Self, Error> {
                self.untyped.layout = self.untyped.layout.select(axis, index)?.reshape(shape)?;
                Ok(self)
            }

            /// Keeps `range_of(axis, len)` of each axis, clipped to the axis.
            #[inline]
            pub fn crop(mut self, range_of: impl FnMut(usize, usize) -> Range<usize>) -> Self {
                self.untyped.layout.crop(range_of);
                self
            }

            /// The address at which a slice of all the elements starts, if they are row-major and
            /// of the `wanted` type. It is aligned and not null, even if the view is empty.
            fn slice_start(&self, wanted: ElementType) -> Result<*mut u8, Error> {
                if self.element_type != wanted {
                    return Err(wrong_type(self.element_type, wanted));
                }
                require!(self.layout().is_row_major(), "view", "an operand is not row-major");
                if self.untyped.is_empty() {
                    // An element's size is a multiple of its alignment.
                    return Ok(ptr::without_provenance_mut(wanted.size()));
                }
                Ok(self.first())
            }
        }
    };
}

common_methods!(DynView, View);
common_methods!(DynViewMut, ViewMut);

impl<'a> DynView<'a> {
    /// Views `bytes` as elements. The result is `None` unless the bytes are aligned for the type,
    /// are valid elements of it, and cover the layout.
    pub fn from_bytes(element_type: ElementType, bytes: &'a [u8], layout: Layout) -> Option<Self> {
        if !can_view(bytes, element_type, &layout) {
            return None;
        }
        let untyped = View { base: bytes.as_ptr().cast(), layout, borrow: PhantomData };
        Some(Self { element_type, untyped })
    }

    /// The elements as a slice.
    ///
    /// # Errors
    /// If they are not of type `T`, or the view is not row-major.
    pub fn elements<T: Element>(&self) -> Result<&'a [T], Error> {
        let start = self.slice_start(T::TYPE)?;
        // SAFETY: these are the view's own elements, of the checked type.
        Ok(unsafe { slice::from_raw_parts(start.cast(), self.untyped.len()) })
    }

    /// The bytes of the elements, if the view is row-major.
    pub fn bytes(&self) -> Option<&'a [u8]> {
        // `slice_start` checks this too, but would format an error that nobody reads.
        if !self.layout().is_row_major() {
            return None;
        }
        let start = self.slice_start(self.element_type).ok()?;
        let size = self.untyped.len() * self.element_type.size();
        // SAFETY: these are the view's own elements, which have no padding.
        Some(unsafe { slice::from_raw_parts(start, size) })
    }
}

impl<'a> DynViewMut<'a> {
    /// Views `bytes` as elements. The result is `None` unless the bytes are aligned for the type,
    /// are valid elements of it, and cover a layout that does not overlap itself.
    pub fn from_bytes(
        element_type: ElementType,
        bytes: &'a mut [u8],
        layout: Layout,
    ) -> Option<Self> {
        if !can_view(bytes, element_type, &layout) || layout.may_overlap() {
            return None;
        }
        let untyped = ViewMut { base: bytes.as_mut_ptr().cast(), layout, borrow: PhantomData };
        Some(Self { element_type, untyped })
    }

    /// A dense view at the start of `scratch`, with its axes in `order` from slowest to fastest.
    /// The elements' values are unspecified.
    ///
    /// # Errors
    /// As for [`Layout::dense`], or if `scratch` is too short or not aligned for the type.
    pub fn dense(
        element_type: ElementType,
        scratch: &'a mut [u8],
        shape: &[usize],
        order: &[usize],
    ) -> Result<Self, Error> {
        let layout = Layout::dense(shape, order)?;
        let needed_bytes = layout.len().saturating_mul(element_type.size());
        let used_bytes = needed_bytes.min(scratch.len());
        let base = with_element_type!(element_type, T => {
            let elements = elements_in::<T>(&mut scratch[..used_bytes]);
            layout.check_within(elements.len())?;
            elements.as_mut_ptr().cast()
        });
        Ok(Self { element_type, untyped: ViewMut { base, layout, borrow: PhantomData } })
    }

    /// The elements as a slice, for writing during all of `'a`.
    ///
    /// # Errors
    /// If they are not of type `T`, or the view is not row-major.
    pub fn into_elements<T: Element>(self) -> Result<&'a mut [T], Error> {
        let start = self.slice_start(T::TYPE)?;
        // SAFETY: these are the view's own elements, of the checked type.
        Ok(unsafe { slice::from_raw_parts_mut(start.cast(), self.untyped.len()) })
    }

    /// Borrows the elements for reading.
    #[inline]
    pub fn view(&self) -> DynView<'_> {
        DynView { element_type: self.element_type, untyped: self.untyped.view() }
    }

    /// Turns this view into a read-only one for all of `'a`.
    #[inline]
    pub fn into_view(self) -> DynView<'a> {
        DynView { element_type: self.element_type, untyped: self.untyped.into_view() }
    }

    /// Borrows the elements for writing, so that a transform need not consume this view.
    #[inline]
    pub fn reborrow(&mut self) -> DynViewMut<'_> {
        DynViewMut { element_type: self.element_type, untyped: self.untyped.reborrow() }
    }

    /// Cuts any axis into `..mid` and `mid..`. The halves share no element.
    ///
    /// # Errors
    /// If there is no such axis, or `mid` is past its end.
    pub fn split_at(self, axis: usize, mid: usize) -> Result<(Self, Self), Error> {
        let Self { element_type, untyped } = self;
        let (head, tail) = untyped.split_at(axis, mid)?;
        Ok((Self { element_type, untyped: head }, Self { element_type, untyped: tail }))
    }

    /// A writable view of a range of each axis, for one of several threads that share this view.
    ///
    /// # Panics
    /// If `region` has fewer ranges than the view has axes.
    ///
    /// # Safety
    /// Nothing else may use an element of the region while the result lives.
    #[inline]
    pub unsafe fn shared_region(&self, region: &[Range<usize>]) -> DynViewMut<'_> {
        let untyped = ViewMut { layout: self.untyped.layout.clone(), ..self.untyped };
        let whole = DynViewMut { element_type: self.element_type, untyped };
        whole.crop(|axis, _| region[axis].clone())
    }
}

/// Whether `bytes` are aligned, valid elements of this type, and enough of them for the layout.
fn can_view(bytes: &[u8], element_type: ElementType, layout: &Layout) -> bool {
    let size = element_type.size();
    let is_aligned = bytes.as_ptr().addr().is_multiple_of(size);
    if !is_aligned || layout.span().end > bytes.len() / size {
        return false;
    }
    element_type != ElementType::Bool || bytes.iter().all(|&byte| byte <= 1)
}

#[cold]
fn wrong_type(found: ElementType, wanted: ElementType) -> Error {
    invalid("view", format_args!("it holds {found}, not {wanted}"))
}
