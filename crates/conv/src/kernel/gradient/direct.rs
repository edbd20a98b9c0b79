//! The weight gradient as a plain sum.
//!
//! The windows of some pixels are copied to scratch as `[pixel][tap][input]`, and their gradients
//! as `[panel][pixel][16]`. The outer products of the two are added to sums, which lie there as
//! `[tap][input][panel][16]`.

use std::ops::Range;
use std::slice;

use bandwise_simd::{Isa, Kernel, LANES, Simd, Vector};
use bandwise_view::Window;

use super::outer::OuterProducts;
use super::{ImageStrips, MAX_CHANNELS, Scratch, ScratchLens, Task};
use crate::geometry::{HORIZONTAL, VERTICAL};
use crate::job::Raster;
use crate::ranges::chunks;

/// The pixels that are multiplied at once.
const PIXELS: usize = 64;
/// The elements from one panel of the gradients to the next. A spare vector keeps the panels out
/// of each other's cache sets.
const PANEL_STRIDE: usize = (PIXELS + 1) * LANES;
/// The most elements of a window, unless the taps of a single channel are more. The windows of all
/// pixels then stay in L2.
const MAX_WINDOW: usize = 640;
/// The elements of a window that one call multiplies. They stay in L1 for all panels.
const ELEMENTS_AT_ONCE: usize = 48;
/// The distance to the left operand that [`OuterProducts`] prefetches. The windows have just been
/// copied and are in the cache, so each call only prefetches what it is reading anyway.
const NO_LOOKAHEAD: isize = 0;

/// The most input channels of a task, for a kernel with this many taps.
pub(crate) fn max_inputs(taps: usize) -> usize {
    let inputs = (MAX_WINDOW / taps).clamp(1, MAX_CHANNELS);
    if inputs < LANES { inputs } else { inputs / LANES * LANES }
}

/// The elements from one copied window to the next. That is an odd number of cache lines, and
/// enough for a vector that starts at the window's last element.
fn window_pitch(window_len: usize) -> usize {
    let lines = window_len.div_ceil(LANES) + 1;
    let odd_lines = lines | 1;
    odd_lines * LANES
}

/// The scratch for a task with these numbers of taps, input channels and output channels.
pub(crate) fn scratch_lens(taps: usize, inputs: usize, outputs: usize) -> ScratchLens {
    let panels = outputs.div_ceil(LANES);
    ScratchLens {
        inputs: PIXELS * window_pitch(taps * inputs),
        gradients: panels * PANEL_STRIDE,
        sums: taps * inputs * panels * LANES,
    }
}

/// A rectangle of one image's outputs.
#[derive(Clone)]
pub(crate) struct Piece {
    pub(crate) image: usize,
    pub(crate) rows: Range<usize>,
    pub(crate) columns: Range<usize>,
}

/// Overwrites a task's sums.
///
/// # Safety
/// The task is valid.
pub(crate) unsafe fn run(task: &Task<'_>, scratch: &mut [f32]) {
    let [height, width] = task.layer.output;
    let pieces = task.images(height).map(|ImageStrips { image, strips }| Piece {
        image,
        rows: strips,
        columns: 0..width,
    });
    // SAFETY: the task is valid, and these are its strips.
    unsafe { merge_sums(task, 0..task.input.count, pieces, scratch, <[f32]>::copy_from_slice) };
}

/// Computes the sums of some of a task's `inputs` over some `pieces`. For each tap and input,
/// `merge` is given the task's sums and the new ones, which have one for each output channel.
///
/// # Safety
/// The task is valid, and has these input channels and pieces.
pub(crate) unsafe fn merge_sums(
    task: &Task<'_>,
    inputs: Range<usize>,
    pieces: impl Iterator<Item = Piece> + Clone,
    scratch: &mut [f32],
    merge: impl Fn(&mut [f32], &[f32]),
) {
    let taps = task.layer.layout().taps();
    let outputs = task.gradient.count;
    let padded_outputs = outputs.next_multiple_of(LANES);

    for inputs in chunks(&inputs, max_inputs(taps)) {
        let scratch = Scratch::new(scratch, scratch_lens(taps, inputs.len(), outputs));
        let pieces = &mut pieces.clone();
        task.isa.run(DirectSums { task, inputs: inputs.clone(), pieces, scratch: &scratch });

        let mut new_sums = scratch.sums;
        for tap in 0..taps {
            for input in inputs.clone() {
                // SAFETY: both the scratch and the task have these sums, and nothing else refers
                // to them now.
                unsafe {
                    let sums = slice::from_raw_parts_mut(task.sums(tap, input), outputs);
                    merge(sums, slice::from_raw_parts(new_sums, outputs));
                }
                new_sums = new_sums.wrapping_add(padded_outputs);
            }
        }
    }
}

/// The kernel that adds the products over some pieces to the sums in scratch.
///
/// # Invariant
/// The task is valid, and has these input channels and pieces. The scratch was cut for them.
struct DirectSums<'a> {
    task: &'a Task<'a>,
    /// Counted from the task's first input channel.
    inputs: Range<usize>,
    pieces: &'a mut dyn Iterator<Item = Piece>,
    scratch: &'a Scratch<'a>,
}

