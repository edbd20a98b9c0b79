//! Elements as plain bits: scratch bytes viewed as elements, and dispatch on an element's size.
#![allow(unsafe_code)]

use bandwise_storage::{Element, ElementType};

/// Views as many elements as fit in `bytes`, from the first aligned address.
///
/// The elements have whatever values the bytes held, except that each `bool` is set to false.
#[inline]
pub fn elements_in<T: Element>(bytes: &mut [u8]) -> &mut [T] {
    if T::TYPE == ElementType::Bool {
        bytes.fill(0);
    }
    // SAFETY: elements have no padding. Zero is a valid `bool`, and any bits are valid for the
    // rest.
    let (_, elements, _) = unsafe { bytes.align_to_mut() };
    elements
}

/// Evaluates an expression with a type name bound to the unsigned integer of an element type's
/// size, or to `bool` for `bool`.
///
/// Code that only moves elements is then compiled five times, and not for every element type.
/// [`DynView::bits`](crate::DynView::bits) gives a view the matching type.
///
/// ```
/// use bandwise_view::{ElementType, with_bits};
///
/// assert_eq!(with_bits!(ElementType::F32, Bits => std::any::type_name::<Bits>()), "u32");
/// ```
#[macro_export]
macro_rules! with_bits {
    ($element_type:expr, $name:ident => $body:expr) => {
        match $element_type {
            $crate::ElementType::Bool => {
                type $name = bool;
                $body
            }
            $crate::ElementType::U8 | $crate::ElementType::I8 => {
                type $name = u8;
                $body
            }
            $crate::ElementType::U16
            | $crate::ElementType::I16
            | $crate::ElementType::F16
            | $crate::ElementType::BF16 => {
                type $name = u16;
                $body
            }
            $crate::ElementType::U32 | $crate::ElementType::I32 | $crate::ElementType::F32 => {
                type $name = u32;
                $body
            }
            $crate::ElementType::U64 | $crate::ElementType::I64 | $crate::ElementType::F64 => {
                type $name = u64;
                $body
            }
        }
    };
}
