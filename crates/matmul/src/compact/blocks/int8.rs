//! The product of weights in blocks and a left operand that is rounded to int8.
//!
//! Each lane is one output. For each block in turn it computes:
//!
//! 1. `s = Σ (level - middle) × a` over the block's activations `a`, exactly, in `i32`;
//! 2. `t = f32(s)`, or with zero points `t = fma(middle - zero_point, Σ a, f32(s))`;
//! 3. `total = fma(t, activation_scale × weight_scale, total)`.
//!
//! Nothing there depends on the tile's size or on the instruction set, so neither do the bits.

use bandwise_simd::dot::{LevelDot, LevelKernel, MAX_SHORT_STEPS, Words, run_level_kernel};
use bandwise_simd::{F32x16, LANES, LARGE_REGISTER_FILE, Simd, Vector};

use super::activations::{Quantize, QuantizedRows};
use super::layout::{BlockPanels, VECTOR_BYTES, WORD_BYTES, levels_per_word};
use crate::compact::panels::Operands;
use crate::compact::tiles::{Sums, TilePlace, group_count, prefetch_ahead_of};

/// The low nibble of each byte of a word.
const LOW_NIBBLES: f32 = f32::from_bits(0x0f0f_0f0f);
/// The most depth that short sums can take. Most blocks are a multiple of it.
const RUN_LEN: usize = MAX_SHORT_STEPS * WORD_BYTES;

/// Overwrites the output with the product of the left operand and the panels from `first_panel` on.
///
/// # Safety
/// The operands meet the conditions of
/// [`CompactPanels::multiply`](crate::compact::CompactPanels::multiply).
pub(super) unsafe fn multiply(
    weights: &BlockPanels,
    first_panel: usize,
    operands: Operands<f32>,
    scratch: &mut [f32],
) {
    run_level_kernel(operands.isa, WholeProduct { weights, first_panel, operands, scratch });
}

/// The work of [`multiply`], whose conditions it meets.
struct WholeProduct<'a> {
    weights: &'a BlockPanels,
    first_panel: usize,
    operands: Operands<f32>,
    scratch: &'a mut [f32],
}

impl LevelKernel for WholeProduct<'_> {
    #[inline(always)]
    fn run<D: LevelDot>(self, dot: D) {
        if self.weights.layout.bits == 4 {
            self.choose_tiles::<D, 4>(dot);
        } else {
            self.choose_tiles::<D, 8>(dot);
        }
    }
}

impl WholeProduct<'_> {
    /// Computes the product in the largest tiles that the registers hold. One row takes several
    /// panels too, since memory delivers several streams faster than one. Here and in all that
    /// follows, `BITS` are the bits of the weights' layout.
    #[inline(always)]
    fn choose_tiles<D: LevelDot, const BITS: usize>(self, dot: D) {
        let is_one_row = self.operands.rows == 1;
        if const { !D::Simd::IS_TUNED } {
            self.multiply_in_bands::<D, BITS, 1, 1>(dot);
        } else if const { D::Simd::REGISTERS >= LARGE_REGISTER_FILE } {
            if is_one_row {
                self.multiply_in_bands::<D, BITS, 1, 4>(dot);
            } else {
                self.multiply_in_bands::<D, BITS, 6, 2>(dot);
            }
        } else if is_one_row {
            self.multiply_in_bands::<D, BITS, 1, 2>(dot);
        } else {
            self.multiply_in_bands::<D, BITS, 4, 1>(dot);
        }
    }

    /// Quantises the left operand in bands of `HEIGHT` rows. It then takes each group of `PANELS`
    /// down all the bands, so that its weights stay in L1. A last, lower band goes in smaller tiles.
    #[inline(always)]
    fn multiply_in_bands<
        D: LevelDot,
        const BITS: usize,
        const HEIGHT: usize,
        const PANELS: usize,
    >(
        self,
        dot: D,
    ) {
        let Self { weights, first_panel, operands, scratch } = self;
        let subtracted = if BITS == 4 { 0 } else { D::BYTE_ORIGIN };
        let origin = weights.layout.middle_level() - subtracted;
        // SAFETY: the left operand is readable over its rows and the depth.
        let quantize = unsafe { Quantize::new(weights.layout, operands, HEIGHT, origin, scratch) };
        let left = &dot.simd().run(quantize);

        let group_count = group_count(operands.columns, PANELS);
        for group in 0..group_count {
            let mut first_row = 0;
            while first_row < operands.rows {
                let place =
                    TilePlace { operands: &operands, first_panel, group, group_count, first_row };
                let remaining = operands.rows - first_row;
                if remaining >= HEIGHT {
                    dot.run(Tile::<BITS, HEIGHT, HEIGHT, PANELS> { weights, left, place });
                    first_row += HEIGHT;
                } else if const { HEIGHT > 2 } && remaining >= 2 {
                    dot.run(Tile::<BITS, HEIGHT, 2, PANELS> { weights, left, place });
                    first_row += 2;
                } else {
                    dot.run(Tile::<BITS, HEIGHT, 1, PANELS> { weights, left, place });
                    first_row += 1;
                }
            }
        }
    }
}

