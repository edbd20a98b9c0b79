//! The level dot products of x86-64.

use std::arch::asm;
use std::arch::x86_64::{
    __m256i, __m512i, _mm256_abs_epi8, _mm256_add_epi16, _mm256_add_epi32, _mm256_dpbusd_avx_epi32,
    _mm256_madd_epi16, _mm256_maddubs_epi16, _mm256_set1_epi8, _mm256_set1_epi16, _mm256_sign_epi8,
    _mm256_xor_si256, _mm512_abs_epi8, _mm512_add_epi16, _mm512_add_epi32, _mm512_dpbusd_epi32,
    _mm512_madd_epi16, _mm512_maddubs_epi16, _mm512_mask_sub_epi8, _mm512_movepi8_mask,
    _mm512_set1_epi8, _mm512_set1_epi16, _mm512_setzero_si512, _mm512_xor_si512,
};

use super::native::native_level_dot;
use crate::backend::avx2::Avx2;
use crate::backend::avx512::Avx512;

native_level_dot! {
    /// VNNI's `vpdpbusd` on 512 bits.
    Vnni512 {
        features: is_x86_feature_detected!(
            "avx512f", "avx512dq", "avx512bw", "avx512vl", "avx2", "fma", "f16c", "avx512vnni"
        ),
        simd: Avx512,
        registers: [__m512i; 1],
        nibble_step: _mm512_dpbusd_epi32,
        byte_step: _mm512_dpbusd_epi32,
        byte_origin: 0,
    }
}

native_level_dot! {
    /// VNNI's `vpdpbusd` on 256 bits.
    Vnni256 {
        features: is_x86_feature_detected!("avx2", "fma", "f16c", "avxvnni"),
        simd: Avx2,
        registers: [__m256i; 2],
        nibble_step: _mm256_dpbusd_avx_epi32,
        byte_step: _mm256_dpbusd_avx_epi32,
        byte_origin: 0,
    }
}

native_level_dot! {
    /// `vpmaddubsw` on 512 bits.
    Pairs512 {
        features: is_x86_feature_detected!(
            "avx512f", "avx512dq", "avx512bw", "avx512vl", "avx2", "fma", "f16c"
        ),
        simd: Avx512,
        registers: [__m512i; 1],
        nibble_step: nibble_step_512,
        widen: widen_512,
        byte_step: byte_step_512,
        byte_origin: 128,
    }
}

native_level_dot! {
    /// `vpmaddubsw` on 256 bits.
    Pairs256 {
        features: is_x86_feature_detected!("avx2", "fma", "f16c"),
        simd: Avx2,
        registers: [__m256i; 2],
        nibble_step: nibble_step_256,
        widen: widen_256,
        byte_step: byte_step_256,
        byte_origin: 128,
    }
}

#[inline]
#[target_feature(enable = "avx512bw")]
fn nibble_step_512(short_sums: __m512i, levels: __m512i, factors: __m512i) -> __m512i {
    in_order_512(_mm512_add_epi16(short_sums, _mm512_maddubs_epi16(levels, factors)))
}

#[inline]
#[target_feature(enable = "avx512bw")]
fn widen_512(short_sums: __m512i) -> __m512i {
    _mm512_madd_epi16(short_sums, _mm512_set1_epi16(1))
}

/// Moves the sign of each centred level to its factor, as [`byte_step_256`] does.
#[inline]
#[target_feature(enable = "avx512bw")]
fn byte_step_512(sums: __m512i, levels: __m512i, factors: __m512i) -> __m512i {
    let centred = _mm512_xor_si512(levels, _mm512_set1_epi8(i8::MIN));
    let is_negative = _mm512_movepi8_mask(centred);
    let factors = _mm512_mask_sub_epi8(factors, is_negative, _mm512_setzero_si512(), factors);
    let pairs = _mm512_maddubs_epi16(_mm512_abs_epi8(centred), factors);
    in_order_512(_mm512_add_epi32(sums, widen_512(pairs)))
}

#[inline]
#[target_feature(enable = "avx2")]
fn nibble_step_256(short_sums: __m256i, levels: __m256i, factors: __m256i) -> __m256i {
    in_order_256(_mm256_add_epi16(short_sums, _mm256_maddubs_epi16(levels, factors)))
}

#[inline]
#[target_feature(enable = "avx2")]
fn widen_256(short_sums: __m256i) -> __m256i {
    _mm256_madd_epi16(short_sums, _mm256_set1_epi16(1))
}

/// Centres the levels, and moves their signs to the factors. A pair of products is then at most
/// 2 × 128 × 127, which does not saturate.
#[inline]
#[target_feature(enable = "avx2")]
fn byte_step_256(sums: __m256i, levels: __m256i, factors: __m256i) -> __m256i {
    let centred = _mm256_xor_si256(levels, _mm256_set1_epi8(i8::MIN));
    let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(centred), _mm256_sign_epi8(factors, centred));
    in_order_256(_mm256_add_epi32(sums, widen_256(pairs)))
}

/// Returns `sums`, with their origin hidden from the optimiser. It would otherwise reorder a tile's
/// integer additions, and run out of registers.
#[inline]
#[target_feature(enable = "avx2")]
fn in_order_256(mut sums: __m256i) -> __m256i {
    // SAFETY: the assembly is a comment.
    unsafe {
        asm!("/* {0} */", inout(ymm_reg) sums, options(pure, nomem, nostack, preserves_flags))
    };
    sums
}

/// Returns `sums`, with their origin hidden for the reason that [`in_order_256`] gives.
#[inline]
#[target_feature(enable = "avx512f")]
fn in_order_512(mut sums: __m512i) -> __m512i {
    // SAFETY: the assembly is a comment.
    unsafe {
        asm!("/* {0} */", inout(zmm_reg) sums, options(pure, nomem, nostack, preserves_flags))
    };
    sums
}
