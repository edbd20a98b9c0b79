//! AVX2 with fused multiply-add.

use std::arch::x86_64::{
    __m256, __m256d, _CMP_EQ_OQ, _CMP_LE_OQ, _CMP_LT_OQ, _MM_FROUND_NO_EXC,
    _MM_FROUND_TO_NEAREST_INT, _MM_FROUND_TO_NEG_INF, _MM_FROUND_TO_POS_INF, _mm_castps_si128,
    _mm_cvtsi32_si128, _mm_loadu_si64, _mm_loadu_si128, _mm_movehl_ps, _mm_store_ss, _mm_storeu_ps,
    _mm_storeu_si64, _mm_storeu_si128, _mm_unpacklo_epi32, _mm256_add_epi32, _mm256_add_pd,
    _mm256_add_ps, _mm256_and_ps, _mm256_blend_epi32, _mm256_blendv_ps,
    _mm256_broadcastsi128_si256, _mm256_castps_si256, _mm256_castps256_ps128, _mm256_castsi256_ps,
    _mm256_castsi256_si128, _mm256_cmp_ps, _mm256_cmpgt_epi32, _mm256_cvtepi32_ps,
    _mm256_cvtepu8_epi32, _mm256_cvtph_ps, _mm256_div_pd, _mm256_div_ps, _mm256_extractf128_ps,
    _mm256_extracti128_si256, _mm256_fmadd_pd, _mm256_fmadd_ps, _mm256_loadu_pd, _mm256_loadu_ps,
    _mm256_maskload_ps, _mm256_max_pd, _mm256_max_ps, _mm256_min_pd, _mm256_min_ps,
    _mm256_movemask_ps, _mm256_mul_pd, _mm256_mul_ps, _mm256_or_ps, _mm256_permute2f128_ps,
    _mm256_round_ps, _mm256_set1_epi32, _mm256_set1_pd, _mm256_set1_ps, _mm256_setr_epi8,
    _mm256_setr_epi32, _mm256_shuffle_epi8, _mm256_shuffle_ps, _mm256_sll_epi32, _mm256_sqrt_ps,
    _mm256_sra_epi32, _mm256_storeu_pd, _mm256_storeu_ps, _mm256_sub_epi32, _mm256_sub_pd,
    _mm256_sub_ps, _mm256_unpackhi_ps, _mm256_unpacklo_ps, _mm256_xor_ps,
};

use super::macros::{intrinsics, token};
use super::pair::Pair;
use super::wide::Wide;
use super::{F32Register, MAX_LANES, Register};

token! {
    /// Proof that the CPU has AVX2, FMA and F16C.
    Avx2 requires is_x86_feature_detected!("avx2", "fma", "f16c");

    const REGISTERS: usize = 8;
    type F32 = Wide<Pair<__m256>>;
    type F64 = Wide<Pair<__m256d>>;
    const PARTS: usize = 2;
    type F32Part = Wide<__m256>;
    type F64Part = Wide<__m256d>;
}

/// The shuffle that takes lanes 0 and 1 of each operand, within each 128-bit block.
const LOW_PAIRS: i32 = 0b01_00_01_00;
/// The shuffle that takes lanes 2 and 3 of each operand, within each 128-bit block.
const HIGH_PAIRS: i32 = 0b11_10_11_10;
/// The permutation that takes the low 128-bit block of each operand.
const LOW_BLOCKS: i32 = 0x20;
/// The permutation that takes the high 128-bit block of each operand.
const HIGH_BLOCKS: i32 = 0x31;

const ROUND_DOWN: i32 = _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC;
const ROUND_UP: i32 = _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC;
const ROUND_TO_NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;

impl Register for __m256 {
    type Element = f32;
    const LANES: usize = 8;

    intrinsics! {
        unsafe fn broadcast(value: f32) -> Self { _mm256_set1_ps(value) }
        unsafe fn read(from: *const f32) -> Self { _mm256_loadu_ps(from) }
        unsafe fn write(self, to: *mut f32) { _mm256_storeu_ps(to, self) }

        fn add(self, other: Self) -> Self { _mm256_add_ps(self, other) }
        fn sub(self, other: Self) -> Self { _mm256_sub_ps(self, other) }
        fn mul(self, other: Self) -> Self { _mm256_mul_ps(self, other) }
        fn div(self, other: Self) -> Self { _mm256_div_ps(self, other) }
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            _mm256_fmadd_ps(self, factor, addend)
        }

        // `max` and `min` return their second operand for NaN and for equal zeros.
        fn at_least(self, bound: Self) -> Self { _mm256_max_ps(bound, self) }
        fn at_most(self, bound: Self) -> Self { _mm256_min_ps(bound, self) }

