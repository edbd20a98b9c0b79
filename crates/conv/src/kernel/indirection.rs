//! Indirection buffers: pointers to what each output pixel reads and writes.
//!
//! Through them, tiles run across the ends of rows, round the wrap of a ring and over the padding
//! with no special case and no copy.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::slice;

use bandwise_matmul::kernel::Epilogue;
use bandwise_simd::Activation;

use super::grid::{Grid, for_each_grid};
use crate::job::{Job, Raster};
use crate::ranges::{chunks, row_runs};

/// The pointers that fit on the stack. Blocks are cut to fit them, so the heap is used only if a
/// kernel is so large that a single pixel needs more.
const STACK_SLOTS: usize = 4096;
/// The most buffers that [`output_buffers`] makes: for the output, and for both residuals.
const OUTPUT_BUFFERS: usize = 3;

/// A place for one pointer.
pub(super) type Slot = MaybeUninit<*const f32>;

/// Calls `body` with slots for `input_pointers`, and slots for the [`output_buffers`] of `pixels`.
#[inline(always)]
pub(super) fn with_slots(
    input_pointers: usize,
    pixels: usize,
    body: impl FnOnce(&mut [Slot], &mut [Slot]),
) {
    let mut stack = [Slot::uninit(); STACK_SLOTS];
    let mut heap = Vec::new();
    let len = input_pointers + OUTPUT_BUFFERS * pixels;
    let slots = if len <= STACK_SLOTS {
        &mut stack[..len]
    } else {
        heap.resize(len, Slot::uninit());
        &mut heap[..]
    };
    let (input_slots, output_slots) = slots.split_at_mut(input_pointers);
    body(input_slots, output_slots);
}

/// How many pixels, up to `max_pixels`, fit their pointers on the stack. Each pixel has a pointer in
/// each of the `input_buffers`, and in each output buffer.
pub(super) fn pixels_on_stack(max_pixels: usize, input_buffers: usize) -> usize {
    max_pixels.min(STACK_SLOTS / (input_buffers + OUTPUT_BUFFERS)).max(1)
}

/// Fills slots with pointers that lie `step` elements apart.
#[inline(always)]
fn fill(slots: &mut [Slot], mut pointer: *const f32, step: isize) {
    for slot in slots {
        slot.write(pointer);
        pointer = pointer.wrapping_offset(step);
    }
}

/// # Safety
/// Every slot has been written, and `Pointer` is a thin pointer.
unsafe fn assume_filled<Pointer>(slots: &[Slot]) -> &[Pointer] {
    const { assert!(size_of::<Pointer>() == size_of::<Slot>()) };
    // SAFETY: the caller vouches for the slots and the type.
    unsafe { slice::from_raw_parts(slots.as_ptr().cast(), slots.len()) }
}

/// The input columns of some slots: `first`, `first + step` and so on.
#[derive(Clone, Copy)]
struct Columns {
    first: isize,
    step: isize,
}

impl Columns {
    /// Visits each slot whose column lies outside `0..end`, with that column.
    #[inline(always)]
    fn for_each_outside(
        self,
        end: isize,
        slots: &mut [Slot],
        mut visit: impl FnMut(&mut Slot, isize),
    ) {
        let column = |index: usize| self.first + index as isize * self.step;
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
}

/// One row of an input raster, with zeros for all that lies outside the image.
struct PaddedRow {
    /// The address of column 0, unless the whole row lies in the padding.
    start: Option<*const f32>,
    pixel_stride: isize,
    width: isize,
    zeros: *const f32,
}

impl PaddedRow {
    #[inline(always)]
    fn new(job: &Job<'_>, raster: &Raster, row: isize) -> Self {
        let [height, width] = job.layer.input;
        // A row before the image wraps round, to far beyond its end.
        let row = row.cast_unsigned();
        Self {
            start: if row < height { Some(raster.pixel(row, 0)) } else { None },
            pixel_stride: raster.pixel_stride,
            width: width as isize,
            zeros: job.layer.filter.zeros.as_ptr(),
        }
    }

