//! The dot products of x86-64. `vpmaddubsw` is not among them, since its pairs saturate.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::dot;

dot! {
    /// `vpdpbusd` on 512 bits.
    Vnni512: is_x86_feature_detected!("avx512f", "avx512vnni"), U8, [__m512i; 1];
    splat(word) _mm512_set1_epi32(word as i32);
    step(sums, left, right) _mm512_dpbusd_epi32(sums, left, right);
}

dot! {
    /// `vpdpbusd` on 256 bits.
    Vnni256: is_x86_feature_detected!("avx2", "avxvnni"), U8, [__m256i; 2];
    splat(word) _mm256_set1_epi32(word as i32);
    step(sums, left, right) _mm256_dpbusd_avx_epi32(sums, left, right);
}

dot! {
    /// `vpmaddwd` on 512 bits.
    Pairs512: is_x86_feature_detected!("avx512f", "avx512bw"), I16, [__m512i; 1];
    splat(word) _mm512_set1_epi32(word as i32);
    right(from) _mm512_cvtepi8_epi16(_mm256_loadu_si256(from.cast()));
    step(sums, left, right) _mm512_add_epi32(sums, _mm512_madd_epi16(left, right));
}

dot! {
    /// `vpmaddwd` on 256 bits.
    Pairs256: is_x86_feature_detected!("avx2"), I16, [__m256i; 2];
    splat(word) _mm256_set1_epi32(word as i32);
    right(from) _mm256_cvtepi8_epi16(_mm_loadu_si128(from.cast()));
    step(sums, left, right) _mm256_add_epi32(sums, _mm256_madd_epi16(left, right));
}

dot! {
    /// `vdpbf16ps`.
    Bf16: is_x86_feature_detected!("avx512f", "avx512bw", "avx512bf16"), Bf16, [__m512; 1];
    splat(word) _mm512_castsi512_ps(_mm512_set1_epi32(word as i32));
    step(sums, left, right) {
        _mm512_dpbf16_ps(sums, transmute::<__m512, __m512bh>(left), transmute::<__m512, __m512bh>(right))
    };
}
