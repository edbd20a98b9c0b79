//! The depthwise kernel for any geometry, with a pointer for each tap of each pixel.

use bandwise_matmul::kernel::even_parts;
use bandwise_simd::{Kernel, LANES, LARGE_REGISTER_FILE, MEDIUM_REGISTER_FILE, Simd, Vector};

use super::{ChannelRun, compute_by_raster};
use crate::job::{Job, Raster};
use crate::kernel::grid::for_each_grid;
use crate::kernel::indirection::{output_buffers, pixels_on_stack, tap_buffers, with_slots};
use crate::layout::VectorAxis;

/// The most pixels under one set of indirection buffers.
const MAX_BLOCK_PIXELS: usize = 112;

/// Computes the job's region.
///
/// # Safety
/// The job is valid and depthwise.
pub(super) unsafe fn run(job: &Job<'_>) {
    let planes_per_raster = 1;
    // SAFETY: the caller vouches for the job.
    unsafe { run_blocks(job, job.inputs, planes_per_raster) };
}

/// Computes a job of small groups, whose inputs are *planes*: one raster for each input of a group,
/// with a lane for each of the job's channels. The planes act as further taps of one another.
///
/// # Safety
/// The job is valid, except that its inputs are such planes. Its vectors run across groups.
pub(in crate::kernel) unsafe fn run_on_planes(job: &Job<'_>) {
    // To the rest of the kernel, the planes together are one raster with all the job's channels.
    let all_planes = Raster { channels: job.channels.end, ..job.inputs[0] };
    // SAFETY: the caller vouches for the job.
    unsafe { run_blocks(job, &[all_planes], job.inputs.len()) };
}

/// Computes a job whose channels are those of `rasters`. Each raster stands for
/// `planes_per_raster` of the job's inputs.
///
/// # Safety
/// As for [`run`], or as for [`run_on_planes`].
unsafe fn run_blocks(job: &Job<'_>, rasters: &[Raster], planes_per_raster: usize) {
    let reads_planes = job.layer.layout().vector_axis == VectorAxis::Groups;
    for_each_grid(job, |grid| {
        let input_buffers = grid.tap_count() * job.inputs.len();
        let max_pixels = pixels_on_stack(MAX_BLOCK_PIXELS, input_buffers);
        with_slots(max_pixels * input_buffers, max_pixels, |input_slots, output_slots| {
            for pixels in even_parts(grid.pixel_count(), max_pixels) {
                let input = tap_buffers(job, grid, &pixels, input_slots);
                let buffers =
                    output_buffers(job, grid, &pixels, job.channels.clone(), output_slots);
                let store_sums = |raster_index: usize, mut channels: ChannelRun<'_>| {
                    let first_weight = grid.first_tap * planes_per_raster * channels.tap_stride;
                    channels.weights = channels.weights.wrapping_add(first_weight);
                    if reads_planes {
                        // A plane starts with the job's first channel.
                        channels.input_skip = 0;
                    }
                    job.isa.run(PixelBlock {
                        input: input.as_ptr().wrapping_add(raster_index * pixels.len()),
                        buffer_stride: rasters.len() * pixels.len(),
                        taps: grid.tap_count() * planes_per_raster,
                        out: buffers.out,
                        channels,
                    });
                };
                // SAFETY: the buffers point at the job's pixels.
                unsafe { compute_by_raster(job, rasters, &buffers, store_sums) };
            }
        });
    });
}

/// Some channels of some output pixels, as a kernel.
///
/// # Invariant
/// `input` holds a buffer for each of the `taps`, `buffer_stride` pointers apart, with a pointer
/// for each pixel of `out`. All those pixels have the channels, and the weights have the taps.
struct PixelBlock<'a> {
    input: *const *const f32,
    buffer_stride: usize,
    taps: usize,
    out: &'a [*mut f32],
    channels: ChannelRun<'a>,
}

