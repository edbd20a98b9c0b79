//! Depthwise convolution: vectors run across channels, and each channel is a group of its own.
//!
//! Both kernels make the same chain of multiply-adds. [`sliding`] takes the usual geometries, and
//! loads each input once for a row of the kernel. [`taps`] takes any geometry.

mod sliding;
mod taps;

use std::ops::Range;

use bandwise_matmul::kernel::Epilogue;
use bandwise_simd::Vector;

pub(super) use self::taps::run_on_planes;
use super::indirection::OutputBuffers;
use crate::job::{Job, Raster};
use crate::ranges::intersection;

/// Computes the job's region.
///
/// # Safety
/// The job is valid, and its filter was packed for this kernel.
pub(crate) unsafe fn run(job: &Job<'_>) {
    // SAFETY: the caller vouches for the job, and `sliding` gets only those that suit it.
    unsafe {
        match job.isa.tuned() {
            Some(isa) if sliding::suits(job) => sliding::run(job, isa),
            _ => taps::run(job),
        }
    }
}

/// The channels of a job that lie in one input raster, with their weights and bias.
#[derive(Clone, Copy)]
struct ChannelRun<'a> {
    len: usize,
    /// The elements from the start of an input pixel to the first of these channels.
    input_skip: usize,
    /// The elements from the start of an output pixel to the first of these channels.
    out_skip: usize,
    /// The first channel's weight at the first tap.
    weights: *const f32,
    tap_stride: usize,
    bias: Option<&'a [f32]>,
    /// The least and the greatest output, if a clamp is applied as the sums are stored.
    bounds: Option<(f32, f32)>,
}

/// Computes some output pixels, one input raster at a time, and finishes them with the epilogue.
///
/// `store_sums` computes and stores one run of channels. It gets the index of the run's raster.
///
/// # Safety
/// The buffers point at pixels of the job's region, where the job is valid.
unsafe fn compute_by_raster(
    job: &Job<'_>,
    rasters: &[Raster],
    buffers: &OutputBuffers<'_>,
    mut store_sums: impl FnMut(usize, ChannelRun<'_>),
) {
    let mut epilogue: Epilogue<'_, f32> = buffers.epilogue;
    let bounds = take_clamp(&mut epilogue);

    let mut first_channel = 0;
    for (index, raster) in rasters.iter().enumerate() {
        let raster_channels = first_channel..first_channel + raster.channels;
        if let Some(channels) = ChannelRun::in_raster(job, &raster_channels, bounds) {
            store_sums(index, channels);
        }
        first_channel = raster_channels.end;
    }
    // SAFETY: the caller vouches for the buffers.
    unsafe { epilogue.finish(job.isa, buffers.out, job.channels.len()) };
}

/// Takes the activation out of an epilogue if it is a clamp that can be done in registers, and
/// returns its bounds. A clamp stays in the epilogue if a residual must be added before it.
#[inline(always)]
fn take_clamp(epilogue: &mut Epilogue<'_, f32>) -> Option<(f32, f32)> {
    if epilogue.residual.is_some() {
        return None;
    }
    let bounds = epilogue.activation?.bounds()?;
    epilogue.activation = None;
    Some(bounds)
}

impl<'a> ChannelRun<'a> {
    /// The job's channels among those of one raster, or `None` if the raster has none of them.
    #[inline(always)]
    fn in_raster(
        job: &'a Job<'_>,
        raster_channels: &Range<usize>,
        bounds: Option<(f32, f32)>,
    ) -> Option<Self> {
        let shared = intersection(&job.channels, raster_channels);
        if shared.is_empty() {
            return None;
        }
        Some(Self {
            len: shared.len(),
            input_skip: shared.start - raster_channels.start,
            out_skip: shared.start - job.channels.start,
            weights: job.layer.weights().as_ptr().wrapping_add(shared.start),
            tap_stride: job.layer.layout().depthwise_stride(),
            bias: job.layer.bias.map(|bias| &bias[shared]),
            bounds,
        })
    }

    /// Adds the bias to a tile of sums, clamps it and stores it. The tile starts at `channel` of
    /// this run, and each of its vectors, or parts of vectors, has `lanes` channels.
    ///
    /// # Safety
    /// `out` holds pointers to `PIXELS` pixels of the job's output, and the tile's channels are
    /// among this run's.
    #[inline(always)]
    unsafe fn store<V: Vector<Element = f32>, const PIXELS: usize, const VECTORS: usize>(
        &self,
        mut sums: [[V; VECTORS]; PIXELS],
        out: *const *mut f32,
        channel: usize,
        lanes: usize,
    ) {
        let vector_lanes = size_of::<V>() / size_of::<f32>();
        if let Some(bias) = self.bias {
            for vector in 0..VECTORS {
                let first = channel + vector * vector_lanes;
                // SAFETY: the bias has a value for each of the run's channels.
                let bias = unsafe { V::read_partial(bias.as_ptr().add(first), lanes) };
                for pixel in 0..PIXELS {
                    sums[pixel][vector] = sums[pixel][vector] + bias;
                }
            }
        }

        if let Some((min, max)) = self.bounds {
            let min = sums[0][0].filled(min);
            let max = sums[0][0].filled(max);
            for pixel in 0..PIXELS {
                for vector in 0..VECTORS {
                    sums[pixel][vector] = sums[pixel][vector].at_least(min).at_most(max);
                }
            }
        }

        for pixel in 0..PIXELS {
            // SAFETY: the caller vouches for the pixels and the channels.
            unsafe {
                let first = (*out.add(pixel)).add(self.out_skip + channel);
                for vector in 0..VECTORS {
                    sums[pixel][vector].write_partial(first.add(vector * vector_lanes), lanes);
                }
            }
        }
    }
}