    /// Points each slot at the pixel in its column, or at zeros where there is no such pixel.
    #[inline(always)]
    fn point_at(&self, columns: Columns, slots: &mut [Slot]) {
        let Some(start) = self.start else {
            fill(slots, self.zeros, 0);
            return;
        };
        let first = start.wrapping_offset(columns.first.wrapping_mul(self.pixel_stride));
        fill(slots, first, columns.step.wrapping_mul(self.pixel_stride));
        columns.for_each_outside(self.width, slots, |slot, _| *slot = Slot::new(self.zeros));
    }
}

/// Makes a buffer for each tap and input raster, in that order. Each has a pointer for each of a
/// grid's `pixels`.
pub(super) fn tap_buffers<'a>(
    job: &Job<'_>,
    grid: &Grid<'_>,
    pixels: &Range<usize>,
    slots: &'a mut [Slot],
) -> &'a [*const f32] {
    let raster_count = job.inputs.len();
    let buffer_len = pixels.len();
    let step = grid.columns.in_step as isize;
    let slots = &mut slots[..grid.tap_count() * raster_count * buffer_len];

    for run in row_runs(pixels, grid.columns.count) {
        for (tap_row, &top) in grid.rows.taps.iter().enumerate() {
            for (raster_index, raster) in job.inputs.iter().enumerate() {
                let row = PaddedRow::new(job, raster, grid.rows.input(run.row, top));
                for (tap_column, &left) in grid.columns.taps.iter().enumerate() {
                    let tap = tap_row * grid.columns.taps.len() + tap_column;
                    let buffer = tap * raster_count + raster_index;
                    let slots = &mut slots[buffer * buffer_len + run.offset..][..run.columns.len()];
                    let first = grid.columns.input(run.columns.start, left);
                    row.point_at(Columns { first, step }, slots);
                }
            }
        }
    }
    // SAFETY: the runs cover the pixels, and each was filled in every buffer.
    unsafe { assume_filled(slots) }
}

/// Fills `slots` with pointers to pixels of the input, in rows of `width` from `[top, left]` on.
/// The pixels lie a dilation apart.
pub(super) fn patch_buffer<'a>(
    job: &Job<'_>,
    raster: &Raster,
    [top, left]: [isize; 2],
    width: usize,
    slots: &'a mut [Slot],
) -> &'a [*const f32] {
    let [row_dilation, column_dilation] = job.layer.layout().geometry.dilation;
    let columns = Columns { first: left, step: column_dilation as isize };
    for (row, slots) in (top..).step_by(row_dilation).zip(slots.chunks_mut(width)) {
        PaddedRow::new(job, raster, row).point_at(columns, slots);
    }
    // SAFETY: the rows cover the slots.
    unsafe { assume_filled(slots) }
}

/// Makes a buffer for each kernel row. For each of a grid's `pixels`, it points at that row of the
/// pixel's window, which is contiguous. A row that overhangs the side of the image is assembled in
/// `scratch`, which must be long enough for all.
///
/// # Safety
/// The job is valid, and the grid is one of its own. The input is one raster with no gaps between
/// pixels, and the grid's taps are adjacent columns.
pub(super) unsafe fn kernel_row_buffers<'a>(
    job: &Job<'_>,
    grid: &Grid<'_>,
    pixels: &Range<usize>,
    slots: &'a mut [Slot],
    scratch: &'a mut [f32],
) -> &'a [*const f32] {
    let [height, width] = job.layer.input;
    let raster = &job.inputs[0];
    let kernel_width = grid.columns.taps.len();
    let buffer_len = pixels.len();
    let step = grid.columns.in_step as isize;
    // A window that starts at this column or later overhangs the right side.
    let first_overhanging = width as isize - (kernel_width as isize - 1);
    let slots = &mut slots[..grid.rows.taps.len() * buffer_len];
    let mut spare_rows = scratch.chunks_exact_mut(kernel_width * raster.channels);

    for run in row_runs(pixels, grid.columns.count) {
        for (buffer, &top) in grid.rows.taps.iter().enumerate() {
            let slots = &mut slots[buffer * buffer_len + run.offset..][..run.columns.len()];
            // A row before the image wraps round, to far beyond its end.
            let row = grid.rows.input(run.row, top).cast_unsigned();
            if row >= height {
                fill(slots, job.layer.filter.zeros.as_ptr(), 0);
                continue;
            }

            let first = grid.columns.input(run.columns.start, grid.columns.taps[0]);
            fill(slots, raster.pixel(row, first), step * raster.pixel_stride);
            Columns { first, step }.for_each_outside(first_overhanging, slots, |slot, left| {
                let assembled = spare_rows.next().expect("the scratch holds every window");
                let columns = left..left + kernel_width as isize;
                // SAFETY: this is a row of a window of the region, in a raster with no gaps.
                unsafe { copy_padded(raster, row, columns, width, assembled) };
                slot.write(assembled.as_ptr());
            });
        }
    }
    // SAFETY: the runs cover the pixels, and each was filled in every buffer.
    unsafe { assume_filled(slots) }
}

