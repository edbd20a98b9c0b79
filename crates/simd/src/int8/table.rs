//! Replacing bytes by their entries in a table of 256, with each CPU's byte shuffles.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::{vdupq_n_u8, vld1q_u8, vld1q_u8_x4, vqtbx4q_u8, vst1q_u8, vsubq_u8};
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{
    __m512i, _mm_loadu_si128, _mm256_and_si256, _mm256_blendv_epi8, _mm256_broadcastsi128_si256,
    _mm256_loadu_si256, _mm256_set1_epi8, _mm256_setzero_si256, _mm256_shuffle_epi8,
    _mm256_storeu_si256, _mm256_sub_epi8, _mm256_xor_si256, _mm512_mask_blend_epi8,
    _mm512_mask_storeu_epi8, _mm512_maskz_loadu_epi8, _mm512_movepi8_mask,
    _mm512_permutex2var_epi8,
};

use crate::Isa;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use crate::isa::Backend;

/// Replaces each of `bytes` by its entry in `table`.
pub fn look_up(isa: Isa, table: &[u8; 256], bytes: &mut [u8]) {
    let remainder = match isa.backend() {
        #[cfg(target_arch = "x86_64")]
        Backend::Avx512 if isa != isa.base() && is_x86_feature_detected!("avx512vbmi") => {
            // SAFETY: this `isa` exists only if the CPU has AVX-512 F and BW. VBMI was detected.
            unsafe { look_up_vbmi(table, bytes) };
            return;
        }
        // SAFETY: a CPU with either instruction set has AVX2.
        #[cfg(target_arch = "x86_64")]
        Backend::Avx512 | Backend::Avx2 => unsafe { look_up_avx2(table, bytes) },
        // SAFETY: this `isa` exists only if the CPU has NEON.
        #[cfg(target_arch = "aarch64")]
        Backend::Neon => unsafe { look_up_neon(table, bytes) },
        _ => bytes,
    };
    for byte in remainder {
        *byte = table[usize::from(*byte)];
    }
}

/// Looks up every byte. One permutation chooses among 128 entries, so each half of the table takes
/// one, and the index's top bit chooses between their results.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512vbmi")]
fn look_up_vbmi(table: &[u8; 256], bytes: &mut [u8]) {
    // SAFETY: the table is four registers of plain bytes.
    let quarters = unsafe { table.as_ptr().cast::<[__m512i; 4]>().read_unaligned() };
    for chunk in bytes.chunks_mut(64) {
        let in_chunk = u64::MAX >> (64 - chunk.len());
        // SAFETY: the mask selects just the chunk's bytes.
        let indices = unsafe { _mm512_maskz_loadu_epi8(in_chunk, chunk.as_ptr().cast()) };
        let low = _mm512_permutex2var_epi8(quarters[0], indices, quarters[1]);
        let high = _mm512_permutex2var_epi8(quarters[2], indices, quarters[3]);
        let entries = _mm512_mask_blend_epi8(_mm512_movepi8_mask(indices), low, high);
        // SAFETY: the mask selects just the chunk's bytes.
        unsafe { _mm512_mask_storeu_epi8(chunk.as_mut_ptr().cast(), in_chunk, entries) };
    }
}

/// Looks up whole registers of bytes, and returns the bytes after them.
///
/// A shuffle chooses among 16 entries by the index's low four bits, and gives zero for a negative
/// index. Each half of the table is therefore cut into eight rows of 16, and each row is held as
/// its exclusive or with the row before it. The index drops by 16 from row to row, so it picks from
/// every row up to its own and from no later one, and the exclusive or of those picks is the entry.
/// The index's top bit then chooses between the two halves.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn look_up_avx2<'a>(table: &[u8; 256], bytes: &'a mut [u8]) -> &'a mut [u8] {
    const ROWS_PER_HALF: usize = 8;

    let (table_rows, _) = table.as_chunks::<16>();
    let mut rows = [_mm256_setzero_si256(); 2 * ROWS_PER_HALF];
    for (row, entries) in rows.iter_mut().zip(table_rows) {
        // SAFETY: a row of the table has 16 bytes.
        *row = _mm256_broadcastsi128_si256(unsafe { _mm_loadu_si128(entries.as_ptr().cast()) });
    }
    // The loop goes backwards, so that the row before each row still holds its own entries.
    for row in (1..rows.len()).rev() {
        if row != ROWS_PER_HALF {
            rows[row] = _mm256_xor_si256(rows[row], rows[row - 1]);
        }
    }

    let (chunks, remainder) = bytes.as_chunks_mut::<32>();
    for chunk in chunks {
        // SAFETY: the chunk has 32 bytes.
        let indices = unsafe { _mm256_loadu_si256(chunk.as_ptr().cast()) };
        let mut in_row = _mm256_and_si256(indices, _mm256_set1_epi8(0x7f));
        let mut low = _mm256_setzero_si256();
        let mut high = _mm256_setzero_si256();
        for row in 0..ROWS_PER_HALF {
            low = _mm256_xor_si256(low, _mm256_shuffle_epi8(rows[row], in_row));
            high = _mm256_xor_si256(high, _mm256_shuffle_epi8(rows[ROWS_PER_HALF + row], in_row));
            in_row = _mm256_sub_epi8(in_row, _mm256_set1_epi8(16));
        }
        let entries = _mm256_blendv_epi8(low, high, indices);
        // SAFETY: the chunk has 32 bytes.
        unsafe { _mm256_storeu_si256(chunk.as_mut_ptr().cast(), entries) };
    }
    remainder
}

/// Looks up whole registers of bytes, and returns the bytes after them.
///
/// One `tbx` chooses among 64 entries, and leaves a lane alone if its index lies outside them.
#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "neon")]
fn look_up_neon<'a>(table: &[u8; 256], bytes: &'a mut [u8]) -> &'a mut [u8] {
    let (quarters, _) = table.as_chunks::<64>();
    let (chunks, remainder) = bytes.as_chunks_mut::<16>();
    for chunk in chunks {
        // SAFETY: the chunk has 16 bytes, and each quarter of the table has 64.
        unsafe {
            let mut indices = vld1q_u8(chunk.as_ptr());
            let mut entries = vdupq_n_u8(0);
            for quarter in quarters {
                entries = vqtbx4q_u8(entries, vld1q_u8_x4(quarter.as_ptr()), indices);
                indices = vsubq_u8(indices, vdupq_n_u8(64));
            }
            vst1q_u8(chunk.as_mut_ptr(), entries);
        }
    }
    remainder
}
