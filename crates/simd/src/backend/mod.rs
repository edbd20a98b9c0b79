//! One module for each instruction set. Each implements [`Register`] for its hardware registers.
//! `pair` joins registers two by two until they fill 64 bytes, and [`wide`] gives the result the
//! public vector traits.
//!
//! A register type is private to this crate, and a value of it is only made behind a token, which
//! exists only once its features have been detected. That is the safety argument of every intrinsic
//! call in these modules.
#![allow(unsafe_code)]
// The types appear in public traits as associated types, but cannot be named outside.
#![allow(unreachable_pub)]

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "wasm32"))]
pub(crate) mod macros;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "wasm32"))]
mod pair;
pub(crate) mod portable;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "wasm32")]
pub(crate) mod wasm;
mod wide;

use crate::Real;

/// The most lanes that any register has.
const MAX_LANES: usize = crate::LANES;

/// A hardware register. The methods mean what they do in [`crate::Vector`], and the unsafe ones
/// have the same conditions.
#[allow(clippy::missing_safety_doc)]
pub trait Register: Copy {
    type Element: Real;
    const LANES: usize;

    unsafe fn broadcast(value: Self::Element) -> Self;
    unsafe fn read(from: *const Self::Element) -> Self;
    unsafe fn write(self, to: *mut Self::Element);

    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn div(self, other: Self) -> Self;
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn at_least(self, bound: Self) -> Self;
    fn at_most(self, bound: Self) -> Self;

    /// Reads `count` lanes by way of an array, for hardware with no masked load.
    #[inline(always)]
    unsafe fn read_partial(from: *const Self::Element, count: usize) -> Self {
        let mut lanes = [Self::Element::default(); MAX_LANES];
        // SAFETY: the caller vouches for `count` elements, and the array holds any register.
        unsafe {
            if count == Self::LANES {
                return Self::read(from);
            }
            // A loop of constant length is unrolled, where one up to `count` would call `memcpy`.
            for (index, lane) in lanes.iter_mut().enumerate().take(Self::LANES - 1) {
                if index < count {
                    *lane = *from.add(index);
                }
            }
            Self::read(lanes.as_ptr())
        }
    }

    /// Writes `count` lanes by way of an array, for hardware with no masked store.
    #[inline(always)]
    unsafe fn write_partial(self, to: *mut Self::Element, count: usize) {
        let mut lanes = [Self::Element::default(); MAX_LANES];
        // SAFETY: the caller vouches for `count` elements, and the array holds any register.
        unsafe {
            if count == Self::LANES {
                return self.write(to);
            }
            self.write(lanes.as_mut_ptr());
            // A loop of constant length is unrolled, where one up to `count` would call `memcpy`.
            for (index, lane) in lanes.iter().enumerate().take(Self::LANES - 1) {
                if index < count {
                    *to.add(index) = *lane;
                }
            }
        }
    }

    /// Transposes the square that the first `LANES` registers make, and ignores the others.
    #[inline(always)]
    fn transpose(square: &mut [Self; MAX_LANES]) {
        let mut transposed = [[Self::Element::default(); MAX_LANES]; MAX_LANES];
        for (row, register) in square.iter().enumerate().take(Self::LANES) {
            let mut lanes = [Self::Element::default(); MAX_LANES];
            // SAFETY: the array holds any register.
            unsafe { register.write(lanes.as_mut_ptr()) };
            for column in 0..Self::LANES {
                transposed[column][row] = lanes[column];
            }
        }
        for (register, lanes) in square.iter_mut().zip(&transposed).take(Self::LANES) {
            // SAFETY: the array holds any register, and `square` proves the instruction set.
            *register = unsafe { Self::read(lanes.as_ptr()) };
        }
    }
}

/// An `f32` register. The methods mean what they do in [`crate::F32x16`], and the unsafe ones have
/// the same conditions. A shift's count is below 32.
#[allow(clippy::missing_safety_doc)]
pub trait F32Register: Register<Element = f32> {
    type Mask: Copy;

    fn less(self, other: Self) -> Self::Mask;
    fn less_or_equal(self, other: Self) -> Self::Mask;
    fn equal(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;

    fn mask_and(left: Self::Mask, right: Self::Mask) -> Self::Mask;
    fn mask_or(left: Self::Mask, right: Self::Mask) -> Self::Mask;
    fn mask_not(mask: Self::Mask) -> Self::Mask;
    fn mask_bits(mask: Self::Mask) -> u16;

    fn sqrt(self) -> Self;
    fn floor(self) -> Self;
    fn ceil(self) -> Self;
    fn round_ties_even(self) -> Self;

    fn bits_and(self, other: Self) -> Self;
    fn bits_or(self, other: Self) -> Self;
    fn bits_xor(self, other: Self) -> Self;
    fn bits_add(self, other: Self) -> Self;
    fn bits_sub(self, other: Self) -> Self;
    fn bits_shl(self, count: u32) -> Self;
    fn bits_sar(self, count: u32) -> Self;
    fn bits_to_float(self) -> Self;

    unsafe fn read_bytes(from: *const u8) -> Self;
    unsafe fn write_bytes(registers: &[Self], to: *mut u8);

    /// Widens each `bf16` by way of an array.
    #[inline(always)]
    unsafe fn read_bf16(from: *const u16) -> Self {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: the caller vouches for the elements, and the array holds any register.
        unsafe {
            for (index, lane) in lanes.iter_mut().enumerate().take(Self::LANES) {
                *lane = f32::from_bits(u32::from(*from.add(index)) << 16);
            }
            Self::read(lanes.as_ptr())
        }
    }

    /// Widens each `f16` with bit operations, for hardware that has no conversion.
    #[inline(always)]
    unsafe fn read_f16(from: *const u16) -> Self {
        /// How many more bits the exponent of an `f32` has.
        const EXTRA_EXPONENT_BITS: u32 = 3;
        /// Two to the power of 112, which is the difference between the exponents' biases.
        const REBIAS: f32 = f32::from_bits((127 + 112) << 23);
        /// What infinity becomes if it is taken for a finite number.
        const OVERFLOW: f32 = 65536.0;

        // SAFETY: the caller vouches for the instruction set and for the elements.
        unsafe {
            let high_bits = Self::read_bf16(from);
            let sign = high_bits.bits_and(Self::broadcast(-0.0));
            let shifted = high_bits.bits_xor(sign).bits_sar(EXTRA_EXPONENT_BITS);
            // A multiplication also normalises the subnormal numbers.
            let finite = shifted.mul(Self::broadcast(REBIAS));
            let not_finite = finite.bits_or(Self::broadcast(f32::INFINITY));
            Self::select(finite.less(Self::broadcast(OVERFLOW)), finite, not_finite).bits_or(sign)
        }
    }
}
