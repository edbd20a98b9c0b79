//! Convolution of operands that are not channels-last.
//!
//! The region is computed a block at a time. Each such operand's part of the block is *staged*:
//! copied to or from channels-last scratch.

use std::ops::Range;
use std::slice;

use bandwise_simd::{Isa, LANES};
use bandwise_view::ViewMut;

use crate::dispatch;
use crate::error::{Error, require};
use crate::geometry::{HORIZONTAL, MAX_BUFFER_LEN, VERTICAL};
use crate::job::check_request;
use crate::layer::Layer;
use crate::patch::{Patch, Target, is_channels_last};
use crate::ranges::{Rectangle, group_range, groups_touching, intersection, relative_to};
use crate::scheme::TILE;

/// The elements that one staged operand aims for. A layer with very many channels takes more.
const BLOCK_ELEMENTS: usize = 128 << 10;
const BLOCK_ROWS: usize = 16;
const MIN_BLOCK_COLUMNS: usize = 16;
/// A larger stride than this changes a block's size no further.
const MAX_COUNTED_STRIDE: usize = 4;

/// The `[rows, columns]` of a block of the output.
fn block_size(layer: &Layer<'_>) -> [usize; 2] {
    let layout = layer.layout();
    let transposed = layout.geometry.transposed;
    let [row_stride, column_stride] = layout.geometry.stride;

    let inputs_per_pixel = if transposed {
        layout.inputs / row_stride / column_stride
    } else {
        layout.inputs * row_stride.min(MAX_COUNTED_STRIDE) * column_stride.min(MAX_COUNTED_STRIDE)
    };
    let pixels = BLOCK_ELEMENTS / layout.outputs.max(inputs_per_pixel);

    let height =
        if transposed { BLOCK_ROWS * row_stride.min(MAX_COUNTED_STRIDE) } else { BLOCK_ROWS };
    let rows_in_use = height.min(layer.output[VERTICAL].max(1));
    let width = (pixels / rows_in_use).max(MIN_BLOCK_COLUMNS);
    [height, width.next_multiple_of(layer.descriptor().tile().max(TILE))]
}

/// The elements that the staged operands of a block take.
struct BufferLens {
    input: usize,
    /// The output and each of the two residuals take this many.
    output: usize,
}

impl BufferLens {
    fn new(layer: &Layer<'_>, [channels, rows, columns]: [usize; 3]) -> Self {
        let [block_rows, block_columns] = block_size(layer);
        let rows = rows.min(block_rows);
        let columns = columns.min(block_columns);
        let input_pixels = layer.max_inputs(VERTICAL, rows) * layer.max_inputs(HORIZONTAL, columns);
        Self {
            input: buffer_len(layer.layout().inputs, input_pixels),
            output: buffer_len(channels, rows * columns),
        }
    }

    fn total(&self) -> usize {
        let residuals = 2 * self.output;
        self.input + self.output + residuals
    }
}

/// The elements of an image, in whole vectors.
fn buffer_len(channels: usize, pixels: usize) -> usize {
    channels.saturating_mul(pixels).min(MAX_BUFFER_LEN).next_multiple_of(LANES)
}

/// The elements of scratch for a region of up to `[channels, rows, columns]`, including the
/// scratch of the kernel.
pub(crate) fn scratch_len(layer: &Layer<'_>, region: [usize; 3]) -> usize {
    BufferLens::new(layer, region).total() + dispatch::scratch_len(layer, region, 1)
}

