//! Linear and cubic interpolation, with up to four taps on each axis.
//!
//! A strip of columns is followed down the image. Each input row of it is blended across once,
//! into a small ring of rows on the stack, and each output row is a blend of the ring's rows.

use std::array;
use std::ops::Range;

use bandwise_simd::{Isa, Kernel, Simd};
use num_traits::Float;

use super::Request;
use super::taps::Interpolable;
use crate::axes::COLUMNS;
use crate::layout::plane::{Batch, BatchMut, Plane, PlaneMut, PlaneShape};

/// The most taps that this kernel takes, which are those of a cubic. The ring has as many rows.
pub(super) const MAX_TAPS: usize = CUBIC_TAPS;
/// The number of taps of a linear interpolation.
const LINEAR_TAPS: usize = 2;
/// The number of taps of a cubic interpolation.
const CUBIC_TAPS: usize = 4;
/// The most elements in one row of a strip.
const STRIP_LEN: usize = 1024;

/// Computes a request whose axes each have 1, 2 or 4 taps.
pub(super) fn compute<T: Interpolable>(
    isa: Isa,
    request: &Request<'_>,
    input: Batch<'_, T>,
    output: BatchMut<'_, T>,
) {
    let kernel = Blend { request, input, output };
    if const { T::IS_TUNED } { isa.run(kernel) } else { kernel.compute_all() }
}

struct Blend<'a, T> {
    request: &'a Request<'a>,
    input: Batch<'a, T>,
    output: BatchMut<'a, T>,
}

/// Some channels and output columns of one image.
struct Strip {
    image: usize,
    channels: Range<usize>,
    columns: Range<usize>,
}

/// Rows of a strip that have been blended across. Input row `r` has slot `r % MAX_TAPS`. An
/// output's taps are consecutive rows, so they never share a slot.
type Ring<T> = [[T; STRIP_LEN]; MAX_TAPS];

#[repr(align(64))]
struct Scratch<T> {
    ring: Ring<T>,
    /// Where an output row is computed if it is not contiguous in the output, before it is copied
    /// there.
    staged_row: [T; STRIP_LEN],
}

impl<T: Interpolable> Kernel for Blend<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        self.compute_all();
    }
}

impl<T: Interpolable> Blend<'_, T> {
    #[inline(always)]
    fn compute_all(mut self) {
        let layout = self.output.layout();
        let [images, channels, ..] = layout.shape;
        let columns = self.request.columns.clone();
        let group_channels = if layout.is_interleaved() { channels.min(STRIP_LEN) } else { 1 };
        let strip_width = STRIP_LEN / group_channels;

        let mut scratch = Scratch {
            ring: [[T::zero(); STRIP_LEN]; MAX_TAPS],
            staged_row: [T::zero(); STRIP_LEN],
        };
        for image in 0..images {
            for channel in (0..channels).step_by(group_channels) {
                for column in columns.clone().step_by(strip_width) {
                    let strip = Strip {
                        image,
                        channels: channel..channels.min(channel + group_channels),
                        columns: column..columns.end.min(column + strip_width),
                    };
                    self.compute_strip(&strip, &mut scratch);
                }
            }
        }
    }

    #[inline(always)]
    fn compute_strip(&mut self, strip: &Strip, scratch: &mut Scratch<T>) {
        let Request { row_taps, rows, columns, .. } = self.request;
        let channels = strip.channels.len();
        let len = strip.columns.len() * channels;
        let shape = PlaneShape::pixels(strip.columns.len(), channels);
        let column_in_view = strip.columns.start - columns.start;

        let mut row_in_slot: [Option<u32>; MAX_TAPS] = [None; MAX_TAPS];
        for row in rows.clone() {
            let source_rows = row_taps.indices(row..row + 1);
            for &source_row in source_rows {
                let slot = source_row as usize % MAX_TAPS;
                if row_in_slot[slot] != Some(source_row) {
                    row_in_slot[slot] = Some(source_row);
                    self.blend_across(strip, source_row as usize, &mut scratch.ring[slot][..len]);
                }
            }

            let first = [strip.image, strip.channels.start, row - rows.start, column_in_view];
            let mut plane = self.output.plane(first, shape);
            let in_place = plane.as_mut_slice();
            let is_staged = in_place.is_none();
            let target = in_place.unwrap_or(&mut scratch.staged_row[..len]);
            blend_down(&scratch.ring, source_rows, row_taps.weights_as(row..row + 1), target);
            if is_staged {
                plane.copy_from(Plane::from_slice(&scratch.staged_row[..len], channels));
            }
        }
    }

    /// Blends one input row across, into the strip's columns.
    #[inline(always)]
    fn blend_across(&self, strip: &Strip, row: usize, target: &mut [T]) {
        let taps = self.request.column_taps;
        let [top, left] = self.request.input_origin;
        let channels = strip.channels.len();
        let index_at = |column: usize| [strip.image, strip.channels.start, row - top, column];

        let keeps_columns = taps.repeats == Some(1);
        if keeps_columns {
            let shape = PlaneShape::pixels(strip.columns.len(), channels);
            let pixels = self.input.plane(index_at(strip.columns.start - left), shape);
            PlaneMut::from_slice(target, channels).copy_from(pixels);
            return;
        }

        let input_width = self.input.layout().shape[COLUMNS];
        let pixels = self.input.plane(index_at(0), PlaneShape::pixels(input_width, channels));
        let indices = taps.indices(strip.columns.clone());
        let Some(weights) = taps.weights_as(strip.columns.clone()) else {
            PlaneMut::from_slice(target, channels).gather_from(pixels, indices, left);
            return;
        };

        let input_row = InputRow { pixels, channels, left, indices, weights };
        if taps.per_output() == LINEAR_TAPS {
            input_row.blend::<LINEAR_TAPS>(target);
        } else {
            input_row.blend::<CUBIC_TAPS>(target);
        }
    }
}

