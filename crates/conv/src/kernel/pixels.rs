//! A depthwise convolution of a few channels, such as a blur. Each vector holds several pixels.
//!
//! The input of each rectangle of outputs is first copied to scratch with its padding, so that a
//! tap is the same offset for every pixel.

use bandwise_simd::{Kernel, LANES, Simd, Vector};

use super::indirection::finish_region;
use crate::geometry::{HORIZONTAL, VERTICAL};
use crate::job::Job;
use crate::layer::Layer;
use crate::ranges::Rectangle;

/// The most rows of outputs whose input is staged together.
const MAX_ROWS: usize = 16;
/// The most columns of outputs whose input is staged together.
const MAX_COLUMNS: usize = 480;
/// The vectors of sums in a tile.
const VECTORS: usize = 6;
/// How many elements a tile may read and write past the end of a row.
const SLACK: usize = VECTORS * LANES;

/// The input rows (`axis` 0) or columns under this many outputs, with the padding.
fn padded_len(layer: &Layer<'_>, axis: usize, outputs: usize) -> usize {
    let window = layer.window(axis);
    (outputs.max(1) - 1) * window.stride + window.extent()
}

/// The elements of scratch for a region. They hold the staged input, and one row of sums.
pub(crate) fn scratch_len(layer: &Layer<'_>, [_, rows, columns]: [usize; 3]) -> usize {
    let height = padded_len(layer, VERTICAL, rows.min(MAX_ROWS));
    let width = padded_len(layer, HORIZONTAL, columns.min(MAX_COLUMNS));
    let row_len = width * layer.layout().inputs;
    let staged_len = height * row_len + SLACK;
    let sums_len = row_len + SLACK;
    staged_len + sums_len
}

/// Computes the job's region.
///
/// # Safety
/// The job is valid, and its filter's vectors run across pixels.
pub(crate) unsafe fn run(job: &Job<'_>, scratch: &mut [f32]) {
    let layer = job.layer;
    let channels = layer.layout().inputs;
    let row_stride = layer.layout().geometry.stride[VERTICAL];

    for outputs in job.rectangle().parts([MAX_ROWS, MAX_COLUMNS]) {
        let width = outputs.columns.len();
        let row_len = padded_len(layer, HORIZONTAL, width) * channels;
        let staged_len = padded_len(layer, VERTICAL, outputs.rows.len()) * row_len;
        let (staged, sums) = scratch.split_at_mut(staged_len + SLACK);
        // SAFETY: the job is valid, and the outputs are a part of its region.
        unsafe { stage_input(job, &outputs, row_len, &mut staged[..staged_len]) };

        for (index, row) in outputs.rows.clone().enumerate() {
            let input = &staged[index * row_stride * row_len..];
            job.isa.run(RowSums { layer, input, row_len, len: width * channels, sums });
            let copy = PixelCopy {
                source: sums.as_ptr(),
                source_stride: channels as isize,
                destination: job.out.pixel(row, outputs.columns.start as isize).cast_mut(),
                destination_stride: job.out.pixel_stride,
            };
            // SAFETY: these are pixels and channels of the job's region, and `sums` has them all.
            unsafe { copy.run(width, job.channels.len()) };
        }
        // SAFETY: a part of a valid job is valid.
        unsafe { finish_region(&job.part(outputs), layer.activation) };
    }
}

