//! The weight gradient as a plain sum, over windows that are copied side by side.

use bandwise_simd::{Kernel, LANES, Simd, Vector};

use super::outer::OuterProducts;
use super::{BLOCK, Task, split};
use crate::filter::Filter;

/// The pixels that are multiplied at once.
const PIXELS: usize = 64;
/// The most elements of a window, where the taps allow. Those of all pixels stay in L2.
const WINDOW: usize = 640;
/// The rows of one call, whose factors stay in L1 for all panels.
const ROWS: usize = 48;

pub(super) fn most_inputs(filter: &Filter) -> usize {
    let most = (WINDOW / filter.taps()).clamp(1, BLOCK);
    if most < LANES { most } else { most / LANES * LANES }
}

/// An odd number of cache lines, with room for a vector that starts at the window's last element.
fn pitch(window: usize) -> usize {
    ((window.div_ceil(LANES) + 1) | 1) * LANES
}

/// The lengths of the windows, of the gradients, and of the sums.
pub(super) fn rooms(taps: usize, [inputs, outputs]: [usize; 2]) -> [usize; 3] {
    let lanes = outputs.next_multiple_of(LANES);
    [PIXELS * pitch(taps * inputs), (PIXELS + 1) * lanes, taps * inputs * lanes]
}

pub(super) struct Sums<'a>(pub(super) &'a Task<'a>, pub(super) &'a mut [f32]);

/// Copies `len` floats in whole vectors, `step` apart. The last is filled out with zeros.
///
/// # Safety
/// `from` is readable over `len`, and `to` has room for those vectors.
#[inline(always)]
unsafe fn copy<S: Simd>(from: *const f32, len: usize, mut to: *mut f32, step: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        for at in 0..len / LANES {
            S::F32::read(from.add(at * LANES)).write(to);
            to = to.wrapping_add(step);
        }
        if !len.is_multiple_of(LANES) {
            S::F32::read_partial(from.add(len / LANES * LANES), len % LANES).write(to);
        }
    }
}

impl Kernel for Sums<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (task, layer, [inputs, outputs]) = (self.0, self.0.layer, self.0.channels);
        let ([down, across], window) =
            ([layer.window(0), layer.window(1)], layer.filter.taps() * inputs);
        let [windows, gradients, sums] = split(self.1, rooms(layer.filter.taps(), task.channels));
        sums.fill(0.0);
        let (pitch, panel_stride, panels) =
            (pitch(window), (PIXELS + 1) * LANES, outputs.div_ceil(LANES));
        let [windows, gradients, sums] = [windows, gradients, sums].map(<[f32]>::as_mut_ptr);
        let multiply = |depth| {
            for row in (0..window).step_by(ROWS) {
                let (left, sums, rows) = (
                    windows.wrapping_add(row),
                    sums.wrapping_add(row * panels * LANES),
                    ROWS.min(window - row),
                );
                task.isa.run(OuterProducts {
                    left,
                    left_stride: pitch,
                    ahead: 0,
                    right: gradients,
                    panel_stride,
                    sums,
                    rows,
                    panels,
                    depth,
                });
            }
        };
        let mut held = 0;
        for (image, rows) in task.images(layer.output[0]) {
            let [input, gradient] = task.rasters(image);
            let is_gapless = across.dilation == 1 && input.pixel_stride == inputs as isize;
            for (row, column) in
                rows.flat_map(|row| (0..layer.output[1]).map(move |column| (row, column)))
            {
                let left = (column * across.stride).wrapping_sub(across.pad_before);
                let is_run =
                    is_gapless && left < layer.input[1] && left + across.size <= layer.input[1];
                let (runs, len) =
                    if is_run { (1, across.size * inputs) } else { (across.size, inputs) };
                let mut to = windows.wrapping_add(held * pitch);
                for tap_row in 0..down.size {
                    let y =
                        (row * down.stride + tap_row * down.dilation).wrapping_sub(down.pad_before);
                    for run in 0..runs {
                        let x = left.wrapping_add(run * across.dilation);
                        // SAFETY: the pixels are in the image. The runs fill the window in order,
                        // and its pitch has room for what the last one writes beyond that.
                        unsafe {
                            if y < layer.input[0] && x < layer.input[1] {
                                copy::<S>(input.at(y, x as isize), len, to, LANES);
                            } else {
                                for at in (0..len).step_by(LANES) {
                                    simd.splat(0.0).write(to.add(at));
                                }
                            }
                        }
                        to = to.wrapping_add(len);
                    }
                }
                // SAFETY: the pixel is in the output, and each panel has room for `PIXELS`.
                unsafe {
                    copy::<S>(
                        gradient.at(row, column as isize),
                        outputs,
                        gradients.add(held * LANES),
                        panel_stride,
                    )
                };
                held += 1;
                if held == PIXELS {
                    multiply(std::mem::take(&mut held));
                }
            }
        }
        multiply(held);
        for row in 0..window {
            // SAFETY: both hold these sums.
            unsafe {
                sums.add(row * panels * LANES)
                    .copy_to_nonoverlapping(task.sums(row / inputs, row % inputs), outputs)
            };
        }
    }
}
