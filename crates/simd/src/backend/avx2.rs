//! AVX2 with fused multiply-add.

use std::arch::x86_64::*;

use super::pair::Pair;
use super::wide::Wide;
use super::{F32Register, Register, intrinsics, token};

token! {
    /// Proof that the CPU has AVX2 and FMA.
    Avx2: is_x86_feature_detected!("avx2", "fma");
    const REGISTERS: usize = 8;
    type F32 = Wide<Pair<__m256>>;
    type F64 = Wide<Pair<__m256d>>;
    const PARTS: usize = 2;
    type F32Part = Wide<__m256>;
    type F64Part = Wide<__m256d>;
}

impl Register for __m256 {
    type Element = f32;
    const LANES: usize = 8;

    intrinsics! {
        @unsafe fn broadcast(value: f32) -> Self { _mm256_set1_ps(value) }
        @unsafe fn read(from: *const f32) -> Self { _mm256_loadu_ps(from) }
        @unsafe fn write(self, to: *mut f32) { _mm256_storeu_ps(to, self) }
        fn add(self, other: Self) -> Self { _mm256_add_ps(self, other) }
        fn sub(self, other: Self) -> Self { _mm256_sub_ps(self, other) }
        fn mul(self, other: Self) -> Self { _mm256_mul_ps(self, other) }
        fn div(self, other: Self) -> Self { _mm256_div_ps(self, other) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { _mm256_fmadd_ps(self, factor, addend) }
        // These return their second operand for NaN and for equal zeros.
        fn at_least(self, bound: Self) -> Self { _mm256_max_ps(bound, self) }
        fn at_most(self, bound: Self) -> Self { _mm256_min_ps(bound, self) }
        @unsafe fn read_partial(from: *const f32, count: usize) -> Self {
            let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            _mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), lanes))
        }
        // The masked store takes tens of cycles on some CPUs.
        @unsafe fn write_partial(self, to: *mut f32, count: usize) {
            if count == 8 {
                return _mm256_storeu_ps(to, self);
            }
            let mut rest = _mm256_castps256_ps128(self);
            if count & 4 != 0 {
                _mm_storeu_ps(to, rest);
                rest = _mm256_extractf128_ps::<1>(self);
            }
            if count & 2 != 0 {
                _mm_storeu_si64(to.add(count & 4).cast(), _mm_castps_si128(rest));
                rest = _mm_movehl_ps(rest, rest);
            }
            if count & 1 != 0 {
                _mm_store_ss(to.add(count & 6), rest);
            }
        }
        fn transpose(square: &mut [Self; 16]) {
            for quad in square.chunks_exact_mut(4).take(2) {
                let low = [_mm256_unpacklo_ps(quad[0], quad[1]), _mm256_unpacklo_ps(quad[2], quad[3])];
                let high = [_mm256_unpackhi_ps(quad[0], quad[1]), _mm256_unpackhi_ps(quad[2], quad[3])];
                quad[0] = _mm256_shuffle_ps::<0x44>(low[0], low[1]);
                quad[1] = _mm256_shuffle_ps::<0xee>(low[0], low[1]);
                quad[2] = _mm256_shuffle_ps::<0x44>(high[0], high[1]);
                quad[3] = _mm256_shuffle_ps::<0xee>(high[0], high[1]);
            }
            for row in 0..4 {
                let [a, b] = [square[row], square[row + 4]];
                square[row] = _mm256_permute2f128_ps::<0x20>(a, b);
                square[row + 4] = _mm256_permute2f128_ps::<0x31>(a, b);
            }
        }
    }
}

impl Register for __m256d {
    type Element = f64;
    const LANES: usize = 4;