/// Copies the input of some outputs, with its padding, into rows of `row_len` elements.
///
/// # Safety
/// The job is valid, and the outputs are a part of its region.
unsafe fn stage_input(job: &Job<'_>, outputs: &Rectangle, row_len: usize, staged: &mut [f32]) {
    let layer = job.layer;
    let channels = layer.layout().inputs;
    let vertical = layer.window(VERTICAL);
    let horizontal = layer.window(HORIZONTAL);
    let rows = vertical.input_range(outputs.rows.clone(), layer.input[VERTICAL]);
    let columns = horizontal.input_range(outputs.columns.clone(), layer.input[HORIZONTAL]);
    staged.fill(0.0);
    if columns.is_empty() {
        return;
    }

    let staged_column =
        columns.start + horizontal.pad_before - outputs.columns.start * horizontal.stride;
    for row in rows {
        let staged_row = row + vertical.pad_before - outputs.rows.start * vertical.stride;
        let first = staged_row * row_len + staged_column * channels;
        let mut destination = staged[first..][..columns.len() * channels].as_mut_ptr();
        for raster in job.inputs {
            let copy = PixelCopy {
                source: raster.pixel(row, columns.start as isize),
                source_stride: raster.pixel_stride,
                destination,
                destination_stride: channels as isize,
            };
            // SAFETY: the job's rasters have these pixels, and the destination was sliced to hold
            // all their channels.
            unsafe { copy.run(columns.len(), raster.channels) };
            destination = destination.wrapping_add(raster.channels);
        }
    }
}

/// The two sides of a copy of pixels, each with the elements from one pixel to the next.
struct PixelCopy {
    source: *const f32,
    source_stride: isize,
    destination: *mut f32,
    destination_stride: isize,
}

impl PixelCopy {
    /// # Safety
    /// Both sides have `pixels` pixels of `channels` channels, and they do not overlap.
    unsafe fn run(self, pixels: usize, channels: usize) {
        let Self { source, source_stride, destination, destination_stride } = self;
        if source_stride == channels as isize && destination_stride == channels as isize {
            // SAFETY: with no gaps, these are just the caller's elements.
            unsafe { destination.copy_from_nonoverlapping(source, pixels * channels) };
            return;
        }
        for channel in 0..channels {
            for pixel in 0..pixels as isize {
                // SAFETY: the caller vouches for every element.
                unsafe {
                    let value = *source.offset(pixel * source_stride).add(channel);
                    *destination.offset(pixel * destination_stride).add(channel) = value;
                }
            }
        }
    }
}

/// The sums of one row of outputs, with the bias, as a kernel.
struct RowSums<'a> {
    layer: &'a Layer<'a>,
    /// The staged input, from the first row that the outputs read.
    input: &'a [f32],
    /// The elements of each staged row.
    row_len: usize,
    /// How many of `sums` are wanted. Up to [`SLACK`] more are overwritten.
    len: usize,
    sums: &'a mut [f32],
}

impl Kernel for RowSums<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { layer, input, row_len, len, sums } = self;
        let layout = layer.layout();
        let channels = layout.inputs;
        let [kernel_rows, kernel_columns] = layout.kernel;
        let [row_dilation, column_dilation] = layout.geometry.dilation;
        // The lanes of a vector that hold whole pixels.
        let step = LANES / channels * channels;

        let mut bias = [0.0; LANES];
        if let Some(channel_bias) = layer.bias {
            for (lane, &value) in bias.iter_mut().zip(channel_bias.iter().cycle()) {
                *lane = value;
            }
        }

        for first in (0..len).step_by(VECTORS * step) {
            let mut tile = [simd.splat(0.0); VECTORS];
            let mut taps = layer.weights().chunks_exact(layout.depthwise_stride());
            for row in 0..kernel_rows {
                for (column, weights) in (0..kernel_columns).zip(&mut taps) {
                    let offset = row * row_dilation * row_len + column * column_dilation * channels;
                    let source = input[first + offset..][..SLACK].as_ptr();
                    let weights = simd.load(weights);
                    for vector in 0..VECTORS {
                        // SAFETY: the slice above holds these lanes, as a step is at most a vector.
                        let values = unsafe { S::F32::read(source.add(vector * step)) };
                        tile[vector] = values.mul_add(weights, tile[vector]);
                    }
                }
            }
            // Each vector's spare lanes are overwritten by the next.
            for vector in 0..VECTORS {
                (tile[vector] + simd.load(&bias)).store(&mut sums[first + vector * step..]);
            }
        }
    }
}
