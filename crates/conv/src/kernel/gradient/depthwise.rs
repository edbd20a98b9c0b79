//! The weight gradient of a depthwise filter. Vectors run across channels.

use std::ops::Range;

use bandwise_simd::{Kernel, LANES, Simd, Vector};
use bandwise_view::Window;

use super::{ImageStrips, Task};
use crate::geometry::{HORIZONTAL, VERTICAL};

/// Neighbouring pixels go to different sums, which hides the latency of a multiply-add.
const CHAINS: usize = 4;

/// Overwrites a task's sums.
///
/// # Safety
/// The task is valid, and its layer is depthwise.
pub(crate) unsafe fn run(task: &Task<'_>) {
    task.isa.run(DepthwiseSums(task));
}

/// A task as a kernel.
///
/// # Invariant
/// The task is valid, and its layer is depthwise.
struct DepthwiseSums<'a>(&'a Task<'a>);

impl Kernel for DepthwiseSums<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let task = self.0;
        let layer = task.layer;
        let channels = task.gradient.count;
        let taps = layer.layout().taps();
        let vertical = layer.window(VERTICAL);
        let horizontal = layer.window(HORIZONTAL);
        for tap in 0..taps {
            // SAFETY: these are the task's sums.
            unsafe { task.sums(tap, 0).write_bytes(0, channels) };
        }

        for ImageStrips { image, strips: rows } in task.images(layer.output[VERTICAL]) {
            let input = task.input.raster(image);
            let gradient = task.gradient.raster(image);
            for row in rows {
                for tap in 0..taps {
                    let row_reach = tap / horizontal.size * vertical.dilation;
                    let column_reach = tap % horizontal.size * horizontal.dilation;
                    // A row before the image wraps round, to far beyond its end.
                    let input_row =
                        (row * vertical.stride + row_reach).wrapping_sub(vertical.pad_before);
                    let columns = outputs_inside(
                        horizontal,
                        column_reach,
                        layer.input[HORIZONTAL],
                        layer.output[HORIZONTAL],
                    );
                    if input_row >= layer.input[VERTICAL] || columns.is_empty() {
                        continue;
                    }

                    let input_column =
                        columns.start * horizontal.stride + column_reach - horizontal.pad_before;
                    let products = RowProducts {
                        input: input.pixel(input_row, input_column as isize),
                        input_step: input.pixel_stride * horizontal.stride as isize,
                        gradient: gradient.pixel(row, columns.start as isize),
                        gradient_step: gradient.pixel_stride,
                        pixels: columns.len(),
                    };
                    // SAFETY: these columns of the output have this tap in the image.
                    unsafe { products.add_to(simd, task.sums(tap, 0), channels) };
                }
            }
        }
    }
}

/// The outputs along an axis for which the tap that lies `reach` into the window is in the input.
#[inline(always)]
fn outputs_inside(
    window: Window,
    reach: usize,
    input_len: usize,
    output_len: usize,
) -> Range<usize> {
    let start = window.pad_before.saturating_sub(reach).div_ceil(window.stride);
    let end = (input_len + window.pad_before).saturating_sub(reach).div_ceil(window.stride);
    start..end.min(output_len)
}

/// The products of one tap along a row: of some pixels of the input, and as many of the gradient.
#[derive(Clone, Copy)]
struct RowProducts {
    input: *const f32,
    input_step: isize,
    gradient: *const f32,
    gradient_step: isize,
    pixels: usize,
}

impl RowProducts {
    /// Adds the products to a sum for each channel.
    ///
    /// # Safety
    /// The pixels of both sides are readable over the channels, and `sums` is writable over them.
    #[inline(always)]
    unsafe fn add_to<S: Simd>(self, simd: S, sums: *mut f32, channels: usize) {
        for channel in (0..channels).step_by(LANES) {
            // SAFETY: these lanes are among the channels.
            unsafe {
                // A constant number of lanes spares the masks.
                match channels - channel {
                    LANES.. => self.add_lanes(simd, sums, channel, LANES),
                    lanes => self.add_lanes(simd, sums, channel, lanes),
                }
            }
        }
    }

    /// Adds the products of up to 16 channels to their sums.
    ///
    /// # Safety
    /// As for [`add_to`](Self::add_to), for `lanes` channels from `channel` on.
    #[inline(always)]
    unsafe fn add_lanes<S: Simd>(self, simd: S, sums: *mut f32, channel: usize, lanes: usize) {
        let mut input = self.input.wrapping_add(channel);
        let mut gradient = self.gradient.wrapping_add(channel);
        let sums = sums.wrapping_add(channel);
        let mut chains = [simd.splat(0.0); CHAINS];
        // SAFETY: the caller vouches for the pixels and the sums.
        unsafe {
            for first_pixel in (0..self.pixels).step_by(CHAINS) {
                for chain in 0..CHAINS {
                    if first_pixel + chain < self.pixels {
                        let values = S::F32::read_partial(input, lanes);
                        let gradients = S::F32::read_partial(gradient, lanes);
                        chains[chain] = values.mul_add(gradients, chains[chain]);
                        input = input.wrapping_offset(self.input_step);
                        gradient = gradient.wrapping_offset(self.gradient_step);
                    }
                }
            }
            let row_sum = (chains[0] + chains[1]) + (chains[2] + chains[3]);
            (S::F32::read_partial(sums, lanes) + row_sum).write_partial(sums, lanes);
        }
    }
}
