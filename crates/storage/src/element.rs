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

    /// Puts a value into this type's variant of [`AnyOf`].
    fn into_variant<F: Family>(value: F::Of<Self>) -> AnyOf<F>;

    /// The value in this type's variant of [`AnyOf`], or `None` if `any` is another variant.
    fn in_variant<F: Family>(any: &AnyOf<F>) -> Option<&F::Of<Self>>;
}

/// A type that is generic over its element type, such as a tensor, as a parameter of [`AnyOf`].
///
/// ```
/// use bandwise_storage::{AnyOf, Element, Family};
///
/// struct Vectors;
///
/// impl Family for Vectors {
///     type Of<T: Element> = Vec<T>;
/// }
///
/// fn any_vector<T: Element>(vector: Vec<T>) -> AnyOf<Vectors> {
///     T::into_variant(vector)
/// }
///
/// let any = any_vector(vec![1u8, 2]);
/// assert!(matches!(any, AnyOf::U8(_)));
/// assert_eq!(u8::in_variant(&any), Some(&vec![1, 2]));
/// assert_eq!(f32::in_variant(&any), None);
/// ```
pub trait Family {
    /// The family's type for elements of `T`.
    type Of<T: Element>;
}

/// Declares [`ElementType`] and [`AnyOf`], and implements [`Element`], from one list of variants
/// and Rust types.
macro_rules! elements {
    ($($variant:ident: $element:ident),*) => {
        /// The type of a tensor's elements, as a value. It prints as the Rust type's name.
        ///
        /// The enum is exhaustive, so a `match` that forgets a type fails to compile.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum ElementType {
            $(#[doc = concat!("`", stringify!($element), "`")] $variant,)*
        }

        /// A value of a [`Family`] whose element type is known only at run time.
        ///
        /// Generic code cannot name the variant for its `T`, so it goes through
        /// [`Element::into_variant`] and [`Element::in_variant`].
        #[derive(Debug, Clone)]
        pub enum AnyOf<F: Family> {
            $(
                #[doc = concat!("A value with elements of `", stringify!($element), "`.")]
                $variant(F::Of<$element>),
            )*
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

                fn into_variant<F: Family>(value: F::Of<Self>) -> AnyOf<F> {
                    AnyOf::$variant(value)
                }

                fn in_variant<F: Family>(any: &AnyOf<F>) -> Option<&F::Of<Self>> {
                    match any {
                        AnyOf::$variant(value) => Some(value),
                        _ => None,
                    }
                }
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
