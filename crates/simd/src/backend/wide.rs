//! The logical vector: the public face of a register that is 64 bytes wide, or half of that.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};
use std::slice;

use super::{F32Register, MAX_LANES, Register};
use crate::vector::sealed::Sealed;
use crate::{F32x16, Mask, Vector};

/// A register, or a pair of them, as a [`Vector`].
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Wide<R>(R);

/// The result of comparing two [`Wide`] vectors.
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations)]
pub struct WideMask<R: F32Register>(R::Mask);

impl<R> Sealed for Wide<R> {}
impl<R: F32Register> Sealed for WideMask<R> {}

/// Writes each listed method, which calls the register's method of the same name.
macro_rules! forward {
    ($(fn $name:ident(self $(, $operand:ident: Self)*) -> Self;)*) => {$(
        #[inline(always)]
        fn $name(self $(, $operand: Self)*) -> Self {
            Self(self.0.$name($($operand.0),*))
        }
    )*};
}

impl<R: Register> Add for Wide<R> {
    type Output = Self;

    forward! { fn add(self, other: Self) -> Self; }
}

impl<R: Register> Sub for Wide<R> {
    type Output = Self;

    forward! { fn sub(self, other: Self) -> Self; }
}

impl<R: Register> Mul for Wide<R> {
    type Output = Self;

    forward! { fn mul(self, other: Self) -> Self; }
}

impl<R: Register> Div for Wide<R> {
    type Output = Self;

    forward! { fn div(self, other: Self) -> Self; }
}

impl<R: F32Register> Neg for Wide<R> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        self.bits_xor(self.filled(-0.0))
    }
}

impl<R: Register> Vector for Wide<R> {
    type Element = R::Element;

    forward! {
        fn mul_add(self, factor: Self, addend: Self) -> Self;
        fn at_least(self, bound: Self) -> Self;
        fn at_most(self, bound: Self) -> Self;
    }

    #[inline(always)]
    unsafe fn broadcast(value: R::Element) -> Self {
        // SAFETY: the register's method has the same conditions as this one.
        Self(unsafe { R::broadcast(value) })
    }

    #[inline(always)]
    unsafe fn read(from: *const R::Element) -> Self {
        // SAFETY: the register's method has the same conditions as this one.
        Self(unsafe { R::read(from) })
    }

    #[inline(always)]
    unsafe fn read_partial(from: *const R::Element, count: usize) -> Self {
        // SAFETY: the register's method has the same conditions as this one.
        Self(unsafe { R::read_partial(from, count) })
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut R::Element) {
        // SAFETY: the register's method has the same conditions as this one.
        unsafe { self.0.write(to) }
    }

    #[inline(always)]
    unsafe fn write_partial(self, to: *mut R::Element, count: usize) {
        // SAFETY: the register's method has the same conditions as this one.
        unsafe { self.0.write_partial(to, count) }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn transpose(square: &mut [Self]) {
        let square = &mut square[..R::LANES];
        // The first row is only a filler: every register that is used is overwritten.
        let mut registers = [square[0].0; MAX_LANES];
        for row in 0..R::LANES {
            registers[row] = square[row].0;
        }
        R::transpose(&mut registers);
        for row in 0..R::LANES {
            square[row].0 = registers[row];
        }
    }
}

impl<R: F32Register> F32x16 for Wide<R> {
    type Mask = WideMask<R>;

    forward! {
        fn sqrt(self) -> Self;
        fn floor(self) -> Self;
        fn ceil(self) -> Self;
        fn round_ties_even(self) -> Self;
        fn bits_and(self, other: Self) -> Self;
        fn bits_or(self, other: Self) -> Self;
        fn bits_xor(self, other: Self) -> Self;
        fn bits_add(self, other: Self) -> Self;
        fn bits_sub(self, other: Self) -> Self;
        fn bits_to_float(self) -> Self;
    }

    #[inline(always)]
    fn less(self, other: Self) -> Self::Mask {
        WideMask(self.0.less(other.0))
    }

    #[inline(always)]
    fn less_or_equal(self, other: Self) -> Self::Mask {
        WideMask(self.0.less_or_equal(other.0))
    }

    #[inline(always)]
    fn equal(self, other: Self) -> Self::Mask {
        WideMask(self.0.equal(other.0))
    }

    #[inline(always)]
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self {
        Self(R::select(mask.0, yes.0, no.0))
    }

    #[inline(always)]
    unsafe fn read_bytes(from: *const u8) -> Self {
        // SAFETY: the register's method has the same conditions as this one.
        Self(unsafe { R::read_bytes(from) })
    }

    #[inline(always)]
    unsafe fn read_bf16(from: *const u16) -> Self {
        // SAFETY: the conditions are the same.
        Self(unsafe { R::read_bf16(from) })
    }

    #[inline(always)]
    unsafe fn read_f16(from: *const u16) -> Self {
        // SAFETY: the conditions are the same.
        Self(unsafe { R::read_f16(from) })
    }

    #[inline(always)]
    unsafe fn write_bytes(vectors: &[Self], to: *mut u8) {
        // SAFETY: a vector is laid out as its register.
        let registers = unsafe { slice::from_raw_parts(vectors.as_ptr().cast(), vectors.len()) };
        // SAFETY: the register's method has the same conditions as this one.
        unsafe { R::write_bytes(registers, to) }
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

impl<R: F32Register> BitAnd for WideMask<R> {
    type Output = Self;

    #[inline(always)]
    fn bitand(self, other: Self) -> Self {
        Self(R::mask_and(self.0, other.0))
    }
}

impl<R: F32Register> BitOr for WideMask<R> {
    type Output = Self;

    #[inline(always)]
    fn bitor(self, other: Self) -> Self {
        Self(R::mask_or(self.0, other.0))
    }
}

impl<R: F32Register> Not for WideMask<R> {
    type Output = Self;

    #[inline(always)]
    fn not(self) -> Self {
        Self(R::mask_not(self.0))
    }
}
