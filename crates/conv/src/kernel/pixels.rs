//! A few channels that each keep to themselves, as in a blur. A vector holds several pixels of a row.
//!
//! A rectangle's input is staged with its padding, so that a tap is the same offset for every pixel.

use std::ops::Range;

use bandwise_simd::{Kernel, LANES, Simd, Vector};

use super::indirection::finish;
use super::{Job, rectangles};
use crate::convolution::Convolution;

const RECTANGLE: [usize; 2] = [16, 480];
/// The vectors of a tile, which may read and write that far past the end of a row.
const VECTORS: usize = 6;
const SLACK: usize = VECTORS * LANES;

/// The rows and columns under so many outputs, with the padding.
fn span(layer: &Convolution<'_>, outputs: [usize; 2]) -> [usize; 2] {
    [0, 1].map(|axis| {
        (outputs[axis].max(1) - 1) * layer.window(axis).stride + layer.window(axis).extent()
    })
}

/// The staged input, and one row of sums.
pub(super) fn scratch_len(layer: &Convolution<'_>, [_, rows, columns]: [usize; 3]) -> usize {
    let [height, width] = span(layer, [rows.min(RECTANGLE[0]), columns.min(RECTANGLE[1])]);
    (height + 1) * width * layer.filter.input_channels() + 2 * SLACK
}

pub(super) fn run(job: &Job<'_>, scratch: &mut [f32]) {
    let (layer, channels) = (job.layer, job.layer.filter.input_channels());
    for [rows, columns] in rectangles([job.rows.clone(), job.columns.clone()], RECTANGLE) {
        let [height, width] = span(layer, [rows.len(), columns.len()]);
        let (line, (staged, sums)) =
            (width * channels, scratch.split_at_mut(height * width * channels + SLACK));
        stage(job, [&rows, &columns], line, &mut staged[..height * line]);
        for (at, row) in rows.clone().enumerate() {
            let (input, len) =
                (&staged[at * layer.window(0).stride * line..], columns.len() * channels);
            job.isa.run(Row { layer, input, line, len, sums });
            let out = job.out.at(row, columns.start as isize).cast_mut();
            // SAFETY: these are pixels and channels of the job's region.
            unsafe {
                copy_pixels(
                    (sums.as_ptr(), channels as isize),
                    (out, job.out.pixel_stride),
                    [columns.len(), job.channels.len()],
                )
            };
        }
        finish(&Job { rows, columns, ..job.clone() }, layer.activation);
    }
}

/// Each side has the step from pixel to pixel.
///
/// # Safety
/// Both have so many pixels of so many channels, and they lie apart.
unsafe fn copy_pixels(
    from: (*const f32, isize),
    to: (*mut f32, isize),
    [pixels, channels]: [usize; 2],
) {
    // SAFETY: the caller vouches for every element.
    unsafe {
        if [from.1, to.1] == [channels as isize; 2] {
            return to.0.copy_from_nonoverlapping(from.0, pixels * channels);
        }
        for channel in 0..channels {
            for pixel in 0..pixels as isize {
                *to.0.offset(pixel * to.1).add(channel) =
                    *from.0.offset(pixel * from.1).add(channel);
            }
        }
    }
}

fn stage(job: &Job<'_>, outputs: [&Range<usize>; 2], line: usize, staged: &mut [f32]) {
    let (layer, channels) = (job.layer, job.layer.filter.input_channels());
    let [rows, columns] =
        [0, 1].map(|axis| layer.window(axis).input_range(outputs[axis].clone(), layer.input[axis]));
    let place = |axis: usize, input: usize| {
        input + layer.pad_before[axis] - outputs[axis].start * layer.window(axis).stride
    };
    staged.fill(0.0);
    for row in rows.filter(|_| !columns.is_empty()) {
        let mut to = staged[place(0, row) * line + place(1, columns.start) * channels..]
            [..columns.len() * channels]
            .as_mut_ptr();
        for raster in job.inputs {
            let from = (raster.at(row, columns.start as isize), raster.pixel_stride);
            // SAFETY: the job's rasters have these pixels, and the slice above all their channels.
            unsafe { copy_pixels(from, (to, channels as isize), [columns.len(), raster.channels]) };
            to = to.wrapping_add(raster.channels);
        }
    }
}

/// The first `len` of `sums`, from staged rows of `line` elements.
struct Row<'a> {
    layer: &'a Convolution<'a>,
    input: &'a [f32],
    line: usize,
    len: usize,
    sums: &'a mut [f32],
}

impl Kernel for Row<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (filter, Self { layer, input, line, len, sums }) = (self.layer.filter, self);
        let (channels, [down, across], kernel) =
            (filter.input_channels(), filter.geometry().dilation, filter.kernel());
        let (step, mut bias) = (LANES / channels * channels, [0.0; LANES]);
        bias.iter_mut()
            .zip(layer.bias.unwrap_or_default().iter().cycle())
            .for_each(|(to, &from)| *to = from);
        for first in (0..len).step_by(VECTORS * step) {
            let (mut tile, mut taps) = (
                [simd.splat(0.0); VECTORS],
                layer.weights().chunks_exact(filter.depthwise_stride()),
            );
            for row in 0..kernel[0] {
                for (column, weights) in (0..kernel[1]).zip(&mut taps) {
                    let (from, weights) = (
                        input[first + row * down * line + column * across * channels..][..SLACK]
                            .as_ptr(),
                        simd.load(weights),
                    );
                    for vector in 0..VECTORS {
                        // SAFETY: the slice above holds these lanes, since a step is at most a vector.
                        tile[vector] = unsafe { S::F32::read(from.add(vector * step)) }
                            .mul_add(weights, tile[vector]);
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
