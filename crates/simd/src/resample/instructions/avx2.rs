//! The operations in AVX2.

use std::arch::x86_64::{
    __m256, __m256i, _mm256_add_epi32, _mm256_and_si256, _mm256_cvtepi32_ps, _mm256_fmadd_ps,
    _mm256_loadu_ps, _mm256_loadu_si256, _mm256_loadu2_m128i, _mm256_madd_epi16, _mm256_max_epi32,
    _mm256_min_epi32, _mm256_packs_epi32, _mm256_packus_epi16, _mm256_set1_epi16,
    _mm256_set1_epi32, _mm256_setzero_si256, _mm256_shuffle_epi8, _mm256_slli_epi32,
    _mm256_srai_epi32, _mm256_srli_epi16, _mm256_unpackhi_epi32, _mm256_unpackhi_epi64,
    _mm256_unpacklo_epi32, _mm256_unpacklo_epi64,
};
use std::mem::transmute;

use super::{BLOCK_BYTES, HALF, Instructions, Lanes, Pass};
use crate::backend::macros::intrinsics;
use crate::resample::filter::{LOW_BITS, PairWeights, WEIGHT_BITS};

/// The instruction set. Only [`run`] makes a value, so one proves that the CPU has it.
#[derive(Clone, Copy)]
struct Avx2;

#[target_feature(enable = "avx2,fma")]
pub(super) fn run<P: Pass>(pass: P) -> P::Output {
    pass.run(Avx2)
}

/// The sums of the products with the high parts of the weights, and with the low parts.
#[derive(Clone, Copy)]
struct Sums {
    high: __m256i,
    low: __m256i,
}

impl Instructions<2> for Avx2 {
    type Register = __m256i;
    type Sums = Sums;

    intrinsics! {
        fn load(self, lanes: &Lanes<u32, 2>) -> __m256i {
            _mm256_loadu_si256(lanes.as_ptr().cast())
        }

        fn load_blocks(self, blocks: [&[u8; BLOCK_BYTES]; 2]) -> __m256i {
            _mm256_loadu2_m128i(blocks[1].as_ptr().cast(), blocks[0].as_ptr().cast())
        }

        fn to_lanes(self, register: __m256i) -> Lanes<u32, 2> {
            transmute::<__m256i, Lanes<u32, 2>>(register)
        }

        fn shuffle_bytes(self, bytes: __m256i, indices: __m256i) -> __m256i {
            _mm256_shuffle_epi8(bytes, indices)
        }

        fn transpose_blocks(self, rows: [__m256i; 4]) -> [__m256i; 4] {
            let top_left = _mm256_unpacklo_epi32(rows[0], rows[1]);
            let top_right = _mm256_unpackhi_epi32(rows[0], rows[1]);
            let bottom_left = _mm256_unpacklo_epi32(rows[2], rows[3]);
            let bottom_right = _mm256_unpackhi_epi32(rows[2], rows[3]);
            [
                _mm256_unpacklo_epi64(top_left, bottom_left),
                _mm256_unpackhi_epi64(top_left, bottom_left),
                _mm256_unpacklo_epi64(top_right, bottom_right),
                _mm256_unpackhi_epi64(top_right, bottom_right),
            ]
        }

        fn split_bytes(self, bytes: __m256i) -> [__m256i; 2] {
            [_mm256_and_si256(bytes, _mm256_set1_epi16(0xff)), _mm256_srli_epi16::<8>(bytes)]
        }

        fn pack_bytes(self, levels: [__m256i; 4]) -> __m256i {
            let first_half = _mm256_packs_epi32(levels[0], levels[1]);
            let second_half = _mm256_packs_epi32(levels[2], levels[3]);
            _mm256_packus_epi16(first_half, second_half)
        }

        fn empty_sums(self) -> Sums {
            Sums { high: _mm256_setzero_si256(), low: _mm256_set1_epi32(HALF) }
        }

        fn add_products(self, sums: Sums, pairs: __m256i, weights: PairWeights) -> Sums {
            let high = _mm256_madd_epi16(pairs, _mm256_set1_epi32(weights.high.cast_signed()));
            let low = _mm256_madd_epi16(pairs, _mm256_set1_epi32(weights.low.cast_signed()));
            Sums { high: _mm256_add_epi32(sums.high, high), low: _mm256_add_epi32(sums.low, low) }
        }

        fn round(self, sums: Sums) -> __m256i {
            let high = _mm256_slli_epi32::<{ LOW_BITS as i32 }>(sums.high);
            _mm256_srai_epi32::<{ WEIGHT_BITS as i32 }>(_mm256_add_epi32(high, sums.low))
        }

        fn normalize(
            self,
            levels: __m256i,
            scales: &Lanes<f32, 2>,
            shifts: &Lanes<f32, 2>
        ) -> Lanes<f32, 2> {
            let raised = _mm256_max_epi32(levels, _mm256_setzero_si256());
            let bytes = _mm256_min_epi32(raised, _mm256_set1_epi32(255));
            let scales = _mm256_loadu_ps(scales.as_ptr().cast());
            let shifts = _mm256_loadu_ps(shifts.as_ptr().cast());
            let values = _mm256_fmadd_ps(_mm256_cvtepi32_ps(bytes), scales, shifts);
            transmute::<__m256, Lanes<f32, 2>>(values)
        }
    }
}
