//! Between floats and quantised bytes, and from bytes to bytes.
#![allow(unsafe_code)]

use crate::isa::Backend;
use crate::{F32x16, Isa, LANES, Simd};

/// Adding this to a small number rounds it to an integer, halves to the even one, and leaves that
/// integer in the low bits.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

/// The values that a quantised byte takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Levels {
    /// The one that stands for 0.
    pub zero: i32,
    pub low: i32,
    pub high: i32,
}

impl Levels {
    /// The bits of `clamp(round(x) + zero)`. NaN gives `low`.
    #[inline(always)]
    pub fn round(self, x: f32) -> u8 {
        let (low, high) = ((self.low - self.zero) as f32, (self.high - self.zero) as f32);
        let raised = if x > low { x } else { low };
        let clamped = if raised < high { raised } else { high };
        (clamped + ROUNDER).to_bits().wrapping_add_signed(self.zero) as u8
    }

    /// The same for each lane.
    #[inline(always)]
    pub fn round_vectors<S: Simd, const N: usize>(
        self,
        simd: S,
        vectors: [S::F32; N],
    ) -> [[u8; LANES]; N] {
        let (mut raised, mut bytes) = (vectors, [[0u8; LANES]; N]);
        #[cfg(target_arch = "x86_64")]
        if let (Backend::Avx512(_), 2 | 4) = (simd.isa().0, N) {
            // SAFETY: the token proves AVX-512, and there is a byte for each lane.
            unsafe { self.saturated(&vectors, bytes.as_mut_ptr().cast()) };
            return bytes;
        }
        let _ = simd;
        for at in 0..N {
            raised[at] = self.raised(vectors[at]);
        }
        // SAFETY: there is a byte for each lane.
        unsafe { F32x16::write_bytes(&raised, bytes.as_mut_ptr().cast()) };
        for byte in bytes.as_flattened_mut() {
            *byte = byte.wrapping_add(self.zero as u8);
        }
        bytes
    }

    /// The same for two or four vectors, by packs that saturate. NaN converts to the least integer.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    unsafe fn saturated<V: F32x16>(self, vectors: &[V], to: *mut u8) {
        use std::arch::x86_64::*;
        // SAFETY: the caller vouches for AVX-512 and for the bytes.
        unsafe {
            let mut words = [_mm512_setzero_si512(); 4];
            for (at, words) in words.iter_mut().enumerate() {
                let x = vectors[at % vectors.len()];
                let lowered = x.at_most(x.filled((self.high - self.zero) as f32)).to_array();
                *words = _mm512_cvtps_epi32(_mm512_loadu_ps(lowered.as_ptr()));
            }
            let floor = _mm512_set1_epi16((self.low - self.zero) as i16);
            let first = _mm512_subs_epi16(_mm512_packs_epi32(words[0], words[1]), floor);
            let second = _mm512_subs_epi16(_mm512_packs_epi32(words[2], words[3]), floor);
            let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
            let above = _mm512_permutexvar_epi32(order, _mm512_packus_epi16(first, second));
            let bytes = _mm512_add_epi8(above, _mm512_set1_epi8(self.low as i8));
            match vectors.len() {
                4 => _mm512_storeu_si512(to.cast(), bytes),
                _ => _mm256_storeu_si256(to.cast(), _mm512_castsi512_si256(bytes)),
            }
        }
    }

    /// `clamp(round(x) + zero) - zero + shift`, as a float.
    #[inline(always)]
    pub fn centred<V: F32x16>(self, x: V, shift: i32) -> V {
        self.raised(x) - x.filled(ROUNDER - shift as f32)
    }

    /// `clamp(round(x) + zero) - zero + ROUNDER`.
    #[inline(always)]
    fn raised<V: F32x16>(self, x: V) -> V {
        let (low, high) = ((self.low - self.zero) as f32, (self.high - self.zero) as f32);
        x.filled(high).at_most(x.filled(low).at_least(x)) + x.filled(ROUNDER)
    }
}

/// How to read a quantised byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub zero: i32,
    pub is_signed: bool,
}

impl Origin {
    /// What makes its bytes unsigned, and in the same order, by an exclusive or.
    #[inline(always)]
    pub fn flip(self) -> u8 {
        if self.is_signed { 0x80 } else { 0 }
    }

    /// The zero point after that.
    #[inline(always)]
    pub fn unsigned_zero(self) -> i32 {
        self.zero + i32::from(self.flip())
    }

    /// `byte - zero`, for lanes from [`F32x16::read_bytes`].
    #[inline(always)]
    pub fn centred<V: F32x16>(self, bytes: V) -> V {
        let raise = bytes.filled(f32::from_bits(ROUNDER.to_bits() | u32::from(self.flip())));
        bytes.bits_xor(raise) - bytes.filled(ROUNDER + self.unsigned_zero() as f32)
    }
}