/// Some rows and panels of a product that meets the conditions of [`multiply`]. The rows lie in one
/// band of `HEIGHT`.
struct Tile<'a, const BITS: usize, const HEIGHT: usize, const ROWS: usize, const PANELS: usize> {
    weights: &'a BlockPanels,
    left: &'a QuantizedRows,
    place: TilePlace<'a>,
}

impl<const BITS: usize, const HEIGHT: usize, const ROWS: usize, const PANELS: usize> LevelKernel
    for Tile<'_, BITS, HEIGHT, ROWS, PANELS>
{
    #[inline(always)]
    fn run<D: LevelDot>(self, dot: D) {
        let Self { weights, left, place } = self;
        let simd = dot.simd();
        let layout = weights.layout;
        let row_in_band = place.first_row % HEIGHT;
        let blocks_before = (place.first_row - row_in_band) * layout.block_count;
        let mut cursor = Cursor::<BITS, HEIGHT, PANELS> {
            left: left
                .bytes
                .wrapping_add(blocks_before * layout.padded_len() + row_in_band * LANES),
            panels: place.panels(&weights.bytes, layout.panel_bytes()),
        };

        let mut totals = [[simd.splat(0.0); PANELS]; ROWS];
        for block in 0..layout.block_count {
            let first_item = blocks_before + block * HEIGHT + row_in_band;
            let headers = cursor.panels;
            // SAFETY: every row and every panel has this block, at which the cursor stands.
            unsafe {
                let mut sums = [[simd.splat(0.0); PANELS]; ROWS];
                for row in 0..ROWS {
                    sums[row] = [simd.splat(*left.starts.add(first_item + row)); PANELS];
                }
                cursor.advance_panels(layout.words_offset());
                cursor.add_block(dot, &mut sums, layout.padded_len());
                self.scale_block(simd, sums, headers, first_item, &mut totals);
            }
        }

        // SAFETY: the product's output is writable, and has contiguous rows.
        unsafe { place.store::<D::Simd, ROWS, PANELS>(&totals) };
    }
}

impl<const BITS: usize, const HEIGHT: usize, const ROWS: usize, const PANELS: usize>
    Tile<'_, BITS, HEIGHT, ROWS, PANELS>
{
    /// Applies a block's zero points and scales to its integer `sums`, and adds them to `totals`.
    ///
    /// # Safety
    /// `headers` point to the block in each panel, and `first_item` is its index in the tile's first
    /// row of the quantised left operand.
    #[inline(always)]
    unsafe fn scale_block<S: Simd>(
        &self,
        simd: S,
        mut sums: Sums<S, ROWS, PANELS>,
        headers: [*const u8; PANELS],
        first_item: usize,
        totals: &mut Sums<S, ROWS, PANELS>,
    ) {
        let layout = self.weights.layout;
        for row in 0..ROWS {
            for panel in 0..PANELS {
                sums[row][panel] = sums[row][panel].bits_to_float();
            }
        }

        // SAFETY: the caller vouches for the block, and the tile's rows are neighbours in their band.
        unsafe {
            if layout.zero_point_format.is_some() {
                let middle_level = simd.splat(layout.middle_level() as f32);
                for panel in 0..PANELS {
                    let shifts = middle_level - layout.zero_points(simd, headers[panel]);
                    for row in 0..ROWS {
                        let row_sum = simd.splat(*self.left.sums.add(first_item + row));
                        sums[row][panel] = shifts.mul_add(row_sum, sums[row][panel]);
                    }
                }
            }

            let mut weight_scales = [simd.splat(0.0); PANELS];
            for panel in 0..PANELS {
                weight_scales[panel] = layout.scales(simd, headers[panel]);
            }
            for row in 0..ROWS {
                let row_scale = simd.splat(*self.left.scales.add(first_item + row));
                for panel in 0..PANELS {
                    let scales = row_scale * weight_scales[panel];
                    totals[row][panel] = sums[row][panel].mul_add(scales, totals[row][panel]);
                }
            }
        }
    }
}

