//! Quantising one or two vectors at once with AVX2's saturating packs.

use std::arch::x86_64::{
    _mm_storeu_si128, _mm256_add_epi8, _mm256_castsi256_si128, _mm256_cvtps_epi32, _mm256_loadu_ps,
    _mm256_packs_epi32, _mm256_packus_epi16, _mm256_permutevar8x32_epi32, _mm256_set1_epi8,
    _mm256_set1_epi16, _mm256_setr_epi32, _mm256_setzero_si256, _mm256_storeu_si256,
    _mm256_subs_epi16,
};

use super::Levels;
use crate::{F32x16, LANES};

/// Quantises one or two vectors as [`Levels::round`] does, and writes a byte for each lane. The method is
/// that of [`avx512::round_by_packing`](super::avx512::round_by_packing).
///
/// # Safety
/// The CPU has AVX2, there are one or two vectors, and a byte for each of their lanes is writable.
#[inline(always)]
pub(super) unsafe fn round_by_packing<V: F32x16>(levels: Levels, vectors: &[V], to: *mut u8) {
    // SAFETY: the caller vouches for the instructions and for the bytes.
    unsafe {
        let min = _mm256_set1_epi16((levels.low - levels.zero) as i16);
        // The last pack always takes two registers, so a single vector is taken twice.
        let mut halfwords = [_mm256_setzero_si256(); 2];
        for (index, packed) in halfwords.iter_mut().enumerate() {
            let x = vectors[index % vectors.len()];
            let capped = x.at_most(x.filled(levels.max_float())).to_array();
            let first = _mm256_cvtps_epi32(_mm256_loadu_ps(capped.as_ptr()));
            let second = _mm256_cvtps_epi32(_mm256_loadu_ps(capped[LANES / 2..].as_ptr()));
            *packed = _mm256_subs_epi16(_mm256_packs_epi32(first, second), min);
        }
        let interleaved = _mm256_packus_epi16(halfwords[0], halfwords[1]);

        // A pack works within 128-bit blocks, which interleaves the registers four lanes at a time.
        let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
        let above_low = _mm256_permutevar8x32_epi32(interleaved, order);
        let bytes = _mm256_add_epi8(above_low, _mm256_set1_epi8(levels.low as i8));
        if vectors.len() == 2 {
            _mm256_storeu_si256(to.cast(), bytes);
        } else {
            _mm_storeu_si128(to.cast(), _mm256_castsi256_si128(bytes));
        }
    }
}
