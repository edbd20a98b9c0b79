//! Linear and cubic interpolation.
//!
//! A strip of columns is followed down the image. Each input row of it is blended across once,
//! into a small ring of rows on the stack, and each output row is a blend of the ring's rows.

use std::array;
use std::ops::Range;

use bandwise_simd::{Isa, Kernel, Simd};
use num_traits::Float;

use super::Request;
use super::taps::Interpolable;
use crate::plane::{CHANNELS, COLUMNS, Image, ImageMut, Line, Plane, PlaneMut};

/// The elements in one row of a strip.
const STRIP: usize = 1024;
/// The rows in the ring: as many as a cubic reads.
const RING: usize = 4;

pub(super) fn compute<T: Interpolable>(
    isa: Isa,
    request: &Request,
    input: Image<T>,
    output: ImageMut<T>,
) {
    match request.rows.per_output().max(request.columns.per_output()) {
        ..=RING if const { T::IS_TUNED } => isa.run(Blend { request, input, output }),
        ..=RING => Blend { request, input, output }.all(),
        _ => super::wide::compute(isa, request, input, output),
    }
}

struct Blend<'a, T> {
    request: &'a Request<'a>,
    input: Image<'a, T>,
    output: ImageMut<'a, T>,
}

/// Some channels and output columns of one image.
struct Strip {
    image: usize,
    channels: Range<usize>,
    columns: Range<usize>,
}

#[repr(align(64))]
struct Rows<T> {
    ring: [[T; STRIP]; RING],
    /// Holds an output row whose own memory is not one run.
    staged: [T; STRIP],
}

impl<T: Interpolable> Kernel for Blend<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        self.all();
    }
}

impl<T: Interpolable> Blend<'_, T> {
    #[inline(always)]
    fn all(mut self) {
        let [images, channels, ..] = self.output.frame().shape;
        let group = if self.output.frame().is_interleaved() { channels.min(STRIP) } else { 1 };
        let (columns, width) = (self.request.region[1].clone(), STRIP / group);
        let mut rows = Rows { ring: [[T::zero(); STRIP]; RING], staged: [T::zero(); STRIP] };
        for image in 0..images {
            for channel in (0..channels).step_by(group) {
                for column in columns.clone().step_by(width) {
                    let channels = channel..channels.min(channel + group);
                    let columns = column..columns.end.min(column + width);
                    self.strip(&Strip { image, channels, columns }, &mut rows);
                }
            }
        }
    }

    #[inline(always)]
    fn strip(&mut self, strip: &Strip, Rows { ring, staged }: &mut Rows<T>) {
        let Request { rows: taps, region: [rows, columns], .. } = self.request;
        let (width, depth) = (strip.columns.len(), strip.channels.len());
        let lines = [Line::along(COLUMNS, width), Line::along(CHANNELS, depth)];
        let left = strip.columns.start - columns.start;
        // An output's taps are consecutive rows, so they never share a slot of the ring.
        let mut held = [u32::MAX; RING];
        for row in rows.clone() {
            let (sources, weights) = (
                taps.indices(row..row + 1),
                taps.weights_as::<T>(row..row + 1).unwrap_or_default(),
            );
            for &source in sources {
                let slot = source as usize % RING;
                if held[slot] != source {
                    held[slot] = source;
                    self.across(strip, source as usize, &mut ring[slot][..width * depth]);
                }
            }
            let first = [strip.image, strip.channels.start, row - rows.start, left];
            let mut plane = self.output.plane(first, lines);
            let in_place = plane.as_mut_slice();
            let is_staged = in_place.is_none();
            let target = in_place.unwrap_or(&mut staged[..width * depth]);
            let slot = |tap: usize| &ring[sources[tap] as usize % RING][..];
            let weight = |tap: usize| weights[tap];
            match taps.per_output() {
                1 => target.copy_from_slice(&slot(0)[..target.len()]),
                2 => blend_runs::<T, 2>(array::from_fn(slot), array::from_fn(weight), target),
                _ => blend_runs::<T, 4>(array::from_fn(slot), array::from_fn(weight), target),
            }
            if is_staged {
                plane.copy_from(Plane::from_slice(&staged[..width * depth], depth));
            }
        }
    }

    /// Blends one input row across, into the strip's columns.
    #[inline(always)]
    fn across(&self, strip: &Strip, row: usize, target: &mut [T]) {
        let Request { columns: taps, input_origin: [top, left], .. } = *self.request;
        let (width, depth) = (self.input.frame().shape[COLUMNS], strip.channels.len());
        let lines = [Line::along(COLUMNS, width), Line::along(CHANNELS, depth)];
        let pixels = self.input.plane([strip.image, strip.channels.start, row - top, 0], lines);
        let (indices, weights) = (
            taps.indices(strip.columns.clone()),
            taps.weights_as::<T>(strip.columns.clone()).unwrap_or_default(),
        );
        let taken = Row { pixels, depth, left, indices, weights };
        match taps.per_output() {
            1 if taps.repeats == Some(1) => {
                let lines = [Line::along(COLUMNS, strip.columns.len()), lines[1]];
                let first =
                    [strip.image, strip.channels.start, row - top, strip.columns.start - left];
                PlaneMut::from_slice(target, depth).copy_from(self.input.plane(first, lines));
            }
            1 => PlaneMut::from_slice(target, depth).gather_from(pixels, indices, left),
            2 => taken.blend::<2>(target),
            _ => taken.blend::<4>(target),
        }
    }
}