/// Where a tile reads next.
struct Cursor<const BITS: usize, const HEIGHT: usize, const PANELS: usize> {
    /// The next 16 bytes of the tile's first row. Those of its other rows follow them.
    left: *const u8,
    panels: [*const u8; PANELS],
}

impl<const BITS: usize, const HEIGHT: usize, const PANELS: usize> Cursor<BITS, HEIGHT, PANELS> {
    /// Moves on in each panel, and prefetches a line for each.
    #[inline(always)]
    fn advance_panels(&mut self, bytes: usize) {
        for panel in 0..PANELS {
            prefetch_ahead_of(self.panels[panel]);
            self.panels[panel] = self.panels[panel].wrapping_add(bytes);
        }
    }

    /// Adds the products of a block to `sums`, and moves to the block's end.
    ///
    /// # Safety
    /// The cursor stands at the words of a block of `padded_len`.
    #[inline(always)]
    unsafe fn add_block<D: LevelDot, const ROWS: usize>(
        &mut self,
        dot: D,
        sums: &mut Sums<D::Simd, ROWS, PANELS>,
        padded_len: usize,
    ) {
        // SAFETY: the runs make up the block, whose length is a multiple of 16.
        unsafe {
            if padded_len.is_multiple_of(RUN_LEN) {
                for _ in 0..padded_len / RUN_LEN {
                    self.add_run::<D, ROWS, RUN_LEN>(dot, sums);
                }
            } else {
                for _ in 0..padded_len / LANES {
                    self.add_run::<D, ROWS, LANES>(dot, sums);
                }
            }
        }
    }

    /// Adds the products over a depth of `LEN`, and moves past them.
    ///
    /// # Safety
    /// That depth lies within the cursor's block. It is a multiple of 16, and at most [`RUN_LEN`].
    #[inline(always)]
    unsafe fn add_run<D: LevelDot, const ROWS: usize, const LEN: usize>(
        &mut self,
        dot: D,
        sums: &mut Sums<D::Simd, ROWS, PANELS>,
    ) {
        let words = LEN / levels_per_word(BITS);
        if const { BITS == 4 && D::HAS_SHORT_SUMS } {
            let mut short_sums = [[dot.simd().splat(0.0); PANELS]; ROWS];
            for word in 0..words {
                // SAFETY: the caller vouches for the word.
                unsafe { self.add_word(dot, &mut short_sums, word) };
            }
            for row in 0..ROWS {
                for panel in 0..PANELS {
                    sums[row][panel] = sums[row][panel].bits_add(dot.widen(short_sums[row][panel]));
                }
            }
        } else {
            for word in 0..words {
                // SAFETY: the caller vouches for the word.
                unsafe { self.add_word(dot, sums, word) };
            }
        }
        self.left = self.left.wrapping_add(LEN * HEIGHT);
    }

    /// Adds the products of the next word of each panel, which is number `word` of its run.
    ///
    /// # Safety
    /// The cursor's panels stand at that word, and its left operand at the start of the run.
    #[inline(always)]
    unsafe fn add_word<D: LevelDot, const ROWS: usize>(
        &mut self,
        dot: D,
        sums: &mut Sums<D::Simd, ROWS, PANELS>,
        word: usize,
    ) {
        let simd = dot.simd();
        for step in 0..8 / BITS {
            let mut levels = [simd.splat(0.0); PANELS];
            for panel in 0..PANELS {
                // SAFETY: the caller vouches for the word.
                levels[panel] = unsafe { Words::<D>::read(self.panels[panel].cast()) };
                if BITS == 4 {
                    let shifted = levels[panel].bits_sar(4 * step as u32);
                    levels[panel] = shifted.bits_and(simd.splat(LOW_NIBBLES));
                }
            }

            let k = word * levels_per_word(BITS) + step * WORD_BYTES;
            for row in 0..ROWS {
                let offset = (k / LANES * HEIGHT + row) * LANES + k % LANES;
                // SAFETY: each row has an activation for each of the word's levels.
                let factors = simd.splat(unsafe { *self.left.add(offset).cast() });
                for panel in 0..PANELS {
                    sums[row][panel] = if BITS == 4 {
                        dot.nibble_step(sums[row][panel], levels[panel], factors)
                    } else {
                        dot.byte_step(sums[row][panel], levels[panel], factors)
                    };
                }
            }
        }
        self.advance_panels(VECTOR_BYTES);
    }
}
