//! One module for each instruction set. Each describes its hardware register, and [`wide`] makes
//! the logical vector of as many of them, in pairs, as fill 64 bytes.
//!
//! A register type is private to this crate, and a value of it is only made behind a token that
//! detection returned. That is the safety argument of every intrinsic call in these modules.
#![allow(unsafe_code)]
// The types appear in public traits as associated types, but cannot be named outside.
#![allow(unreachable_pub)]

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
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

use crate::vector::Real;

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

    #[inline(always)]
    unsafe fn read_partial(from: *const Self::Element, count: usize) -> Self {
        let mut lanes = [Self::Element::default(); 16];
        // SAFETY: the caller vouches for `count` elements, and no register has over 16 lanes.
        unsafe {
            if count == Self::LANES {
                return Self::read(from);
            }
            for (index, lane) in lanes.iter_mut().enumerate().take(Self::LANES - 1) {
                if index < count {
                    *lane = *from.add(index);
                }
            }
            Self::read(lanes.as_ptr())
        }
    }

    #[inline(always)]
    unsafe fn write_partial(self, to: *mut Self::Element, count: usize) {
        let mut lanes = [Self::Element::default(); 16];
        // SAFETY: the caller vouches for `count` elements, and no register has over 16 lanes.
        unsafe {
            if count == Self::LANES {
                return self.write(to);
            }
            self.write(lanes.as_mut_ptr());
            for (index, lane) in lanes.iter().enumerate().take(Self::LANES - 1) {
                if index < count {
                    *to.add(index) = *lane;
                }
            }
        }
    }

    /// Transposes the first `LANES` registers.
    #[inline(always)]
    fn transpose(square: &mut [Self; 16]) {
        let mut turned = [[Self::Element::default(); 16]; 16];
        for (row, register) in square.iter().enumerate().take(Self::LANES) {
            let mut lanes = [Self::Element::default(); 16];
            // SAFETY: no register has over 16 lanes.
            unsafe { register.write(lanes.as_mut_ptr()) };
            for column in 0..Self::LANES {
                turned[column][row] = lanes[column];
            }
        }
        for (register, lanes) in square.iter_mut().zip(&turned).take(Self::LANES) {
            // SAFETY: as above, and `square` proves the instruction set.
            *register = unsafe { Self::read(lanes.as_ptr()) };
        }
    }
}

/// An `f32` register. The methods mean what they do in [`crate::F32x16`].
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
    #[allow(clippy::missing_safety_doc)]
    unsafe fn read_bytes(from: *const u8) -> Self;
    #[allow(clippy::missing_safety_doc)]
    unsafe fn write_bytes(registers: &[Self], to: *mut u8);
}

/// Declares the token of an instruction set. One list names the features that it is detected by
/// and that its kernels are compiled with.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "wasm32"))]
macro_rules! token {
    ($(#[$doc:meta])* $token:ident: $detected:ident!($($feature:tt),*); $($vectors:tt)*) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $token(());

        impl $token {
            pub(crate) fn detect() -> Option<Self> {
                ($($detected!($feature))&&*).then_some(Self(()))
            }
        }

        impl crate::vector::sealed::Sealed for $token {}

        impl crate::Simd for $token {
            $($vectors)*

            #[inline(always)]
            fn isa(self) -> crate::Isa {
                crate::Isa::of(crate::isa::Backend::$token(self))
            }

            #[inline(always)]
            fn run<K: crate::Kernel>(self, kernel: K) -> K::Output {
                #[inline(never)]
                $(#[target_feature(enable = $feature)])*
                fn enabled<K: crate::Kernel>(simd: $token, kernel: K) -> K::Output {
                    kernel.run(simd)
                }
                // SAFETY: `self` proves these features.
                #[allow(unused_unsafe, reason = "WebAssembly's features are safe to enable")]
                unsafe { enabled(self, kernel) }
            }
        }
    };
}

/// Writes register methods whose bodies are calls of intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "wasm32"))]
macro_rules! intrinsics {
    ($($(@$unsafe:tt)? fn $name:ident($($parameter:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        $($unsafe)? fn $name($($parameter)*) $(-> $result)? {
            // SAFETY: a register or mask in hand proves the instruction set; the callers of the
            // unsafe methods vouch for it and for their pointers.
            unsafe { $body }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "wasm32"))]
use {intrinsics, token};
