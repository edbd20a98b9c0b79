//! The operations in NEON.

use std::arch::aarch64::{
    float32x4_t, int32x4_t, vaddq_s32, vandq_s32, vcvtq_f32_s32, vdupq_n_s32, vfmaq_f32,
    vget_low_s16, vld1q_f32, vld1q_s32, vld1q_u8, vmaxq_s32, vminq_s32, vmlal_high_s16, vmlal_s16,
    vpaddq_s32, vqmovn_high_s32, vqmovn_s32, vqmovun_high_s16, vqmovun_s16, vqtbl1q_u8,
    vreinterpretq_s16_s32, vreinterpretq_s32_u8, vreinterpretq_s32_u16, vreinterpretq_u8_s32,
    vreinterpretq_u16_s32, vshlq_n_s32, vshrq_n_s32, vshrq_n_u16, vzip1q_s32, vzip2q_s32,
};
use std::mem::transmute;

use super::{BLOCK_BYTES, HALF, Instructions, Lanes, Pass};
use crate::backend::macros::intrinsics;
use crate::resample::filter::{LOW_BITS, PairWeights, WEIGHT_BITS};

/// The instruction set. Only [`run`] makes a value, so one proves that the CPU has it.
#[derive(Clone, Copy)]
struct Neon;

#[target_feature(enable = "neon")]
pub(super) fn run<P: Pass>(pass: P) -> P::Output {
    pass.run(Neon)
}

/// The sums of the products with the high parts of the weights, and with the low parts.
///
/// NEON does not add neighbouring products, so each of a register's eight pixels has a sum of its
/// own, in two registers, until the sums are rounded.
#[derive(Clone, Copy)]
struct Sums {
    high: [int32x4_t; 2],
    low: [int32x4_t; 2],
}

impl Neon {
    intrinsics! {
        fn add_part(self, sums: [int32x4_t; 2], pairs: int32x4_t, part: u32) -> [int32x4_t; 2] {
            let pixels = vreinterpretq_s16_s32(pairs);
            let weights = vreinterpretq_s16_s32(vdupq_n_s32(part.cast_signed()));
            [
                vmlal_s16(sums[0], vget_low_s16(pixels), vget_low_s16(weights)),
                vmlal_high_s16(sums[1], pixels, weights),
            ]
        }
    }
}

impl Instructions<1> for Neon {
    type Register = int32x4_t;
    type Sums = Sums;

    intrinsics! {
        fn load(self, lanes: &Lanes<u32, 1>) -> int32x4_t {
            vld1q_s32(lanes.as_ptr().cast())
        }

        fn load_blocks(self, blocks: [&[u8; BLOCK_BYTES]; 1]) -> int32x4_t {
            vreinterpretq_s32_u8(vld1q_u8(blocks[0].as_ptr()))
        }

        fn to_lanes(self, register: int32x4_t) -> Lanes<u32, 1> {
            transmute::<int32x4_t, Lanes<u32, 1>>(register)
        }

        fn shuffle_bytes(self, bytes: int32x4_t, indices: int32x4_t) -> int32x4_t {
            let picked = vqtbl1q_u8(vreinterpretq_u8_s32(bytes), vreinterpretq_u8_s32(indices));
            vreinterpretq_s32_u8(picked)
        }

        fn transpose_blocks(self, rows: [int32x4_t; 4]) -> [int32x4_t; 4] {
            let even_rows_left = vzip1q_s32(rows[0], rows[2]);
            let even_rows_right = vzip2q_s32(rows[0], rows[2]);
            let odd_rows_left = vzip1q_s32(rows[1], rows[3]);
            let odd_rows_right = vzip2q_s32(rows[1], rows[3]);
            [
                vzip1q_s32(even_rows_left, odd_rows_left),
                vzip2q_s32(even_rows_left, odd_rows_left),
                vzip1q_s32(even_rows_right, odd_rows_right),
                vzip2q_s32(even_rows_right, odd_rows_right),
            ]
        }

        fn split_bytes(self, bytes: int32x4_t) -> [int32x4_t; 2] {
            let even = vandq_s32(bytes, vdupq_n_s32(0x00ff_00ff));
            let odd = vshrq_n_u16::<8>(vreinterpretq_u16_s32(bytes));
            [even, vreinterpretq_s32_u16(odd)]
        }

        fn pack_bytes(self, levels: [int32x4_t; 4]) -> int32x4_t {
            let first_half = vqmovn_high_s32(vqmovn_s32(levels[0]), levels[1]);
            let second_half = vqmovn_high_s32(vqmovn_s32(levels[2]), levels[3]);
            vreinterpretq_s32_u8(vqmovun_high_s16(vqmovun_s16(first_half), second_half))
        }

        fn empty_sums(self) -> Sums {
            // The two pixels of a pair each bring half of the starting value.
            Sums { high: [vdupq_n_s32(0); 2], low: [vdupq_n_s32(HALF / 2); 2] }
        }

        fn add_products(self, sums: Sums, pairs: int32x4_t, weights: PairWeights) -> Sums {
            Sums {
                high: self.add_part(sums.high, pairs, weights.high),
                low: self.add_part(sums.low, pairs, weights.low),
            }
        }

        fn round(self, sums: Sums) -> int32x4_t {
            let high = vshlq_n_s32::<{ LOW_BITS as i32 }>(vpaddq_s32(sums.high[0], sums.high[1]));
            let low = vpaddq_s32(sums.low[0], sums.low[1]);
            vshrq_n_s32::<{ WEIGHT_BITS as i32 }>(vaddq_s32(high, low))
        }

        fn normalize(
            self,
            levels: int32x4_t,
            scales: &Lanes<f32, 1>,
            shifts: &Lanes<f32, 1>
        ) -> Lanes<f32, 1> {
            let bytes = vminq_s32(vmaxq_s32(levels, vdupq_n_s32(0)), vdupq_n_s32(255));
            let scales = vld1q_f32(scales.as_ptr().cast());
            let shifts = vld1q_f32(shifts.as_ptr().cast());
            transmute::<float32x4_t, Lanes<f32, 1>>(vfmaq_f32(shifts, vcvtq_f32_s32(bytes), scales))
        }
    }
}
