//! A transposed convolution to few channels, with the phases of its stride as more of them.
//!
//! Each coarse pixel of that layer is a block of the output, and is moved there from scratch.

use std::ops::Range;

use super::indirection::finish;
use super::{Job, Raster, direct, rectangles};
use crate::convolution::{Choice, Convolution};
use crate::filter::Filter;

/// The coarse pixels that are computed together.
const PIXELS: usize = 192;

fn coarse_filter<'a>(layer: &Convolution<'a>) -> &'a Filter {
    layer.filter.phases.as_deref().expect("the filter was packed by phases")
}

pub(super) fn scratch_len(layer: &Convolution<'_>, [_, rows, columns]: [usize; 3]) -> usize {
    let stride = layer.filter.geometry().stride;
    let pixels = (rows / stride[0] + 2).saturating_mul(columns / stride[1] + 2).min(PIXELS);
    // The bias comes first.
    (1 + pixels) * coarse_filter(layer).output_channels()
}

pub(super) fn run(job: &Job<'_>, scratch: &mut [f32]) {
    let (layer, filter, stride) =
        (job.layer, coarse_filter(job.layer), job.layer.filter.geometry().stride);
    let (lanes, region) = (filter.output_channels(), [job.rows.clone(), job.columns.clone()]);
    let (tiled, scratch) = scratch.split_at_mut(lanes);
    tiled
        .iter_mut()
        .zip(layer.bias.unwrap_or_default().iter().cycle())
        .for_each(|(to, &from)| *to = from);
    let coarse = [0, 1].map(|axis| {
        let [start, end] =
            [region[axis].start, region[axis].end].map(|at| at + layer.pad_before[axis]);
        start / stride[axis]..end.div_ceil(stride[axis])
    });
    let inner = &Convolution {
        filter,
        lent: layer.lent,
        input: layer.input,
        output: [coarse[0].end, coarse[1].end],
        pad_before: [0; 2],
        bias: layer.bias.map(|_| &*tiled),
        activation: layer.activation.filter(|_| job.residual.is_none()),
        choice: Choice::Made(None),
    };
    let width = coarse[1].len().min(PIXELS);
    for block in rectangles(coarse, [PIXELS / width, width]) {
        let sums = &mut scratch[..block[0].len() * block[1].len() * lanes];
        let (out, [rows, columns]) =
            (Raster::dense(sums.as_mut_ptr(), lanes, &block), block.clone());
        let (residual, residual_after) = (None, None);
        // These coarse pixels read just the inputs that the region's own outputs do.
        direct::run(
            &Job {
                layer: inner,
                out,
                residual,
                residual_after,
                channels: 0..lanes,
                rows,
                columns,
                ..*job
            },
            &mut [],
        );
        spread(job, sums, &block);
    }
    finish(job, layer.activation.filter(|_| job.residual.is_some()));
}

/// Moves the sums of some coarse pixels to the outputs of the region that they hold.
fn spread(job: &Job<'_>, sums: &[f32], block: &[Range<usize>; 2]) {
    let (stride, before, all) = (
        job.layer.filter.geometry().stride,
        job.layer.pad_before,
        job.layer.filter.output_channels(),
    );
    let [rows, columns] = [(0, &job.rows), (1, &job.columns)].map(|(axis, region)| {
        let fine = |at: usize| {
            (at * stride[axis]).saturating_sub(before[axis]).clamp(region.start, region.end)
        };
        fine(block[axis].start)..fine(block[axis].end)
    });
    let (run, lanes) = (stride[1] * all, stride[0] * stride[1] * all);
    for row in rows {
        let (down, across) = (row + before[0], columns.start + before[1]);
        let pixel = (down / stride[0] - block[0].start) * block[1].len()
            + (across / stride[1] - block[1].start);
        let (mut from, mut phase) =
            (pixel * lanes + down % stride[0] * run, across % stride[1] * all);
        let mut to = job.out.at(row, columns.start as isize).cast_mut();
        for _ in columns.clone() {
            for channel in 0..job.channels.len() {
                // SAFETY: this is a pixel and a channel of the job's region.
                unsafe { *to.add(channel) = sums[from + phase + channel] };
            }
            (to, phase) = (to.wrapping_offset(job.out.pixel_stride), phase + all);
            if phase == run {
                (from, phase) = (from + lanes, 0);
            }
        }
    }
}