/// Blends some rows of the ring into an output row. Without weights, it copies the one row.
#[inline(always)]
fn blend_down<T: Float>(ring: &Ring<T>, rows: &[u32], weights: Option<&[T]>, target: &mut [T]) {
    let row = |tap: usize| &ring[rows[tap] as usize % MAX_TAPS][..];
    let Some(weights) = weights else {
        target.copy_from_slice(&row(0)[..target.len()]);
        return;
    };
    let weight = |tap: usize| weights[tap];
    if weights.len() == LINEAR_TAPS {
        blend_runs::<T, LINEAR_TAPS>(array::from_fn(row), array::from_fn(weight), target);
    } else {
        blend_runs::<T, CUBIC_TAPS>(array::from_fn(row), array::from_fn(weight), target);
    }
}

/// An input row, with the taps that turn it into a row of a strip.
struct InputRow<'a, T> {
    pixels: Plane<'a, T>,
    /// The number of channels in each of `pixels`.
    channels: usize,
    /// The column of the first of `pixels`, in the whole input.
    left: usize,
    indices: &'a [u32],
    weights: &'a [T],
}

impl<T: Interpolable> InputRow<'_, T> {
    /// The indices and the weights of each output column.
    #[inline(always)]
    fn taps<const TAPS: usize>(&self) -> impl Iterator<Item = (&[u32; TAPS], &[T; TAPS])> {
        let (indices, _) = self.indices.as_chunks();
        let (weights, _) = self.weights.as_chunks();
        indices.iter().zip(weights)
    }

    /// Blends the row across, with the loop that suits its pixels.
    #[inline(always)]
    fn blend<const TAPS: usize>(&self, target: &mut [T]) {
        match (self.pixels.as_slice(), self.channels) {
            (Some(row), 1) => self.blend_small_pixels::<TAPS, 1>(row, target),
            (Some(row), 2) => self.blend_small_pixels::<TAPS, 2>(row, target),
            (Some(row), 3) => self.blend_small_pixels::<TAPS, 3>(row, target),
            (Some(row), 4) => self.blend_small_pixels::<TAPS, 4>(row, target),
            (_, 2..) if self.pixels.has_dense_items() => self.blend_dense_pixels::<TAPS>(target),
            _ => self.blend_strided_pixels::<TAPS>(target),
        }
    }

    /// Blends pixels so small that a loop over their channels would cost more than they do.
    ///
    /// It needs no wide vectors, and as a function of its own it keeps its pointers in registers.
    #[inline(never)]
    fn blend_small_pixels<const TAPS: usize, const CHANNELS: usize>(
        &self,
        row: &[T],
        target: &mut [T],
    ) {
        let left = self.left;
        let (row, _) = row.as_chunks::<CHANNELS>();
        let (target, _) = target.as_chunks_mut::<CHANNELS>();
        for (pixel, (indices, &weights)) in target.iter_mut().zip(self.taps::<TAPS>()) {
            let mut sources = [[T::zero(); CHANNELS]; TAPS];
            for (source, &index) in sources.iter_mut().zip(indices) {
                *source = row[index as usize - left];
            }
            for (channel, value) in pixel.iter_mut().enumerate() {
                *value = weighted_sum(weights, |tap| sources[tap][channel]);
            }
        }
    }

    /// Blends pixels whose channels are adjacent, with vectors that run along those channels.
    #[inline(always)]
    fn blend_dense_pixels<const TAPS: usize>(&self, target: &mut [T]) {
        for (pixel, (indices, &weights)) in target.chunks_exact_mut(self.channels).zip(self.taps())
        {
            let mut sources: [&[T]; TAPS] = [&[]; TAPS];
            for (source, &index) in sources.iter_mut().zip(indices) {
                *source = self.pixels.item(index as usize - self.left);
            }
            blend_runs(sources, weights, pixel);
        }
    }

    /// Blends pixels of any layout, one element at a time.
    #[inline(never)]
    fn blend_strided_pixels<const TAPS: usize>(&self, target: &mut [T]) {
        let Self { pixels, channels, left, .. } = *self;
        let taps = self.taps::<TAPS>();
        for (pixel, (indices, &weights)) in target.chunks_exact_mut(channels).zip(taps) {
            for (channel, value) in pixel.iter_mut().enumerate() {
                *value =
                    weighted_sum(weights, |tap| pixels.get(indices[tap] as usize - left, channel));
            }
        }
    }
}

