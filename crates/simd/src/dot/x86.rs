//! The dot products of x86-64. `vpmaddubsw` is not among them, since its pairs can saturate.
//! [`short_sums`](super::short_sums) uses it where they cannot.

use std::arch::asm;
use std::arch::x86_64::{
    __m256i, __m512, __m512bh, __m512i, _mm_loadu_si128, _mm256_add_epi32, _mm256_cvtepi8_epi16,
    _mm256_dpbusd_avx_epi32, _mm256_loadu_si256, _mm256_madd_epi16, _mm256_set1_epi32,
    _mm512_add_epi32, _mm512_castsi512_ps, _mm512_cvtepi8_epi16, _mm512_dpbf16_ps,
    _mm512_dpbusd_epi32, _mm512_madd_epi16, _mm512_set1_epi32,
};
use std::mem::transmute;

use super::Lane;
use super::native::native_dot;

native_dot! {
    /// VNNI's `vpdpbusd` on 512 bits: four unsigned bytes times four signed ones.
    Vnni512 {
        features: is_x86_feature_detected!("avx512f", "avx512bw", "avx512vnni"),
        lane: Lane::U8,
        registers: [__m512i; 1],
        splat: |word| _mm512_set1_epi32(word as i32),
        step: |sums, left, right| _mm512_dpbusd_epi32(sums, left, right),
    }
}

native_dot! {
    /// VNNI's `vpdpbusd` on 256 bits: four unsigned bytes times four signed ones.
    Vnni256 {
        features: is_x86_feature_detected!("avx2", "avxvnni"),
        lane: Lane::U8,
        registers: [__m256i; 2],
        splat: |word| _mm256_set1_epi32(word as i32),
        step: |sums, left, right| _mm256_dpbusd_avx_epi32(sums, left, right),
    }
}

native_dot! {
    /// `vpmaddwd` on 512 bits: a pair of widened bytes times another.
    Pairs512 {
        features: is_x86_feature_detected!("avx512f", "avx512bw"),
        lane: Lane::I16,
        registers: [__m512i; 1],
        splat: |word| _mm512_set1_epi32(word as i32),
        right: |from| _mm512_cvtepi8_epi16(_mm256_loadu_si256(from.cast())),
        step: |sums, left, right| _mm512_add_epi32(sums, _mm512_madd_epi16(left, right)),
    }
}

native_dot! {
    /// `vpmaddwd` on 256 bits: a pair of widened bytes times another.
    Pairs256 {
        features: is_x86_feature_detected!("avx2"),
        lane: Lane::I16,
        registers: [__m256i; 2],
        splat: |word| _mm256_set1_epi32(word as i32),
        right: |from| _mm256_cvtepi8_epi16(_mm_loadu_si128(from.cast())),
        whole_step: add_pair_products,
        half_step: |sums, left, right| _mm256_add_epi32(sums, _mm256_madd_epi16(left, right)),
    }
}

/// The step of [`Pairs256`]: both multiplications, and then both additions.
///
/// # Safety
/// The CPU has AVX2.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) unsafe fn add_pair_products(
    sums: [__m256i; 2],
    left: [__m256i; 2],
    right: [__m256i; 2],
) -> [__m256i; 2] {
    let products =
        in_order([_mm256_madd_epi16(left[0], right[0]), _mm256_madd_epi16(left[1], right[1])]);
    in_order([_mm256_add_epi32(sums[0], products[0]), _mm256_add_epi32(sums[1], products[1])])
}

/// Returns two registers, which the optimiser must have ready at this point and cannot see into.
///
/// It would otherwise reorder a tile's integer additions, and run out of registers. Zen's cores also
/// fill their pipes better if multiplications and additions come in twos than if they alternate.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn in_order([mut first, mut second]: [__m256i; 2]) -> [__m256i; 2] {
    // SAFETY: the assembly is a comment.
    unsafe {
        asm!(
            "/* {0} {1} */",
            inout(ymm_reg) first,
            inout(ymm_reg) second,
            options(nomem, nostack, preserves_flags),
        );
    }
    [first, second]
}

native_dot! {
    /// `vdpbf16ps`: a pair of `bf16` times another.
    Bf16 {
        features: is_x86_feature_detected!("avx512f", "avx512bw", "avx512bf16"),
        lane: Lane::Bf16,
        registers: [__m512; 1],
        splat: |word| _mm512_castsi512_ps(_mm512_set1_epi32(word as i32)),
        step: |sums, left, right| {
            let left = transmute::<__m512, __m512bh>(left);
            let right = transmute::<__m512, __m512bh>(right);
            _mm512_dpbf16_ps(sums, left, right)
        },
    }
}
