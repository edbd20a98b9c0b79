//! The computation of one batch of tiles, and the layout of its scratch.
//!
//! ```text
//! transform the input of every tile
//! for each group of output channels, which is two registers wide:
//!     for each chunk of input channels:
//!         transform the weights
//!         for each few tiles: multiply, and add the transformed products to the sums
//!     finish the sums
//! ```
#![allow(unsafe_code)]

use std::ops::Range;
use std::{ptr, slice};

use bandwise_matmul::kernel::even_parts_in_units;
use bandwise_matmul::low_precision::{Panels, Results, SummedBlock};
use bandwise_simd::LANES;
use bandwise_simd::dot::{PairDot, PairKernel};

use super::Winograd;
use super::kernels::{
    CACHE_LINE, InputTransform, MAX_TILES, OutputTransform, ProductKernel, Products, REGISTERS,
    WeightTransform,
};
use super::transforms::{KERNEL, PAIR, POSITIONS, SIDE, TILE};
use crate::ranges::{chunks, relative_to};

/// The tiles are multiplied in multiples of this many. The products of a surplus tile are dropped.
const TILE_UNIT: usize = 2;

/// Where the buffers of a batch lie in scratch, which starts with its staged input. All distances
/// are in bytes, and the offsets count from the first cache line of the scratch.
pub(super) struct Buffers {
    /// The offset of the transformed input: `[chunk][tile][position][channel]` of `i16`.
    inputs: usize,
    input_chunk_step: usize,
    input_tile_step: usize,
    input_position_step: usize,
    /// The offset of one chunk of transformed weights.
    weights: usize,
    weight_position_step: usize,
    /// The offset of the products of the tiles that are multiplied together.
    products: usize,
    product_tile_step: usize,
    /// The offset of the sums of one group of output channels, for every pixel.
    sums: usize,
    /// The bytes of scratch, with its alignment.
    pub(super) len: usize,
}

impl Buffers {
    /// The layout for a batch of this many tiles, whatever its shape.
    pub(super) fn new(winograd: &Winograd, tiles: usize) -> Self {
        let Winograd { unit, inputs: channels, chunk_len, .. } = *winograd;
        let group_bytes = REGISTERS * unit.words() * size_of::<i32>();
        let padded_chunk = chunk_len.min(channels.next_multiple_of(2 * unit.words()));

        // A single row of tiles reads the most pixels. The last pixel is read in whole registers.
        let staged_bytes = SIDE * (tiles * TILE + KERNEL - 1) * channels + CACHE_LINE;
        // One more cache line in these steps keeps their streams in different sets of the cache.
        let input_position_step = padded_chunk * size_of::<i16>();
        let input_tile_step = POSITIONS * input_position_step + CACHE_LINE;
        let weight_position_step = chunk_len.min(channels) / 2 * group_bytes + CACHE_LINE;
        let input_chunk_step = tiles.next_multiple_of(TILE_UNIT) * input_tile_step;
        let product_tile_step = POSITIONS * group_bytes;

        // The staged input is dead once it is transformed, so the other buffers overlay it.
        let weights = 0;
        let products = weights + POSITIONS * weight_position_step;
        let sums = products + MAX_TILES * product_tile_step;
        let sums_end = sums + tiles * TILE * TILE * group_bytes;
        let inputs = sums_end.max(staged_bytes).next_multiple_of(CACHE_LINE);
        Self {
            inputs,
            input_chunk_step,
            input_tile_step,
            input_position_step,
            weights,
            weight_position_step,
            products,
            product_tile_step,
            sums,
            len: inputs + channels.div_ceil(chunk_len) * input_chunk_step + CACHE_LINE,
        }
    }
}

/// A rectangle of outputs that is computed together.
pub(in crate::low_precision) struct Batch<'a> {
    pub(in crate::low_precision) winograd: Winograd,
    pub(in crate::low_precision) panels: &'a Panels,
    /// The `[rows, columns]` of the rectangle.
    pub(in crate::low_precision) size: [usize; 2],
    /// The zero point of the staged input.
    pub(in crate::low_precision) zero_point: i32,
    /// The output channels, from a multiple of 16. The results count from the first of these.
    pub(in crate::low_precision) outputs: Range<usize>,
    pub(in crate::low_precision) results: Results<'a>,
}

