//! The level dot product in plain Rust, on the vectors of an instruction set that has no other.

use super::{LevelDot, LevelKernel, Words};
use crate::backend::portable::Portable;
use crate::{F32x16, Isa, Kernel, LANES, Simd};

/// Runs `kernel` with plain loops for its steps.
#[inline]
#[allow(unused_variables, reason = "only WebAssembly has vectors and no dot product")]
pub(super) fn run<K: LevelKernel>(isa: Isa, kernel: K) {
    #[cfg(target_arch = "wasm32")]
    if let Some(tuned) = isa.tuned() {
        return tuned.run(WithPlainLoops(kernel));
    }
    PlainLoops(Portable).run(kernel);
}

#[derive(Clone, Copy)]
struct PlainLoops<S>(S);

impl<S: Simd> LevelDot for PlainLoops<S> {
    type Simd = S;
    const BYTE_ORIGIN: i32 = 0;

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }

    #[inline(always)]
    fn nibble_step(self, sums: S::F32, levels: S::F32, factors: S::F32) -> Words<Self> {
        self.byte_step(sums, levels, factors)
    }

    #[inline(always)]
    fn byte_step(self, sums: S::F32, levels: S::F32, factors: S::F32) -> Words<Self> {
        let mut products = levels.to_array();
        multiply_words(&mut products, &factors.to_array());
        sums.bits_add(self.0.load(&products))
    }

    #[inline(always)]
    fn run<K: LevelKernel>(self, kernel: K) {
        self.0.run(WithPlainLoops(kernel));
    }
}

/// Replaces each word of four unsigned bytes by its dot product with a word of four signed ones.
fn multiply_words(words: &mut [f32; LANES], factors: &[f32; LANES]) {
    for (word, factors) in words.iter_mut().zip(factors) {
        let mut sum = 0;
        for (level, factor) in word.to_ne_bytes().into_iter().zip(factors.to_ne_bytes()) {
            sum += i32::from(level) * i32::from(factor.cast_signed());
        }
        *word = f32::from_bits(sum.cast_unsigned());
    }
}

/// Adapts a [`LevelKernel`] to a [`Kernel`].
struct WithPlainLoops<K>(K);

impl<K: LevelKernel> Kernel for WithPlainLoops<K> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        self.0.run(PlainLoops(simd));
    }
}
