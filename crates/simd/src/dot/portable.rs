//! Dot products for CPUs that have no instruction for them.

use super::{Dot, DotKernel, Lane};
use crate::{Kernel, LANES, Simd, Vector};

/// Declares a [`Dot`] in plain Rust, from the sum of the products in two words.
macro_rules! plain {
    ($name:ident: $lane:ident, $is_wide:literal, |$left:ident, $right:ident| $products:expr, $($more:item)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) struct $name;

        impl Dot for $name {
            const LANE: Lane = Lane::$lane;
            const IS_WIDE: bool = $is_wide;
            const IS_NATIVE: bool = $is_wide;
            type Words = [[u8; 4]; LANES];

            $($more)?

            #[inline(always)]
            fn splat(self, word: u32) -> Self::Words {
                [word.to_ne_bytes(); LANES]
            }

            #[inline(always)]
            fn step(self, mut sums: Self::Words, left: Self::Words, right: Self::Words) -> Self::Words {
                for (sum, ($left, $right)) in sums.iter_mut().zip(left.into_iter().zip(right)) {
                    *sum = i32::from_ne_bytes(*sum).wrapping_add($products).to_ne_bytes();
                }
                sums
            }

            #[inline(never)]
            fn run<K: DotKernel>(self, kernel: K) {
                kernel.run(self);
            }
        }
    };
}

plain! {
    Pairs: I16, false,
    |left, right| {
        let half = |word: [u8; 4], at: usize| i32::from(i16::from_ne_bytes([word[at], word[at + 1]]));
        half(left, 0) * half(right, 0) + half(left, 2) * half(right, 2)
    },
    #[inline(always)]
    unsafe fn right(self, from: *const u8) -> Self::Words {
        // SAFETY: the caller vouches for the step's 32 bytes, and the two arrays have one size.
        unsafe { std::mem::transmute(from.cast::<[i8; 2 * LANES]>().read().map(i16::from)) }
    }
}

// `vpdpbusd` as Intel's manual defines it, in the tiles of AVX-512.
#[cfg(feature = "models")]
plain! {
    ModelledVnni: U8, true,
    |left, right| (0..4).map(|at| i32::from(left[at]) * i32::from(right[at] as i8)).sum::<i32>(),
}

/// Half of `vdpbf16ps`: one of its fused multiply-adds.
#[derive(Clone, Copy)]
pub(super) struct WidenedBf16<S>(pub(super) S);

impl<S: Simd> Dot for WidenedBf16<S> {
    const LANE: Lane = Lane::WideBf16;
    const IS_WIDE: bool = S::REGISTERS >= 32;
    const IS_NATIVE: bool = Self::IS_WIDE;
    type Words = S::F32;

    #[inline(always)]
    fn splat(self, word: u32) -> S::F32 {
        self.0.splat(f32::from_bits(word))
    }

    #[inline(always)]
    fn step(self, sums: S::F32, left: S::F32, right: S::F32) -> S::F32 {
        left.mul_add(right, sums)
    }

    #[inline(always)]
    fn run<K: DotKernel>(self, kernel: K) {
        self.0.run(Widening(kernel));
    }
}

/// Gives a kernel the [`WidenedBf16`] of an instruction set.
pub(super) struct Widening<K>(pub(super) K);

impl<K: DotKernel> Kernel for Widening<K> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        self.0.run(WidenedBf16(simd));
    }
}
