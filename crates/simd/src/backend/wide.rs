//! The logical vector: the public face of a register that is 64 bytes wide, or half of that.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use super::{F32Register, Register};
use crate::vector::{F32x16, Mask, Vector, sealed::Sealed};

#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Wide<R>(R);

#[derive(Clone, Copy)]
#[allow(missing_debug_implementations)]
pub struct WideMask<R: F32Register>(R::Mask);

impl<R> Sealed for Wide<R> {}
impl<R: F32Register> Sealed for WideMask<R> {}

/// Writes methods that call the register's method of the same name.
macro_rules! forward {
    (-> $result:ty, from $wrap:ident: $($name:ident($($other:ident),*))*) => {$(
        #[inline(always)]
        fn $name(self $(, $other: Self)*) -> $result {
            $wrap(self.0.$name($($other.0),*))
        }
    )*};
}

macro_rules! operators {
    ($($operator:ident::$method:ident),*) => {$(
        impl<R: Register> $operator for Wide<R> {
            type Output = Self;
            forward! { -> Self, from Self: $method(other) }
        }
    )*};
}

operators!(Add::add, Sub::sub, Mul::mul, Div::div);

impl<R: F32Register> Neg for Wide<R> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        self.bits_xor(self.filled(-0.0))
    }
}

impl<R: Register> Vector for Wide<R> {
    type Element = R::Element;

    forward! { -> Self, from Self: mul_add(factor, addend) at_least(bound) at_most(bound) }

    #[inline(always)]
    unsafe fn broadcast(value: R::Element) -> Self {
        // SAFETY: the conditions are the same.
        Self(unsafe { R::broadcast(value) })
    }

    #[inline(always)]
    unsafe fn read(from: *const R::Element) -> Self {
        // SAFETY: the conditions are the same.
        Self(unsafe { R::read(from) })
    }

    #[inline(always)]
    unsafe fn read_partial(from: *const R::Element, count: usize) -> Self {
        // SAFETY: the conditions are the same.
        Self(unsafe { R::read_partial(from, count) })
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut R::Element) {
        // SAFETY: the conditions are the same.
        unsafe { self.0.write(to) }
    }

    #[inline(always)]
    unsafe fn write_partial(self, to: *mut R::Element, count: usize) {
        // SAFETY: the conditions are the same.
        unsafe { self.0.write_partial(to, count) }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn transpose(square: &mut [Self]) {
        let square = &mut square[..R::LANES];
        let mut registers = [square[0].0; 16];
        for lane in 0..R::LANES {
            registers[lane] = square[lane].0;
        }
        R::transpose(&mut registers);
        for lane in 0..R::LANES {
            square[lane].0 = registers[lane];
        }
    }
}

impl<R: F32Register> F32x16 for Wide<R> {
    type Mask = WideMask<R>;

    forward! {
        -> Self, from Self: sqrt() floor() ceil() round_ties_even() bits_and(other) bits_or(other)
        bits_xor(other) bits_add(other) bits_sub(other) bits_to_float()
    }
    forward! { -> Self::Mask, from WideMask: less(other) less_or_equal(other) equal(other) }

    #[inline(always)]
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self {
        Self(R::select(mask.0, yes.0, no.0))
    }

    #[inline(always)]
    unsafe fn read_bytes(from: *const u8) -> Self {
        // SAFETY: the conditions are the same.
        Self(unsafe { R::read_bytes(from) })
    }

    #[inline(always)]
    unsafe fn write_bytes(vectors: &[Self], to: *mut u8) {
        // SAFETY: a vector is laid out as its register, and the conditions are the same.
        unsafe {
            R::write_bytes(std::slice::from_raw_parts(vectors.as_ptr().cast(), vectors.len()), to)
        }
    }

    #[inline(always)]
    fn bits_shl(self, count: u32) -> Self {
        Self(self.0.bits_shl(count % 32))
    }

    #[inline(always)]
    fn bits_sar(self, count: u32) -> Self {
        Self(self.0.bits_sar(count % 32))
    }
}

impl<R: F32Register> Mask for WideMask<R> {
    #[inline(always)]
    fn bits(self) -> u16 {
        R::mask_bits(self.0)
    }
}

macro_rules! mask_operators {
    ($($operator:ident::$method:ident($($other:ident)?) = $function:ident),*) => {$(
        impl<R: F32Register> $operator for WideMask<R> {
            type Output = Self;

            #[inline(always)]
            fn $method(self $(, $other: Self)?) -> Self {
                Self(R::$function(self.0 $(, $other.0)?))
            }
        }
    )*};
}

mask_operators!(
    BitAnd::bitand(other) = mask_and,
    BitOr::bitor(other) = mask_or,
    Not::not() = mask_not
);
