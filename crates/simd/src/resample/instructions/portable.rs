//! The operations in plain Rust, on registers of one block.

use std::array;

use super::{BLOCK_BYTES, BLOCK_LANES, HALF, Instructions, Lanes};
use crate::resample::filter::{LOW_BITS, PairWeights, WEIGHT_BITS};

#[derive(Clone, Copy)]
pub(super) struct Portable;

type Register = [u32; BLOCK_LANES];

impl Instructions<1> for Portable {
    type Register = Register;
    type Sums = [i32; BLOCK_LANES];

    #[inline(always)]
    fn load(self, &[lanes]: &Lanes<u32, 1>) -> Register {
        lanes
    }

    #[inline(always)]
    fn load_blocks(self, [bytes]: [&[u8; BLOCK_BYTES]; 1]) -> Register {
        let (lanes, _) = bytes.as_chunks();
        array::from_fn(|lane| u32::from_le_bytes(lanes[lane]))
    }

    #[inline(always)]
    fn to_lanes(self, register: Register) -> Lanes<u32, 1> {
        [register]
    }

    #[inline(always)]
    fn shuffle_bytes(self, bytes: Register, indices: Register) -> Register {
        let bytes = bytes.map(u32::to_le_bytes);
        let pick = |index: u8| bytes.as_flattened()[usize::from(index) % BLOCK_BYTES];
        indices.map(|lane| u32::from_le_bytes(lane.to_le_bytes().map(pick)))
    }

    #[inline(always)]
    fn transpose_blocks(self, rows: [Register; 4]) -> [Register; 4] {
        array::from_fn(|lane| rows.map(|row| row[lane]))
    }

    #[inline(always)]
    fn split_bytes(self, bytes: Register) -> [Register; 2] {
        [bytes.map(|lane| lane & 0x00ff_00ff), bytes.map(|lane| (lane >> 8) & 0x00ff_00ff)]
    }

    #[inline(always)]
    fn pack_bytes(self, levels: [Register; 4]) -> Register {
        levels.map(|register| u32::from_le_bytes(register.map(clamp_to_byte)))
    }

    #[inline(always)]
    fn empty_sums(self) -> Self::Sums {
        [HALF; BLOCK_LANES]
    }

    #[inline(always)]
    fn add_products(self, sums: Self::Sums, pairs: Register, weights: PairWeights) -> Self::Sums {
        let even_weight = (lower_half(weights.high) << LOW_BITS) + lower_half(weights.low);
        let odd_weight = (upper_half(weights.high) << LOW_BITS) + upper_half(weights.low);
        array::from_fn(|lane| {
            let even = lower_half(pairs[lane]).wrapping_mul(even_weight);
            let odd = upper_half(pairs[lane]).wrapping_mul(odd_weight);
            sums[lane].wrapping_add(even).wrapping_add(odd)
        })
    }

    #[inline(always)]
    fn round(self, sums: Self::Sums) -> Register {
        sums.map(|sum| (sum >> WEIGHT_BITS).cast_unsigned())
    }

    #[inline(always)]
    fn normalize(
        self,
        levels: Register,
        [scales]: &Lanes<f32, 1>,
        [shifts]: &Lanes<f32, 1>,
    ) -> Lanes<f32, 1> {
        let bytes = levels.map(clamp_to_byte);
        [array::from_fn(|lane| f32::from(bytes[lane]).mul_add(scales[lane], shifts[lane]))]
    }
}

#[inline(always)]
fn lower_half(lane: u32) -> i32 {
    (lane as i16).into()
}

#[inline(always)]
fn upper_half(lane: u32) -> i32 {
    lane.cast_signed() >> 16
}

#[inline(always)]
fn clamp_to_byte(level: u32) -> u8 {
    level.cast_signed().clamp(0, 255) as u8
}