impl Kernel for DirectSums<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { task, inputs, pieces, scratch } = self;
        let outputs = task.gradient.count;
        let window_len = task.layer.layout().taps() * inputs.len();
        let pitch = window_pitch(window_len);
        let panels = outputs.div_ceil(LANES);

        // The pixels in scratch that have not been multiplied yet. They may be of several pieces.
        let mut held = 0;
        for Piece { image, rows, columns } in pieces {
            let windows = Windows::new(task, image, &inputs);
            let gradient = task.gradient.raster(image);
            for row in rows {
                for column in columns.clone() {
                    // SAFETY: the pixel is in the output, and the scratch has a place for it.
                    unsafe {
                        windows.copy(simd, row, column, scratch.inputs.add(held * pitch));
                        let source = gradient.pixel(row, column as isize);
                        let destination = scratch.gradients.add(held * LANES);
                        copy_vectors::<S>(source, outputs, destination, PANEL_STRIDE);
                    }
                    held += 1;
                    if held == PIXELS {
                        // SAFETY: the scratch has these sizes, and holds these pixels.
                        unsafe { multiply(task.isa, scratch, window_len, panels, held) };
                        held = 0;
                    }
                }
            }
        }
        // SAFETY: the scratch has these sizes, and holds these pixels.
        unsafe { multiply(task.isa, scratch, window_len, panels, held) };
    }
}

/// Adds the products of the first `pixels` in scratch to its sums.
///
/// # Safety
/// The scratch was cut for this `window_len` and these `panels`, and holds `pixels` pixels.
#[inline]
unsafe fn multiply(
    isa: Isa,
    scratch: &Scratch<'_>,
    window_len: usize,
    panels: usize,
    pixels: usize,
) {
    for first_element in (0..window_len).step_by(ELEMENTS_AT_ONCE) {
        // Each element of a window is one row of the products.
        let products = OuterProducts {
            left: scratch.inputs.wrapping_add(first_element),
            left_stride: window_pitch(window_len),
            next_left: NO_LOOKAHEAD,
            right: scratch.gradients,
            panel_stride: PANEL_STRIDE,
            sums: scratch.sums.wrapping_add(first_element * panels * LANES),
            rows: ELEMENTS_AT_ONCE.min(window_len - first_element),
            panels,
            depth: pixels,
        };
        // SAFETY: the caller vouches for the scratch, and these elements are part of each window.
        unsafe { products.compute(isa) };
    }
}

/// The windows over some of a task's channels of one input image.
struct Windows {
    input: Raster,
    input_size: [usize; 2],
    vertical: Window,
    horizontal: Window,
    /// Whether the taps of a row of a window follow one another in memory.
    has_contiguous_rows: bool,
}

impl Windows {
    #[inline(always)]
    fn new(task: &Task<'_>, image: usize, channels: &Range<usize>) -> Self {
        let mut input = task.input.raster(image);
        input.start = input.start.wrapping_add(channels.start);
        input.channels = channels.len();
        let horizontal = task.layer.window(HORIZONTAL);
        Self {
            input,
            input_size: task.layer.input,
            vertical: task.layer.window(VERTICAL),
            horizontal,
            has_contiguous_rows: horizontal.dilation == 1 && input.is_gapless(),
        }
    }

    /// Copies the window of the output at `row` and `column`, with zeros for the padding.
    ///
    /// # Safety
    /// The input is readable over the whole image. `destination` is writable over the
    /// [`window_pitch`].
    #[inline(always)]
    unsafe fn copy<S: Simd>(&self, simd: S, row: usize, column: usize, mut destination: *mut f32) {
        let Self { vertical, horizontal, .. } = *self;
        let [height, width] = self.input_size;
        // A position before the image wraps round, to far beyond its end.
        let top = (row * vertical.stride).wrapping_sub(vertical.pad_before);
        let left = (column * horizontal.stride).wrapping_sub(horizontal.pad_before);

        // A row of the window is copied in one run if it can be, and otherwise in one for each tap.
        let is_one_run =
            self.has_contiguous_rows && left < width && left + horizontal.size <= width;
        let runs = if is_one_run { 1 } else { horizontal.size };
        let taps_per_run = if is_one_run { horizontal.size } else { 1 };
        let run_len = taps_per_run * self.input.channels;

        for tap_row in 0..vertical.size {
            let y = top.wrapping_add(tap_row * vertical.dilation);
            for run in 0..runs {
                let x = left.wrapping_add(run * horizontal.dilation);
                // SAFETY: only pixels of the image are read. The runs fill the window in order,
                // and its pitch allows for what the last one writes beyond that.
                unsafe {
                    if y < height && x < width {
                        let source = self.input.pixel(y, x as isize);
                        copy_vectors::<S>(source, run_len, destination, LANES);
                    } else {
                        for offset in (0..run_len).step_by(LANES) {
                            simd.splat(0.0).write(destination.add(offset));
                        }
                    }
                }
                destination = destination.wrapping_add(run_len);
            }
        }
    }
}

/// Copies `len` floats into whole vectors that lie `step` elements apart. The last vector is filled
/// out with zeros.
///
/// # Safety
/// The CPU has the instruction set, `source` is readable over `len`, and the vectors are writable.
#[inline(always)]
unsafe fn copy_vectors<S: Simd>(
    source: *const f32,
    len: usize,
    mut destination: *mut f32,
    step: usize,
) {
    let tail = len % LANES;
    // SAFETY: the caller vouches for both sides.
    unsafe {
        for vector in 0..len / LANES {
            S::F32::read(source.add(vector * LANES)).write(destination);
            destination = destination.wrapping_add(step);
        }
        if tail != 0 {
            S::F32::read_partial(source.add(len - tail), tail).write(destination);
        }
    }
}
