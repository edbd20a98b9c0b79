//! Views whose element type is a value, for code that schedules kernels without being one.
//!
//! Each wraps a view of `()` whose base was cast from the real type. Only its layout is ever
//! changed, so casting the base back restores the invariant of a typed view.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use bandwise_storage::{Element, ElementType, with_element_type};

use super::{View, ViewMut};
use crate::error::{invalid, require};
use crate::{Error, Layout, Slice};

/// A [`View`] of any element type. `From` makes one.
#[derive(Clone, Debug)]
pub struct DynView<'a>(ElementType, View<'a, ()>);

/// A [`ViewMut`] of any element type. `From` makes one.
#[derive(Debug)]
pub struct DynViewMut<'a>(ElementType, ViewMut<'a, ()>);

macro_rules! transforms {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        pub fn $name(self, $($argument: $type),*) -> Result<Self, Error> {
            Ok(Self(self.0, self.1.$name($($argument),*)?))
        }
    )*};
}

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
                if found != T::TYPE {
                    return Err(wrong_type(found, T::TYPE));
                }
                Ok($view { base: base.cast(), layout, borrow: PhantomData })
            }

            /// The same bits as unsigned integers, so that code which only moves elements needs one
            /// copy for each size. A `bool` stays one.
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

            transforms! {
                narrow(axis: usize, range: Range<usize>);
                select(axis: usize, index: usize);
                slice(axis: usize, slice: Slice);
                flip(axis: usize);
                permute(axes: &[usize]);
                insert_axis(axis: usize);
                reshape(shape: &[usize]);
            }

            /// The start and the number of the elements, if they are row-major and of this type.
            fn run(&self, of: ElementType) -> Result<(*mut u8, usize), Error> {
                if self.0 != of {
                    return Err(wrong_type(self.0, of));
                }
                require!(self.layout().is_row_major(), "view", "an operand is not row-major");
                // Any multiple of the size is aligned.
                let nowhere = std::ptr::without_provenance_mut(of.size());
                Ok((if self.1.is_empty() { nowhere } else { self.first() }, self.1.len()))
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

#[cold]
fn wrong_type(found: ElementType, wanted: ElementType) -> Error {
    invalid("view", format_args!("it holds {found}, not {wanted}"))
}

#[doc(hidden)]
impl<'a> DynView<'a> {
    /// Views bytes, if they are aligned, valid elements that hold the layout.
    pub fn from_bytes(of: ElementType, bytes: &'a [u8], layout: Layout) -> Option<Self> {
        let view = View { base: bytes.as_ptr().cast(), layout, borrow: PhantomData };
        holds(bytes, of, &view.layout).then_some(Self(of, view))
    }

    /// The elements of a row-major view.
    pub fn elements<T: Element>(&self) -> Result<&'a [T], Error> {
        let (start, len) = self.run(T::TYPE)?;
        // SAFETY: these are the view's own elements, of the checked type.
        Ok(unsafe { slice::from_raw_parts(start.cast(), len) })
    }

    /// Their bytes.
    pub fn bytes(&self) -> Option<&'a [u8]> {
        let (start, len) = self.layout().is_row_major().then(|| self.run(self.0).ok())??;
        // SAFETY: these are the view's own elements, which have no padding.
        Some(unsafe { slice::from_raw_parts(start, len * self.0.size()) })
    }
}

fn holds(bytes: &[u8], of: ElementType, layout: &Layout) -> bool {
    bytes.as_ptr().addr().is_multiple_of(of.size())
        && layout.span().end <= bytes.len() / of.size()
        && (of != ElementType::Bool || bytes.iter().all(|&byte| byte <= 1))
}

#[doc(hidden)]
impl<'a> DynViewMut<'a> {
    /// As [`DynView::from_bytes`], for a layout that does not overlap itself.
    pub fn from_bytes(of: ElementType, bytes: &'a mut [u8], layout: Layout) -> Option<Self> {
        let is_valid = holds(bytes, of, &layout) && !layout.may_overlap();
        let view = ViewMut { base: bytes.as_mut_ptr().cast(), layout, borrow: PhantomData };
        is_valid.then_some(Self(of, view))
    }

    /// The elements of a row-major view.
    pub fn into_elements<T: Element>(self) -> Result<&'a mut [T], Error> {
        let (start, len) = self.run(T::TYPE)?;
        // SAFETY: these are the view's own elements, of the checked type.
        Ok(unsafe { slice::from_raw_parts_mut(start.cast(), len) })
    }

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
