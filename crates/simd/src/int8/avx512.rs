//! Quantising several vectors at once with AVX-512's saturating packs.

use std::arch::x86_64::{
    _mm256_storeu_si256, _mm512_add_epi8, _mm512_castsi512_si256, _mm512_cvtps_epi32,
    _mm512_loadu_ps, _mm512_packs_epi32, _mm512_packus_epi16, _mm512_permutexvar_epi32,
    _mm512_set1_epi8, _mm512_set1_epi16, _mm512_setr_epi32, _mm512_setzero_si512,
    _mm512_storeu_si512, _mm512_subs_epi16,
};

use super::Levels;
use crate::F32x16;

/// Quantises two or four vectors as [`Levels::round`] does, and writes a byte for each lane.
///
/// Only the upper bound is applied to the floats. The integers are measured from the lower bound,
/// so the unsigned pack applies that one as it saturates at zero. NaN converts to the least
/// integer, and so ends at the lower bound too.
///
/// # Safety
/// The CPU has AVX-512 F and BW, there are two or four vectors, and a byte for each of their lanes
/// is writable.
#[inline(always)]
pub(super) unsafe fn round_by_packing<V: F32x16>(levels: Levels, vectors: &[V], to: *mut u8) {
    // SAFETY: the caller vouches for the instructions and for the bytes.
    unsafe {
        // The packs always take four registers, so two vectors are each taken twice.
        let mut integers = [_mm512_setzero_si512(); 4];
        for (index, rounded) in integers.iter_mut().enumerate() {
            let x = vectors[index % vectors.len()];
            let capped = x.at_most(x.filled(levels.max_float())).to_array();
            *rounded = _mm512_cvtps_epi32(_mm512_loadu_ps(capped.as_ptr()));
        }

        let min = _mm512_set1_epi16((levels.low - levels.zero) as i16);
        let first_pair = _mm512_subs_epi16(_mm512_packs_epi32(integers[0], integers[1]), min);
        let second_pair = _mm512_subs_epi16(_mm512_packs_epi32(integers[2], integers[3]), min);
        let interleaved = _mm512_packus_epi16(first_pair, second_pair);

        // A pack works within 128-bit blocks, which interleaves the vectors four lanes at a time.
        let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
        let above_low = _mm512_permutexvar_epi32(order, interleaved);
        let bytes = _mm512_add_epi8(above_low, _mm512_set1_epi8(levels.low as i8));

        if vectors.len() == 4 {
            _mm512_storeu_si512(to.cast(), bytes);
        } else {
            _mm256_storeu_si256(to.cast(), _mm512_castsi512_si256(bytes));
        }
    }
}
