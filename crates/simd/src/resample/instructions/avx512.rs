//! The operations in AVX-512.

use std::arch::x86_64::{
    __m512, __m512i, _mm_loadu_si128, _mm512_add_epi32, _mm512_and_si512, _mm512_castsi128_si512,
    _mm512_cvtepi32_ps, _mm512_fmadd_ps, _mm512_inserti32x4, _mm512_loadu_ps, _mm512_loadu_si512,
    _mm512_madd_epi16, _mm512_max_epi32, _mm512_min_epi32, _mm512_packs_epi32, _mm512_packus_epi16,
    _mm512_set1_epi16, _mm512_set1_epi32, _mm512_setzero_si512, _mm512_shuffle_epi8,
    _mm512_slli_epi32, _mm512_srai_epi32, _mm512_srli_epi16, _mm512_unpackhi_epi32,
    _mm512_unpackhi_epi64, _mm512_unpacklo_epi32, _mm512_unpacklo_epi64,
};
use std::mem::transmute;

use super::{BLOCK_BYTES, HALF, Instructions, Lanes, Pass};
use crate::backend::macros::intrinsics;
use crate::resample::filter::{LOW_BITS, PairWeights, WEIGHT_BITS};

/// The instruction set. Only [`run`] makes a value, so one proves that the CPU has it.
#[derive(Clone, Copy)]
struct Avx512;

#[target_feature(enable = "avx512f,avx512bw")]
pub(super) fn run<P: Pass>(pass: P) -> P::Output {
    pass.run(Avx512)
}

/// The sums of the products with the high parts of the weights, and with the low parts.
#[derive(Clone, Copy)]
struct Sums {
    high: __m512i,
    low: __m512i,
}

impl Instructions<4> for Avx512 {
    type Register = __m512i;
    type Sums = Sums;

    intrinsics! {
        fn load(self, lanes: &Lanes<u32, 4>) -> __m512i {
            _mm512_loadu_si512(lanes.as_ptr().cast())
        }

        fn load_blocks(self, blocks: [&[u8; BLOCK_BYTES]; 4]) -> __m512i {
            let one = _mm512_castsi128_si512(_mm_loadu_si128(blocks[0].as_ptr().cast()));
            let two = _mm512_inserti32x4::<1>(one, _mm_loadu_si128(blocks[1].as_ptr().cast()));
            let three = _mm512_inserti32x4::<2>(two, _mm_loadu_si128(blocks[2].as_ptr().cast()));
            _mm512_inserti32x4::<3>(three, _mm_loadu_si128(blocks[3].as_ptr().cast()))
        }

        fn to_lanes(self, register: __m512i) -> Lanes<u32, 4> {
            transmute::<__m512i, Lanes<u32, 4>>(register)
        }

        fn shuffle_bytes(self, bytes: __m512i, indices: __m512i) -> __m512i {
            _mm512_shuffle_epi8(bytes, indices)
        }

        fn transpose_blocks(self, rows: [__m512i; 4]) -> [__m512i; 4] {
            let top_left = _mm512_unpacklo_epi32(rows[0], rows[1]);
            let top_right = _mm512_unpackhi_epi32(rows[0], rows[1]);
            let bottom_left = _mm512_unpacklo_epi32(rows[2], rows[3]);
            let bottom_right = _mm512_unpackhi_epi32(rows[2], rows[3]);
            [
                _mm512_unpacklo_epi64(top_left, bottom_left),
                _mm512_unpackhi_epi64(top_left, bottom_left),
                _mm512_unpacklo_epi64(top_right, bottom_right),
                _mm512_unpackhi_epi64(top_right, bottom_right),
            ]
        }

        fn split_bytes(self, bytes: __m512i) -> [__m512i; 2] {
            [_mm512_and_si512(bytes, _mm512_set1_epi16(0xff)), _mm512_srli_epi16::<8>(bytes)]
        }

        fn pack_bytes(self, levels: [__m512i; 4]) -> __m512i {
            let first_half = _mm512_packs_epi32(levels[0], levels[1]);
            let second_half = _mm512_packs_epi32(levels[2], levels[3]);
            _mm512_packus_epi16(first_half, second_half)
        }

        fn empty_sums(self) -> Sums {
            Sums { high: _mm512_setzero_si512(), low: _mm512_set1_epi32(HALF) }
        }

        fn add_products(self, sums: Sums, pairs: __m512i, weights: PairWeights) -> Sums {
            let high = _mm512_madd_epi16(pairs, _mm512_set1_epi32(weights.high.cast_signed()));
            let low = _mm512_madd_epi16(pairs, _mm512_set1_epi32(weights.low.cast_signed()));
            Sums { high: _mm512_add_epi32(sums.high, high), low: _mm512_add_epi32(sums.low, low) }
        }

        fn round(self, sums: Sums) -> __m512i {
            let high = _mm512_slli_epi32::<LOW_BITS>(sums.high);
            _mm512_srai_epi32::<WEIGHT_BITS>(_mm512_add_epi32(high, sums.low))
        }

        fn normalize(
            self,
            levels: __m512i,
            scales: &Lanes<f32, 4>,
            shifts: &Lanes<f32, 4>
        ) -> Lanes<f32, 4> {
            let raised = _mm512_max_epi32(levels, _mm512_setzero_si512());
            let bytes = _mm512_min_epi32(raised, _mm512_set1_epi32(255));
            let scales = _mm512_loadu_ps(scales.as_ptr().cast());
            let shifts = _mm512_loadu_ps(shifts.as_ptr().cast());
            let values = _mm512_fmadd_ps(_mm512_cvtepi32_ps(bytes), scales, shifts);
            transmute::<__m512, Lanes<f32, 4>>(values)
        }
    }
}