/// An input row, with the taps that turn it into a row of a strip.
struct Row<'a, T> {
    pixels: Plane<'a, T>,
    depth: usize,
    /// The column of the first of `pixels`.
    left: usize,
    indices: &'a [u32],
    weights: &'a [T],
}

impl<T: Interpolable> Row<'_, T> {
    #[inline(always)]
    fn taps<const N: usize>(&self) -> impl Iterator<Item = (&[u32; N], &[T; N])> {
        self.indices.as_chunks().0.iter().zip(self.weights.as_chunks().0)
    }

    #[inline(always)]
    fn blend<const N: usize>(&self, target: &mut [T]) {
        match (self.pixels.as_slice(), self.depth) {
            (Some(row), 1) => self.blend_shallow::<N, 1>(row, target),
            (Some(row), 2) => self.blend_shallow::<N, 2>(row, target),
            (Some(row), 3) => self.blend_shallow::<N, 3>(row, target),
            (Some(row), 4) => self.blend_shallow::<N, 4>(row, target),
            (_, 2..) if self.pixels.has_dense_items() => self.blend_deep::<N>(target),
            _ => self.blend_strided::<N>(target),
        }
    }

    /// For pixels so small that a loop over their channels would cost more than they do. It needs
    /// no wide vectors, and on its own it keeps its pointers in registers.
    #[inline(never)]
    fn blend_shallow<const N: usize, const DEPTH: usize>(&self, row: &[T], target: &mut [T]) {
        let left = self.left;
        let (row, target) = (row.as_chunks::<DEPTH>().0, target.as_chunks_mut::<DEPTH>().0);
        for (pixel, (indices, &weights)) in target.iter_mut().zip(self.taps::<N>()) {
            let mut sources = [[T::zero(); DEPTH]; N];
            for (source, &index) in sources.iter_mut().zip(indices) {
                *source = row[index as usize - left];
            }
            for (channel, value) in pixel.iter_mut().enumerate() {
                *value = dot(weights, |tap| sources[tap][channel]);
            }
        }
    }

    #[inline(always)]
    fn blend_deep<const N: usize>(&self, target: &mut [T]) {
        for (pixel, (indices, &weights)) in target.chunks_exact_mut(self.depth).zip(self.taps()) {
            let mut sources = [&[][..]; N];
            for (source, &index) in sources.iter_mut().zip(indices) {
                *source = self.pixels.item(index as usize - self.left);
            }
            blend_runs(sources, weights, pixel);
        }
    }

    #[inline(never)]
    fn blend_strided<const N: usize>(&self, target: &mut [T]) {
        let Self { pixels, depth, left, .. } = *self;
        for (pixel, (indices, &weights)) in target.chunks_exact_mut(depth).zip(self.taps::<N>()) {
            for (channel, value) in pixel.iter_mut().enumerate() {
                *value = dot(weights, |tap| pixels.get(indices[tap] as usize - left, channel));
            }
        }
    }
}

/// The one formula for every interpolated value.
#[inline(always)]
fn dot<T: Float, const N: usize>(weights: [T; N], value: impl Fn(usize) -> T) -> T {
    let mut sum = weights[0] * value(0);
    for (tap, &weight) in weights.iter().enumerate().skip(1) {
        sum = sum + weight * value(tap);
    }
    sum
}

/// Blends the starts of `sources` into `target`, in blocks that the compiler makes vectors of.
#[inline(always)]
fn blend_runs<T: Float, const N: usize>(sources: [&[T]; N], weights: [T; N], target: &mut [T]) {
    let done = blend_blocks::<T, N, 16>(sources, weights, target, 0);
    if done < target.len() {
        let done = blend_blocks::<T, N, 4>(sources, weights, target, done);
        blend_blocks::<T, N, 1>(sources, weights, target, done);
    }
}

/// Blends whole blocks from `start` on, and returns where they end.
#[inline(always)]
fn blend_blocks<T: Float, const N: usize, const BLOCK: usize>(
    sources: [&[T]; N],
    weights: [T; N],
    target: &mut [T],
    mut start: usize,
) -> usize {
    while let Some(block) = target.get_mut(start..start + BLOCK) {
        let mut values = [[T::zero(); BLOCK]; N];
        for (values, source) in values.iter_mut().zip(sources) {
            values.copy_from_slice(&source[start..start + BLOCK]);
        }
        for (lane, value) in block.iter_mut().enumerate() {
            *value = dot(weights, |tap| values[tap][lane]);
        }
        start += BLOCK;
    }
    start
}
