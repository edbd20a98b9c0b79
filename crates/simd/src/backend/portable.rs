//! Plain Rust: a register is one number.

use super::wide::Wide;
use super::{F32Register, Register};
use crate::isa::{Isa, Kernel};
use crate::vector::{Simd, sealed::Sealed};

/// The instruction set that needs no proof.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Portable;

impl Portable {
    pub(crate) fn detect() -> Option<Self> {
        Some(Self)
    }
}

impl Sealed for Portable {}

impl Simd for Portable {
    const REGISTERS: usize = 4;
    type F32 = Wide<f32, 16>;
    type F64 = Wide<f64, 8>;
    const PARTS: usize = 2;
    type F32Part = Wide<f32, 8>;
    type F64Part = Wide<f64, 4>;

    #[inline(always)]
    fn isa(self) -> Isa {
        Isa::PORTABLE
    }

    #[inline(never)]
    fn run<K: Kernel>(self, kernel: K) -> K::Output {
        kernel.run(self)
    }
}

macro_rules! inlined {
    ($($method:item)*) => { $(#[inline(always)] $method)* };
}

macro_rules! scalar_register {
    ($float:ty) => {
        impl Register for $float {
            type Element = Self;
            const LANES: usize = 1;

            inlined! {
                unsafe fn broadcast(value: Self) -> Self { value }
                unsafe fn read(from: *const Self) -> Self {
                    // SAFETY: the caller vouches for the one lane.
                    unsafe { *from }
                }
                unsafe fn write(self, to: *mut Self) {
                    // SAFETY: the caller vouches for the one lane.
                    unsafe { *to = self }
                }
                unsafe fn read_partial(from: *const Self, count: usize) -> Self {
                    // SAFETY: the caller vouches for `count` lanes.
                    if count == 1 { unsafe { *from } } else { 0.0 }
                }
                unsafe fn write_partial(self, to: *mut Self, count: usize) {
                    if count == 1 {
                        // SAFETY: the caller vouches for `count` lanes.
                        unsafe { *to = self }
                    }
                }
                fn add(self, other: Self) -> Self { self + other }
                fn sub(self, other: Self) -> Self { self - other }
                fn mul(self, other: Self) -> Self { self * other }
                fn div(self, other: Self) -> Self { self / other }
                fn mul_add(self, factor: Self, addend: Self) -> Self {
                    <$float>::mul_add(self, factor, addend)
                }
                fn at_least(self, bound: Self) -> Self { if bound > self { bound } else { self } }
                fn at_most(self, bound: Self) -> Self { if bound < self { bound } else { self } }
                fn transpose(_: &mut [Self; 16]) {}
            }
        }
    };
}

scalar_register!(f32);
scalar_register!(f64);

impl F32Register for f32 {
    type Mask = bool;

    inlined! {
        fn less(self, other: Self) -> bool { self < other }
        fn less_or_equal(self, other: Self) -> bool { self <= other }
        fn equal(self, other: Self) -> bool { self == other }
        fn select(mask: bool, yes: Self, no: Self) -> Self { if mask { yes } else { no } }
        fn mask_and(left: bool, right: bool) -> bool { left & right }
        fn mask_or(left: bool, right: bool) -> bool { left | right }
        fn mask_not(mask: bool) -> bool { !mask }
        fn mask_bits(mask: bool) -> u16 { mask.into() }
        fn sqrt(self) -> Self { f32::sqrt(self) }
        fn floor(self) -> Self { f32::floor(self) }
        fn ceil(self) -> Self { f32::ceil(self) }
        fn round_ties_even(self) -> Self { f32::round_ties_even(self) }
        fn bits_and(self, other: Self) -> Self { Self::from_bits(self.to_bits() & other.to_bits()) }
        fn bits_or(self, other: Self) -> Self { Self::from_bits(self.to_bits() | other.to_bits()) }
        fn bits_xor(self, other: Self) -> Self { Self::from_bits(self.to_bits() ^ other.to_bits()) }
        fn bits_add(self, other: Self) -> Self {
            Self::from_bits(self.to_bits().wrapping_add(other.to_bits()))
        }
        fn bits_sub(self, other: Self) -> Self {
            Self::from_bits(self.to_bits().wrapping_sub(other.to_bits()))
        }
        fn bits_shl(self, count: u32) -> Self { Self::from_bits(self.to_bits() << count) }
        fn bits_sar(self, count: u32) -> Self {
            Self::from_bits((self.to_bits() as i32 >> count) as u32)
        }
        fn bits_to_float(self) -> Self { self.to_bits() as i32 as f32 }
        unsafe fn read_bytes(from: *const u8) -> Self {
            // SAFETY: the caller vouches for the one byte.
            Self::from_bits(unsafe { *from }.into())
        }
        unsafe fn write_bytes(registers: &[Self], to: *mut u8) {
            for (at, register) in registers.iter().enumerate() {
                // SAFETY: the caller vouches for a byte for each register.
                unsafe { *to.add(at) = register.to_bits() as u8 }
            }
        }
    }
}