        unsafe fn read_partial(from: *const f32, count: usize) -> Self {
            let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            let is_wanted = _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), lanes);
            _mm256_maskload_ps(from, is_wanted)
        }

        // The masked store takes tens of cycles on some CPUs. So this stores four lanes, then two,
        // then one, as the bits of `count` say, and moves the unwritten lanes down in between.
        unsafe fn write_partial(self, to: *mut f32, count: usize) {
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

        fn transpose(square: &mut [Self; MAX_LANES]) {
            // Transpose each 4×4 block in place.
            for rows in square.chunks_exact_mut(4).take(2) {
                let low_01 = _mm256_unpacklo_ps(rows[0], rows[1]);
                let low_23 = _mm256_unpacklo_ps(rows[2], rows[3]);
                let high_01 = _mm256_unpackhi_ps(rows[0], rows[1]);
                let high_23 = _mm256_unpackhi_ps(rows[2], rows[3]);
                rows[0] = _mm256_shuffle_ps::<LOW_PAIRS>(low_01, low_23);
                rows[1] = _mm256_shuffle_ps::<HIGH_PAIRS>(low_01, low_23);
                rows[2] = _mm256_shuffle_ps::<LOW_PAIRS>(high_01, high_23);
                rows[3] = _mm256_shuffle_ps::<HIGH_PAIRS>(high_01, high_23);
            }
            // Exchange the two blocks that lie off the diagonal.
            for row in 0..4 {
                let upper = square[row];
                let lower = square[row + 4];
                square[row] = _mm256_permute2f128_ps::<LOW_BLOCKS>(upper, lower);
                square[row + 4] = _mm256_permute2f128_ps::<HIGH_BLOCKS>(upper, lower);
            }
        }
    }
}

impl Register for __m256d {
    type Element = f64;
    const LANES: usize = 4;

    intrinsics! {
        unsafe fn broadcast(value: f64) -> Self { _mm256_set1_pd(value) }
        unsafe fn read(from: *const f64) -> Self { _mm256_loadu_pd(from) }
        unsafe fn write(self, to: *mut f64) { _mm256_storeu_pd(to, self) }

        fn add(self, other: Self) -> Self { _mm256_add_pd(self, other) }
        fn sub(self, other: Self) -> Self { _mm256_sub_pd(self, other) }
        fn mul(self, other: Self) -> Self { _mm256_mul_pd(self, other) }
        fn div(self, other: Self) -> Self { _mm256_div_pd(self, other) }
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            _mm256_fmadd_pd(self, factor, addend)
        }

        // `max` and `min` return their second operand for NaN and for equal zeros.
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
        fn mask_not(mask: Self) -> Self {
            _mm256_xor_ps(mask, _mm256_castsi256_ps(_mm256_set1_epi32(-1)))
        }
        fn mask_bits(mask: Self) -> u16 { _mm256_movemask_ps(mask) as u16 }

        fn sqrt(self) -> Self { _mm256_sqrt_ps(self) }
        fn floor(self) -> Self { _mm256_round_ps::<ROUND_DOWN>(self) }
        fn ceil(self) -> Self { _mm256_round_ps::<ROUND_UP>(self) }
        fn round_ties_even(self) -> Self {
            _mm256_round_ps::<ROUND_TO_NEAREST>(self)
        }

        fn bits_and(self, other: Self) -> Self { _mm256_and_ps(self, other) }
        fn bits_or(self, other: Self) -> Self { _mm256_or_ps(self, other) }
        fn bits_xor(self, other: Self) -> Self { _mm256_xor_ps(self, other) }
        fn bits_add(self, other: Self) -> Self {
            let result = _mm256_add_epi32(_mm256_castps_si256(self), _mm256_castps_si256(other));
            _mm256_castsi256_ps(result)
        }
        fn bits_sub(self, other: Self) -> Self {
            let result = _mm256_sub_epi32(_mm256_castps_si256(self), _mm256_castps_si256(other));
            _mm256_castsi256_ps(result)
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

        unsafe fn read_bytes(from: *const u8) -> Self {
            _mm256_castsi256_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)))
        }

        unsafe fn read_bf16(from: *const u16) -> Self {
            // Loading both blocks is free, and leaves one shuffle where widening and shifting would
            // take two turns from the multiply-adds. An index of -1 gives a zero.
            let to_high_halves = _mm256_setr_epi8(
                -1, -1, 0, 1, -1, -1, 2, 3, -1, -1, 4, 5, -1, -1, 6, 7,
                -1, -1, 8, 9, -1, -1, 10, 11, -1, -1, 12, 13, -1, -1, 14, 15,
            );
            let halves = _mm256_broadcastsi128_si256(_mm_loadu_si128(from.cast()));
            _mm256_castsi256_ps(_mm256_shuffle_epi8(halves, to_high_halves))
        }
        unsafe fn read_f16(from: *const u16) -> Self {
            _mm256_cvtph_ps(_mm_loadu_si128(from.cast()))
        }

        unsafe fn write_bytes(registers: &[Self], to: *mut u8) {
            // This shuffle gathers the lowest bytes of a 128-bit block's four lanes into one word,
            // and repeats that word throughout the block.
            let lowest_bytes = _mm256_set1_epi32(0x0c08_0400);
            for (index, pair) in registers.chunks(2).enumerate() {
                let first = _mm256_castps_si256(pair[0]);
                let last = _mm256_castps_si256(pair[pair.len() - 1]);
                let first_words = _mm256_shuffle_epi8(first, lowest_bytes);
                let last_words = _mm256_shuffle_epi8(last, lowest_bytes);

                // Each block now starts with a word of each register. Interleaving the two blocks
                // puts the four words in order.
                let words = _mm256_blend_epi32::<0b0010_0010>(first_words, last_words);
                let low_block = _mm256_castsi256_si128(words);
                let high_block = _mm256_extracti128_si256::<1>(words);
                let bytes = _mm_unpacklo_epi32(low_block, high_block);

                let to = to.add(2 * Self::LANES * index);
                if pair.len() == 1 {
                    _mm_storeu_si64(to, bytes);
                } else {
                    _mm_storeu_si128(to.cast(), bytes);
                }
            }
        }
    }
}
