//! Dot products for CPUs that have no instruction for them.

use super::{Dot, DotKernel, Lane, WORD_BYTES};
use crate::{Kernel, LANES, LARGE_REGISTER_FILE, Simd, Vector};

/// A 32-bit word, in the machine's byte order.
type Word = [u8; WORD_BYTES];

/// A pair of widened bytes times another, in plain Rust.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pairs;

impl Dot for Pairs {
    const LANE: Lane = Lane::I16;
    const IS_WIDE: bool = false;
    const IS_NATIVE: bool = false;
    type Words = [Word; LANES];

    #[inline(always)]
    fn splat(self, word: u32) -> Self::Words {
        [word.to_ne_bytes(); LANES]
    }

    #[inline(always)]
    unsafe fn right(self, from: *const u8) -> Self::Words {
        // SAFETY: the caller vouches for the step's 32 bytes.
        let weights = unsafe { from.cast::<[i8; 2 * LANES]>().read() };
        let widened = weights.map(i16::from);
        // SAFETY: any bits are valid words.
        unsafe { std::mem::transmute::<[i16; 2 * LANES], Self::Words>(widened) }
    }

    #[inline(always)]
    fn step(self, mut sums: Self::Words, left: Self::Words, right: Self::Words) -> Self::Words {
        for (sum, (left, right)) in sums.iter_mut().zip(left.into_iter().zip(right)) {
            *sum = i32::from_ne_bytes(*sum).wrapping_add(dot_of_pairs(left, right)).to_ne_bytes();
        }
        sums
    }

    #[inline(never)]
    fn run<K: DotKernel>(self, kernel: K) {
        kernel.run(self);
    }
}

/// The dot product of two words that each hold two `i16`.
#[inline(always)]
fn dot_of_pairs(left: Word, right: Word) -> i32 {
    let first = |word: Word| i32::from(i16::from_ne_bytes([word[0], word[1]]));
    let second = |word: Word| i32::from(i16::from_ne_bytes([word[2], word[3]]));
    first(left) * first(right) + second(left) * second(right)
}

/// A software model of `vpdpbusd`, as Intel's manual defines it. It claims to be wide and native,
/// so that tests on any CPU run the tile shapes of AVX-512.
#[cfg(feature = "models")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ModelledVnni;

#[cfg(feature = "models")]
impl Dot for ModelledVnni {
    const LANE: Lane = Lane::U8;
    const IS_WIDE: bool = true;
    const IS_NATIVE: bool = true;
    type Words = [Word; LANES];

    #[inline(always)]
    fn splat(self, word: u32) -> Self::Words {
        [word.to_ne_bytes(); LANES]
    }

    #[inline(always)]
    fn step(self, mut sums: Self::Words, left: Self::Words, right: Self::Words) -> Self::Words {
        for (sum, (left, right)) in sums.iter_mut().zip(left.into_iter().zip(right)) {
            *sum = i32::from_ne_bytes(*sum).wrapping_add(dot_of_bytes(left, right)).to_ne_bytes();
        }
        sums
    }

    #[inline(never)]
    fn run<K: DotKernel>(self, kernel: K) {
        kernel.run(self);
    }
}

/// The dot product of a word of four `u8` with a word of four `i8`.
#[cfg(feature = "models")]
#[inline(always)]
fn dot_of_bytes(left: Word, right: Word) -> i32 {
    (0..WORD_BYTES).map(|byte| i32::from(left[byte]) * i32::from(right[byte] as i8)).sum()
}

/// `bf16` products on ordinary `f32` vectors. A step is one of the two fused multiply-adds that
/// `vdpbf16ps` does.
#[derive(Clone, Copy)]
struct WidenedBf16<S>(S);

impl<S: Simd> Dot for WidenedBf16<S> {
    const LANE: Lane = Lane::WideBf16;
    const IS_WIDE: bool = S::REGISTERS >= LARGE_REGISTER_FILE;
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
        self.0.run(WithWidenedBf16(kernel));
    }
}

/// Adapts a [`DotKernel`] to a [`Kernel`], which runs it with the instruction set's
/// [`WidenedBf16`].
pub(super) struct WithWidenedBf16<K>(pub(super) K);

impl<K: DotKernel> Kernel for WithWidenedBf16<K> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        self.0.run(WidenedBf16(simd));
    }
}
