//! Small groups, as a depthwise convolution with more taps.
//!
//! For each input of a group there is a plane in scratch, in which every output channel has its own
//! group's value of that input.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Job, Raster, depthwise, rectangles};
use crate::convolution::Convolution;

/// The outputs that go through the planes together.
const RECTANGLE: [usize; 2] = [8, 32];
const CHANNELS: usize = 48;

pub(super) fn scratch_len(layer: &Convolution<'_>, [channels, rows, columns]: [usize; 3]) -> usize {
    let inputs = layer.filter.input_channels() / layer.filter.geometry().groups;
    let [height, width] =
        [0, 1].map(|axis| layer.most_inputs(axis, [rows, columns][axis].min(RECTANGLE[axis])));
    height
        .saturating_mul(width)
        .saturating_mul(inputs * channels.min(CHANNELS))
        .min(usize::MAX / 32)
}

pub(super) fn run(job: &Job<'_>, scratch: &mut [f32]) {
    let (filter, outline) = (job.layer.filter, job.layer.outline());
    let group = [filter.input_channels(), filter.output_channels()]
        .map(|all| all / filter.geometry().groups);
    for [rows, columns] in rectangles([job.rows.clone(), job.columns.clone()], RECTANGLE) {
        let needed =
            [outline.input_range(0, rows.clone()), outline.input_range(1, columns.clone())];
        for first in job.channels.clone().step_by(CHANNELS) {
            let channels = first..job.channels.end.min(first + CHANNELS);
            let (len, mut rest) =
                (needed[0].len() * needed[1].len() * channels.len(), &mut *scratch);
            let planes = (0..group[0]).map(|input| {
                let plane = rest.split_off_mut(..len).expect("there is room for each plane");
                repeat(job, (input, group), &channels, &needed, plane);
                Raster::dense(plane.as_ptr(), channels.len(), &needed)
            });
            let skip = |raster: Raster| Raster {
                start: raster.start.wrapping_add(first - job.channels.start),
                ..raster
            };
            depthwise::run_planes(&Job {
                inputs: &planes.collect::<SmallVec<[_; 8]>>(),
                out: skip(job.out),
                residual: job.residual.map(skip),
                residual_after: job.residual_after.map(skip),
                channels: channels.clone(),
                rows: rows.clone(),
                columns: columns.clone(),
                ..*job
            });
        }
    }
}

/// Fills the plane of one input, for some output channels that start with a group.
fn repeat(
    job: &Job<'_>,
    (input, [inputs, outputs]): (usize, [usize; 2]),
    channels: &Range<usize>,
    [rows, columns]: &[Range<usize>; 2],
    plane: &mut [f32],
) {
    let (groups, mut first) = (channels.start / outputs..channels.end.div_ceil(outputs), 0);
    let rasters = if plane.is_empty() { &[] } else { job.inputs };
    for raster in rasters {
        let reaching = |channel: usize| {
            channel.saturating_sub(input).div_ceil(inputs).clamp(groups.start, groups.end)
        };
        let own = reaching(first)..reaching(first + raster.channels);
        let lanes = (own.start - groups.start) * outputs
            ..channels.len().min((own.end - groups.start) * outputs);
        let skip = (own.start * inputs + input).wrapping_sub(first);
        first += raster.channels;
        for (line, row) in plane
            .chunks_mut(columns.len() * channels.len())
            .zip(rows.clone())
            .filter(|_| !own.is_empty())
        {
            let mut from = raster.at(row, columns.start as isize).wrapping_add(skip);
            for pixel in line.chunks_exact_mut(channels.len()) {
                // SAFETY: the job's input has this pixel, and the raster this input of each own group.
                unsafe {
                    match (outputs, &mut pixel[lanes.clone()]) {
                        (1, to) => fill::<1>(from, inputs, to),
                        (2, to) => fill::<2>(from, inputs, to),
                        (3, to) => fill::<3>(from, inputs, to),
                        (_, to) => fill::<4>(from, inputs, to),
                    }
                }
                from = from.wrapping_offset(raster.pixel_stride);
            }
        }
    }
}

/// # Safety
/// `from` has an element every `step` for each `COPIES` of `to`, and for any rest.
#[inline(always)]
unsafe fn fill<const COPIES: usize>(from: *const f32, step: usize, to: &mut [f32]) {
    let (groups, rest) = to.as_chunks_mut::<COPIES>();
    // SAFETY: the caller vouches for these elements.
    unsafe {
        groups
            .iter_mut()
            .enumerate()
            .for_each(|(at, group)| *group = [*from.add(at * step); COPIES]);
        rest.iter_mut().for_each(|lane| *lane = *from.add(groups.len() * step));
    }
}
