//! Arithmetic on single elements. None of it panics.

use bandwise_simd::math::pow_f64;
use bandwise_storage::Element;
use num_traits::{AsPrimitive, ConstOne, ConstZero};

/// An element type with arithmetic: `f32`, `f64` or an integer. The set is closed.
///
/// Integers wrap on overflow, and their quotient and remainder by zero are zero, as in NumPy.
pub trait Number: Element + num_traits::Num + num_traits::FromPrimitive {}

/// What the kernels need of a [`Number`].
pub(crate) trait Arithmetic: Number + ConstZero + ConstOne + AsPrimitive<i128> {
    const LOWEST: Self;
    const HIGHEST: Self;
    /// The type whose loops serve where the sign makes no difference.
    type Unsigned: Arithmetic;

    fn to_unsigned(self) -> Self::Unsigned;
    fn from_unsigned(bits: Self::Unsigned) -> Self;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn over(self, other: Self) -> Self;
    /// With the sign of `self`.
    fn remainder(self, other: Self) -> Self;
    fn power(self, exponent: Self) -> Self;
    fn larger(self, other: Self) -> Self;
    fn smaller(self, other: Self) -> Self;
    fn negated(self) -> Self;
    fn magnitude(self) -> Self;
    /// The nearest float, or the low bits.
    fn from_wide(value: i128) -> Self;

    /// The remainder with the sign of `other`.
    #[inline]
    fn modulo(self, other: Self) -> Self {
        let rest = self.remainder(other);
        if rest == Self::ZERO {
            if other < Self::ZERO { Self::ZERO.negated() } else { Self::ZERO }
        } else if (rest < Self::ZERO) != (other < Self::ZERO) {
            rest.plus(other)
        } else {
            rest
        }
    }

    #[inline]
    fn sign(self) -> Self {
        if self > Self::ZERO {
            Self::ONE
        } else if self < Self::ZERO {
            Self::ONE.negated()
        } else {
            self.magnitude()
        }
    }

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

#[inline(always)]
pub(crate) fn square<T: Arithmetic>(x: T) -> T {
    x.times(x)
}

macro_rules! inlined {
    ($($method:item)*) => { $(#[inline(always)] $method)* };
}

macro_rules! floats {
    ($($float:ty),*) => {$(
        impl Number for $float {}

        impl Arithmetic for $float {
            const LOWEST: Self = Self::NEG_INFINITY;
            const HIGHEST: Self = Self::INFINITY;
            type Unsigned = Self;

            inlined! {
                fn to_unsigned(self) -> Self { self }
                fn from_unsigned(bits: Self) -> Self { bits }
                fn plus(self, other: Self) -> Self { self + other }
                fn minus(self, other: Self) -> Self { self - other }
                fn times(self, other: Self) -> Self { self * other }
                fn over(self, other: Self) -> Self { self / other }
                fn remainder(self, other: Self) -> Self { self % other }
                fn power(self, exponent: Self) -> Self { pow_f64(self.into(), exponent.into()) as Self }
                fn larger(self, other: Self) -> Self {
                    // As below, but the `and` of the signs prefers +0.0.
                    let one_way = (if other > self { other } else { self }).to_bits();
                    let other_way = (if self > other { self } else { other }).to_bits();
                    Self::from_bits((one_way | other_way) ^ ((one_way ^ other_way) & Self::to_bits(-0.0)))
                }
                fn smaller(self, other: Self) -> Self {
                    // The two orders differ only for zeros and NaN; `or` keeps both -0.0 and NaN.
                    let one_way = if other < self { other } else { self };
                    let other_way = if self < other { self } else { other };
                    Self::from_bits(one_way.to_bits() | other_way.to_bits())
                }
                fn negated(self) -> Self { -self }
                fn magnitude(self) -> Self { self.abs() }
                fn from_wide(value: i128) -> Self { value as Self }
            }
        }
    )*};
}

macro_rules! integers {
    ($($integer:ty: $unsigned:ty),*) => {$(
        impl Number for $integer {}

        impl Arithmetic for $integer {
            const LOWEST: Self = Self::MIN;
            const HIGHEST: Self = Self::MAX;
            type Unsigned = $unsigned;

            inlined! {
                fn to_unsigned(self) -> $unsigned { self as $unsigned }
                fn from_unsigned(bits: $unsigned) -> Self { bits as Self }
                fn plus(self, other: Self) -> Self { self.wrapping_add(other) }
                fn minus(self, other: Self) -> Self { self.wrapping_sub(other) }
                fn times(self, other: Self) -> Self { self.wrapping_mul(other) }
                fn over(self, other: Self) -> Self { if other == 0 { 0 } else { self.wrapping_div(other) } }
                fn remainder(self, other: Self) -> Self { self.checked_rem(other).unwrap_or(0) }
                fn power(self, exponent: Self) -> Self { integer_power(self.into(), exponent.into()) as Self }
                fn larger(self, other: Self) -> Self { self.max(other) }
                fn smaller(self, other: Self) -> Self { self.min(other) }
                fn negated(self) -> Self { self.wrapping_neg() }
                fn magnitude(self) -> Self { self.abs_diff(0) as Self }
                fn from_wide(value: i128) -> Self { value as Self }
            }
        }
    )*};
}

floats!(f32, f64);
integers!(i8: u8, i16: u16, i32: u32, i64: u64, u8: u8, u16: u16, u32: u32, u64: u64);

/// The low bits of a power. A negative exponent gives the reciprocal, rounded toward zero.
#[inline(never)]
fn integer_power(base: i128, exponent: i128) -> u64 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let (mut result, mut square, mut bits) = (1u64, base as u64, exponent.unsigned_abs() as u64);
    while bits != 0 {
        if bits & 1 == 1 {
            result = result.wrapping_mul(square);
        }
        square = square.wrapping_mul(square);
        bits >>= 1;
    }
    result
}

/// Evaluates `$body` with `$name` bound to the [`Number`] that an element type is, or `$f32` for
/// `f32`, which has vector kernels.
#[doc(hidden)]
#[macro_export]
macro_rules! with_number {
    ($element:expr, f32 => $f32:expr, $name:ident => $body:expr) => {
        $crate::with_number!(@ $element, $f32, $name, $body,
            F64 f64, I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64)
    };
    ($element:expr, $name:ident => $body:expr) => {
        $crate::with_number!($element, f32 => { type $name = f32; $body }, $name => $body)
    };
    (@ $element:expr, $f32:expr, $name:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $element {
            bandwise_storage::ElementType::F32 => $f32,
            $(bandwise_storage::ElementType::$variant => {
                type $name = $type;
                $body
            })*
            other => unreachable!("{other} is not a Number"),
        }
    };
}
pub(crate) use crate::with_number;
