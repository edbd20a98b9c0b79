//! The depthwise kernel for neighbouring outputs of a row, whose windows overlap.
//!
//! A tile is a few such outputs. For each row of the kernel, the weights stay in registers, and
//! each input under the tile is loaded once and added to every output that reads it.
//!
//! Under a dilation, the outputs whose windows overlap lie a dilation apart, so each grid of such
//! outputs is computed on its own.

use bandwise_simd::{
    Kernel, LANES, LARGE_REGISTER_FILE, MEDIUM_REGISTER_FILE, Real, Simd, Tuned, Vector,
};

use super::{ChannelRun, compute_by_raster};
use crate::geometry::{HORIZONTAL, VERTICAL};
use crate::job::Job;
use crate::kernel::grid::{Grid, for_each_undilated_grid};
use crate::kernel::indirection::{output_buffers, patch_buffer, with_slots};
use crate::kernel::unrolled::unrolled;

/// The pixels of a narrow tile.
const NARROW_TILE: usize = 4;
/// The pixels of a wide tile.
const WIDE_TILE: usize = 7;
/// The pixels of two narrow tiles, as one.
const DOUBLE_TILE: usize = 2 * NARROW_TILE;
/// The most columns in a block, which is a rectangle of outputs under one indirection buffer.
const MAX_BLOCK_WIDTH: usize = 56;
/// The most pixels in a block.
const MAX_BLOCK_PIXELS: usize = 224;
/// The largest stride down the rows. A block has a pointer for every input row under it, so a
/// larger stride would make many pointers that are never read.
const MAX_ROW_STRIDE: usize = 2;
/// The most rows of a kernel, which bounds the size of a block's indirection buffer.
const MAX_KERNEL_ROWS: usize = 31;
/// The channels that go down a column of tiles together. They are few enough that each tile finds
/// the input rows of the tile above it in L1.
const CHANNELS_AT_ONCE: usize = 8 * LANES;

/// Whether this kernel can compute a job.
pub(super) fn suits(job: &Job<'_>) -> bool {
    let geometry = job.layer.layout().geometry;
    let [kernel_rows, kernel_columns] = job.layer.layout().kernel;
    let [row_stride, column_stride] = geometry.stride;
    let column_dilation = geometry.dilation[HORIZONTAL];
    let is_compiled = matches!((kernel_columns, column_stride), (3 | 5, 1 | 2) | (7, 1));
    !geometry.transposed
        && is_compiled
        && row_stride <= MAX_ROW_STRIDE
        && kernel_rows <= MAX_KERNEL_ROWS
        && job.columns.len() >= NARROW_TILE.saturating_mul(column_dilation)
}

/// Computes the job's region.
///
/// # Safety
/// The job is valid and depthwise, and it [`suits`] this kernel.
pub(super) unsafe fn run(job: &Job<'_>, isa: Tuned) {
    let [row_dilation, column_dilation] = job.layer.layout().geometry.dilation;
    let width = job.columns.len().div_ceil(column_dilation).min(MAX_BLOCK_WIDTH);
    let max_rows = (MAX_BLOCK_PIXELS / width).saturating_mul(row_dilation);
    let max_columns = MAX_BLOCK_WIDTH.saturating_mul(column_dilation);
    for part in job.rectangle().parts([max_rows, max_columns]) {
        let job = job.part(part);
        // SAFETY: a part of a valid job is valid, and an even cut leaves no grid narrower than a
        // tile.
        for_each_undilated_grid(&job, |grid| unsafe { run_block(&job, grid, isa) });
    }
}

