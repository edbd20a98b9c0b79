//! The weight gradient of a filter that keeps every channel to itself.

use bandwise_simd::{Kernel, LANES, Simd, Vector};

use super::Task;

/// Neighbouring pixels go to different sums, which hides the latency of a multiply-add.
const CHAINS: usize = 4;

pub(super) struct Sums<'a>(pub(super) &'a Task<'a>);

impl Kernel for Sums<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (task, layer, channels) = (self.0, self.0.layer, self.0.channels[1]);
        let [down, across] = [layer.window(0), layer.window(1)];
        for tap in 0..layer.filter.taps() {
            // SAFETY: these are the task's sums.
            unsafe { task.sums(tap, 0).write_bytes(0, channels) };
        }
        for (image, rows) in task.images(layer.output[0]) {
            let [input, gradient] = task.rasters(image);
            for (row, tap) in
                rows.flat_map(|row| (0..layer.filter.taps()).map(move |tap| (row, tap)))
            {
                let y = (row * down.stride + tap / across.size * down.dilation)
                    .wrapping_sub(down.pad_before);
                let reach = tap % across.size * across.dilation;
                let first = across.pad_before.saturating_sub(reach).div_ceil(across.stride);
                let end = (layer.input[1] + across.pad_before)
                    .saturating_sub(reach)
                    .div_ceil(across.stride)
                    .min(layer.output[1]);
                if y >= layer.input[0] || first >= end {
                    continue;
                }
                let starts = [
                    input.at(y, (first * across.stride + reach - across.pad_before) as isize),
                    gradient.at(row, first as isize),
                ];
                let steps = [input.pixel_stride * across.stride as isize, gradient.pixel_stride];
                for channel in (0..channels).step_by(LANES) {
                    let (starts, to) = (
                        starts.map(|start| start.wrapping_add(channel)),
                        task.sums(tap, 0).wrapping_add(channel),
                    );
                    // SAFETY: columns `first..end` of the output have this tap in the image.
                    unsafe {
                        match channels - channel {
                            LANES.. => add_row(simd, starts, steps, end - first, LANES, to),
                            lanes => add_row(simd, starts, steps, end - first, lanes, to),
                        }
                    }
                }
            }
        }
    }
}

/// # Safety
/// `count` pixels of both sides are readable over `lanes`, and `to` is writable over them.
#[inline(always)]
unsafe fn add_row<S: Simd>(
    simd: S,
    mut pixels: [*const f32; 2],
    steps: [isize; 2],
    count: usize,
    lanes: usize,
    to: *mut f32,
) {
    let mut sums = [simd.splat(0.0); CHAINS];
    // SAFETY: the caller's promise.
    unsafe {
        for first in (0..count).step_by(CHAINS) {
            for chain in 0..CHAINS {
                if first + chain < count {
                    sums[chain] = S::F32::read_partial(pixels[0], lanes)
                        .mul_add(Vector::read_partial(pixels[1], lanes), sums[chain]);
                    pixels =
                        [pixels[0].wrapping_offset(steps[0]), pixels[1].wrapping_offset(steps[1])];
                }
            }
        }
        (S::F32::read_partial(to, lanes) + ((sums[0] + sums[1]) + (sums[2] + sums[3])))
            .write_partial(to, lanes);
    }
}
