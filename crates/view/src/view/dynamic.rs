//! Views whose element type is a value, for code that schedules kernels without being one.
//!
//! Each wraps a view of `()` whose base was cast from the real type. Only its layout is ever
//! changed, so casting the base back restores the invariant of a typed view.

use std::marker::PhantomData;
use std::ops::Range;

use bandwise_storage::{Element, ElementType, with_element_type};

use super::{View, ViewMut};
use crate::error::require;
use crate::{Error, Layout};

/// A [`View`] of any element type. `From` makes one.
#[derive(Clone, Debug)]
pub struct DynView<'a>(ElementType, View<'a, ()>);

/// A [`ViewMut`] of any element type. `From` makes one.
#[derive(Debug)]
pub struct DynViewMut<'a>(ElementType, ViewMut<'a, ()>);

macro_rules! common_methods {
    ($dynamic:ident, $view:ident) => {
        impl<'a, T: Element> From<$view<'a, T>> for $dynamic<'a> {
            #[inline]
            fn from($view { base, layout, .. }: $view<'a, T>) -> Self {
                Self(T::TYPE, $view { base: base.cast(), layout, borrow: PhantomData })
            }
        }

        #[doc(hidden)]
        impl<'a> $dynamic<'a> {
            /// # Safety
            /// As for a typed view, with `base` at position 0 of the layout.
            #[inline]
            pub unsafe fn from_raw(of: ElementType, base: *mut u8, layout: Layout) -> Self {
                Self(of, $view { base: base.cast::<()>() as _, layout, borrow: PhantomData })
            }

            /// The address of the element whose indices are all zero.
            #[inline]
            pub fn first(&self) -> *mut u8 {
                (self.1.base as *mut u8).wrapping_add(self.1.layout.offset * self.0.size())
            }

            #[inline]
            pub fn element_type(&self) -> ElementType {
                self.0
            }

            #[inline]
            pub fn layout(&self) -> &Layout {
                &self.1.layout
            }

            #[inline]
            pub fn shape(&self) -> &[usize] {
                self.1.shape()
            }

            #[inline]
            pub fn typed<T: Element>(self) -> Result<$view<'a, T>, Error> {
                let Self(found, $view { base, layout, .. }) = self;
                require!(found == T::TYPE, "view", "it holds {found}, not {}", T::TYPE);
                Ok($view { base: base.cast(), layout, borrow: PhantomData })
            }

            /// The same bits as unsigned integers, so that code which only moves elements needs one
            /// copy for each size. A `bool` stays one.
            #[inline]
            pub fn bits(self) -> Self {
                let unsigned = match self.0.size() {
                    _ if self.0 == ElementType::Bool => self.0,
                    1 => ElementType::U8,
                    2 => ElementType::U16,
                    4 => ElementType::U32,
                    _ => ElementType::U64,
                };
                Self(unsigned, self.1)
            }

            /// One index of an axis, with its other axes given another shape.
            pub fn part(
                mut self,
                axis: usize,
                index: usize,
                shape: &[usize],
            ) -> Result<Self, Error> {
                self.1.layout = self.1.layout.select(axis, index)?.reshape(shape)?;
                Ok(self)
            }

            /// Keeps a range of each axis, which `range` gives for the axis and its length.
            /// Ranges are clipped.
            #[inline]
            pub fn crop(mut self, range: impl FnMut(usize, usize) -> Range<usize>) -> Self {
                self.1.layout.crop(range);
                self
            }
        }
    };
}

common_methods!(DynView, View);
common_methods!(DynViewMut, ViewMut);

#[doc(hidden)]
impl<'a> DynViewMut<'a> {
    /// A dense view at the start of `room`, with its axes in `order` from slowest to fastest.
    pub fn dense(
        of: ElementType,
        room: &'a mut [u8],
        shape: &[usize],
        order: &[usize],
    ) -> Result<Self, Error> {
        let layout = Layout::dense(shape, order)?;
        let bytes = room.len().min(layout.len().saturating_mul(of.size()));
        let (base, len) = with_element_type!(of, T => {
            let elements = elements_in::<T>(&mut room[..bytes]);
            (elements.as_mut_ptr().cast(), elements.len())
        });
        layout.check_within(len)?;
        Ok(Self(of, ViewMut { base, layout, borrow: PhantomData }))
    }

    #[inline]
    pub fn view(&self) -> DynView<'_> {
        DynView(self.0, self.1.view())
    }

    pub fn split_at(self, axis: usize, index: usize) -> Result<(Self, Self), Error> {
        let (earlier, later) = self.1.split_at(axis, index)?;
        Ok((Self(self.0, earlier), Self(self.0, later)))
    }

    #[inline]
    pub fn into_view(self) -> DynView<'a> {
        DynView(self.0, self.1.into_view())
    }

    #[inline]
    pub fn reborrow(&mut self) -> DynViewMut<'_> {
        DynViewMut(self.0, self.1.reborrow())
    }

    /// A region, for one of several threads that share this view.
    ///
    /// # Safety
    /// Nothing else may use an element of the region while the result lives.
    #[inline]
    pub unsafe fn shared_region(&self, region: &[Range<usize>]) -> DynViewMut<'_> {
        let whole = ViewMut { layout: self.1.layout.clone(), ..self.1 };
        DynViewMut(self.0, whole).crop(|axis, _| region[axis].clone())
    }
}

/// As many elements as fit in some bytes, from the first aligned address. A `bool` starts as false.
#[doc(hidden)]
#[inline]
pub fn elements_in<T: Element>(bytes: &mut [u8]) -> &mut [T] {
    if T::TYPE == ElementType::Bool {
        bytes.fill(0);
    }
    // SAFETY: an element has no padding, and any bits are one unless it is a `bool`, as zeros are.
    unsafe { bytes.align_to_mut() }.1
}

/// Evaluates `$body` with `$name` bound to the type that `bits` gives for an element type.
#[doc(hidden)]
#[macro_export]
macro_rules! with_bits {
    ($element:expr, $name:ident => $body:expr) => {
        match ($element == bandwise_storage::ElementType::Bool, $element.size()) {
            (true, _) => {
                type $name = bool;
                $body
            }
            (_, 1) => {
                type $name = u8;
                $body
            }
            (_, 2) => {
                type $name = u16;
                $body
            }
            (_, 4) => {
                type $name = u32;
                $body
            }
            _ => {
                type $name = u64;
                $body
            }
        }
    };
}
