//! AVX-512, as Skylake servers and all later ones have it.

use std::arch::x86_64::*;

use super::wide::Wide;
use super::{F32Register, Register, intrinsics, token};

token! {
    /// Proof that the CPU has AVX-512 F, DQ, BW and VL.
    Avx512: is_x86_feature_detected!("avx512f", "avx512dq", "avx512bw", "avx512vl", "avx2", "fma");
    const REGISTERS: usize = 32;
    type F32 = Wide<__m512>;
    type F64 = Wide<__m512d>;
    const PARTS: usize = 1;
    type F32Part = Self::F32;
    type F64Part = Self::F64;
}

impl Register for __m512 {
    type Element = f32;
    const LANES: usize = 16;

    intrinsics! {
        @unsafe fn broadcast(value: f32) -> Self { _mm512_set1_ps(value) }
        @unsafe fn read(from: *const f32) -> Self { _mm512_loadu_ps(from) }
        @unsafe fn write(self, to: *mut f32) { _mm512_storeu_ps(to, self) }
        fn add(self, other: Self) -> Self { _mm512_add_ps(self, other) }
        fn sub(self, other: Self) -> Self { _mm512_sub_ps(self, other) }
        fn mul(self, other: Self) -> Self { _mm512_mul_ps(self, other) }
        fn div(self, other: Self) -> Self { _mm512_div_ps(self, other) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { _mm512_fmadd_ps(self, factor, addend) }
        // These return their second operand for NaN and for equal zeros.
        fn at_least(self, bound: Self) -> Self { _mm512_max_ps(bound, self) }
        fn at_most(self, bound: Self) -> Self { _mm512_min_ps(bound, self) }
        @unsafe fn read_partial(from: *const f32, count: usize) -> Self {
            _mm512_maskz_loadu_ps(((1u32 << count) - 1) as u16, from)
        }
        @unsafe fn write_partial(self, to: *mut f32, count: usize) {
            _mm512_mask_storeu_ps(to, ((1u32 << count) - 1) as u16, self)
        }
        fn transpose(square: &mut [Self; 16]) {
            for quad in square.chunks_exact_mut(4) {
                let low = [_mm512_unpacklo_ps(quad[0], quad[1]), _mm512_unpacklo_ps(quad[2], quad[3])];
                let high = [_mm512_unpackhi_ps(quad[0], quad[1]), _mm512_unpackhi_ps(quad[2], quad[3])];
                quad[0] = _mm512_shuffle_ps::<0x44>(low[0], low[1]);
                quad[1] = _mm512_shuffle_ps::<0xee>(low[0], low[1]);
                quad[2] = _mm512_shuffle_ps::<0x44>(high[0], high[1]);
                quad[3] = _mm512_shuffle_ps::<0xee>(high[0], high[1]);
            }
            for row in 0..4 {
                let [a, b, c, d] = [square[row], square[row + 4], square[row + 8], square[row + 12]];
                let even = [_mm512_shuffle_f32x4::<0x88>(a, b), _mm512_shuffle_f32x4::<0x88>(c, d)];
                let odd = [_mm512_shuffle_f32x4::<0xdd>(a, b), _mm512_shuffle_f32x4::<0xdd>(c, d)];
                square[row] = _mm512_shuffle_f32x4::<0x88>(even[0], even[1]);
                square[row + 4] = _mm512_shuffle_f32x4::<0x88>(odd[0], odd[1]);
                square[row + 8] = _mm512_shuffle_f32x4::<0xdd>(even[0], even[1]);
                square[row + 12] = _mm512_shuffle_f32x4::<0xdd>(odd[0], odd[1]);
            }
        }
    }
}

impl Register for __m512d {
    type Element = f64;
    const LANES: usize = 8;

    intrinsics! {
        @unsafe fn broadcast(value: f64) -> Self { _mm512_set1_pd(value) }
        @unsafe fn read(from: *const f64) -> Self { _mm512_loadu_pd(from) }
        @unsafe fn write(self, to: *mut f64) { _mm512_storeu_pd(to, self) }
        fn add(self, other: Self) -> Self { _mm512_add_pd(self, other) }
        fn sub(self, other: Self) -> Self { _mm512_sub_pd(self, other) }
        fn mul(self, other: Self) -> Self { _mm512_mul_pd(self, other) }
        fn div(self, other: Self) -> Self { _mm512_div_pd(self, other) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { _mm512_fmadd_pd(self, factor, addend) }
        // These return their second operand for NaN and for equal zeros.
        fn at_least(self, bound: Self) -> Self { _mm512_max_pd(bound, self) }
        fn at_most(self, bound: Self) -> Self { _mm512_min_pd(bound, self) }
        @unsafe fn read_partial(from: *const f64, count: usize) -> Self {
            _mm512_maskz_loadu_pd(((1u32 << count) - 1) as u8, from)
        }
        @unsafe fn write_partial(self, to: *mut f64, count: usize) {
            _mm512_mask_storeu_pd(to, ((1u32 << count) - 1) as u8, self)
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
        fn floor(self) -> Self { _mm512_roundscale_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(self) }
        fn ceil(self) -> Self { _mm512_roundscale_ps::<{ _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC }>(self) }
        fn round_ties_even(self) -> Self {
            _mm512_roundscale_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self)
        }
        fn bits_and(self, other: Self) -> Self { _mm512_and_ps(self, other) }
        fn bits_or(self, other: Self) -> Self { _mm512_or_ps(self, other) }
        fn bits_xor(self, other: Self) -> Self { _mm512_xor_ps(self, other) }
        fn bits_add(self, other: Self) -> Self {
            _mm512_castsi512_ps(_mm512_add_epi32(_mm512_castps_si512(self), _mm512_castps_si512(other)))
        }
        fn bits_sub(self, other: Self) -> Self {
            _mm512_castsi512_ps(_mm512_sub_epi32(_mm512_castps_si512(self), _mm512_castps_si512(other)))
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
        @unsafe fn read_bytes(from: *const u8) -> Self {
            _mm512_castsi512_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast())))
        }
        @unsafe fn write_bytes(registers: &[Self], to: *mut u8) {
            for (at, &register) in registers.iter().enumerate() {
                _mm_storeu_si128(to.add(16 * at).cast(), _mm512_cvtepi32_epi8(_mm512_castps_si512(register)));
            }
        }
    }
}
