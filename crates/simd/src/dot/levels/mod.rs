//! Dot products of unsigned *levels*, of 4 or 8 bits, with signed bytes.
//!
//! Weights that are quantised in blocks need these. Unlike a [`Dot`](super::Dot), a [`LevelDot`]
//! has the weights as its unsigned operand, so nibbles need no correction and `vpmaddubsw` cannot
//! saturate. Its sums lie in the bits of ordinary `f32` vectors, since every block ends in floats.

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod native;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use crate::isa::{Backend, Extensions};
use crate::{Isa, Simd};

/// 16 words of 32 bits, in the bits of an `f32` vector. A word is an `i32` sum, or four bytes.
pub type Words<D> = <<D as LevelDot>::Simd as Simd>::F32;

/// A way to add four products to each of 16 sums. Holding one proves that the CPU has its
/// instructions.
///
/// In each step, `levels` holds unsigned bytes, and `factors` holds signed bytes from -127 to 127.
pub trait LevelDot: Copy {
    /// The instruction set of the vectors.
    type Simd: Simd;

    /// What [`byte_step`](Self::byte_step) subtracts from each level: 0 or 128.
    const BYTE_ORIGIN: i32;

    /// Whether [`nibble_step`](Self::nibble_step) keeps each sum as two halves of 16 bits. Such
    /// short sums start at zero, take at most [`MAX_SHORT_STEPS`], and are then
    /// [widened](Self::widen).
    const HAS_SHORT_SUMS: bool = false;

    /// The source of the vectors.
    fn simd(self) -> Self::Simd;

    /// Adds the products of levels that are below 16.
    fn nibble_step(
        self,
        sums: Words<Self>,
        levels: Words<Self>,
        factors: Words<Self>,
    ) -> Words<Self>;

    /// Turns [short sums](Self::HAS_SHORT_SUMS) into `i32` sums.
    #[inline(always)]
    fn widen(self, short_sums: Words<Self>) -> Words<Self> {
        short_sums
    }

    /// Adds the products of any levels, less [`BYTE_ORIGIN`](Self::BYTE_ORIGIN), to `i32` sums.
    fn byte_step(self, sums: Words<Self>, levels: Words<Self>, factors: Words<Self>)
    -> Words<Self>;

    /// Runs `kernel` as a function of its own, compiled for these instructions.
    fn run<K: LevelKernel>(self, kernel: K);
}

/// The most steps that [short sums](LevelDot::HAS_SHORT_SUMS) can take. Each half then holds at
/// most 8 × 2 × 15 × 127 = 30,480.
pub const MAX_SHORT_STEPS: usize = 8;

/// A computation written once for every [`LevelDot`].
pub trait LevelKernel {
    /// The computation. It must be inlined, for the reason that
    /// [`Kernel::run`](crate::Kernel::run) gives.
    fn run<D: LevelDot>(self, dot: D);
}

/// Runs `kernel` with the fastest [`LevelDot`] that `isa` allows.
#[inline]
pub fn run_level_kernel<K: LevelKernel>(isa: Isa, kernel: K) {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    let has_extensions = isa.extensions() != Extensions::None;

    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    match isa.backend() {
        #[cfg(target_arch = "x86_64")]
        Backend::Avx512 => {
            if has_extensions && let Some(dot) = x86::Vnni512::detect() {
                return dot.run(kernel);
            }
            if let Some(dot) = x86::Pairs512::detect() {
                return dot.run(kernel);
            }
        }
        #[cfg(target_arch = "x86_64")]
        Backend::Avx2 => {
            if has_extensions && let Some(dot) = x86::Vnni256::detect() {
                return dot.run(kernel);
            }
            if let Some(dot) = x86::Pairs256::detect() {
                return dot.run(kernel);
            }
        }
        #[cfg(target_arch = "aarch64")]
        Backend::Neon => {
            if has_extensions && let Some(dot) = neon::SignedDot::detect() {
                return dot.run(kernel);
            }
            if let Some(dot) = neon::LongMultiply::detect() {
                return dot.run(kernel);
            }
        }
        Backend::Portable => {}
    }
    portable::run(isa, kernel);
}
