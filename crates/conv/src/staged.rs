//! Operands that are not channels-last pass through scratch, a block at a time.

use std::ops::Range;

use bandwise_simd::{Isa, LANES};
use bandwise_view::{View, ViewMut};

use crate::convolution::Convolution;
use crate::error::{Error, require};
use crate::kernel::{self, TILE};
use crate::patch::{Patch, Target, is_channels_last};

/// The elements of one staged block, where the channels allow.
const BLOCK: usize = 128 << 10;
const BLOCK_ROWS: usize = 16;

/// The output `[rows, columns]` of a block.
fn block_size(layer: &Convolution<'_>) -> [usize; 2] {
    let (filter, stride) = (layer.filter, layer.filter.geometry().stride);
    let (inputs, transposed) = (filter.input_channels(), filter.geometry().transposed);
    let inputs = if transposed {
        inputs / stride[0] / stride[1]
    } else {
        inputs * stride[0].min(4) * stride[1].min(4)
    };
    let height = BLOCK_ROWS * if transposed { stride[0].min(4) } else { 1 };
    let pixels = BLOCK / filter.output_channels().max(inputs);
    [height, (pixels / height.min(layer.output[0].max(1))).max(16).next_multiple_of(TILE)]
}

/// The elements for a block's input, and for its output or one of its residuals.
fn rooms(layer: &Convolution<'_>, [channels, rows, columns]: [usize; 3]) -> [usize; 2] {
    let block = block_size(layer);
    let outputs = [rows.min(block[0]), columns.min(block[1])];
    let inputs = [0, 1].map(|axis| layer.most_inputs(axis, outputs[axis]));
    let room = |channels: usize, [rows, columns]: [usize; 2]| {
        channels.saturating_mul(rows * columns).min(usize::MAX / 32).next_multiple_of(LANES)
    };
    [room(layer.filter.input_channels(), inputs), room(channels, outputs)]
}

pub(crate) fn scratch_len(layer: &Convolution<'_>, region: [usize; 3]) -> usize {
    let [input, output] = rooms(layer, region);
    input + 3 * output
}

pub(crate) fn compute(
    layer: &Convolution<'_>,
    isa: Isa,
    input: &[Patch<'_>],
    mut target: Target<'_>,
    scratch: &mut [f32],
) -> Result<(), Error> {
    layer.check(input, &target)?;
    let [channels, rows, columns] = [0, 1, 2].map(|axis| target.range(axis));
    let region = [channels.len(), rows.len(), columns.len()];
    let (len, needed) = (scratch.len(), layer.scratch_len(region));
    require!(len >= needed, "the scratch has {len} elements, but {needed} are needed");
    let [input_len, output_len] = rooms(layer, region);
    let (input_room, scratch) = scratch.split_at_mut(input_len);
    let (output_room, scratch) = scratch.split_at_mut(output_len);
    let (residual_room, scratch) = scratch.split_at_mut(output_len);
    let (after_room, scratch) = scratch.split_at_mut(output_len);
    let [height, width] = block_size(layer);
    for block_rows in blocks(&rows, height) {
        for block_columns in blocks(&columns, width) {
            let block = [block_rows.clone(), block_columns.clone()];
            let needed = [0, 1].map(|axis| layer.input_range(axis, block[axis].clone()));
            let input = stage(isa, input, &needed, input_room)?;
            let residual = target.residual.as_ref().map(std::slice::from_ref);
            let residual =
                residual.map(|patch| stage(isa, patch, &block, residual_room)).transpose()?;
            let after = target.residual_after.as_ref().map(std::slice::from_ref);
            let residual_after =
                after.map(|patch| stage(isa, patch, &block, after_room)).transpose()?;
            let origin = [channels.start, block[0].start, block[1].start];
            let out = target.view.reborrow().narrow(1, shifted(&block[0], rows.start))?;
            let out = out.narrow(2, shifted(&block[1], columns.start))?;
            if is_channels_last(&out.view()) {
                let target = Target { view: out, origin, residual, residual_after };
                kernel::compute(layer, isa, &[input], target, scratch)?;
            } else {
                let mut staged = channels_last(output_room, channels.len(), &block)?;
                let target = Target { view: staged.reborrow(), origin, residual, residual_after };
                kernel::compute(layer, isa, &[input], target, scratch)?;
                bandwise_ops::copy(isa, staged.view(), out)?;
            }
        }
    }
    Ok(())
}

/// Cuts `range` at multiples of `step`, which keeps Winograd's tiles whole.
fn blocks(range: &Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    let Range { start, end } = *range;
    let cuts = (start / step * step..end).step_by(step);
    cuts.map(move |cut| cut.max(start)..end.min(cut + step)).filter(|block| !block.is_empty())
}

fn shifted(range: &Range<usize>, origin: usize) -> Range<usize> {
    range.start - origin..range.end - origin
}

fn channels_last<'a>(
    room: &'a mut [f32],
    channels: usize,
    [rows, columns]: &[Range<usize>; 2],
) -> Result<ViewMut<'a, f32>, Error> {
    let shape = [rows.len(), columns.len(), channels];
    Ok(ViewMut::from_slice(&mut room[..shape.iter().product()], &shape)?.permute(&[2, 0, 1])?)
}

/// One channels-last patch with this region of all of `patches`.
fn stage<'a>(
    isa: Isa,
    patches: &[Patch<'a>],
    region: &[Range<usize>; 2],
    room: &'a mut [f32],
) -> Result<Patch<'a>, Error> {
    if let [patch] = patches
        && is_channels_last(&patch.view)
    {
        return Ok(patch.clone());
    }
    let [rows, columns] = region;
    let mut staged = channels_last(room, patches.iter().map(Patch::channels).sum(), region)?;
    let mut channel = 0;
    for patch in patches.iter().filter(|_| !rows.is_empty() && !columns.is_empty()) {
        let from: View<'_, f32> =
            patch.view.clone().narrow(2, shifted(columns, patch.origin[1]))?;
        let (height, mut done) = (from.shape()[1], 0);
        while done < rows.len() {
            let first = (rows.start + done - patch.origin[0]) % height;
            let count = (rows.len() - done).min(height - first);
            let to = staged.reborrow().narrow(0, channel..channel + patch.channels())?;
            let part = from.clone().narrow(1, first..first + count)?;
            bandwise_ops::copy(isa, part, to.narrow(1, done..done + count)?)?;
            done += count;
        }
        channel += patch.channels();
    }
    Ok(Patch::new(staged.into_view()).at([rows.start, columns.start]))
}
