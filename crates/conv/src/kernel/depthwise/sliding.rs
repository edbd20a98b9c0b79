//! Neighbouring outputs of a row, whose windows overlap.

use std::ops::Range;

use bandwise_matmul::raw::even_parts;
use bandwise_simd::{Kernel, LANES, Simd, Tuned, Vector};

use super::{Channels, for_each_raster};
use crate::kernel::Job;
use crate::kernel::grid::for_each_grid;
use crate::kernel::indirection::{output_buffers, patch_buffer, with_slots};
use crate::kernel::unrolled::unrolled;

/// The pixels of the narrow and of the wide tile.
const LEAST_WIDTH: usize = 4;
const WIDE: usize = 7;
/// The most columns and pixels under one buffer.
const BLOCK_WIDTH: usize = 56;
const BLOCK_PIXELS: usize = 224;
/// This many channels go down a column of tiles together, and find the rows above in L1.
const CHANNELS: usize = 8 * LANES;

pub(super) fn suits(job: &Job<'_>) -> bool {
    let (geometry, [rows, columns]) = (job.layer.filter.geometry(), job.layer.filter.kernel());
    let is_plain = !geometry.transposed && geometry.dilation == [1; 2];
    is_plain
        && geometry.stride.iter().all(|&step| step <= 2)
        && rows <= 31
        && matches!([columns, geometry.stride[1]], [3 | 5, _] | [7, 1])
        && job.columns.len() >= LEAST_WIDTH
}

pub(super) fn run(job: &Job<'_>, isa: Tuned) {
    let shifted = |part: Range<usize>, by: usize| by + part.start..by + part.end;
    let height = BLOCK_PIXELS / job.columns.len().min(BLOCK_WIDTH);
    for rows in even_parts(job.rows.len(), height) {
        for columns in even_parts(job.columns.len(), BLOCK_WIDTH) {
            let (rows, columns) =
                (shifted(rows.clone(), job.rows.start), shifted(columns, job.columns.start));
            block(&Job { channels: job.channels.clone(), rows, columns, ..*job }, isa);
        }
    }
}

fn block(job: &Job<'_>, isa: Tuned) {
    let (kernel, stride) = (job.layer.filter.kernel(), job.layer.filter.geometry().stride);
    let size = [job.rows.len(), job.columns.len()];
    let patch = [0, 1].map(|axis| (size[axis] - 1) * stride[axis] + kernel[axis]);
    for_each_grid(job, |grid| {
        let pixels = 0..grid.pixels();
        with_slots(patch[0] * patch[1], pixels.len(), |input_slots, output_slots| {
            let (out, epilogue) =
                output_buffers(job, grid, &pixels, job.channels.clone(), output_slots);
            let corner = [grid.rows.taps[0], grid.columns.taps[0]];
            // SAFETY: the buffers point at the job's pixels.
            unsafe {
                for_each_raster(job, out, epilogue, |_, raster, channels| {
                    let input = patch_buffer(job, raster, corner, patch[1], input_slots).as_ptr();
                    let (out, patch_width) = (out.as_ptr(), patch[1]);
                    isa.run(&Area { input, patch_width, out, size, kernel, stride, channels });
                });
            }
        });
    });
}

/// A rectangle of outputs, with a pointer for each of them and for each pixel of its input.
#[derive(Clone, Copy)]
struct Area<'a> {
    input: *const *const f32,
    patch_width: usize,
    out: *const *mut f32,
    size: [usize; 2],
    kernel: [usize; 2],
    stride: [usize; 2],
    channels: Channels<'a>,
}

