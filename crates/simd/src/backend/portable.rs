//! Plain Rust: a register is an array.

use std::array::from_fn;

use super::wide::Wide;
use super::{F32Register, MAX_LANES, Register};
use crate::vector::sealed::Sealed;
use crate::{Isa, Kernel, Simd};

/// The token of plain Rust, which every CPU can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Portable;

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

/// Marks methods as never inlined on architectures that have a vector back end, and as always
/// inlined on the others.
///
/// Beside a vector back end this one is the rare fallback, and inlining it would make a seventh of
/// the library's code.
macro_rules! inlined_unless_fallback {
    ($($method:item)*) => {$(
        #[cfg_attr(
            any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "wasm32"),
            inline(never)
        )]
        #[cfg_attr(
            not(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "wasm32")),
            inline(always)
        )]
        $method
    )*};
}

/// Implements [`Register`] for arrays of one floating-point type.
macro_rules! array_register {
    ($float:ty) => {
        impl<const N: usize> Register for [$float; N] {
            type Element = $float;
            const LANES: usize = N;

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

            inlined_unless_fallback! {
                unsafe fn broadcast(value: $float) -> Self {
                    [value; N]
                }

                unsafe fn read_partial(from: *const $float, count: usize) -> Self {
                    // SAFETY: the caller vouches for `count` lanes.
                    from_fn(|lane| if lane < count { unsafe { *from.add(lane) } } else { 0.0 })
                }

                unsafe fn write_partial(self, to: *mut $float, count: usize) {
                    for lane in 0..count {
                        // SAFETY: the caller vouches for `count` lanes.
                        unsafe { *to.add(lane) = self[lane] };
                    }
                }

                fn add(self, other: Self) -> Self {
                    from_fn(|lane| self[lane] + other[lane])
                }

                fn sub(self, other: Self) -> Self {
                    from_fn(|lane| self[lane] - other[lane])
                }

                fn mul(self, other: Self) -> Self {
                    from_fn(|lane| self[lane] * other[lane])
                }

                fn div(self, other: Self) -> Self {
                    from_fn(|lane| self[lane] / other[lane])
                }

                fn mul_add(self, factor: Self, addend: Self) -> Self {
                    from_fn(|lane| self[lane].mul_add(factor[lane], addend[lane]))
                }

                fn at_least(self, bound: Self) -> Self {
                    from_fn(|lane| if bound[lane] > self[lane] { bound[lane] } else { self[lane] })
                }

                fn at_most(self, bound: Self) -> Self {
                    from_fn(|lane| if bound[lane] < self[lane] { bound[lane] } else { self[lane] })
                }

                fn transpose(square: &mut [Self; MAX_LANES]) {
                    for row in 0..N {
                        for column in 0..row {
                            let below_diagonal = square[row][column];
                            square[row][column] = square[column][row];
                            square[column][row] = below_diagonal;
                        }
                    }
                }
            }
        }
    };
}

array_register!(f32);
array_register!(f64);

impl<const N: usize> F32Register for [f32; N] {
    type Mask = [bool; N];

    inlined_unless_fallback! {
        fn less(self, other: Self) -> Self::Mask {
            from_fn(|lane| self[lane] < other[lane])
        }

        fn less_or_equal(self, other: Self) -> Self::Mask {
            from_fn(|lane| self[lane] <= other[lane])
        }

        fn equal(self, other: Self) -> Self::Mask {
            from_fn(|lane| self[lane] == other[lane])
        }

        fn select(mask: Self::Mask, yes: Self, no: Self) -> Self {
            from_fn(|lane| if mask[lane] { yes[lane] } else { no[lane] })
        }

        fn mask_and(left: Self::Mask, right: Self::Mask) -> Self::Mask {
            from_fn(|lane| left[lane] & right[lane])
        }

        fn mask_or(left: Self::Mask, right: Self::Mask) -> Self::Mask {
            from_fn(|lane| left[lane] | right[lane])
        }

        fn mask_not(mask: Self::Mask) -> Self::Mask {
            from_fn(|lane| !mask[lane])
        }

        fn mask_bits(mask: Self::Mask) -> u16 {
            let mut bits = 0;
            for (lane, is_set) in mask.into_iter().enumerate() {
                if is_set {
                    bits |= 1 << lane;
                }
            }
            bits
        }

        fn sqrt(self) -> Self {
            from_fn(|lane| self[lane].sqrt())
        }

        fn floor(self) -> Self {
            from_fn(|lane| self[lane].floor())
        }

        fn ceil(self) -> Self {
            from_fn(|lane| self[lane].ceil())
        }

        fn round_ties_even(self) -> Self {
            from_fn(|lane| self[lane].round_ties_even())
        }

        fn bits_and(self, other: Self) -> Self {
            from_fn(|lane| f32::from_bits(self[lane].to_bits() & other[lane].to_bits()))
        }

        fn bits_or(self, other: Self) -> Self {
            from_fn(|lane| f32::from_bits(self[lane].to_bits() | other[lane].to_bits()))
        }

        fn bits_xor(self, other: Self) -> Self {
            from_fn(|lane| f32::from_bits(self[lane].to_bits() ^ other[lane].to_bits()))
        }

        fn bits_add(self, other: Self) -> Self {
            from_fn(|lane| f32::from_bits(self[lane].to_bits().wrapping_add(other[lane].to_bits())))
        }

        fn bits_sub(self, other: Self) -> Self {
            from_fn(|lane| f32::from_bits(self[lane].to_bits().wrapping_sub(other[lane].to_bits())))
        }

        fn bits_shl(self, count: u32) -> Self {
            from_fn(|lane| f32::from_bits(self[lane].to_bits() << count))
        }

        fn bits_sar(self, count: u32) -> Self {
            from_fn(|lane| f32::from_bits((self[lane].to_bits() as i32 >> count) as u32))
        }

        fn bits_to_float(self) -> Self {
            from_fn(|lane| self[lane].to_bits() as i32 as f32)
        }

        unsafe fn read_bytes(from: *const u8) -> Self {
            // SAFETY: the caller vouches for a byte for each lane.
            from_fn(|lane| f32::from_bits(unsafe { *from.add(lane) }.into()))
        }

        unsafe fn write_bytes(registers: &[Self], to: *mut u8) {
            for (index, lane) in registers.as_flattened().iter().enumerate() {
                // SAFETY: the caller vouches for a byte for each lane.
                unsafe { *to.add(index) = lane.to_bits() as u8 }
            }
        }
    }
}
