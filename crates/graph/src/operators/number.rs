//! Scalar arithmetic, for the operations that are not worth a vector kernel.

use std::cmp::Ordering;

use bandwise_storage::Element;

/// A type with arithmetic. Integers wrap, and a NaN wins over any number.
pub(super) trait Number: Element + PartialOrd {
    fn plus(self, other: Self) -> Self;

    fn times(self, other: Self) -> Self;

    fn is_unordered(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    fn larger(self, other: Self) -> Self {
        if other > self || other.is_unordered() { other } else { self }
    }

    fn smaller(self, other: Self) -> Self {
        if other < self || other.is_unordered() { other } else { self }
    }

    /// A total order, with NaN above every number and the two zeros equal.
    fn rank(self, other: Self) -> Ordering {
        self.partial_cmp(&other).unwrap_or_else(|| self.is_unordered().cmp(&other.is_unordered()))
    }
}

macro_rules! numbers {
    ($plus:path, $times:path: $($type:ty),*) => {$(
        impl Number for $type {
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
        }
    )*};
}

numbers!(std::ops::Add::add, std::ops::Mul::mul: f32, f64);
numbers!(Self::wrapping_add, Self::wrapping_mul: i8, i16, i32, i64, u8, u16, u32, u64);

/// Evaluates an expression with a name bound to the [`Number`] that an element type stands for.
macro_rules! with_number {
    ($of:expr, $name:ident => $body:expr) => {
        with_number!(@$of, $name, $body, F32 f32, F64 f64, I8 i8, I16 i16, I32 i32, I64 i64,
            U8 u8, U16 u16, U32 u32, U64 u64)
    };
    (@$of:expr, $name:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $of {
            $(bandwise_storage::ElementType::$variant => {
                type $name = $type;
                $body
            })*
            other => $crate::error::fail!("it does not work on {other}"),
        }
    };
}

pub(super) use with_number;
