//! Arithmetic on single elements. None of it panics.

use bandwise_simd::math::pow_f64;
use bandwise_storage::{Element, ElementType};
use num_traits::{ConstOne, ConstZero};

/// An element type with arithmetic: `f32`, `f64` or an integer. The set is closed.
///
/// Integers wrap on overflow, and their quotient and remainder by zero are zero, as in NumPy.
pub trait Number: Element + num_traits::Num + num_traits::FromPrimitive {}

/// The operations that the kernels need of a [`Number`].
pub(crate) trait Arithmetic: Number + ConstZero + ConstOne {
    /// Minus infinity, or the least integer.
    const LOWEST: Self;
    /// Infinity, or the greatest integer.
    const HIGHEST: Self;

    /// The unsigned integer of the same size, whose loops are used wherever the sign makes no
    /// difference. For a float it is the float itself.
    type Unsigned: Arithmetic;

    fn to_unsigned(self) -> Self::Unsigned;
    fn from_unsigned(bits: Self::Unsigned) -> Self;

    // These four convert as `as` does.
    fn as_i128(self) -> i128;
    fn as_f64(self) -> f64;
    fn cast_from_i128(value: i128) -> Self;
    fn cast_from_f64(value: f64) -> Self;

    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn divided_by(self, other: Self) -> Self;
    fn power(self, exponent: Self) -> Self;
    fn negated(self) -> Self;
    fn magnitude(self) -> Self;

    /// The larger of two numbers. NaN wins, and `0.0` is above `-0.0`.
    fn larger(self, other: Self) -> Self;

    /// The smaller of two numbers. NaN wins, and `-0.0` is below `0.0`.
    fn smaller(self, other: Self) -> Self;

    /// The remainder with the sign of `self`.
    fn remainder(self, other: Self) -> Self;

    /// The remainder with the sign of `other`.
    #[inline]
    fn modulo(self, other: Self) -> Self {
        let remainder = self.remainder(other);
        if remainder == Self::ZERO {
            // A floating-point zero takes the sign of `other` too.
            if other < Self::ZERO { Self::ZERO.negated() } else { Self::ZERO }
        } else if (remainder < Self::ZERO) != (other < Self::ZERO) {
            remainder.plus(other)
        } else {
            remainder
        }
    }

    /// The sign as -1, 0 or 1, or NaN for NaN.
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
    fn squared(self) -> Self {
        self.times(self)
    }

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// A key that ascends with the number. The two zeros have one key, and all NaNs have the
    /// largest.
    #[inline]
    fn sort_key(self) -> u64 {
        const SIGN_BIT: u64 = 1 << 63;

        if Self::TYPE == ElementType::U64 {
            return self.as_i128() as u64;
        }
        if const { !Self::TYPE.is_float() } {
            // Flipping the sign bit puts signed integers in the order of unsigned ones.
            return self.as_i128() as u64 ^ SIGN_BIT;
        }
        if self.is_nan() {
            return u64::MAX;
        }
        // Adding zero turns -0.0 into 0.0. The bits of negative floats descend with their values.
        let bits = (self.as_f64() + 0.0).to_bits();
        if bits < SIGN_BIT { bits | SIGN_BIT } else { !bits }
    }
}

