//! The types that a tensor can hold, as a trait and as a value.

use std::fmt;

use half::{bf16, f16};

mod sealed {
    pub trait Sealed {}
}

/// A type that a tensor can hold. The set is closed: see [`ElementType`].
///
/// Every element is valid when all its bits are zero and has no padding. Every element but `bool`
/// is valid for any bits.
pub trait Element:
    sealed::Sealed
    + Copy
    + Default
    + PartialEq
    + PartialOrd
    + fmt::Debug
    + fmt::Display
    + Send
    + Sync
    + bytemuck::NoUninit
    + bytemuck::CheckedBitPattern
    + 'static
{
    /// This type, as a value.
    const TYPE: ElementType;
}

/// Declares [`ElementType`] and implements [`Element`], from one list of variants and Rust types.
macro_rules! elements {
    ($($variant:ident: $element:ident),*) => {
        /// The type of a tensor's elements, as a value. It prints as the Rust type's name.
        ///
        /// The enum is exhaustive, so a `match` that forgets a type fails to compile.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum ElementType {
            $(#[doc = concat!("`", stringify!($element), "`")] $variant,)*
        }

        impl ElementType {
            /// Every element type.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The size of one element in bytes.
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$element>(),)*
                }
            }

            /// The Rust type's name, such as `"f32"`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($element),)*
                }
            }
        }

        $(
            impl sealed::Sealed for $element {}
            impl Element for $element {
                const TYPE: ElementType = ElementType::$variant;
            }
        )*
    };
}

elements!(
    F32: f32, F64: f64, F16: f16, BF16: bf16,
    I8: i8, I16: i16, I32: i32, I64: i64,
    U8: u8, U16: u16, U32: u32, U64: u64,
    Bool: bool
);

impl ElementType {
    /// Whether this is one of the four floating-point types.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64 | Self::F16 | Self::BF16)
    }

    /// Whether this is a signed or unsigned integer type.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Evaluates an expression with a type name bound to the Rust type of an [`ElementType`].
///
/// ```
/// use bandwise_storage::{ElementType, with_element_type};
///
/// let bits = with_element_type!(ElementType::I16, T => 8 * size_of::<T>());
/// assert_eq!(bits, 16);
/// ```
#[macro_export]
macro_rules! with_element_type {
    ($element_type:expr, $name:ident => $body:expr) => {
        $crate::with_element_type!(@arms $element_type, $name, $body,
            F32: f32, F64: f64, F16: $crate::f16, BF16: $crate::bf16,
            I8: i8, I16: i16, I32: i32, I64: i64,
            U8: u8, U16: u16, U32: u32, U64: u64,
            Bool: bool)
    };
    // This internal rule writes one match arm for each type in the list above.
    (@arms $element_type:expr, $name:ident, $body:expr, $($variant:ident: $element:ty),*) => {
        match $element_type {
            $($crate::ElementType::$variant => {
                type $name = $element;
                $body
            })*
        }
    };
}
