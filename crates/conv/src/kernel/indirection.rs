//! Indirection buffers: pointers to what each output pixel reads and writes.
//!
//! Through them, tiles run across the ends of rows, round the wrap of a ring and over the padding
//! with no special case and no copy.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::slice;

use bandwise_matmul::raw::Epilogue;
use bandwise_simd::Activation;

use super::grid::{Grid, for_each_grid};
use super::{Job, Raster, row_runs};

/// The pointers that fit on the stack. Only one pixel of a vast kernel needs more.
const CAPACITY: usize = 4096;

pub(super) type Slot = MaybeUninit<*const f32>;

/// Calls `body` with room for `inputs` pointers, and for the [`output_buffers`] of `pixels`.
#[inline(always)]
pub(super) fn with_slots(
    inputs: usize,
    pixels: usize,
    body: impl FnOnce(&mut [Slot], &mut [Slot]),
) {
    let (mut stack, mut heap) = ([Slot::uninit(); CAPACITY], Vec::new());
    let len = inputs + OUTPUT_BUFFERS * pixels;
    let slots = if len <= CAPACITY {
        &mut stack[..len]
    } else {
        heap.resize(len, Slot::uninit());
        &mut heap[..]
    };
    let (input_slots, output_slots) = slots.split_at_mut(inputs);
    body(input_slots, output_slots);
}

/// How many pixels, up to `most`, have room on the stack with so many buffers of input.
pub(super) fn fitting_pixels(most: usize, buffers: usize) -> usize {
    most.min(CAPACITY / (buffers + OUTPUT_BUFFERS)).max(1)
}

#[inline(always)]
fn fill(slots: &mut [Slot], mut pointer: *const f32, step: isize) {
    for slot in slots {
        slot.write(pointer);
        pointer = pointer.wrapping_offset(step);
    }
}

/// Points at columns `first`, `first + step` and so on of the input row that starts at `line`, or
/// at zeros where there is no such pixel.
fn row_filler(job: &Job<'_>) -> impl Fn(&Raster, Option<*const f32>, [isize; 2], &mut [Slot]) {
    let (zeros, width) = (job.layer.filter.zeros.as_ptr(), job.layer.input[1] as isize);
    move |&Raster { pixel_stride: stride, .. }, line, [first, step], slots| {
        let Some(line) = line else { return fill(slots, zeros, 0) };
        fill(slots, line.wrapping_offset(first.wrapping_mul(stride)), step.wrapping_mul(stride));
        for_each_overhang(slots, first, step, width, |slot, _| *slot = Slot::new(zeros));
    }
}

/// # Safety
/// Every slot has been written.
unsafe fn filled<P>(slots: &[Slot]) -> &[P] {
    const { assert!(size_of::<P>() == size_of::<Slot>()) };
    // SAFETY: `P` is a thin pointer, and the caller vouches for the slots.
    unsafe { slice::from_raw_parts(slots.as_ptr().cast(), slots.len()) }
}

/// One buffer for each tap and raster, in that order, each with a pointer for each of `pixels`.
pub(super) fn tap_buffers<'a>(
    job: &Job<'_>,
    grid: &Grid<'_>,
    pixels: &Range<usize>,
    slots: &'a mut [Slot],
) -> &'a [*const f32] {
    let (height, fill_row) = (job.layer.input[0], row_filler(job));
    let (rasters, step, len) = (job.inputs.len(), grid.columns.in_step as isize, pixels.len());
    let slots = &mut slots[..grid.taps() * rasters * len];
    for run in row_runs(pixels, grid.columns.count) {
        for (tap_row, top) in grid.rows.taps.iter().enumerate() {
            let row = (top + (run.row * grid.rows.in_step) as isize) as usize;
            for (index, raster) in job.inputs.iter().enumerate() {
                let line = (row < height).then(|| raster.at(row, 0));
                for (tap_column, left) in grid.columns.taps.iter().enumerate() {
                    let buffer = (tap_row * grid.columns.taps.len() + tap_column) * rasters + index;
                    let slots = &mut slots[buffer * len + run.offset..][..run.columns.len()];
                    let first = left + run.columns.start as isize * step;
                    fill_row(raster, line, [first, step], slots);
                }
            }
        }
    }
    // SAFETY: the runs cover the pixels, and each was filled in every buffer.
    unsafe { filled(slots) }
}

/// A pointer for each pixel of a rectangle of the input that fills `slots`.
pub(super) fn patch_buffer<'a>(
    job: &Job<'_>,
    raster: &Raster,
    [top, left]: [isize; 2],
    columns: usize,
    slots: &'a mut [Slot],
) -> &'a [*const f32] {
    let (height, fill_row) = (job.layer.input[0], row_filler(job));
    for (row, slots) in (top..).zip(slots.chunks_mut(columns)) {
        let line = (row.cast_unsigned() < height).then(|| raster.at(row.cast_unsigned(), 0));
        fill_row(raster, line, [left, 1], slots);
    }
    // SAFETY: the rows cover the slots.
    unsafe { filled(slots) }
}

