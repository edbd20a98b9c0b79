//! Any pixels, with a pointer for each of their taps.

use bandwise_matmul::raw::even_parts;
use bandwise_simd::{Kernel, LANES, Simd, Vector};

use super::{Channels, for_each_raster};
use crate::filter::Lanes;
use crate::kernel::grid::for_each_grid;
use crate::kernel::indirection::{fitting_pixels, output_buffers, tap_buffers, with_slots};
use crate::kernel::{Job, Raster};

const MOST_PIXELS: usize = 112;

pub(super) fn run(job: &Job<'_>) {
    run_with(job, job.inputs, 1);
}

/// For a job whose rasters each hold just its own channels, and are further taps of one another.
pub(in crate::kernel) fn run_planes(job: &Job<'_>) {
    let whole = Raster { channels: job.channels.end, ..job.inputs[0] };
    run_with(job, &[whole], job.inputs.len());
}

/// `pieces` says which channels each run of `planes` rasters has.
fn run_with(job: &Job<'_>, pieces: &[Raster], planes: usize) {
    let is_spread = job.layer.filter.lanes == Lanes::Groups;
    for_each_grid(job, |grid| {
        let buffers = grid.taps() * job.inputs.len();
        let most = fitting_pixels(MOST_PIXELS, buffers);
        with_slots(most * buffers, most, |input_slots, output_slots| {
            for pixels in even_parts(grid.pixels(), most) {
                let input = tap_buffers(job, grid, &pixels, input_slots);
                let (out, epilogue) =
                    output_buffers(job, grid, &pixels, job.channels.clone(), output_slots);
                // SAFETY: the buffers point at the job's pixels.
                unsafe {
                    for_each_raster(
                        &Job { inputs: pieces, ..job.clone() },
                        out,
                        epilogue,
                        |index, _, mut channels| {
                            channels.weights = channels
                                .weights
                                .wrapping_add(grid.first_tap * planes * channels.tap_stride);
                            channels.input_skip = if is_spread { 0 } else { channels.input_skip };
                            job.isa.run(PixelBlock {
                                input: input.as_ptr().wrapping_add(index * pixels.len()),
                                buffer_stride: pieces.len() * pixels.len(),
                                taps: grid.taps() * planes,
                                out,
                                channels,
                            });
                        },
                    );
                }
            }
        });
    });
}

struct PixelBlock<'a> {
    input: *const *const f32,
    buffer_stride: usize,
    taps: usize,
    out: &'a [*mut f32],
    channels: Channels<'a>,
}

impl Kernel for PixelBlock<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        if const { S::REGISTERS >= 32 } {
            if self.channels.len > 2 * LANES {
                self.all::<S, 4, 4>(simd)
            } else {
                self.all::<S, 7, 2>(simd)
            }
        } else if const { S::REGISTERS >= 8 } {
            self.all::<S, 4, 1>(simd);
        } else {
            self.all::<S, 1, 1>(simd);
        }
    }
}

impl PixelBlock<'_> {
    #[inline(always)]
    fn all<S: Simd, const PIXELS: usize, const VECTORS: usize>(&self, simd: S) {
        let pixels = self.out.len();
        if pixels < PIXELS {
            return (0..pixels).for_each(
                #[inline(always)]
                |pixel| self.channels::<S, 1, 1>(simd, pixel),
            );
        }
        for pixel in (0..pixels).step_by(PIXELS) {
            // The last tile overlaps its neighbour, and writes the same values again.
            self.channels::<S, PIXELS, VECTORS>(simd, pixel.min(pixels - PIXELS));
        }
    }

    #[inline(always)]
    fn channels<S: Simd, const PIXELS: usize, const VECTORS: usize>(&self, simd: S, pixel: usize) {
        let mut channel = 0;
        while channel + VECTORS * LANES <= self.channels.len {
            self.tile::<S, PIXELS, VECTORS>(simd, pixel, channel, LANES);
            channel += VECTORS * LANES;
        }
        if VECTORS > 2 && channel + 2 * LANES <= self.channels.len {
            self.tile::<S, PIXELS, 2>(simd, pixel, channel, LANES);
            channel += 2 * LANES;
        }
        while channel < self.channels.len {
            self.tile::<S, PIXELS, 1>(simd, pixel, channel, LANES.min(self.channels.len - channel));
            channel += LANES;
        }
    }

    /// Each vector has `lanes` channels.
    #[inline(always)]
    fn tile<S: Simd, const PIXELS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        pixel: usize,
        channel: usize,
        lanes: usize,
    ) {
        let mut sums = [[simd.splat(0.0); VECTORS]; PIXELS];
        // SAFETY: the buffers have these pixels and the raster these channels, and the weights end
        // with a spare vector.
        unsafe {
            for tap in 0..self.taps {
                let buffer = self.input.add(tap * self.buffer_stride + pixel);
                let from = self.channels.weights.add(tap * self.channels.tap_stride + channel);
                let mut weights = [sums[0][0]; VECTORS];
                for vector in 0..VECTORS {
                    weights[vector] = Vector::read(from.add(vector * LANES));
                }
                for line in 0..PIXELS {
                    let input = (*buffer.add(line)).add(self.channels.input_skip + channel);
                    for vector in 0..VECTORS {
                        let values = S::F32::read_partial(input.add(vector * LANES), lanes);
                        sums[line][vector] = values.mul_add(weights[vector], sums[line][vector]);
                    }
                }
            }
            self.channels.store(simd, sums, self.out.as_ptr().add(pixel), [channel, lanes]);
        }
    }
}
