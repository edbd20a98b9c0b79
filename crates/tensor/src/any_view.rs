//! Views whose element type is known only at run time.

use bandwise_storage::{Element, ElementType, bf16, f16};
use bandwise_view::{Layout, View, ViewMut};

use crate::any::{any_enum, each, variant, wrong_type};
use crate::{AnyTensor, Error, Tensor};

any_enum!(#[derive(Debug, Clone, PartialEq)] Typed of View<'a>);
any_enum!(#[derive(Debug)] TypedMut of ViewMut<'a>);

/// A [`View`] of any element type.
#[derive(Debug, Clone, PartialEq)]
pub struct AnyView<'a>(ElementType, Typed<'a>);

/// A [`ViewMut`] of any element type.
#[derive(Debug)]
pub struct AnyViewMut<'a>(ElementType, TypedMut<'a>);

macro_rules! common_methods {
    ($any:ident, $variants:ident, $view:ident) => {
        impl<'a> $any<'a> {
            /// The type of the elements.
            pub fn element_type(&self) -> ElementType {
                self.0
            }

            /// Where the elements lie.
            pub fn layout(&self) -> &Layout {
                each!($variants, &self.1, view => view.layout())
            }

            /// The length of each axis.
            pub fn shape(&self) -> &[usize] {
                self.layout().shape()
            }

            /// The view with its type.
            ///
            /// # Errors
            /// If it holds another type.
            pub fn typed<T: Element>(self) -> Result<$view<'a, T>, Error> {
                let found = self.0;
                let view = each!($variants, self.1, view => view.reinterpret());
                view.filter(|_| found == T::TYPE).ok_or_else(|| wrong_type::<T>(found))
            }
        }

        impl<'a, T: Element> From<$view<'a, T>> for $any<'a> {
            fn from(view: $view<'a, T>) -> Self {
                Self(T::TYPE, variant!($variants, T::TYPE, view.reinterpret()))
            }
        }

        impl<'a, T: Element> TryFrom<$any<'a>> for $view<'a, T> {
            type Error = Error;

            fn try_from(any: $any<'a>) -> Result<Self, Error> {
                any.typed()
            }
        }
    };
}

common_methods!(AnyView, Typed, View);
common_methods!(AnyViewMut, TypedMut, ViewMut);

impl<'a> AnyView<'a> {
    /// The bytes of a row-major view, in the machine's byte order.
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        each!(Typed, &self.1, view => view.as_slice().map(bytemuck::cast_slice))
    }
}

impl AnyViewMut<'_> {
    /// Lends the elements for reading.
    pub fn view(&self) -> AnyView<'_> {
        each!(TypedMut, &self.1, view => view.view().into())
    }

    /// Lends the elements for writing.
    pub fn reborrow(&mut self) -> AnyViewMut<'_> {
        each!(TypedMut, &mut self.1, view => view.reborrow().into())
    }
}

impl<'a, T: Element> From<&'a Tensor<T>> for AnyView<'a> {
    fn from(tensor: &'a Tensor<T>) -> Self {
        tensor.view().into()
    }
}

impl<'a> From<&'a AnyTensor> for AnyView<'a> {
    fn from(tensor: &'a AnyTensor) -> Self {
        tensor.view()
    }
}
