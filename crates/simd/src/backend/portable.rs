//! Plain Rust: a register is an array.

use std::array::from_fn;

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
    type F32 = Wide<[f32; 16]>;
    type F64 = Wide<[f64; 8]>;
    const IS_TUNED: bool = false;
    const PARTS: usize = 2;
    type F32Part = Wide<[f32; 8]>;
    type F64Part = Wide<[f64; 4]>;

    #[inline(always)]
    fn isa(self) -> Isa {
        Isa::PORTABLE
    }

    #[inline(never)]
    fn run<K: Kernel>(self, kernel: K) -> K::Output {
        kernel.run(self)
    }
}

/// Where there is a vector back end, this one is the rare fallback, and inlining it would make a
/// seventh of the library's code.
macro_rules! methods {
    ($($method:item)*) => {$(
        #[cfg_attr(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "wasm32"), inline(never))]
        #[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "wasm32")), inline(always))]
        $method
    )*};
}

/// Writes methods from what each lane of the result is.
macro_rules! lanewise {
    ($(fn $name:ident($($parameter:tt)*) -> $result:ty { $lane:ident => $value:expr })*) => {
        methods! { $(fn $name($($parameter)*) -> $result { from_fn(|$lane| $value) })* }
    };
}

macro_rules! registers {
    ($([$float:ty; $lanes:literal])*) => {$(
        impl Register for [$float; $lanes] {
            type Element = $float;
            const LANES: usize = $lanes;

            #[inline(always)]
            unsafe fn read(from: *const $float) -> Self {
                // SAFETY: the caller vouches for the lanes.
                unsafe { *from.cast() }
            }

            #[inline(always)]
            unsafe fn write(self, to: *mut $float) {
                // SAFETY: the caller vouches for the lanes.
                unsafe { *to.cast() = self }
            }

            methods! {
                unsafe fn broadcast(value: $float) -> Self { [value; $lanes] }
                unsafe fn read_partial(from: *const $float, count: usize) -> Self {
                    // SAFETY: the caller vouches for `count` lanes.
                    from_fn(|lane| if lane < count { unsafe { *from.add(lane) } } else { 0.0 })
                }
                unsafe fn write_partial(self, to: *mut $float, count: usize) {
                    // SAFETY: the caller vouches for `count` lanes.
                    (0..count).for_each(|lane| unsafe { *to.add(lane) = self[lane] });
                }
                fn transpose(square: &mut [Self; 16]) {
                    for (row, column) in (0..$lanes).flat_map(|row| (0..row).map(move |at| (row, at))) {
                        (square[row][column], square[column][row]) = (square[column][row], square[row][column]);
                    }
                }
            }

            lanewise! {
                fn add(self, other: Self) -> Self { at => self[at] + other[at] }
                fn sub(self, other: Self) -> Self { at => self[at] - other[at] }
                fn mul(self, other: Self) -> Self { at => self[at] * other[at] }
                fn div(self, other: Self) -> Self { at => self[at] / other[at] }
                fn mul_add(self, factor: Self, addend: Self) -> Self { at => self[at].mul_add(factor[at], addend[at]) }
                fn at_least(self, bound: Self) -> Self { at => if bound[at] > self[at] { bound[at] } else { self[at] } }
                fn at_most(self, bound: Self) -> Self { at => if bound[at] < self[at] { bound[at] } else { self[at] } }
            }
        }
    )*};
}

registers!([f32; 16] [f32; 8] [f64; 8] [f64; 4]);

macro_rules! single_registers {
    ($($lanes:literal)*) => {$(
        impl F32Register for [f32; $lanes] {
            type Mask = [bool; $lanes];

            lanewise! {
                fn less(self, other: Self) -> Self::Mask { at => self[at] < other[at] }
                fn less_or_equal(self, other: Self) -> Self::Mask { at => self[at] <= other[at] }
                fn equal(self, other: Self) -> Self::Mask { at => self[at] == other[at] }
                fn select(mask: Self::Mask, yes: Self, no: Self) -> Self { at => if mask[at] { yes[at] } else { no[at] } }
                fn mask_and(left: Self::Mask, right: Self::Mask) -> Self::Mask { at => left[at] & right[at] }
                fn mask_or(left: Self::Mask, right: Self::Mask) -> Self::Mask { at => left[at] | right[at] }
                fn mask_not(mask: Self::Mask) -> Self::Mask { at => !mask[at] }
                fn sqrt(self) -> Self { at => self[at].sqrt() }
                fn floor(self) -> Self { at => self[at].floor() }
                fn ceil(self) -> Self { at => self[at].ceil() }
                fn round_ties_even(self) -> Self { at => self[at].round_ties_even() }
                fn bits_and(self, other: Self) -> Self { at => f32::from_bits(self[at].to_bits() & other[at].to_bits()) }
                fn bits_or(self, other: Self) -> Self { at => f32::from_bits(self[at].to_bits() | other[at].to_bits()) }
                fn bits_xor(self, other: Self) -> Self { at => f32::from_bits(self[at].to_bits() ^ other[at].to_bits()) }
                fn bits_add(self, other: Self) -> Self { at => f32::from_bits(self[at].to_bits().wrapping_add(other[at].to_bits())) }
                fn bits_sub(self, other: Self) -> Self { at => f32::from_bits(self[at].to_bits().wrapping_sub(other[at].to_bits())) }
                fn bits_shl(self, count: u32) -> Self { at => f32::from_bits(self[at].to_bits() << count) }
                fn bits_sar(self, count: u32) -> Self { at => f32::from_bits((self[at].to_bits() as i32 >> count) as u32) }
                fn bits_to_float(self) -> Self { at => self[at].to_bits() as i32 as f32 }
            }

            methods! {
                fn mask_bits(mask: Self::Mask) -> u16 {
                    mask.iter().rev().fold(0, |bits, &lane| bits << 1 | u16::from(lane))
                }
                unsafe fn read_bytes(from: *const u8) -> Self {
                    // SAFETY: the caller vouches for a byte for each lane.
                    from_fn(|lane| f32::from_bits(unsafe { *from.add(lane) }.into()))
                }
                unsafe fn write_bytes(registers: &[Self], to: *mut u8) {
                    for (at, lane) in registers.as_flattened().iter().enumerate() {
                        // SAFETY: the caller vouches for a byte for each lane.
                        unsafe { *to.add(at) = lane.to_bits() as u8 }
                    }
                }
            }
        }
    )*};
}

single_registers!(16 8);
