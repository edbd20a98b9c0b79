//! The [`PairDot`] of AVX2 and of AVX-512.

use std::arch::x86_64::{
    __m256i, __m512i, _mm_cvtsi32_si128, _mm_loadu_si128, _mm256_add_epi16, _mm256_add_epi32,
    _mm256_cvtepi8_epi16, _mm256_cvtepu8_epi16, _mm256_loadu_si256, _mm256_mullo_epi16,
    _mm256_mullo_epi32, _mm256_set1_epi16, _mm256_set1_epi32, _mm256_sra_epi32, _mm256_sub_epi16,
    _mm256_sub_epi32, _mm512_add_epi16, _mm512_add_epi32, _mm512_cvtepi8_epi16,
    _mm512_cvtepu8_epi16, _mm512_mullo_epi16, _mm512_mullo_epi32, _mm512_set1_epi16,
    _mm512_set1_epi32, _mm512_sra_epi32, _mm512_sub_epi16, _mm512_sub_epi32,
};

use super::{PairDot, PairKernel};
use crate::dot::x86::{Pairs256, Pairs512};
use crate::dot::{Dot, DotKernel};

/// Writes methods that are each one expression of intrinsics, which `self` proves.
macro_rules! proved {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) -> Self::Register {
            // SAFETY: `self` exists only if the CPU has its instructions.
            unsafe { $body }
        }
    )*};
}

impl PairDot for Pairs256 {
    const WORDS: usize = 8;
    type Register = __m256i;

    proved! {
        fn repeat(word: i32) { _mm256_set1_epi32(word) }
        fn add_i16(left: __m256i, right: __m256i) { _mm256_add_epi16(left, right) }
        fn sub_i16(left: __m256i, right: __m256i) { _mm256_sub_epi16(left, right) }
        fn mul_i16(values: __m256i, factor: i16) {
            _mm256_mullo_epi16(values, _mm256_set1_epi16(factor))
        }
        fn add_i32(left: __m256i, right: __m256i) { _mm256_add_epi32(left, right) }
        fn sub_i32(left: __m256i, right: __m256i) { _mm256_sub_epi32(left, right) }
        fn mul_i32(values: __m256i, factor: i32) {
            _mm256_mullo_epi32(values, _mm256_set1_epi32(factor))
        }
        fn sar_i32(values: __m256i, count: i32) {
            _mm256_sra_epi32(values, _mm_cvtsi32_si128(count))
        }
    }

    #[inline(always)]
    fn add_products(self, sums: [__m256i; 2], word: u32, right: [__m256i; 2]) -> [__m256i; 2] {
        self.step(sums, self.splat(word), right)
    }

    #[inline(always)]
    unsafe fn read_unsigned(self, from: *const u8) -> __m256i {
        // SAFETY: `self` proves the instructions, and the caller vouches for the bytes.
        unsafe { _mm256_cvtepu8_epi16(_mm_loadu_si128(from.cast())) }
    }

    #[inline(always)]
    unsafe fn read_signed(self, from: *const u8) -> __m256i {
        // SAFETY: `self` proves the instructions, and the caller vouches for the bytes.
        unsafe { _mm256_cvtepi8_epi16(_mm_loadu_si128(from.cast())) }
    }

    #[inline(always)]
    fn run_pairs<K: PairKernel>(self, kernel: K) {
        self.run(WithPairDot { dot: self, kernel });
    }
}

impl PairDot for Pairs512 {
    const WORDS: usize = 16;
    type Register = __m512i;

    proved! {
        fn repeat(word: i32) { _mm512_set1_epi32(word) }
        fn add_i16(left: __m512i, right: __m512i) { _mm512_add_epi16(left, right) }
        fn sub_i16(left: __m512i, right: __m512i) { _mm512_sub_epi16(left, right) }
        fn mul_i16(values: __m512i, factor: i16) {
            _mm512_mullo_epi16(values, _mm512_set1_epi16(factor))
        }
        fn add_i32(left: __m512i, right: __m512i) { _mm512_add_epi32(left, right) }
        fn sub_i32(left: __m512i, right: __m512i) { _mm512_sub_epi32(left, right) }
        fn mul_i32(values: __m512i, factor: i32) {
            _mm512_mullo_epi32(values, _mm512_set1_epi32(factor))
        }
        fn sar_i32(values: __m512i, count: i32) {
            _mm512_sra_epi32(values, _mm_cvtsi32_si128(count))
        }
    }

    #[inline(always)]
    fn add_products(self, sums: [__m512i; 2], word: u32, right: [__m512i; 2]) -> [__m512i; 2] {
        let [first] = self.step([sums[0]], self.splat(word), [right[0]]);
        let [second] = self.step([sums[1]], self.splat(word), [right[1]]);
        [first, second]
    }

    #[inline(always)]
    unsafe fn read_unsigned(self, from: *const u8) -> __m512i {
        // SAFETY: `self` proves the instructions, and the caller vouches for the bytes.
        unsafe { _mm512_cvtepu8_epi16(_mm256_loadu_si256(from.cast())) }
    }

    #[inline(always)]
    unsafe fn read_signed(self, from: *const u8) -> __m512i {
        // SAFETY: `self` proves the instructions, and the caller vouches for the bytes.
        unsafe { _mm512_cvtepi8_epi16(_mm256_loadu_si256(from.cast())) }
    }

    #[inline(always)]
    fn run_pairs<K: PairKernel>(self, kernel: K) {
        self.run(WithPairDot { dot: self, kernel });
    }
}

/// Adapts a [`PairKernel`] to a [`DotKernel`], so that it is compiled with the features of `dot`.
struct WithPairDot<D, K> {
    dot: D,
    kernel: K,
}

impl<D: PairDot, K: PairKernel> DotKernel for WithPairDot<D, K> {
    #[inline(always)]
    fn run<Same: Dot>(self, _: Same) {
        self.kernel.run(self.dot);
    }
}