    intrinsics! {
        @unsafe fn broadcast(value: f64) -> Self { _mm256_set1_pd(value) }
        @unsafe fn read(from: *const f64) -> Self { _mm256_loadu_pd(from) }
        @unsafe fn write(self, to: *mut f64) { _mm256_storeu_pd(to, self) }
        fn add(self, other: Self) -> Self { _mm256_add_pd(self, other) }
        fn sub(self, other: Self) -> Self { _mm256_sub_pd(self, other) }
        fn mul(self, other: Self) -> Self { _mm256_mul_pd(self, other) }
        fn div(self, other: Self) -> Self { _mm256_div_pd(self, other) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { _mm256_fmadd_pd(self, factor, addend) }
        // These return their second operand for NaN and for equal zeros.
        fn at_least(self, bound: Self) -> Self { _mm256_max_pd(bound, self) }
        fn at_most(self, bound: Self) -> Self { _mm256_min_pd(bound, self) }
    }
}

impl F32Register for __m256 {
    type Mask = Self;

    intrinsics! {
        fn less(self, other: Self) -> Self { _mm256_cmp_ps::<_CMP_LT_OQ>(self, other) }
        fn less_or_equal(self, other: Self) -> Self { _mm256_cmp_ps::<_CMP_LE_OQ>(self, other) }
        fn equal(self, other: Self) -> Self { _mm256_cmp_ps::<_CMP_EQ_OQ>(self, other) }
        fn select(mask: Self, yes: Self, no: Self) -> Self { _mm256_blendv_ps(no, yes, mask) }
        fn mask_and(left: Self, right: Self) -> Self { _mm256_and_ps(left, right) }
        fn mask_or(left: Self, right: Self) -> Self { _mm256_or_ps(left, right) }
        fn mask_not(mask: Self) -> Self { _mm256_xor_ps(mask, _mm256_castsi256_ps(_mm256_set1_epi32(-1))) }
        fn mask_bits(mask: Self) -> u16 { _mm256_movemask_ps(mask) as u16 }
        fn sqrt(self) -> Self { _mm256_sqrt_ps(self) }
        fn floor(self) -> Self { _mm256_round_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(self) }
        fn ceil(self) -> Self { _mm256_round_ps::<{ _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC }>(self) }
        fn round_ties_even(self) -> Self {
            _mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self)
        }
        fn bits_and(self, other: Self) -> Self { _mm256_and_ps(self, other) }
        fn bits_or(self, other: Self) -> Self { _mm256_or_ps(self, other) }
        fn bits_xor(self, other: Self) -> Self { _mm256_xor_ps(self, other) }
        fn bits_add(self, other: Self) -> Self {
            _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(self), _mm256_castps_si256(other)))
        }
        fn bits_sub(self, other: Self) -> Self {
            _mm256_castsi256_ps(_mm256_sub_epi32(_mm256_castps_si256(self), _mm256_castps_si256(other)))
        }
        fn bits_shl(self, count: u32) -> Self {
            let count = _mm_cvtsi32_si128(count as i32);
            _mm256_castsi256_ps(_mm256_sll_epi32(_mm256_castps_si256(self), count))
        }
        fn bits_sar(self, count: u32) -> Self {
            let count = _mm_cvtsi32_si128(count as i32);
            _mm256_castsi256_ps(_mm256_sra_epi32(_mm256_castps_si256(self), count))
        }
        fn bits_to_float(self) -> Self { _mm256_cvtepi32_ps(_mm256_castps_si256(self)) }
        @unsafe fn read_bytes(from: *const u8) -> Self {
            _mm256_castsi256_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)))
        }
        @unsafe fn write_bytes(registers: &[Self], to: *mut u8) {
            let lows = _mm256_set1_epi32(0x0c08_0400);
            for (at, pair) in registers.chunks(2).enumerate() {
                let first = _mm256_shuffle_epi8(_mm256_castps_si256(pair[0]), lows);
                let last = _mm256_shuffle_epi8(_mm256_castps_si256(pair[pair.len() - 1]), lows);
                let both = _mm256_blend_epi32::<0x22>(first, last);
                let bytes = _mm_unpacklo_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256::<1>(both));
                let to = to.add(16 * at);
                if pair.len() == 1 { _mm_storeu_si64(to, bytes) } else { _mm_storeu_si128(to.cast(), bytes) }
            }
        }
    }
}
