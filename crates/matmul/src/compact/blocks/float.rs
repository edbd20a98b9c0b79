//! The kernels that dequantise weights in blocks, for a left operand that stays in `f32`.

use std::array::from_fn;

use bandwise_simd::{F32x16, Isa, Kernel, LANES, Simd, Vector, prefetch};

use super::layout::{BlockPanels, VECTOR_BYTES, levels_per_word, slot_shift};
use crate::compact::tiles::{FloatTiles, Sums, TilePlace};

/// How far ahead the panel is prefetched while it is widened, in bytes.
const PREFETCH_DISTANCE: usize = 2048;

/// The scales and the zero points of one block of a panel.
#[derive(Clone, Copy)]
struct Dequantizer<V> {
    scales: V,
    zero_points: V,
}

impl<V: F32x16> Dequantizer<V> {
    /// Reads the parameters of a block.
    ///
    /// # Safety
    /// `block` points to one of the blocks of `weights`.
    #[inline(always)]
    unsafe fn of<S: Simd<F32 = V>>(simd: S, weights: &BlockPanels, block: *const u8) -> Self {
        let layout = weights.layout;
        // SAFETY: the caller vouches for the block.
        unsafe {
            Self {
                scales: layout.scales(simd, block),
                zero_points: layout.zero_points(simd, block),
            }
        }
    }

    /// The weights that level number `slot` of each of the block's `words` stands for.
    #[inline(always)]
    fn weights<const BITS: usize>(self, words: V, slot: usize) -> V {
        let mask = words.filled(f32::from_bits((1 << BITS) - 1));
        let levels = words.bits_sar(slot_shift(slot)).bits_and(mask).bits_to_float();
        (levels - self.zero_points) * self.scales
    }
}

impl FloatTiles for BlockPanels {
    #[inline(always)]
    unsafe fn sum_tile<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        place: TilePlace<'_>,
    ) -> Sums<S, ROWS, PANELS> {
        // SAFETY: the conditions are the same, and the bits are those of the layout.
        unsafe {
            if self.layout.bits == 4 {
                sum_tile::<S, 4, ROWS, PANELS>(simd, self, place)
            } else {
                sum_tile::<S, 8, ROWS, PANELS>(simd, self, place)
            }
        }
    }
}

/// Does the work of [`FloatTiles::sum_tile`].
///
/// # Safety
/// The conditions are those of that method, and `BITS` are those of the weights' layout.
#[inline(always)]
unsafe fn sum_tile<S: Simd, const BITS: usize, const ROWS: usize, const PANELS: usize>(
    simd: S,
    weights: &BlockPanels,
    place: TilePlace<'_>,
) -> Sums<S, ROWS, PANELS> {
    let layout = weights.layout;
    let zero = simd.splat(0.0);
    let rows: [_; ROWS] = from_fn(|row| place.operands.left.starting_at(place.row(row), 0));
    let panels: [_; PANELS] = from_fn(|panel| weights.panel(place.panel(panel)).as_ptr());
    // The next tile's panels are prefetched as one stream, at the pace at which these are read.
    let mut ahead = panels[PANELS - 1].wrapping_add(layout.panel_bytes());

    let mut sums = [[zero; PANELS]; ROWS];
    for block in 0..layout.block_count {
        let mut offset = block * layout.block_bytes();
        let mut dequantizers = [Dequantizer { scales: zero, zero_points: zero }; PANELS];
        for panel in 0..PANELS {
            // SAFETY: each panel has this block.
            dequantizers[panel] =
                unsafe { Dequantizer::of(simd, weights, panels[panel].add(offset)) };
            prefetch(ahead);
            ahead = ahead.wrapping_add(layout.words_offset());
        }
        offset += layout.words_offset();

        let mut k = block * layout.block_len;
        let end = layout.depth.min(k + layout.block_len);
        while k < end {
            let mut words = [zero; PANELS];
            for panel in 0..PANELS {
                // SAFETY: the block has a word for each `k` before its end.
                words[panel] = unsafe { S::F32::read(panels[panel].add(offset).cast()) };
                prefetch(ahead);
                ahead = ahead.wrapping_add(VECTOR_BYTES);
            }
            for slot in 0..levels_per_word(BITS) {
                if k + slot >= end {
                    break;
                }
                let mut values = [zero; PANELS];
                for panel in 0..PANELS {
                    values[panel] = dequantizers[panel].weights::<BITS>(words[panel], slot);
                }
                for row in 0..ROWS {
                    // SAFETY: each row is readable over the depth.
                    let factor = simd.splat(unsafe { *rows[row].address(0, k + slot) });
                    for panel in 0..PANELS {
                        sums[row][panel] = factor.mul_add(values[panel], sums[row][panel]);
                    }
                }
            }
            k += levels_per_word(BITS);
            offset += VECTOR_BYTES;
        }
    }
    sums
}

/// Writes the dequantised weights of one panel, for as many `k` as `to` has vectors.
pub(super) fn widen(isa: Isa, weights: &BlockPanels, panel: usize, to: &mut [f32]) {
    isa.run(Widen { weights, panel: weights.panel(panel), to });
}

/// The loops of [`widen`].
struct Widen<'a> {
    weights: &'a BlockPanels,
    panel: &'a [u8],
    to: &'a mut [f32],
}

impl Kernel for Widen<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        if self.weights.layout.bits == 4 {
            self.widen::<S, 4>(simd);
        } else {
            self.widen::<S, 8>(simd);
        }
    }
}

impl Widen<'_> {
    #[inline(always)]
    fn widen<S: Simd, const BITS: usize>(self, simd: S) {
        let layout = self.weights.layout;
        let blocks = self.panel.chunks_exact(layout.block_bytes());
        for (block, to) in blocks.zip(self.to.chunks_mut(layout.block_len * LANES)) {
            prefetch(block.as_ptr().wrapping_add(PREFETCH_DISTANCE));
            // SAFETY: this is a block of the weights.
            let dequantizer = unsafe { Dequantizer::of(simd, self.weights, block.as_ptr()) };

            let vectors = block[layout.words_offset()..].chunks_exact(VECTOR_BYTES);
            for (vector, to) in vectors.zip(to.chunks_mut(levels_per_word(BITS) * LANES)) {
                prefetch(vector.as_ptr().wrapping_add(PREFETCH_DISTANCE));
                // SAFETY: the chunk is a vector of words.
                let words = unsafe { S::F32::read(vector.as_ptr().cast()) };
                for slot in 0..levels_per_word(BITS) {
                    if let Some(to) = to.get_mut(slot * LANES..(slot + 1) * LANES) {
                        dequantizer.weights::<BITS>(words, slot).store(to);
                    }
                }
            }
        }
    }
}