/// Computes a grid as one block.
///
/// # Safety
/// The job is valid and depthwise, and it [`suits`] this kernel. The grid is one of its undilated
/// grids.
unsafe fn run_block(job: &Job<'_>, grid: &Grid<'_>, isa: Tuned) {
    let kernel = job.layer.layout().kernel;
    let stride = job.layer.layout().geometry.stride;
    let height = grid.rows.count;
    let width = grid.columns.count;
    let input_height = (height - 1) * stride[VERTICAL] + kernel[VERTICAL];
    let input_width = (width - 1) * stride[HORIZONTAL] + kernel[HORIZONTAL];

    let pixels = 0..grid.pixel_count();
    let corner = [grid.rows.taps[0], grid.columns.taps[0]];
    with_slots(input_height * input_width, pixels.len(), |input_slots, output_slots| {
        let buffers = output_buffers(job, grid, &pixels, job.channels.clone(), output_slots);
        let store_sums = |raster_index: usize, channels: ChannelRun<'_>| {
            let raster = &job.inputs[raster_index];
            let input = patch_buffer(job, raster, corner, input_width, input_slots).as_ptr();
            let out = buffers.out.as_ptr();
            isa.run(&Block { input, input_width, out, height, width, kernel, stride, channels });
        };
        // SAFETY: the buffers point at the job's pixels.
        unsafe { compute_by_raster(job, job.inputs, &buffers, store_sums) };
    });
}

/// Some channels of a rectangle of outputs, as a kernel that picks the shape of the tiles.
///
/// # Invariant
/// `out` holds a pointer for each output, and `input` one for each pixel under their windows, both
/// in row-major order. All those pixels have the channels. A narrow tile fits in the width.
#[derive(Clone, Copy)]
struct Block<'a> {
    input: *const *const f32,
    input_width: usize,
    out: *const *mut f32,
    height: usize,
    width: usize,
    kernel: [usize; 2],
    stride: [usize; 2],
    channels: ChannelRun<'a>,
}

impl Kernel for &Block<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        match (self.kernel[HORIZONTAL], self.stride[HORIZONTAL]) {
            (3, 1) => self.slide::<S, 3, 1>(simd),
            (3, 2) => self.slide::<S, 3, 2>(simd),
            (5, 1) => self.slide::<S, 5, 1>(simd),
            (5, 2) => self.slide::<S, 5, 2>(simd),
            (7, 1) => self.slide::<S, 7, 1>(simd),
            (taps, stride) => unreachable!("no window of {taps} taps slides by {stride}"),
        }
    }
}

impl Block<'_> {
    /// Runs the kernel for the block's window, with the best width of tile.
    #[inline(always)]
    fn slide<S: Simd, const TAPS: usize, const STRIDE: usize>(&self, simd: S) {
        if const { S::REGISTERS < MEDIUM_REGISTER_FILE } {
            return simd.run(Slide::<NARROW_TILE, TAPS, STRIDE>(self));
        }
        let wide_pixels = self.width.next_multiple_of(WIDE_TILE);
        let narrow_pixels = self.width.next_multiple_of(NARROW_TILE);
        // A medium register file holds two parts of a narrow tile with three taps, and those are as
        // fast as one part of a wide tile. Elsewhere, wide tiles are worth a third more pixels.
        let prefers_wide = if const { S::REGISTERS == MEDIUM_REGISTER_FILE && TAPS == 3 } {
            wide_pixels < narrow_pixels
        } else {
            3 * wide_pixels <= 4 * narrow_pixels
        };

        if const { S::REGISTERS == MEDIUM_REGISTER_FILE && TAPS > 3 }
            && self.width.is_multiple_of(DOUBLE_TILE)
        {
            simd.run(Slide::<DOUBLE_TILE, TAPS, STRIDE>(self));
        } else if prefers_wide && self.width >= WIDE_TILE {
            simd.run(Slide::<WIDE_TILE, TAPS, STRIDE>(self));
        } else {
            simd.run(Slide::<NARROW_TILE, TAPS, STRIDE>(self));
        }
    }
}

/// A block in tiles of `PIXELS`, as a kernel.
///
/// # Invariant
/// The block is at least `PIXELS` wide, and along a row its window has these `TAPS` and `STRIDE`.
struct Slide<'a, const PIXELS: usize, const TAPS: usize, const STRIDE: usize>(&'a Block<'a>);