impl Kernel for &Area<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        macro_rules! shapes {
            ($pixels:ident: $([$taps:literal, $stride:literal])*) => {
                match [self.kernel[1], self.stride[1]] {
                    $([$taps, $stride] => simd.run(Slide::<$pixels, $taps, $stride>(self)),)*
                    shape => unreachable!("no window slides by {shape:?}"),
                }
            };
        }
        if const { S::REGISTERS >= 32 } {
            let width = self.size[1];
            if width >= WIDE
                && 3 * width.next_multiple_of(WIDE) <= 4 * width.next_multiple_of(LEAST_WIDTH)
            {
                return shapes!(WIDE: [3, 1] [3, 2] [5, 1] [5, 2] [7, 1]);
            }
        }
        shapes!(LEAST_WIDTH: [3, 1] [3, 2] [5, 1] [5, 2] [7, 1]);
    }
}

struct Slide<'a, const PIXELS: usize, const TAPS: usize, const STRIDE: usize>(&'a Area<'a>);

impl<const PIXELS: usize, const TAPS: usize, const STRIDE: usize> Kernel
    for Slide<'_, PIXELS, TAPS, STRIDE>
{
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let block = *self.0;
        let [height, width] = block.size;
        for first in (0..block.channels.len).step_by(CHANNELS) {
            let end = block.channels.len.min(first + CHANNELS);
            for column in (0..width).step_by(PIXELS) {
                // The last tile overlaps its neighbour, and writes the same values again.
                let column = column.min(width - PIXELS);
                for row in 0..height {
                    let (corner, mut channel) = ([row, column], first);
                    while const { S::REGISTERS >= 32 } && channel + 2 * LANES <= end {
                        Self::tile::<S, 2>(&block, simd, corner, [channel, LANES]);
                        channel += 2 * LANES;
                    }
                    while const { S::REGISTERS < 32 } && channel + LANES <= end {
                        Self::tile::<S, 1>(&block, simd, corner, [channel, LANES]);
                        channel += LANES;
                    }
                    while channel < end {
                        let lanes = LANES.min(end - channel);
                        Self::tile::<S, 1>(&block, simd, corner, [channel, lanes]);
                        channel += LANES;
                    }
                }
            }
        }
    }
}

impl<const PIXELS: usize, const TAPS: usize, const STRIDE: usize> Slide<'_, PIXELS, TAPS, STRIDE> {
    /// Each vector has `lanes` channels.
    #[inline(always)]
    fn tile<S: Simd, const VECTORS: usize>(
        block: &Area<'_>,
        simd: S,
        [row, column]: [usize; 2],
        [channel, lanes]: [usize; 2],
    ) {
        let channels = &block.channels;
        let mut sums = [[simd.splat(0.0); VECTORS]; PIXELS];
        // SAFETY: the buffers have this tile's pixels and the raster these channels, and the
        // weights end with a spare vector.
        unsafe {
            let mut buffer =
                block.input.add(row * block.stride[0] * block.patch_width + column * STRIDE);
            let mut from = channels.weights.add(channel);
            for _ in 0..block.kernel[0] {
                let mut weights = [sums[0]; TAPS];
                for tap in 0..TAPS {
                    for vector in 0..VECTORS {
                        weights[tap][vector] = Vector::read(from.add(vector * LANES));
                    }
                    from = from.wrapping_add(channels.tap_stride);
                }
                unrolled!(const X in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18] {
                                   if const { X < (PIXELS - 1) * STRIDE + TAPS } {
                let x = X;
                                       let input = (*buffer.add(x)).add(channels.input_skip + channel);
                                       for vector in 0..VECTORS {
                                           let values = S::F32::read_partial(input.add(vector * LANES), lanes);
                                           for pixel in 0..PIXELS {
                                               if let Some(weights) = weights.get(x.wrapping_sub(pixel * STRIDE)) {
                                                   sums[pixel][vector] =
                                                       values.mul_add(weights[vector], sums[pixel][vector]);
                                               }
                                           }
                                       }
                                   }
                               });
                buffer = buffer.wrapping_add(block.patch_width);
            }
            let out = block.out.add(row * block.size[1] + column);
            channels.store(simd, sums, out, [channel, lanes]);
        }
    }
}
