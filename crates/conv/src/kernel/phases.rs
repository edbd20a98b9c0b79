//! A transposed convolution to few channels, with the phases of its stride as more channels.
//!
//! The direct kernel applies the filter's *coarse* form, which has stride 1. Each coarse pixel
//! holds a block of the output, a stride high and a stride wide, and is moved there from scratch.

use std::ops::Range;

use super::direct;
use super::indirection::finish_region;
use crate::geometry::{HORIZONTAL, VERTICAL};
use crate::job::{Job, Raster};
use crate::layer::Layer;
use crate::ranges::{Rectangle, groups_touching};

/// The most coarse pixels that are computed together.
const MAX_PIXELS: usize = 192;

/// The elements of scratch for a region. They hold the bias of a coarse pixel, and then the sums.
pub(crate) fn scratch_len(layer: &Layer<'_>, [_, rows, columns]: [usize; 3]) -> usize {
    let pixels = max_coarse_pixels(layer, [rows, columns]).min(MAX_PIXELS);
    let channels = layer.filter.applied().output_channels();
    channels + pixels * channels
}

/// The most coarse pixels that a region of `[rows, columns]` touches.
pub(super) fn max_coarse_pixels(layer: &Layer<'_>, [rows, columns]: [usize; 2]) -> usize {
    let [row_stride, column_stride] = layer.layout().geometry.stride;
    // Both ends of the region may cut through a coarse pixel.
    let coarse_rows = rows / row_stride + 2;
    let coarse_columns = columns / column_stride + 2;
    coarse_rows.saturating_mul(coarse_columns)
}

/// The coarse pixels that hold a region of the output.
pub(super) fn coarse_region(layer: &Layer<'_>, region: &Rectangle) -> Rectangle {
    Rectangle {
        rows: coarse_range(layer, VERTICAL, &region.rows),
        columns: coarse_range(layer, HORIZONTAL, &region.columns),
    }
}

/// The layer of the coarse filter, whose output ends with `coarse_region`. Its bias is put in
/// `bias_buffer`, which has an element for each of its outputs.
pub(super) fn coarse_layer<'a>(
    layer: &Layer<'a>,
    coarse_region: &Rectangle,
    bias_buffer: &'a mut [f32],
) -> Layer<'a> {
    if let Some(bias) = layer.bias {
        for (copy, &value) in bias_buffer.iter_mut().zip(bias.iter().cycle()) {
            *copy = value;
        }
    }
    Layer {
        filter: layer.filter.applied(),
        output: [coarse_region.rows.end, coarse_region.columns.end],
        pad_before: [0; 2],
        bias: if layer.bias.is_some() { Some(bias_buffer) } else { None },
        ..*layer
    }
}

/// Computes the job's region.
///
/// # Safety
/// The job is valid, and its filter's vectors run across phases.
pub(crate) unsafe fn run(job: &Job<'_>, scratch: &mut [f32]) {
    let layer = job.layer;
    let coarse_channels = layer.filter.applied().output_channels();
    let (bias_buffer, scratch) = scratch.split_at_mut(coarse_channels);
    let coarse_region = coarse_region(layer, &job.rectangle());
    let mut coarse_layer = coarse_layer(layer, &coarse_region, bias_buffer);
    // The activation must follow the residual, which is added only once the sums are in place.
    let deferred_activation = coarse_layer.activation.take_if(|_| job.residual.is_some());

    let width = coarse_region.columns.len().min(MAX_PIXELS);
    for block in coarse_region.parts([MAX_PIXELS / width, width]) {
        let sums = &mut scratch[..block.pixel_count() * coarse_channels];
        let coarse_job = Job {
            layer: &coarse_layer,
            isa: job.isa,
            inputs: job.inputs,
            out: Raster::dense(sums.as_mut_ptr(), coarse_channels, &block),
            residual: None,
            residual_after: None,
            channels: 0..coarse_channels,
            rows: block.rows.clone(),
            columns: block.columns.clone(),
        };
        // SAFETY: these coarse pixels read just the inputs that the region's own outputs do, and
        // `sums` holds them all. The caller vouches for the job.
        unsafe {
            direct::run(&coarse_job, &mut []);
            move_to_output(job, sums, &block);
        }
    }

    // SAFETY: the caller vouches for the job.
    unsafe { finish_region(job, deferred_activation) };
}

/// The coarse rows (`axis` 0) or columns that hold some rows or columns of the output.
fn coarse_range(layer: &Layer<'_>, axis: usize, outputs: &Range<usize>) -> Range<usize> {
    let padding = layer.pad_before[axis];
    let padded = outputs.start + padding..outputs.end + padding;
    groups_touching(&padded, layer.layout().geometry.stride[axis])
}

/// The output rows (`axis` 0) or columns that lie both in `region` and in the `coarse` range.
fn output_range(
    layer: &Layer<'_>,
    axis: usize,
    coarse: &Range<usize>,
    region: &Range<usize>,
) -> Range<usize> {
    let first_output = |coarse: usize| {
        let padded = coarse * layer.layout().geometry.stride[axis];
        padded.saturating_sub(layer.pad_before[axis]).clamp(region.start, region.end)
    };
    first_output(coarse.start)..first_output(coarse.end)
}

/// Moves the sums of a block of coarse pixels to the outputs of the region that they hold. The sums
/// are `[coarse row][coarse column][row phase][column phase][channel]`.
///
/// # Safety
/// The job is valid.
unsafe fn move_to_output(job: &Job<'_>, sums: &[f32], block: &Rectangle) {
    let layer = job.layer;
    let [row_phases, column_phases] = layer.layout().geometry.stride;
    let column_phase_len = layer.layout().outputs;
    let row_phase_len = column_phases * column_phase_len;
    let coarse_pixel_len = row_phases * row_phase_len;

    let rows = output_range(layer, VERTICAL, &block.rows, &job.rows);
    let columns = output_range(layer, HORIZONTAL, &block.columns, &job.columns);
    let padded_column = columns.start + layer.pad_before[HORIZONTAL];
    for row in rows {
        let padded_row = row + layer.pad_before[VERTICAL];
        let coarse_row = padded_row / row_phases - block.rows.start;
        let coarse_column = padded_column / column_phases - block.columns.start;
        let coarse_pixel = coarse_row * block.columns.len() + coarse_column;

        let mut row_phase_start =
            coarse_pixel * coarse_pixel_len + padded_row % row_phases * row_phase_len;
        let mut column_offset = padded_column % column_phases * column_phase_len;
        let mut out = job.out.pixel(row, columns.start as isize).cast_mut();
        for _ in columns.clone() {
            for channel in 0..job.channels.len() {
                // SAFETY: this is a pixel and a channel of the job's region.
                unsafe { *out.add(channel) = sums[row_phase_start + column_offset + channel] };
            }
            out = out.wrapping_offset(job.out.pixel_stride);
            column_offset += column_phase_len;
            if column_offset == row_phase_len {
                row_phase_start += coarse_pixel_len;
                column_offset = 0;
            }
        }
    }
}