impl Batch<'_> {
    /// Computes the batch. `scratch` starts with the input that its whole tiles read, as unsigned
    /// bytes `[row][column][channel]`.
    ///
    /// # Safety
    /// The method was made for the panels. For each pixel and output channel, the results have a
    /// writable element of their type, and the residuals a readable one.
    ///
    /// # Panics
    /// If the scratch is too short.
    pub(in crate::low_precision) unsafe fn compute(&self, scratch: &mut [u8]) {
        let [tiles_down, tiles_across] = self.size.map(|len| len.div_ceil(TILE));
        let tiles = tiles_down * tiles_across;
        let buffers = Buffers::new(&self.winograd, tiles);
        let staged = scratch[..buffers.len].as_mut_ptr();
        let aligned = staged.wrapping_add(staged.align_offset(CACHE_LINE));
        let checked = CheckedBatch { batch: self, tiles, tiles_across, buffers, staged, aligned };
        self.winograd.unit.select(&checked);
    }
}

/// A batch that meets the conditions of [`Batch::compute`], with scratch that holds its buffers.
struct CheckedBatch<'a> {
    batch: &'a Batch<'a>,
    tiles: usize,
    tiles_across: usize,
    buffers: Buffers,
    staged: *const u8,
    /// The first cache line of the scratch.
    aligned: *mut u8,
}

impl PairKernel for &CheckedBatch<'_> {
    fn run<D: PairDot>(self, dot: D) {
        let Batch { winograd, panels, zero_point, .. } = *self.batch;
        self.transform_input(dot);

        for outputs in chunks(&self.batch.outputs, REGISTERS * D::WORDS) {
            let width = outputs.len().next_multiple_of(LANES);
            let mut starts = [0i32; REGISTERS * LANES];
            for (start, sum) in starts.iter_mut().zip(&panels.column_sums()[outputs.start..]) {
                *start = sum.wrapping_mul(-zero_point);
            }

            for inputs in chunks(&(0..winograd.inputs), winograd.chunk_len) {
                self.transform_weights(dot, &inputs, &outputs);
                self.add_chunk(dot, &inputs, &outputs, &starts[..width]);
            }
            self.finish(&outputs);
        }
    }
}

