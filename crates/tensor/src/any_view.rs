//! Views whose element type is known only at run time.
//!
//! They wrap the dynamic views of `bandwise-view`, to give this crate's errors and printing.

use bandwise_storage::{Element, ElementType, bf16, f16};
use bandwise_view::{DynView, DynViewMut, Layout, View, ViewMut, with_bits};

use crate::error::wrong_type;
use crate::{Error, Result};

/// A [`View`] of any element type.
#[derive(Debug, Clone)]
pub struct AnyView<'a>(DynView<'a>);

/// A [`ViewMut`] of any element type.
#[derive(Debug)]
pub struct AnyViewMut<'a>(DynViewMut<'a>);

/// Implements the methods and conversions that both kinds of view have. `$any` wraps `$dynamic`,
/// and `$typed` is its form with a static element type.
macro_rules! common_methods {
    ($any:ident, $dynamic:ident, $typed:ident) => {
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

            /// The view with its element type.
            ///
            /// # Errors
            /// If it holds another type.
            pub fn typed<T: Element>(self) -> Result<$typed<'a, T>> {
                let found = self.element_type();
                self.0.typed().map_err(|_| wrong_type::<T>(found))
            }
        }

        impl<'a, T: Element> From<$typed<'a, T>> for $any<'a> {
            fn from(view: $typed<'a, T>) -> Self {
                Self(view.into())
            }
        }

        impl<'a, T: Element> TryFrom<$any<'a>> for $typed<'a, T> {
            type Error = Error;

            fn try_from(any: $any<'a>) -> Result<Self> {
                any.typed()
            }
        }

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

impl AnyViewMut<'_> {
    /// Borrows the elements for reading.
    pub fn view(&self) -> AnyView<'_> {
        AnyView(self.0.view())
    }

    /// Borrows the elements for writing.
    pub fn reborrow(&mut self) -> AnyViewMut<'_> {
        AnyViewMut(self.0.reborrow())
    }
}

/// Views are equal when their types, shapes and elements are, whatever their strides.
impl PartialEq for AnyView<'_> {
    fn eq(&self, other: &Self) -> bool {
        fn equal_as<T: Element>(left: DynView<'_>, right: DynView<'_>) -> bool {
            left.typed::<T>() == right.typed::<T>()
        }

        let element_type = self.element_type();
        if element_type != other.element_type() {
            return false;
        }
        let left = self.0.clone();
        let right = other.0.clone();
        match element_type {
            ElementType::F32 => equal_as::<f32>(left, right),
            ElementType::F64 => equal_as::<f64>(left, right),
            ElementType::F16 => equal_as::<f16>(left, right),
            ElementType::BF16 => equal_as::<bf16>(left, right),
            // Unlike floats, integers and `bool`s are equal exactly when their bits are.
            ElementType::I8
            | ElementType::I16
            | ElementType::I32
            | ElementType::I64
            | ElementType::U8
            | ElementType::U16
            | ElementType::U32
            | ElementType::U64
            | ElementType::Bool => {
                with_bits!(element_type, T => equal_as::<T>(left.bits(), right.bits()))
            }
        }
    }
}