impl Kernel for PixelBlock<'_> {
    type Output = ();

    /// Picks the largest tile whose sums fit in the registers.
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        if const { S::REGISTERS >= LARGE_REGISTER_FILE } {
            if self.channels.len > 2 * LANES {
                self.all_pixels::<S, 4, 4>(simd);
            } else {
                self.all_pixels::<S, 7, 2>(simd);
            }
        } else if const { S::REGISTERS >= MEDIUM_REGISTER_FILE } {
            self.all_pixels::<S, 4, 1>(simd);
        } else {
            self.all_pixels::<S, 1, 1>(simd);
        }
    }
}

impl PixelBlock<'_> {
    /// Computes the block in tiles of `PIXELS` by `VECTORS`, where it is large enough for them.
    #[inline(always)]
    fn all_pixels<S: Simd, const PIXELS: usize, const VECTORS: usize>(&self, simd: S) {
        let pixels = self.out.len();
        if pixels < PIXELS {
            for pixel in 0..pixels {
                // SAFETY: this is one of the block's pixels.
                unsafe { self.all_channels::<S, 1, 1>(simd, pixel) };
            }
            return;
        }
        for first_pixel in (0..pixels).step_by(PIXELS) {
            // The last tile overlaps its neighbour, and writes the same values again.
            let first_pixel = first_pixel.min(pixels - PIXELS);
            // SAFETY: the tile ends within the block.
            unsafe { self.all_channels::<S, PIXELS, VECTORS>(simd, first_pixel) };
        }
    }

    /// Computes all channels of `PIXELS` pixels.
    ///
    /// # Safety
    /// Those pixels are among the block's.
    #[inline(always)]
    unsafe fn all_channels<S: Simd, const PIXELS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        first_pixel: usize,
    ) {
        let end = self.channels.len;
        let mut channel = 0;
        // SAFETY: the caller vouches for the pixels, and each tile ends within the channels.
        unsafe {
            while channel + VECTORS * LANES <= end {
                self.tile::<S, PIXELS, VECTORS>(simd, first_pixel, channel, LANES);
                channel += VECTORS * LANES;
            }
            if VECTORS > 2 && channel + 2 * LANES <= end {
                self.tile::<S, PIXELS, 2>(simd, first_pixel, channel, LANES);
                channel += 2 * LANES;
            }
            while channel < end {
                self.tile::<S, PIXELS, 1>(simd, first_pixel, channel, LANES.min(end - channel));
                channel += LANES;
            }
        }
    }

    /// Computes the tile that starts at a pixel and a channel. Each vector has `lanes` channels.
    ///
    /// # Safety
    /// The tile lies within the block and its channels.
    #[inline(always)]
    unsafe fn tile<S: Simd, const PIXELS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        first_pixel: usize,
        channel: usize,
        lanes: usize,
    ) {
        let channels = &self.channels;
        let mut sums = [[simd.splat(0.0); VECTORS]; PIXELS];
        // SAFETY: the buffers have these pixels and the raster these channels, and the weights end
        // with a spare vector.
        unsafe {
            for tap in 0..self.taps {
                let buffer = self.input.add(tap * self.buffer_stride + first_pixel);
                let first_weight = channels.weights.add(tap * channels.tap_stride + channel);
                let mut weights = [simd.splat(0.0); VECTORS];
                for vector in 0..VECTORS {
                    weights[vector] = Vector::read(first_weight.add(vector * LANES));
                }

                for pixel in 0..PIXELS {
                    let input = (*buffer.add(pixel)).add(channels.input_skip + channel);
                    for vector in 0..VECTORS {
                        let values = S::F32::read_partial(input.add(vector * LANES), lanes);
                        sums[pixel][vector] = values.mul_add(weights[vector], sums[pixel][vector]);
                    }
                }
            }
            channels.store(sums, self.out.as_ptr().add(first_pixel), channel, lanes);
        }
    }
}