/// Copies some columns of a row, with zeros for those outside an image that is `width` wide.
///
/// # Safety
/// The raster has no gaps between pixels, and is readable in those columns that are in the image.
#[inline(always)]
unsafe fn copy_padded(
    raster: &Raster,
    row: usize,
    columns: Range<isize>,
    width: usize,
    destination: &mut [f32],
) {
    destination.fill(0.0);
    let inside = columns.start.max(0)..columns.end.min(width as isize);
    if inside.is_empty() {
        return;
    }
    let len = inside.len() * raster.channels;
    // SAFETY: the caller vouches for these pixels.
    let source = unsafe { slice::from_raw_parts(raster.pixel(row, inside.start), len) };
    let padding = (inside.start - columns.start) as usize * raster.channels;
    destination[padding..][..len].copy_from_slice(source);
}

/// Where some pixels are written, and what follows their sums.
pub(super) struct OutputBuffers<'a> {
    /// A pointer for each pixel of the output.
    pub(super) out: &'a [*mut f32],
    pub(super) epilogue: Epilogue<'a, f32>,
}

/// Makes the buffers of the output and of the residuals, for some of the job's `channels` in a
/// grid's `pixels`.
pub(super) fn output_buffers<'a>(
    job: &Job<'a>,
    grid: &Grid<'_>,
    pixels: &Range<usize>,
    channels: Range<usize>,
    mut slots: &'a mut [Slot],
) -> OutputBuffers<'a> {
    let skipped_channels = channels.start - job.channels.start;
    let mut next_buffer = |raster: &Raster| -> &'a [Slot] {
        let buffer = slots.split_off_mut(..pixels.len()).expect("each buffer has its slots");
        point_at_outputs(raster, grid, pixels, skipped_channels, buffer);
        buffer
    };
    let out = next_buffer(&job.out);
    let residual = job.residual.as_ref().map(&mut next_buffer);
    let residual_after = job.residual_after.as_ref().map(&mut next_buffer);

    // SAFETY: each buffer was filled whole.
    unsafe {
        OutputBuffers {
            out: assume_filled(out),
            epilogue: Epilogue {
                bias: job.layer.bias.map(|bias| &bias[channels]),
                residual: residual.map(|buffer| assume_filled(buffer)),
                activation: job.layer.activation,
                residual_after: residual_after.map(|buffer| assume_filled(buffer)),
            },
        }
    }
}

/// Points a slot at one channel of each of a grid's `pixels`, in a raster over the output.
#[inline(always)]
fn point_at_outputs(
    raster: &Raster,
    grid: &Grid<'_>,
    pixels: &Range<usize>,
    channel: usize,
    slots: &mut [Slot],
) {
    let step = (grid.columns.out_step as isize).wrapping_mul(raster.pixel_stride);
    for run in row_runs(pixels, grid.columns.count) {
        let row = grid.rows.output(run.row);
        let column = grid.columns.output(run.columns.start);
        let first = raster.pixel(row, column as isize).wrapping_add(channel);
        fill(&mut slots[run.offset..][..run.columns.len()], first, step);
    }
}

/// Applies the residuals, and an activation between them, to the job's whole region.
///
/// # Safety
/// The job is valid.
pub(super) unsafe fn finish_region(job: &Job<'_>, activation: Option<Activation>) {
    const PIXELS_AT_ONCE: usize = 256;

    if activation.is_none() && job.residual.is_none() && job.residual_after.is_none() {
        return;
    }
    for_each_grid(job, |grid| {
        let input_pointers = 0;
        with_slots(input_pointers, PIXELS_AT_ONCE, |_, slots| {
            for pixels in chunks(&(0..grid.pixel_count()), PIXELS_AT_ONCE) {
                let buffers = output_buffers(job, grid, &pixels, job.channels.clone(), slots);
                let epilogue = Epilogue { activation, ..buffers.epilogue };
                // SAFETY: the buffers point at the job's pixels.
                unsafe { epilogue.finish(job.isa, buffers.out, job.channels.len()) };
            }
        });
    });
}
