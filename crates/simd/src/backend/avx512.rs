//! AVX-512, as Skylake servers and all later ones have it.

use std::arch::x86_64::{
    __m512, __m512d, _CMP_EQ_OQ, _CMP_LE_OQ, _CMP_LT_OQ, _MM_FROUND_NO_EXC,
    _MM_FROUND_TO_NEAREST_INT, _MM_FROUND_TO_NEG_INF, _MM_FROUND_TO_POS_INF, _mm_cvtsi32_si128,
    _mm_loadu_si128, _mm_storeu_si128, _mm256_loadu_si256, _mm512_add_epi32, _mm512_add_pd,
    _mm512_add_ps, _mm512_and_ps, _mm512_castps_si512, _mm512_castsi512_ps, _mm512_cmp_ps_mask,
    _mm512_cvtepi32_epi8, _mm512_cvtepi32_ps, _mm512_cvtepu8_epi32, _mm512_cvtepu16_epi32,
    _mm512_cvtph_ps, _mm512_div_pd, _mm512_div_ps, _mm512_fmadd_pd, _mm512_fmadd_ps,
    _mm512_loadu_pd, _mm512_loadu_ps, _mm512_mask_blend_ps, _mm512_mask_storeu_pd,
    _mm512_mask_storeu_ps, _mm512_maskz_loadu_pd, _mm512_maskz_loadu_ps, _mm512_max_pd,
    _mm512_max_ps, _mm512_min_pd, _mm512_min_ps, _mm512_mul_pd, _mm512_mul_ps, _mm512_or_ps,
    _mm512_roundscale_ps, _mm512_set1_pd, _mm512_set1_ps, _mm512_shuffle_f32x4, _mm512_shuffle_ps,
    _mm512_sll_epi32, _mm512_slli_epi32, _mm512_sqrt_ps, _mm512_sra_epi32, _mm512_storeu_pd,
    _mm512_storeu_ps, _mm512_sub_epi32, _mm512_sub_pd, _mm512_sub_ps, _mm512_unpackhi_ps,
    _mm512_unpacklo_ps, _mm512_xor_ps,
};

use super::macros::{intrinsics, token};
use super::wide::Wide;
use super::{F32Register, MAX_LANES, Register};

token! {
    /// Proof that the CPU has AVX-512 F, DQ, BW and VL.
    Avx512 requires is_x86_feature_detected!(
        "avx512f", "avx512dq", "avx512bw", "avx512vl", "avx2", "fma", "f16c"
    );

    const REGISTERS: usize = 32;
    type F32 = Wide<__m512>;
    type F64 = Wide<__m512d>;
    const PARTS: usize = 1;
    type F32Part = Self::F32;
    type F64Part = Self::F64;
}

/// The shuffle that takes lanes 0 and 1 of each operand, within each 128-bit block.
const LOW_PAIRS: i32 = 0b01_00_01_00;
/// The shuffle that takes lanes 2 and 3 of each operand, within each 128-bit block.
const HIGH_PAIRS: i32 = 0b11_10_11_10;
/// The shuffle that takes 128-bit blocks 0 and 2 of each operand.
const EVEN_BLOCKS: i32 = 0b10_00_10_00;
/// The shuffle that takes 128-bit blocks 1 and 3 of each operand.
const ODD_BLOCKS: i32 = 0b11_01_11_01;

const ROUND_DOWN: i32 = _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC;
const ROUND_UP: i32 = _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC;
const ROUND_TO_NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;

/// The mask that selects the first `count` lanes, of at most 16.
#[inline(always)]
fn first_lanes(count: usize) -> u32 {
    (1 << count) - 1
}

impl Register for __m512 {
    type Element = f32;
    const LANES: usize = 16;

