//! The operations in WebAssembly's vectors.

use std::arch::wasm32::{
    f32x4_convert_i32x4, i16x8_narrow_i32x4, i32x4_add, i32x4_dot_i16x8, i32x4_max, i32x4_min,
    i32x4_shl, i32x4_shr, i32x4_shuffle, i32x4_splat, u8x16_narrow_i16x8, u8x16_swizzle, u16x8_shr,
    u16x8_splat, u32x4_splat, v128, v128_and, v128_load,
};
use std::mem::transmute;

use super::{BLOCK_BYTES, HALF, Instructions, Lanes, Pass};
use crate::backend::macros::intrinsics;
use crate::backend::wasm::fused_mul_add;
use crate::resample::filter::{LOW_BITS, PairWeights, WEIGHT_BITS};

/// The instruction set. An engine that lacks it refuses the whole module.
#[derive(Clone, Copy)]
struct Simd128;

#[target_feature(enable = "simd128")]
pub(super) fn run<P: Pass>(pass: P) -> P::Output {
    pass.run(Simd128)
}

/// The sums of the products with the high parts of the weights, and with the low parts.
#[derive(Clone, Copy)]
struct Sums {
    high: v128,
    low: v128,
}

impl Instructions<1> for Simd128 {
    type Register = v128;
    type Sums = Sums;

    intrinsics! {
        fn load(self, lanes: &Lanes<u32, 1>) -> v128 {
            v128_load(lanes.as_ptr().cast())
        }

        fn load_blocks(self, blocks: [&[u8; BLOCK_BYTES]; 1]) -> v128 {
            v128_load(blocks[0].as_ptr().cast())
        }

        fn to_lanes(self, register: v128) -> Lanes<u32, 1> {
            transmute::<v128, Lanes<u32, 1>>(register)
        }

        fn shuffle_bytes(self, bytes: v128, indices: v128) -> v128 {
            u8x16_swizzle(bytes, indices)
        }

        fn transpose_blocks(self, rows: [v128; 4]) -> [v128; 4] {
            let top_left = i32x4_shuffle::<0, 4, 1, 5>(rows[0], rows[1]);
            let top_right = i32x4_shuffle::<2, 6, 3, 7>(rows[0], rows[1]);
            let bottom_left = i32x4_shuffle::<0, 4, 1, 5>(rows[2], rows[3]);
            let bottom_right = i32x4_shuffle::<2, 6, 3, 7>(rows[2], rows[3]);
            [
                i32x4_shuffle::<0, 1, 4, 5>(top_left, bottom_left),
                i32x4_shuffle::<2, 3, 6, 7>(top_left, bottom_left),
                i32x4_shuffle::<0, 1, 4, 5>(top_right, bottom_right),
                i32x4_shuffle::<2, 3, 6, 7>(top_right, bottom_right),
            ]
        }

        fn split_bytes(self, bytes: v128) -> [v128; 2] {
            [v128_and(bytes, u16x8_splat(0xff)), u16x8_shr(bytes, 8)]
        }

        fn pack_bytes(self, levels: [v128; 4]) -> v128 {
            let first_half = i16x8_narrow_i32x4(levels[0], levels[1]);
            let second_half = i16x8_narrow_i32x4(levels[2], levels[3]);
            u8x16_narrow_i16x8(first_half, second_half)
        }

        fn empty_sums(self) -> Sums {
            Sums { high: i32x4_splat(0), low: i32x4_splat(HALF) }
        }

        fn add_products(self, sums: Sums, pairs: v128, weights: PairWeights) -> Sums {
            let high = i32x4_dot_i16x8(pairs, u32x4_splat(weights.high));
            let low = i32x4_dot_i16x8(pairs, u32x4_splat(weights.low));
            Sums { high: i32x4_add(sums.high, high), low: i32x4_add(sums.low, low) }
        }

        fn round(self, sums: Sums) -> v128 {
            i32x4_shr(i32x4_add(i32x4_shl(sums.high, LOW_BITS), sums.low), WEIGHT_BITS)
        }

        fn normalize(
            self,
            levels: v128,
            scales: &Lanes<f32, 1>,
            shifts: &Lanes<f32, 1>
        ) -> Lanes<f32, 1> {
            let bytes = i32x4_min(i32x4_max(levels, i32x4_splat(0)), i32x4_splat(255));
            let scales = v128_load(scales.as_ptr().cast());
            let shifts = v128_load(shifts.as_ptr().cast());
            let values = fused_mul_add(f32x4_convert_i32x4(bytes), scales, shifts);
            transmute::<v128, Lanes<f32, 1>>(values)
        }
    }
}