/// Marks each of some methods `#[inline(always)]`.
macro_rules! inlined {
    ($($method:item)*) => { $(#[inline(always)] $method)* };
}

/// The conversions of [`Arithmetic`], which read the same for every type.
macro_rules! conversions {
    () => {
        inlined! {
            fn to_unsigned(self) -> Self::Unsigned { self as Self::Unsigned }
            fn from_unsigned(bits: Self::Unsigned) -> Self { bits as Self }
            fn as_i128(self) -> i128 { self as i128 }
            fn as_f64(self) -> f64 { self as f64 }
            fn cast_from_i128(value: i128) -> Self { value as Self }
            fn cast_from_f64(value: f64) -> Self { value as Self }
        }
    };
}

macro_rules! impl_float {
    ($float:ty) => {
        impl Number for $float {}

        impl Arithmetic for $float {
            const LOWEST: Self = Self::NEG_INFINITY;
            const HIGHEST: Self = Self::INFINITY;

            type Unsigned = Self;

            conversions!();

            inlined! {
                fn plus(self, other: Self) -> Self { self + other }
                fn minus(self, other: Self) -> Self { self - other }
                fn times(self, other: Self) -> Self { self * other }
                fn divided_by(self, other: Self) -> Self { self / other }
                fn remainder(self, other: Self) -> Self { self % other }
                fn negated(self) -> Self { -self }
                fn magnitude(self) -> Self { self.abs() }
            }

            #[inline(always)]
            fn power(self, exponent: Self) -> Self {
                pow_f64(self.into(), exponent.into()) as Self
            }

            #[inline(always)]
            fn smaller(self, other: Self) -> Self {
                // Choosing in both orders gives two results only for zeros and for NaN. The `or` of
                // their bits keeps both -0.0 and NaN, and needs no branch.
                let one_way = if other < self { other } else { self };
                let other_way = if self < other { self } else { other };
                Self::from_bits(one_way.to_bits() | other_way.to_bits())
            }

            #[inline(always)]
            fn larger(self, other: Self) -> Self {
                // This works as `smaller` does, but clears the sign where the two results differ in
                // it, so that 0.0 wins over -0.0.
                let one_way = if other > self { other } else { self };
                let other_way = if self > other { self } else { other };
                let either = one_way.to_bits() | other_way.to_bits();
                let differing = one_way.to_bits() ^ other_way.to_bits();
                let sign_bit = Self::to_bits(-0.0);
                Self::from_bits(either ^ (differing & sign_bit))
            }
        }
    };
}

impl_float!(f32);
impl_float!(f64);

macro_rules! impl_integer {
    ($integer:ty, unsigned: $unsigned:ty) => {
        impl Number for $integer {}

        impl Arithmetic for $integer {
            const LOWEST: Self = Self::MIN;
            const HIGHEST: Self = Self::MAX;

            type Unsigned = $unsigned;

            conversions!();

            inlined! {
                fn plus(self, other: Self) -> Self { self.wrapping_add(other) }
                fn minus(self, other: Self) -> Self { self.wrapping_sub(other) }
                fn times(self, other: Self) -> Self { self.wrapping_mul(other) }
                fn remainder(self, other: Self) -> Self { self.checked_rem(other).unwrap_or(0) }
                fn larger(self, other: Self) -> Self { self.max(other) }
                fn smaller(self, other: Self) -> Self { self.min(other) }
                fn negated(self) -> Self { self.wrapping_neg() }
                fn magnitude(self) -> Self { self.abs_diff(0) as Self }
            }

            #[inline(always)]
            fn divided_by(self, other: Self) -> Self {
                if other == 0 { 0 } else { self.wrapping_div(other) }
            }

            #[inline(always)]
            fn power(self, exponent: Self) -> Self {
                integer_power(self.into(), exponent.into()) as Self
            }
        }
    };
}

impl_integer!(i8, unsigned: u8);
impl_integer!(i16, unsigned: u16);
impl_integer!(i32, unsigned: u32);
impl_integer!(i64, unsigned: u64);
impl_integer!(u8, unsigned: u8);
impl_integer!(u16, unsigned: u16);
impl_integer!(u32, unsigned: u32);
impl_integer!(u64, unsigned: u64);

/// The low bits of a power, by repeated squaring. A negative exponent gives the reciprocal, rounded
/// toward zero.
#[inline(never)]
fn integer_power(base: i128, exponent: i128) -> u64 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let mut result = 1u64;
    let mut square = base as u64;
    let mut exponent_bits = exponent.unsigned_abs() as u64;
    while exponent_bits != 0 {
        if exponent_bits & 1 == 1 {
            result = result.wrapping_mul(square);
        }
        square = square.wrapping_mul(square);
        exponent_bits >>= 1;
    }
    result
}

/// Evaluates `$body` with `$T` bound to the [`Number`] that an element type stands for. For any
/// other type, it returns an error of `$operation` from the enclosing function.
///
/// An arm `f32 => ..` before the body gives `f32`, which has vector kernels, code of its own.
macro_rules! with_number {
    ($operation:expr, $element_type:expr, f32 => $f32_body:expr, $T:ident => $body:expr) => {{
        use bandwise_storage::ElementType;
        match $element_type {
            ElementType::F32 => $f32_body,
            ElementType::F64 => { type $T = f64; $body }
            ElementType::I8 => { type $T = i8; $body }
            ElementType::I16 => { type $T = i16; $body }
            ElementType::I32 => { type $T = i32; $body }
            ElementType::I64 => { type $T = i64; $body }
            ElementType::U8 => { type $T = u8; $body }
            ElementType::U16 => { type $T = u16; $body }
            ElementType::U32 => { type $T = u32; $body }
            ElementType::U64 => { type $T = u64; $body }
            other => {
                $crate::error::refuse!($operation, "{other} has no arithmetic; cast to f32 first")
            }
        }
    }};
    ($operation:expr, $element_type:expr, $T:ident => $body:expr) => {
        with_number!($operation, $element_type, f32 => { type $T = f32; $body }, $T => $body)
    };
}
pub(crate) use with_number;