/// One buffer for each kernel row, pointing at that row of each pixel's window as one run. A run
/// that overhangs the image is assembled in `edges`, which has room for all.
///
/// The input is one raster with no gaps between pixels, and the grid's taps are adjacent columns.
pub(super) fn run_buffers<'a>(
    job: &Job<'_>,
    grid: &Grid<'_>,
    pixels: &Range<usize>,
    slots: &'a mut [Slot],
    edges: &'a mut [f32],
) -> &'a [*const f32] {
    let ([height, width], raster) = (job.layer.input, &job.inputs[0]);
    let (taps, step, len) = (grid.columns.taps.len(), grid.columns.in_step as isize, pixels.len());
    let slots = &mut slots[..grid.rows.taps.len() * len];
    let mut edges = edges.chunks_exact_mut(taps * raster.channels);
    for run in row_runs(pixels, grid.columns.count) {
        for (buffer, top) in grid.rows.taps.iter().enumerate() {
            let slots = &mut slots[buffer * len + run.offset..][..run.columns.len()];
            let row = (top + (run.row * grid.rows.in_step) as isize) as usize;
            if row >= height {
                fill(slots, job.layer.filter.zeros.as_ptr(), 0);
                continue;
            }
            let first = grid.columns.taps[0] + run.columns.start as isize * step;
            fill(slots, raster.at(row, first), step * raster.pixel_stride);
            let end = width as isize - (taps as isize - 1);
            for_each_overhang(slots, first, step, end, |slot, left| {
                let edge = edges.next().expect("there is room for every run");
                edge.fill(0.0);
                let inside = left.max(0)..(left + taps as isize).min(width as isize);
                if !inside.is_empty() {
                    let (from, len) =
                        (raster.at(row, inside.start), inside.len() * raster.channels);
                    let to = &mut edge[(inside.start - left) as usize * raster.channels..][..len];
                    // SAFETY: these pixels are in the input range, and have no gaps between them.
                    to.copy_from_slice(unsafe { slice::from_raw_parts(from, len) });
                }
                slot.write(edge.as_ptr());
            });
        }
    }
    // SAFETY: the runs cover the pixels, and each was filled in every buffer.
    unsafe { filled(slots) }
}

/// Visits the slots whose column, counted from `first` by `step`, lies outside `0..end`.
#[inline(always)]
fn for_each_overhang(
    slots: &mut [Slot],
    first: isize,
    step: isize,
    end: isize,
    mut visit: impl FnMut(&mut Slot, isize),
) {
    let column = |index: usize| first + index as isize * step;
    let mut inside = 0..slots.len();
    while !inside.is_empty() && column(inside.start) < 0 {
        visit(&mut slots[inside.start], column(inside.start));
        inside.start += 1;
    }
    while !inside.is_empty() && column(inside.end - 1) >= end {
        inside.end -= 1;
        visit(&mut slots[inside.end], column(inside.end));
    }
}

/// How many buffers [`output_buffers`] makes at most.
const OUTPUT_BUFFERS: usize = 3;

/// The output's pointers for `pixels` at the first of `channels`, and the epilogue there.
pub(super) fn output_buffers<'a>(
    job: &Job<'a>,
    grid: &Grid<'_>,
    pixels: &Range<usize>,
    channels: Range<usize>,
    slots: &'a mut [Slot],
) -> (&'a [*mut f32], Epilogue<'a, f32>) {
    let mut buffers = slots.chunks_exact_mut(pixels.len());
    let mut buffer = |raster: Option<&Raster>| -> &'a [Slot] {
        let Some(raster) = raster else { return &[] };
        let slots = buffers.next().expect("there is room for each buffer");
        for run in row_runs(pixels, grid.columns.count) {
            let row = grid.rows.out_start + run.row * grid.rows.out_step;
            let column = grid.columns.out_start + run.columns.start * grid.columns.out_step;
            let first =
                raster.at(row, column as isize).wrapping_add(channels.start - job.channels.start);
            let step = (grid.columns.out_step as isize).wrapping_mul(raster.pixel_stride);
            fill(&mut slots[run.offset..][..run.columns.len()], first, step);
        }
        slots
    };
    let out = buffer(Some(&job.out));
    let (residual, after) = (buffer(job.residual.as_ref()), buffer(job.residual_after.as_ref()));
    // SAFETY: the runs cover the pixels.
    let (out, residual, residual_after) = unsafe { (filled(out), filled(residual), filled(after)) };
    let bias = job.layer.bias.map(|bias| &bias[channels]);
    (out, Epilogue { bias, residual, activation: job.layer.activation, residual_after })
}

/// Applies the residuals, and an activation between them, to the job's whole region.
pub(super) fn finish(job: &Job<'_>, activation: Option<Activation>) {
    const PIXELS: usize = 256;
    if activation.is_none() && job.residual.or(job.residual_after).is_none() {
        return;
    }
    for_each_grid(job, |grid| {
        with_slots(0, PIXELS, |_, slots| {
            for first in (0..grid.pixels()).step_by(PIXELS) {
                let pixels = first..grid.pixels().min(first + PIXELS);
                let (out, epilogue) =
                    output_buffers(job, grid, &pixels, job.channels.clone(), slots);
                // SAFETY: the buffers point at the job's pixels.
                unsafe {
                    Epilogue { activation, ..epilogue }.finish(job.isa, out, job.channels.len())
                };
            }
        });
    });
}