    intrinsics! {
        unsafe fn broadcast(value: f32) -> Self { _mm512_set1_ps(value) }
        unsafe fn read(from: *const f32) -> Self { _mm512_loadu_ps(from) }
        unsafe fn write(self, to: *mut f32) { _mm512_storeu_ps(to, self) }

        fn add(self, other: Self) -> Self { _mm512_add_ps(self, other) }
        fn sub(self, other: Self) -> Self { _mm512_sub_ps(self, other) }
        fn mul(self, other: Self) -> Self { _mm512_mul_ps(self, other) }
        fn div(self, other: Self) -> Self { _mm512_div_ps(self, other) }
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            _mm512_fmadd_ps(self, factor, addend)
        }

        // `max` and `min` return their second operand for NaN and for equal zeros.
        fn at_least(self, bound: Self) -> Self { _mm512_max_ps(bound, self) }
        fn at_most(self, bound: Self) -> Self { _mm512_min_ps(bound, self) }

        unsafe fn read_partial(from: *const f32, count: usize) -> Self {
            _mm512_maskz_loadu_ps(first_lanes(count) as u16, from)
        }
        unsafe fn write_partial(self, to: *mut f32, count: usize) {
            _mm512_mask_storeu_ps(to, first_lanes(count) as u16, self)
        }

        fn transpose(square: &mut [Self; MAX_LANES]) {
            // Transpose each 4×4 block in place.
            for rows in square.chunks_exact_mut(4) {
                let low_01 = _mm512_unpacklo_ps(rows[0], rows[1]);
                let low_23 = _mm512_unpacklo_ps(rows[2], rows[3]);
                let high_01 = _mm512_unpackhi_ps(rows[0], rows[1]);
                let high_23 = _mm512_unpackhi_ps(rows[2], rows[3]);
                rows[0] = _mm512_shuffle_ps::<LOW_PAIRS>(low_01, low_23);
                rows[1] = _mm512_shuffle_ps::<HIGH_PAIRS>(low_01, low_23);
                rows[2] = _mm512_shuffle_ps::<LOW_PAIRS>(high_01, high_23);
                rows[3] = _mm512_shuffle_ps::<HIGH_PAIRS>(high_01, high_23);
            }
            // Transpose the 4×4 grid of those blocks, one row of each block at a time.
            for row in 0..4 {
                let rows = [square[row], square[row + 4], square[row + 8], square[row + 12]];
                let even_01 = _mm512_shuffle_f32x4::<EVEN_BLOCKS>(rows[0], rows[1]);
                let even_23 = _mm512_shuffle_f32x4::<EVEN_BLOCKS>(rows[2], rows[3]);
                let odd_01 = _mm512_shuffle_f32x4::<ODD_BLOCKS>(rows[0], rows[1]);
                let odd_23 = _mm512_shuffle_f32x4::<ODD_BLOCKS>(rows[2], rows[3]);
                square[row] = _mm512_shuffle_f32x4::<EVEN_BLOCKS>(even_01, even_23);
                square[row + 4] = _mm512_shuffle_f32x4::<EVEN_BLOCKS>(odd_01, odd_23);
                square[row + 8] = _mm512_shuffle_f32x4::<ODD_BLOCKS>(even_01, even_23);
                square[row + 12] = _mm512_shuffle_f32x4::<ODD_BLOCKS>(odd_01, odd_23);
            }
        }
    }
}

impl Register for __m512d {
    type Element = f64;
    const LANES: usize = 8;

    intrinsics! {
        unsafe fn broadcast(value: f64) -> Self { _mm512_set1_pd(value) }
        unsafe fn read(from: *const f64) -> Self { _mm512_loadu_pd(from) }
        unsafe fn write(self, to: *mut f64) { _mm512_storeu_pd(to, self) }

        fn add(self, other: Self) -> Self { _mm512_add_pd(self, other) }
        fn sub(self, other: Self) -> Self { _mm512_sub_pd(self, other) }
        fn mul(self, other: Self) -> Self { _mm512_mul_pd(self, other) }
        fn div(self, other: Self) -> Self { _mm512_div_pd(self, other) }
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            _mm512_fmadd_pd(self, factor, addend)
        }