impl<const PIXELS: usize, const TAPS: usize, const STRIDE: usize> Kernel
    for Slide<'_, PIXELS, TAPS, STRIDE>
{
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        // The stores to the output cannot alias a copy, so its fields stay in registers.
        let block = *self.0;
        for first_channel in (0..block.channels.len).step_by(CHANNELS_AT_ONCE) {
            let end = block.channels.len.min(first_channel + CHANNELS_AT_ONCE);
            for column in (0..block.width).step_by(PIXELS) {
                // The last tile overlaps its neighbour, and writes the same values again.
                let column = column.min(block.width - PIXELS);
                for row in 0..block.height {
                    let mut channel = first_channel;
                    // SAFETY: each tile lies within the block and its channels.
                    unsafe {
                        // Only the largest register file holds a wide tile of two parts.
                        while const { S::REGISTERS >= LARGE_REGISTER_FILE || PIXELS == NARROW_TILE }
                            && channel + 2 * S::PART_LANES <= end
                        {
                            Self::tile::<S, 2>(&block, simd, row, column, channel, S::PART_LANES);
                            channel += 2 * S::PART_LANES;
                        }
                        // A constant number of lanes spares the masks, where those cost time.
                        while const { S::PARTS > 1 } && channel + S::PART_LANES <= end {
                            Self::tile::<S, 1>(&block, simd, row, column, channel, S::PART_LANES);
                            channel += S::PART_LANES;
                        }
                        while channel < end {
                            let lanes = S::PART_LANES.min(end - channel);
                            Self::tile::<S, 1>(&block, simd, row, column, channel, lanes);
                            channel += lanes;
                        }
                    }
                }
            }
        }
    }
}

impl<const PIXELS: usize, const TAPS: usize, const STRIDE: usize> Slide<'_, PIXELS, TAPS, STRIDE> {
    /// Computes the tile that starts at a row, column and channel of the block. Its vectors are
    /// [parts](Simd::PARTS), and each has `lanes` channels.
    ///
    /// # Safety
    /// The tile lies within the block and its channels.
    #[inline(always)]
    unsafe fn tile<S: Simd, const VECTORS: usize>(
        block: &Block<'_>,
        simd: S,
        row: usize,
        column: usize,
        channel: usize,
        lanes: usize,
    ) {
        let channels = &block.channels;
        let mut sums = [[0f32.splat_part(simd); VECTORS]; PIXELS];
        let first_input = row * block.stride[VERTICAL] * block.input_width + column * STRIDE;
        // SAFETY: the buffers have this tile's pixels and the raster these channels, and the
        // weights end with a spare vector.
        unsafe {
            let mut input_row = block.input.add(first_input);
            let mut next_weights = channels.weights.add(channel);
            for _ in 0..block.kernel[VERTICAL] {
                let mut weights = [[0f32.splat_part(simd); VECTORS]; TAPS];
                for tap in 0..TAPS {
                    for vector in 0..VECTORS {
                        weights[tap][vector] =
                            Vector::read(next_weights.add(vector * S::PART_LANES));
                    }
                    next_weights = next_weights.wrapping_add(channels.tap_stride);
                }

                // `X` counts the input columns under the tile. The list covers the widest tile.
                unrolled! {
                    const X in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18] {
                        if const { X < (PIXELS - 1) * STRIDE + TAPS } {
                            let input = (*input_row.add(X)).add(channels.input_skip + channel);
                            for vector in 0..VECTORS {
                                let first = input.add(vector * S::PART_LANES);
                                let values = S::F32Part::read_partial(first, lanes);
                                for pixel in 0..PIXELS {
                                    // An input before the pixel's window wraps round, to no tap.
                                    let tap = X.wrapping_sub(pixel * STRIDE);
                                    if let Some(weights) = weights.get(tap) {
                                        sums[pixel][vector] =
                                            values.mul_add(weights[vector], sums[pixel][vector]);
                                    }
                                }
                            }
                        }
                    }
                }
                input_row = input_row.wrapping_add(block.input_width);
            }
            let out = block.out.add(row * block.width + column);
            channels.store(sums, out, channel, lanes);
        }
    }
}
