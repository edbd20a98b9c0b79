//! Interpolation by filters of any width, as antialiasing needs.
//!
//! An output row's input rows are blended first, in long runs, and only that one row is then
//! blended across.

use bandwise_simd::{Isa, Kernel, Simd};

use super::Request;
use super::taps::Interpolable;
use crate::plane::{CHANNELS, COLUMNS, Image, ImageMut, Line, Plane, PlaneMut};

/// The most channels of a pixel that are blended together.
const DEPTH: usize = 16;

pub(super) fn compute<T: Interpolable>(
    isa: Isa,
    request: &Request<'_>,
    input: Image<'_, T>,
    output: ImageMut<'_, T>,
) {
    let wide = Wide { request, input, output };
    if const { T::IS_TUNED } { isa.run(wide) } else { wide.all() }
}

struct Wide<'a, T> {
    request: &'a Request<'a>,
    input: Image<'a, T>,
    output: ImageMut<'a, T>,
}

impl<T: Interpolable> Kernel for Wide<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        self.all();
    }
}

impl<T: Interpolable> Wide<'_, T> {
    #[inline(always)]
    fn all(mut self) {
        let Request {
            rows: down,
            columns: across,
            region: [rows, columns],
            input_origin: [top, left],
        } = self.request;
        let [images, channels, _, width] = self.output.frame().shape;
        let group = if self.input.frame().is_interleaved() { channels.min(DEPTH) } else { 1 };
        let (indices, weights) = (
            across.indices(columns.clone()),
            across.weights_as::<T>(columns.clone()).unwrap_or_default(),
        );
        let (first, span) =
            (indices[0] as usize, (indices[indices.len() - 1] - indices[0]) as usize + 1);
        let [mut sums, mut staged, mut result] =
            [span, span, width].map(|len| vec![T::zero(); len * group]);
        for (image, channel) in
            (0..images).flat_map(|it| (0..channels).step_by(group).map(move |at| (it, at)))
        {
            let depth = group.min(channels - channel);
            let lines = |len| [Line::along(COLUMNS, len), Line::along(CHANNELS, depth)];
            let (sums, staged) = (&mut sums[..span * depth], &mut staged[..span * depth]);
            for row in rows.clone() {
                sums.fill(T::zero());
                for (tap, &source) in down.indices(row..row + 1).iter().enumerate() {
                    let weight = down
                        .weights_as::<T>(row..row + 1)
                        .unwrap_or_default()
                        .get(tap)
                        .copied()
                        .unwrap_or(T::one());
                    let pixels = self
                        .input
                        .plane([image, channel, source as usize - top, first - left], lines(span));
                    if pixels.as_slice().is_none() {
                        PlaneMut::from_slice(staged, depth).copy_from(pixels);
                    }
                    for (sum, &value) in sums.iter_mut().zip(pixels.as_slice().unwrap_or(staged)) {
                        *sum = *sum + weight * value;
                    }
                }
                let result = &mut result[..width * depth];
                for (column, pixel) in result.chunks_exact_mut(depth).enumerate() {
                    let taps = column * across.per_output()..(column + 1) * across.per_output();
                    let (indices, weights) = (&indices[taps.clone()], weights.get(taps));
                    for (channel, value) in pixel.iter_mut().enumerate() {
                        let sum = |&index: &u32| sums[(index as usize - first) * depth + channel];
                        *value = match weights {
                            Some(weights) => (indices.iter().zip(weights))
                                .fold(T::zero(), |all, (at, &by)| all + by * sum(at)),
                            None => sum(&indices[0]),
                        };
                    }
                }
                let mut plane =
                    self.output.plane([image, channel, row - rows.start, 0], lines(width));
                plane.copy_from(Plane::from_slice(result, depth));
            }
        }
    }
}