/// Checks a request and computes its region. The views may have any strides.
pub(crate) fn compute(
    layer: &Layer<'_>,
    isa: Isa,
    input: &[Patch<'_>],
    mut target: Target<'_>,
    scratch: &mut [f32],
) -> Result<(), Error> {
    check_request(layer, input, &target)?;
    let channels = target.range(0);
    let region = target.rectangle();
    let size = [channels.len(), region.rows.len(), region.columns.len()];
    let len = scratch.len();
    let needed = scratch_len(layer, size);
    require!(len >= needed, "the scratch has {len} elements, but {needed} are needed");

    let lens = BufferLens::new(layer, size);
    let (input_buffer, scratch) = scratch.split_at_mut(lens.input);
    let (output_buffer, scratch) = scratch.split_at_mut(lens.output);
    let (residual_buffer, scratch) = scratch.split_at_mut(lens.output);
    let (residual_after_buffer, scratch) = scratch.split_at_mut(lens.output);

    let descriptor = layer.descriptor();
    let [height, width] = block_size(layer);
    for rows in aligned_chunks(&region.rows, height) {
        for columns in aligned_chunks(&region.columns, width) {
            let block = Rectangle { rows: rows.clone(), columns };
            let input = stage(isa, input, &descriptor.input_rectangle(&block), input_buffer)?;
            let residual = stage_residual(isa, target.residual.as_ref(), &block, residual_buffer)?;
            let residual_after =
                stage_residual(isa, target.residual_after.as_ref(), &block, residual_after_buffer)?;

            let origin = [channels.start, block.rows.start, block.columns.start];
            let out = target
                .view
                .reborrow()
                .narrow(1, relative_to(&block.rows, region.rows.start))?
                .narrow(2, relative_to(&block.columns, region.columns.start))?;
            if is_channels_last(&out.view()) {
                let target = Target { view: out, origin, residual, residual_after };
                dispatch::compute(layer, isa, &[input], target, scratch)?;
            } else {
                let mut staged = channels_last_view(output_buffer, channels.len(), &block)?;
                let target = Target { view: staged.reborrow(), origin, residual, residual_after };
                dispatch::compute(layer, isa, &[input], target, scratch)?;
                bandwise_ops::copy(isa, staged.view(), out)?;
            }
        }
    }
    Ok(())
}

/// Cuts `range` at multiples of `step`, which keeps Winograd's tiles whole.
fn aligned_chunks(range: &Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    groups_touching(range, step)
        .map(move |index| intersection(range, &group_range(index, step)))
        .filter(|chunk| !chunk.is_empty())
}

/// A `[channels, rows, columns]` view of the start of `buffer`, with the channels last in memory.
fn channels_last_view<'a>(
    buffer: &'a mut [f32],
    channels: usize,
    rectangle: &Rectangle,
) -> Result<ViewMut<'a, f32>, Error> {
    let shape = [rectangle.rows.len(), rectangle.columns.len(), channels];
    let elements = &mut buffer[..rectangle.pixel_count() * channels];
    Ok(ViewMut::from_slice(elements, &shape)?.permute(&[2, 0, 1])?)
}

/// A channels-last patch with a rectangle of the residual, if there is a residual.
fn stage_residual<'a>(
    isa: Isa,
    residual: Option<&Patch<'a>>,
    rectangle: &Rectangle,
    buffer: &'a mut [f32],
) -> Result<Option<Patch<'a>>, Error> {
    match residual {
        Some(patch) => Ok(Some(stage(isa, slice::from_ref(patch), rectangle, buffer)?)),
        None => Ok(None),
    }
}

/// One channels-last patch with a rectangle of all `patches`. A lone patch that is channels-last
/// already is not copied.
fn stage<'a>(
    isa: Isa,
    patches: &[Patch<'a>],
    rectangle: &Rectangle,
    buffer: &'a mut [f32],
) -> Result<Patch<'a>, Error> {
    if let [patch] = patches
        && is_channels_last(&patch.view)
    {
        return Ok(patch.clone());
    }

    let channels = patches.iter().map(Patch::channels).sum();
    let mut staged = channels_last_view(buffer, channels, rectangle)?;
    if !rectangle.is_empty() {
        let mut first_channel = 0;
        for patch in patches {
            let end_channel = first_channel + patch.channels();
            let destination = staged.reborrow().narrow(0, first_channel..end_channel)?;
            patch.copy_rectangle(isa, rectangle, 1, destination)?;
            first_channel = end_channel;
        }
    }
    Ok(Patch::new(staged.into_view()).at([rectangle.rows.start, rectangle.columns.start]))
}