impl CheckedBatch<'_> {
    /// The address of the buffer at `offset`.
    fn buffer(&self, offset: usize) -> *mut u8 {
        self.aligned.wrapping_add(offset)
    }

    /// The transformed input of one tile, in the chunk that starts at `first_input`.
    fn transformed_input(&self, first_input: usize, tile: usize) -> *mut u8 {
        let Buffers { inputs, input_chunk_step, input_tile_step, .. } = self.buffers;
        let chunk = first_input / self.batch.winograd.chunk_len;
        self.buffer(inputs + chunk * input_chunk_step + tile * input_tile_step)
    }

    /// The offset of a tile's first pixel, in an image with these steps.
    fn tile_offset(&self, tile: usize, line_step: usize, pixel_step: usize) -> usize {
        let row = tile / self.tiles_across * TILE;
        let column = tile % self.tiles_across * TILE;
        row * line_step + column * pixel_step
    }

    /// Transforms the staged input of every tile.
    fn transform_input<D: PairDot>(&self, dot: D) {
        let Winograd { inputs: pixel_step, chunk_len, .. } = self.batch.winograd;
        let line_step = (self.tiles_across * TILE + KERNEL - 1) * pixel_step;
        for inputs in chunks(&(0..pixel_step), chunk_len) {
            for tile in 0..self.tiles {
                let offset = self.tile_offset(tile, line_step, pixel_step) + inputs.start;
                dot.run_pairs(&InputTransform {
                    from: self.staged.wrapping_add(offset),
                    pixel_step,
                    line_step,
                    channels: inputs.len(),
                    to: self.transformed_input(inputs.start, tile),
                    position_step: self.buffers.input_position_step,
                });
            }
        }
    }

    /// Transforms the weights of one chunk and one group. A register that has none of the group's
    /// panels keeps whatever it held, and its products are dropped.
    fn transform_weights<D: PairDot>(&self, dot: D, inputs: &Range<usize>, outputs: &Range<usize>) {
        let Batch { winograd, panels, .. } = *self.batch;
        let registers = outputs.len().next_multiple_of(LANES) / D::WORDS;
        let mut from = [ptr::null(); REGISTERS];
        for (register, first) in from[..registers].iter_mut().enumerate() {
            let first_output = outputs.start + register * D::WORDS;
            let offset = inputs.start * LANES + first_output % LANES * PAIR;
            *first = panels.panel_of(first_output)[offset..].as_ptr();
        }
        let mut zero_points = [[0; 2]; REGISTERS * LANES];
        for (word, &zero) in zero_points.iter_mut().zip(&panels.zero_points()[outputs.start..]) {
            *word = [zero as i16; 2];
        }

        dot.run_pairs(&WeightTransform {
            registers,
            from,
            tap_step: winograd.inputs * LANES,
            pairs: inputs.len() / 2,
            zero_points,
            to: self.buffer(self.buffers.weights),
            position_step: self.buffers.weight_position_step,
        });
    }

    /// Multiplies one chunk of every tile by the transformed weights, and adds that to the sums.
    /// The first chunk adds it to `starts`, which has the width of the sums.
    fn add_chunk<D: PairDot>(
        &self,
        dot: D,
        inputs: &Range<usize>,
        outputs: &Range<usize>,
        starts: &[i32],
    ) {
        let buffers = &self.buffers;
        let pixel_step = size_of_val(starts);
        let line_step = self.tiles_across * TILE * pixel_step;

        // The next group's panels follow this group's. Each chunk prefetches its share of them, and
        // each call of the kernel its share of that.
        let channel_bytes = KERNEL * KERNEL * REGISTERS * D::WORDS;
        let this_group = self.batch.panels.panel_of(outputs.start).as_ptr();
        let next_group = this_group.wrapping_add(self.batch.winograd.inputs * channel_bytes);
        let mut upcoming = next_group.wrapping_add(inputs.start * channel_bytes);
        let calls = self.tiles.div_ceil(MAX_TILES);
        let upcoming_step = (inputs.len() * channel_bytes).div_ceil(calls * POSITIONS);

        for tiles in even_parts_in_units(self.tiles, TILE_UNIT, MAX_TILES / TILE_UNIT) {
            let products = Products {
                inputs: self.transformed_input(inputs.start, tiles.start),
                tile_step: buffers.input_tile_step,
                input_position_step: buffers.input_position_step,
                weights: self.buffer(buffers.weights),
                weight_position_step: buffers.weight_position_step,
                pairs: inputs.len() / 2,
                upcoming,
                upcoming_step,
                to: self.buffer(buffers.products),
            };
            match tiles.len().next_multiple_of(TILE_UNIT) {
                2 => dot.run_pairs(ProductKernel::<2>(&products)),
                4 => dot.run_pairs(ProductKernel::<4>(&products)),
                MAX_TILES => dot.run_pairs(ProductKernel::<MAX_TILES>(&products)),
                count => unreachable!("no kernel multiplies {count} tiles"),
            }
            upcoming = upcoming.wrapping_add(POSITIONS * upcoming_step);

            for (index, tile) in tiles.enumerate() {
                dot.run_pairs(&OutputTransform {
                    products: self.buffer(buffers.products + index * buffers.product_tile_step),
                    registers: starts.len() / D::WORDS,
                    starts: (inputs.start == 0).then_some(starts.as_ptr().cast()),
                    to: self.buffer(buffers.sums + self.tile_offset(tile, line_step, pixel_step)),
                    line_step,
                });
            }
        }
    }

    /// Turns the sums of one group into results.
    fn finish(&self, outputs: &Range<usize>) {
        let [rows, columns] = self.batch.size;
        let len = self.tiles * TILE * TILE * outputs.len().next_multiple_of(LANES);
        // SAFETY: the buffer is aligned and holds these sums, and nothing else refers to it now.
        let sums = unsafe { slice::from_raw_parts_mut(self.buffer(self.buffers.sums).cast(), len) };
        let block = SummedBlock {
            sums,
            lines: rows,
            rows_per_line: columns,
            pitch: self.tiles_across * TILE,
            columns: relative_to(outputs, self.batch.outputs.start),
        };
        // SAFETY: these are some of the batch's channels, at each of its pixels.
        unsafe { block.finish(self.batch.panels.isa(), &self.batch.results) };
    }
}
