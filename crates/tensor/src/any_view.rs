//! Views whose element type is known only at run time.

use bandwise_storage::{Element, ElementType, bf16, f16};
use bandwise_view::{DynView, DynViewMut, Layout, View, ViewMut, with_bits};

use crate::any::wrong_type;
use crate::{AnyTensor, Error, Result, Tensor};

/// A [`View`] of any element type.
#[derive(Debug, Clone)]
pub struct AnyView<'a>(DynView<'a>);

/// A [`ViewMut`] of any element type.
#[derive(Debug)]
pub struct AnyViewMut<'a>(DynViewMut<'a>);

macro_rules! common_methods {
    ($any:ident, $dynamic:ident, $view:ident) => {
        impl<'a> $any<'a> {
            /// The type of the elements.
            pub fn element_type(&self) -> ElementType {
                self.0.element_type()
            }

            /// Where the elements lie.
            pub fn layout(&self) -> &Layout {
                self.0.layout()
            }

            /// The length of each axis.
            pub fn shape(&self) -> &[usize] {
                self.layout().shape()
            }

            /// The view with its type.
            ///
            /// # Errors
            /// If it holds another type.
            pub fn typed<T: Element>(self) -> Result<$view<'a, T>> {
                let found = self.element_type();
                self.0.typed().map_err(|_| wrong_type::<T>(found))
            }
        }

        impl<'a, T: Element> From<$view<'a, T>> for $any<'a> {
            fn from(view: $view<'a, T>) -> Self {
                Self(view.into())
            }
        }

        #[doc(hidden)]
        impl<'a> From<$dynamic<'a>> for $any<'a> {
            fn from(view: $dynamic<'a>) -> Self {
                Self(view)
            }
        }

        impl<'a> From<$any<'a>> for $dynamic<'a> {
            fn from(any: $any<'a>) -> Self {
                any.0
            }
        }

        impl<'a, T: Element> TryFrom<$any<'a>> for $view<'a, T> {
            type Error = Error;

            fn try_from(any: $any<'a>) -> Result<Self> {
                any.typed()
            }
        }
    };
}

common_methods!(AnyView, DynView, View);
common_methods!(AnyViewMut, DynViewMut, ViewMut);

impl<'a> AnyView<'a> {
    /// The bytes of a row-major view, in the machine's byte order.
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        self.0.bytes()
    }
}

impl PartialEq for AnyView<'_> {
    fn eq(&self, other: &Self) -> bool {
        fn equal<T: Element>(one: DynView, other: DynView) -> bool {
            one.typed::<T>() == other.typed()
        }
        let (of, one, two) = (self.element_type(), self.0.clone(), other.0.clone());
        of == other.element_type()
            && match of {
                ElementType::F32 => equal::<f32>(one, two),
                ElementType::F64 => equal::<f64>(one, two),
                ElementType::F16 => equal::<f16>(one, two),
                ElementType::BF16 => equal::<bf16>(one, two),
                _ => with_bits!(of, T => equal::<T>(one.bits(), two.bits())),
            }
    }
}

impl AnyViewMut<'_> {
    /// Lends the elements for reading.
    pub fn view(&self) -> AnyView<'_> {
        AnyView(self.0.view())
    }

    /// Lends the elements for writing.
    pub fn reborrow(&mut self) -> AnyViewMut<'_> {
        AnyViewMut(self.0.reborrow())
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
