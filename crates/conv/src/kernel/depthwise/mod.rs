//! Depthwise convolution: vectors run across channels, and each keeps to itself.
//!
//! Both kernels make the same chain of multiply-adds. `sliding` takes the usual geometries, and
//! loads each input once for a row of the kernel. `taps` takes any.

mod sliding;
mod taps;

use std::ops::Range;

use bandwise_matmul::raw::Epilogue;
use bandwise_simd::{LANES, Simd, Vector};

pub(super) use taps::run_planes;

use super::{Job, Raster};

pub(super) fn run(job: &Job<'_>) {
    match job.isa.tuned().filter(|_| sliding::suits(job)) {
        Some(isa) => sliding::run(job, isa),
        None => taps::run(job),
    }
}

/// The job's channels that one raster holds.
#[derive(Clone, Copy)]
struct Channels<'a> {
    len: usize,
    /// Elements from a pixel's pointer to the first, in the input and in the output.
    input_skip: usize,
    out_skip: usize,
    weights: *const f32,
    tap_stride: usize,
    bias: Option<&'a [f32]>,
    bounds: Option<(f32, f32)>,
}

/// Visits each raster that has some of the job's channels, and then finishes the epilogue.
///
/// # Safety
/// `out` and the epilogue's buffers point at pixels of the job.
unsafe fn for_each_raster(
    job: &Job<'_>,
    out: &[*mut f32],
    epilogue: Epilogue<'_, f32>,
    mut visit: impl FnMut(usize, &Raster, Channels<'_>),
) {
    let (filter, mut first) = (job.layer.filter, 0);
    let activation = epilogue.activation.filter(|_| epilogue.residual.is_empty());
    let bounds = activation.and_then(|activation| activation.bounds());
    for (index, raster) in job.inputs.iter().enumerate() {
        let own: Range<usize> =
            job.channels.start.max(first)..job.channels.end.min(first + raster.channels);
        if !own.is_empty() {
            let channels = Channels {
                len: own.len(),
                input_skip: own.start - first,
                out_skip: own.start - job.channels.start,
                weights: job.layer.weights().as_ptr().wrapping_add(own.start),
                tap_stride: filter.depthwise_stride(),
                bias: job.layer.bias.map(|bias| &bias[own]),
                bounds,
            };
            visit(index, raster, channels);
        }
        first += raster.channels;
    }
    let rest =
        Epilogue { activation: epilogue.activation.filter(|_| bounds.is_none()), ..epilogue };
    // SAFETY: the caller vouches for the buffers.
    unsafe { rest.finish(job.isa, out, job.channels.len()) };
}

impl Channels<'_> {
    /// Adds the bias, clamps and stores. Each vector has `lanes` channels.
    ///
    /// # Safety
    /// `out` has `PIXELS` pixels of the job, and the channels are among these.
    #[inline(always)]
    unsafe fn store<S: Simd, const PIXELS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        mut sums: [[S::F32; VECTORS]; PIXELS],
        out: *const *mut f32,
        [channel, lanes]: [usize; 2],
    ) {
        // SAFETY: the caller vouches for the pixels and the channels.
        unsafe {
            if let Some(bias) = self.bias {
                for vector in 0..VECTORS {
                    let bias =
                        S::F32::read_partial(bias.as_ptr().add(channel + vector * LANES), lanes);
                    for pixel in 0..PIXELS {
                        sums[pixel][vector] = sums[pixel][vector] + bias;
                    }
                }
            }
            if let Some((min, max)) = self.bounds {
                let (min, max) = (simd.splat(min), simd.splat(max));
                for pixel in 0..PIXELS {
                    for vector in 0..VECTORS {
                        sums[pixel][vector] = sums[pixel][vector].at_least(min).at_most(max);
                    }
                }
            }
            for pixel in 0..PIXELS {
                let out = (*out.add(pixel)).add(self.out_skip + channel);
                for vector in 0..VECTORS {
                    sums[pixel][vector].write_partial(out.add(vector * LANES), lanes);
                }
            }
        }
    }
}
