//! The logical vector: `N` hardware registers side by side.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use super::{F32Register, Register};
use crate::vector::{F32x16, Mask, Vector, sealed::Sealed};

#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Wide<R, const N: usize>([R; N]);

#[derive(Clone, Copy)]
#[allow(missing_debug_implementations)]
pub struct WideMask<R: F32Register, const N: usize>([R::Mask; N]);

impl<R, const N: usize> Sealed for Wide<R, N> {}
impl<R: F32Register, const N: usize> Sealed for WideMask<R, N> {}

/// An array of `$value` for each `$part`. `array::from_fn` would not always be inlined.
macro_rules! each {
    ($part:ident => $value:expr) => {{
        let $part = 0;
        let mut parts = [$value; N];
        let mut $part = 1;
        while $part < N {
            parts[$part] = $value;
            $part += 1;
        }
        parts
    }};
}

/// Writes methods that apply the register's method of the same name to each part.
macro_rules! partwise {
    ($(fn $name:ident($($other:ident),*);)*) => {
        partwise! { -> Self, from Self: $(fn $name($($other),*);)* }
    };
    (-> $result:ty, from $wrap:ident: $(fn $name:ident($($other:ident),*);)*) => {$(
        #[inline(always)]
        fn $name(self $(, $other: Self)*) -> $result {
            $wrap(each!(part => self.0[part].$name($($other.0[part]),*)))
        }
    )*};
}

macro_rules! operators {
    ($($operator:ident::$method:ident),*) => {$(
        impl<R: Register, const N: usize> $operator for Wide<R, N> {
            type Output = Self;
            partwise! { fn $method(other); }
        }
    )*};
}

operators!(Add::add, Sub::sub, Mul::mul, Div::div);

impl<R: F32Register, const N: usize> Neg for Wide<R, N> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        self.bits_xor(self.filled(-0.0))
    }
}

/// How many of the first `count` lanes lie in register `part`.
#[inline(always)]
fn share<R: Register, const N: usize>(count: usize, part: usize) -> usize {
    if N == 1 { count } else { count.saturating_sub(part * R::LANES).min(R::LANES) }
}

impl<R: Register, const N: usize> Vector for Wide<R, N> {
    type Element = R::Element;

    partwise! {
        fn mul_add(factor, addend);
        fn at_least(bound);
        fn at_most(bound);
    }

    #[inline(always)]
    unsafe fn broadcast(value: R::Element) -> Self {
        // SAFETY: the caller vouches for the instruction set.
        Self([unsafe { R::broadcast(value) }; N])
    }

    #[inline(always)]
    unsafe fn read(from: *const R::Element) -> Self {
        // SAFETY: the caller vouches for all `N` registers' lanes.
        unsafe { Self(each!(part => R::read(from.add(part * R::LANES)))) }
    }

    #[inline(always)]
    unsafe fn read_partial(from: *const R::Element, count: usize) -> Self {
        // SAFETY: each part reads its share of the `count` lanes that the caller vouches for.
        unsafe {
            Self(each!(part => {
                R::read_partial(from.wrapping_add(part * R::LANES), share::<R, N>(count, part))
            }))
        }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut R::Element) {
        for part in 0..N {
            // SAFETY: the caller vouches for all `N` registers' lanes.
            unsafe { self.0[part].write(to.add(part * R::LANES)) };
        }
    }

    #[inline(always)]
    unsafe fn write_partial(self, to: *mut R::Element, count: usize) {
        for part in 0..N {
            let to = to.wrapping_add(part * R::LANES);
            // SAFETY: each part writes its share of the `count` lanes that the caller vouches for.
            unsafe { self.0[part].write_partial(to, share::<R, N>(count, part)) };
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn transpose(square: &mut [Self]) {
        let square = &mut square[..N * R::LANES];
        for row in 0..N {
            for column in row..N {
                let mut upper = [square[0].0[0]; 16];
                let mut lower = upper;
                for lane in 0..R::LANES {
                    upper[lane] = square[row * R::LANES + lane].0[column];
                    lower[lane] = square[column * R::LANES + lane].0[row];
                }
                R::transpose(&mut upper);
                for lane in 0..R::LANES {
                    square[column * R::LANES + lane].0[row] = upper[lane];
                }
                if row != column {
                    R::transpose(&mut lower);
                    for lane in 0..R::LANES {
                        square[row * R::LANES + lane].0[column] = lower[lane];
                    }
                }
            }
        }
    }
}

impl<R: F32Register, const N: usize> F32x16 for Wide<R, N> {
    type Mask = WideMask<R, N>;

    partwise! {
        fn sqrt();
        fn floor();
        fn ceil();
        fn round_ties_even();
        fn bits_and(other);
        fn bits_or(other);
        fn bits_xor(other);
        fn bits_add(other);
        fn bits_sub(other);
        fn bits_to_float();
    }

    partwise! {
        -> Self::Mask, from WideMask:
        fn less(other);
        fn less_or_equal(other);
        fn equal(other);
    }

    #[inline(always)]
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self {
        Self(each!(part => R::select(mask.0[part], yes.0[part], no.0[part])))
    }

    #[inline(always)]
    unsafe fn read_bytes(from: *const u8) -> Self {
        // SAFETY: the caller vouches for a byte for each lane of all `N` registers.
        unsafe { Self(each!(part => R::read_bytes(from.add(part * R::LANES)))) }
    }

    #[inline(always)]
    unsafe fn write_bytes(self, to: *mut u8) {
        // SAFETY: the caller vouches for a byte for each lane of all `N` registers.
        unsafe { R::write_bytes(&self.0, to) }
    }

    #[inline(always)]
    fn bits_shl(self, count: u32) -> Self {
        Self(each!(part => self.0[part].bits_shl(count % 32)))
    }

    #[inline(always)]
    fn bits_sar(self, count: u32) -> Self {
        Self(each!(part => self.0[part].bits_sar(count % 32)))
    }
}

impl<R: F32Register, const N: usize> Mask for WideMask<R, N> {
    #[inline(always)]
    fn bits(self) -> u16 {
        let mut bits = 0;
        for part in 0..N {
            bits |= R::mask_bits(self.0[part]) << (part * R::LANES);
        }
        bits
    }
}

macro_rules! mask_operators {
    ($($operator:ident::$method:ident($($other:ident)?) = $function:ident),*) => {$(
        impl<R: F32Register, const N: usize> $operator for WideMask<R, N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self $(, $other: Self)?) -> Self {
                Self(each!(part => R::$function(self.0[part] $(, $other.0[part])?)))
            }
        }
    )*};
}

mask_operators!(
    BitAnd::bitand(other) = mask_and,
    BitOr::bitor(other) = mask_or,
    Not::not() = mask_not
);
