//! The kernels that dequantise weights in blocks, for a left operand that stays in `f32`.

use bandwise_simd::{Isa, Kernel, LANES, Simd, Vector};

use super::dequantizer::{Dequantizer, Fused, Stepwise};
use super::layout::{BlockPanels, VECTOR_BYTES, levels_per_word};
use crate::compact::tiles::{FloatTiles, LeftRows, Sums, TilePlace, prefetch_ahead_of};

impl FloatTiles for BlockPanels {
    const WIDENS_IN_PLACE: bool = false;

    #[inline(always)]
    unsafe fn sum_tile<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        place: TilePlace<'_>,
    ) -> Sums<S, ROWS, PANELS> {
        // SAFETY: the conditions are the same, and the bits are those of the layout.
        unsafe {
            if self.layout.is_fusable {
                sum_tile::<S, Fused<S>, ROWS, PANELS>(simd, self, place)
            } else if self.layout.bits == 4 {
                sum_tile::<S, Stepwise<S, 4>, ROWS, PANELS>(simd, self, place)
            } else {
                sum_tile::<S, Stepwise<S, 8>, ROWS, PANELS>(simd, self, place)
            }
        }
    }
}

/// Does the work of [`FloatTiles::sum_tile`].
///
/// # Safety
/// The conditions are those of that method, and the dequantizer has the bits of the weights' layout.
#[inline(always)]
unsafe fn sum_tile<S: Simd, D: Dequantizer<S>, const ROWS: usize, const PANELS: usize>(
    simd: S,
    weights: &BlockPanels,
    place: TilePlace<'_>,
) -> Sums<S, ROWS, PANELS> {
    let layout = weights.layout;
    let word_len = levels_per_word(D::BITS);
    let zero = simd.splat(0.0);
    let rows = place.left_rows::<ROWS>();
    let panels = place.panels::<PANELS>(&weights.bytes, layout.panel_bytes());

    let mut sums = [[zero; PANELS]; ROWS];
    for block in 0..layout.block_count {
        let mut offset = block * layout.block_bytes();
        let mut k = block * layout.block_len;
        let end = layout.depth.min(k + layout.block_len);

        // SAFETY: each panel has this block, with a word for each `k` before its end. Each row is
        // readable over the depth.
        unsafe {
            // The zeros only fill the array, and are all overwritten.
            let mut dequantizers = [D::new(simd, zero, zero); PANELS];
            for panel in 0..PANELS {
                dequantizers[panel] = D::of_block(simd, layout, panels[panel].add(offset));
                prefetch_ahead_of(panels[panel].add(offset));
            }
            offset += layout.words_offset();

            // Whole words have a loop of their own, which is unrolled and has no branch.
            while k + word_len <= end {
                let words = read_words(simd, panels, offset);
                for slot in 0..word_len {
                    add_slot(simd, &rows, k + slot, &dequantizers, words, slot, &mut sums);
                }
                k += word_len;
                offset += VECTOR_BYTES;
            }
            for slot in 0..end - k {
                let words = read_words(simd, panels, offset);
                add_slot(simd, &rows, k + slot, &dequantizers, words, slot, &mut sums);
            }
        }
    }
    sums
}

/// Reads a vector of words from each panel, and prefetches ahead of it.
///
/// # Safety
/// Each panel has a vector of words at `offset`.
#[inline(always)]
unsafe fn read_words<S: Simd, const PANELS: usize>(
    simd: S,
    panels: [*const u8; PANELS],
    offset: usize,
) -> [S::F32; PANELS] {
    let mut words = [simd.splat(0.0); PANELS];
    for panel in 0..PANELS {
        let address = panels[panel].wrapping_add(offset);
        prefetch_ahead_of(address);
        // SAFETY: the caller vouches for the vector.
        words[panel] = unsafe { S::F32::read(address.cast()) };
    }
    words
}

/// Adds the products of the rows' element `k` with level number `slot` of each panel's words.
///
/// # Safety
/// The rows are readable at `k`.
#[inline(always)]
unsafe fn add_slot<S: Simd, const ROWS: usize, const PANELS: usize>(
    simd: S,
    rows: &LeftRows<ROWS>,
    k: usize,
    dequantizers: &[impl Dequantizer<S>; PANELS],
    words: [S::F32; PANELS],
    slot: usize,
    sums: &mut Sums<S, ROWS, PANELS>,
) {
    let mut weights = words;
    for panel in 0..PANELS {
        weights[panel] = dequantizers[panel].weights(words[panel], slot);
    }
    // SAFETY: the conditions are the same.
    unsafe { rows.add_products(simd, k, weights, sums) };
}

/// Writes the dequantised weights of one panel from `first_k` on, for as many `k` as `to` has vectors.
pub(super) fn widen(isa: Isa, weights: &BlockPanels, panel: usize, first_k: usize, to: &mut [f32]) {
    isa.run(Widen { weights, panel: weights.panel(panel), first_k, to });
}

/// The loops of [`widen`].
struct Widen<'a> {
    weights: &'a BlockPanels,
    panel: &'a [u8],
    first_k: usize,
    to: &'a mut [f32],
}

impl Kernel for Widen<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let layout = self.weights.layout;
        if layout.is_fusable {
            self.widen::<S, Fused<S>>(simd);
        } else if layout.bits == 4 {
            self.widen::<S, Stepwise<S, 4>>(simd);
        } else {
            self.widen::<S, Stepwise<S, 8>>(simd);
        }
    }
}

impl Widen<'_> {
    #[inline(always)]
    fn widen<S: Simd, D: Dequantizer<S>>(self, simd: S) {
        let layout = self.weights.layout;
        let word_levels = levels_per_word(D::BITS);
        let first_block = self.first_k / layout.block_len;
        // The levels at the start of a block that are not wanted. Only the first block has any.
        let mut skipped = self.first_k % layout.block_len;
        let mut unwritten = self.to;

        for block in self.panel[first_block * layout.block_bytes()..].chunks(layout.block_bytes()) {
            let wanted = (layout.block_len - skipped).min(unwritten.len() / LANES);
            if wanted == 0 {
                return;
            }
            let (to, rest) = unwritten.split_at_mut(wanted * LANES);
            prefetch_ahead_of(block.as_ptr());
            // SAFETY: this is a block of the weights.
            let dequantizer = unsafe { D::of_block(simd, layout, block.as_ptr()) };

            for word in skipped / word_levels..(skipped + wanted).div_ceil(word_levels) {
                let vector = &block[layout.words_offset() + word * VECTOR_BYTES..][..VECTOR_BYTES];
                prefetch_ahead_of(vector.as_ptr());
                // SAFETY: the slice is a vector of words.
                let words = unsafe { S::F32::read(vector.as_ptr().cast()) };
                for slot in 0..word_levels {
                    // A skipped level wraps round to a row beyond those that are wanted.
                    let row = (word * word_levels + slot).wrapping_sub(skipped);
                    if row < wanted {
                        dequantizer.weights(words, slot).store(&mut to[row * LANES..]);
                    }
                }
            }
            skipped = 0;
            unwritten = rest;
        }
    }
}