/// Replaces each of `bytes` by its entry in `table`.
pub fn look_up(isa: Isa, table: &[u8; 256], bytes: &mut [u8]) {
    let rest = match isa.0 {
        // SAFETY: the token proves AVX-512 F and BW, and VBMI was detected.
        #[cfg(target_arch = "x86_64")]
        Backend::Avx512(_) if isa != isa.base() && is_x86_feature_detected!("avx512vbmi") => unsafe {
            permuted(table, bytes)
        },
        // SAFETY: either token proves AVX2.
        #[cfg(target_arch = "x86_64")]
        Backend::Avx512(_) | Backend::Avx2(_) => unsafe { shuffled(table, bytes) },
        // SAFETY: the token proves NEON.
        #[cfg(target_arch = "aarch64")]
        Backend::Neon(_) => unsafe { shuffled(table, bytes) },
        #[cfg(target_arch = "wasm32")]
        Backend::Simd128(_) => bytes,
        Backend::Portable(_) => bytes,
    };
    rest.iter_mut().for_each(|byte| *byte = table[usize::from(*byte)]);
}

/// Looks up every byte. A permutation chooses among 128 entries.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512vbmi")]
fn permuted<'a>(table: &[u8; 256], bytes: &'a mut [u8]) -> &'a mut [u8] {
    use std::arch::x86_64::*;
    // SAFETY: the table is four registers of plain bytes.
    let [a, b, c, d] = unsafe { table.as_ptr().cast::<[__m512i; 4]>().read_unaligned() };
    for chunk in bytes.chunks_mut(64) {
        let (at, mask) = (chunk.as_mut_ptr().cast(), u64::MAX >> (64 - chunk.len()));
        // SAFETY: the mask has just the chunk's bytes.
        let given = unsafe { _mm512_maskz_loadu_epi8(mask, at) };
        let (low, high) =
            (_mm512_permutex2var_epi8(a, given, b), _mm512_permutex2var_epi8(c, given, d));
        let found = _mm512_mask_blend_epi8(_mm512_movepi8_mask(given), low, high);
        // SAFETY: as above.
        unsafe { _mm512_mask_storeu_epi8(at, mask, found) };
    }
    &mut []
}

/// Looks up whole registers, and returns the bytes after them.
///
/// A shuffle chooses among 16 entries, and gives zero for a negative index. So each row of a half
/// of the table is held as its difference from the row before, and an index takes all up to its own.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn shuffled<'a>(table: &[u8; 256], bytes: &'a mut [u8]) -> &'a mut [u8] {
    use std::arch::x86_64::*;
    let mut rows = [_mm256_setzero_si256(); 16];
    for (row, entries) in rows.iter_mut().zip(table.as_chunks::<16>().0) {
        // SAFETY: the chunk has 16 bytes.
        *row = _mm256_broadcastsi128_si256(unsafe { _mm_loadu_si128(entries.as_ptr().cast()) });
    }
    for row in (1..16).rev().filter(|&row| row != 8) {
        rows[row] = _mm256_xor_si256(rows[row], rows[row - 1]);
    }
    let (chunks, rest) = bytes.as_chunks_mut::<32>();
    for chunk in chunks {
        // SAFETY: the chunk has 32 bytes.
        let given = unsafe { _mm256_loadu_si256(chunk.as_ptr().cast()) };
        let mut index = _mm256_and_si256(given, _mm256_set1_epi8(0x7f));
        let [mut low, mut high] = [_mm256_setzero_si256(); 2];
        for row in 0..8 {
            low = _mm256_xor_si256(low, _mm256_shuffle_epi8(rows[row], index));
            high = _mm256_xor_si256(high, _mm256_shuffle_epi8(rows[row + 8], index));
            index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
        }
        // SAFETY: the chunk has 32 bytes.
        unsafe {
            _mm256_storeu_si256(chunk.as_mut_ptr().cast(), _mm256_blendv_epi8(low, high, given))
        };
    }
    rest
}

/// Looks up whole registers, and returns the bytes after them.
#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "neon")]
fn shuffled<'a>(table: &[u8; 256], bytes: &'a mut [u8]) -> &'a mut [u8] {
    use std::arch::aarch64::*;
    let (chunks, rest) = bytes.as_chunks_mut::<16>();
    for chunk in chunks {
        // SAFETY: the chunk has 16 bytes, and each quarter of the table has 64.
        unsafe {
            let (mut index, mut found) = (vld1q_u8(chunk.as_ptr()), vdupq_n_u8(0));
            for quarter in table.as_chunks::<64>().0 {
                found = vqtbx4q_u8(found, vld1q_u8_x4(quarter.as_ptr()), index);
                index = vsubq_u8(index, vdupq_n_u8(64));
            }
            vst1q_u8(chunk.as_mut_ptr(), found);
        }
    }
    rest
}