        // `max` and `min` return their second operand for NaN and for equal zeros.
        fn at_least(self, bound: Self) -> Self { _mm512_max_pd(bound, self) }
        fn at_most(self, bound: Self) -> Self { _mm512_min_pd(bound, self) }

        unsafe fn read_partial(from: *const f64, count: usize) -> Self {
            _mm512_maskz_loadu_pd(first_lanes(count) as u8, from)
        }
        unsafe fn write_partial(self, to: *mut f64, count: usize) {
            _mm512_mask_storeu_pd(to, first_lanes(count) as u8, self)
        }
    }
}

impl F32Register for __m512 {
    type Mask = u16;

    intrinsics! {
        fn less(self, other: Self) -> u16 { _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self, other) }
        fn less_or_equal(self, other: Self) -> u16 { _mm512_cmp_ps_mask::<_CMP_LE_OQ>(self, other) }
        fn equal(self, other: Self) -> u16 { _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self, other) }
        fn select(mask: u16, yes: Self, no: Self) -> Self { _mm512_mask_blend_ps(mask, no, yes) }

        fn mask_and(left: u16, right: u16) -> u16 { left & right }
        fn mask_or(left: u16, right: u16) -> u16 { left | right }
        fn mask_not(mask: u16) -> u16 { !mask }
        fn mask_bits(mask: u16) -> u16 { mask }

        fn sqrt(self) -> Self { _mm512_sqrt_ps(self) }
        fn floor(self) -> Self { _mm512_roundscale_ps::<ROUND_DOWN>(self) }
        fn ceil(self) -> Self { _mm512_roundscale_ps::<ROUND_UP>(self) }
        fn round_ties_even(self) -> Self {
            _mm512_roundscale_ps::<ROUND_TO_NEAREST>(self)
        }

        fn bits_and(self, other: Self) -> Self { _mm512_and_ps(self, other) }
        fn bits_or(self, other: Self) -> Self { _mm512_or_ps(self, other) }
        fn bits_xor(self, other: Self) -> Self { _mm512_xor_ps(self, other) }
        fn bits_add(self, other: Self) -> Self {
            let result = _mm512_add_epi32(_mm512_castps_si512(self), _mm512_castps_si512(other));
            _mm512_castsi512_ps(result)
        }
        fn bits_sub(self, other: Self) -> Self {
            let result = _mm512_sub_epi32(_mm512_castps_si512(self), _mm512_castps_si512(other));
            _mm512_castsi512_ps(result)
        }
        fn bits_shl(self, count: u32) -> Self {
            let count = _mm_cvtsi32_si128(count as i32);
            _mm512_castsi512_ps(_mm512_sll_epi32(_mm512_castps_si512(self), count))
        }
        fn bits_sar(self, count: u32) -> Self {
            let count = _mm_cvtsi32_si128(count as i32);
            _mm512_castsi512_ps(_mm512_sra_epi32(_mm512_castps_si512(self), count))
        }
        fn bits_to_float(self) -> Self { _mm512_cvtepi32_ps(_mm512_castps_si512(self)) }

        unsafe fn read_bytes(from: *const u8) -> Self {
            _mm512_castsi512_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast())))
        }

        unsafe fn read_bf16(from: *const u16) -> Self {
            let words = _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()));
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(words))
        }
        unsafe fn read_f16(from: *const u16) -> Self {
            _mm512_cvtph_ps(_mm256_loadu_si256(from.cast()))
        }

        unsafe fn write_bytes(registers: &[Self], to: *mut u8) {
            for (index, &register) in registers.iter().enumerate() {
                let bytes = _mm512_cvtepi32_epi8(_mm512_castps_si512(register));
                _mm_storeu_si128(to.add(Self::LANES * index).cast(), bytes);
            }
        }
    }
}