/// The one formula for every interpolated value, so that all loops give the same bits.
#[inline(always)]
fn weighted_sum<T: Float, const TAPS: usize>(weights: [T; TAPS], value: impl Fn(usize) -> T) -> T {
    let mut sum = weights[0] * value(0);
    for (tap, &weight) in weights.iter().enumerate().skip(1) {
        sum = sum + weight * value(tap);
    }
    sum
}

/// Sets each element of `target` to the weighted sum of the same element of each source. It works
/// in blocks of fixed lengths, which the compiler makes vectors of.
#[inline(always)]
fn blend_runs<T: Float, const TAPS: usize>(
    sources: [&[T]; TAPS],
    weights: [T; TAPS],
    target: &mut [T],
) {
    // Blocks of 16 elements come first, then blocks of 4, and then single elements.
    let done = blend_blocks::<T, TAPS, 16>(sources, weights, target, 0);
    if done < target.len() {
        let done = blend_blocks::<T, TAPS, 4>(sources, weights, target, done);
        blend_blocks::<T, TAPS, 1>(sources, weights, target, done);
    }
}

/// Blends whole blocks from `start` on, and returns where they end.
#[inline(always)]
fn blend_blocks<T: Float, const TAPS: usize, const BLOCK: usize>(
    sources: [&[T]; TAPS],
    weights: [T; TAPS],
    target: &mut [T],
    mut start: usize,
) -> usize {
    while let Some(block) = target.get_mut(start..start + BLOCK) {
        let mut source_blocks = [[T::zero(); BLOCK]; TAPS];
        for (source_block, source) in source_blocks.iter_mut().zip(sources) {
            source_block.copy_from_slice(&source[start..start + BLOCK]);
        }
        for (lane, value) in block.iter_mut().enumerate() {
            *value = weighted_sum(weights, |tap| source_blocks[tap][lane]);
        }
        start += BLOCK;
    }
    start
}
