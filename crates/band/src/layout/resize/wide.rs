//! Interpolation by filters of any width, as antialiasing needs.
//!
//! An output row's input rows are blended first, in long runs, and only that one row is then
//! blended across.

use bandwise_simd::{Isa, Kernel, Simd};

use super::Request;
use super::taps::Interpolable;
use crate::layout::plane::{Batch, BatchMut, Plane, PlaneMut, PlaneShape};

/// The most channels of a pixel that are blended together.
const MAX_GROUP_CHANNELS: usize = 16;

/// Computes a request with any number of taps.
pub(super) fn compute<T: Interpolable>(
    isa: Isa,
    request: &Request<'_>,
    input: Batch<'_, T>,
    output: BatchMut<'_, T>,
) {
    let kernel = WideBlend { request, input, output };
    if const { T::IS_TUNED } { isa.run(kernel) } else { kernel.compute_all() }
}

struct WideBlend<'a, T> {
    request: &'a Request<'a>,
    input: Batch<'a, T>,
    output: BatchMut<'a, T>,
}

/// The part of each input row that is read: some channels of some columns of one image.
#[derive(Clone, Copy)]
struct Stretch {
    image: usize,
    first_channel: usize,
    channels: usize,
    /// The first column, in the whole input.
    first_column: usize,
    columns: usize,
}

impl<T: Interpolable> Kernel for WideBlend<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        self.compute_all();
    }
}

impl<T: Interpolable> WideBlend<'_, T> {
    #[inline(always)]
    fn compute_all(mut self) {
        let request = self.request;
        let [images, all_channels, _, width] = self.output.layout().shape;
        let group_channels = if self.input.layout().is_interleaved() {
            all_channels.min(MAX_GROUP_CHANNELS)
        } else {
            1
        };

        let column_indices = request.column_taps.indices(request.columns.clone());
        let first_column = column_indices[0] as usize;
        let last_column = column_indices[column_indices.len() - 1] as usize;
        let columns = last_column - first_column + 1;

        let mut blended_row = vec![T::zero(); columns * group_channels];
        let mut dense_copy = vec![T::zero(); columns * group_channels];
        let mut output_row = vec![T::zero(); width * group_channels];
        for image in 0..images {
            for first_channel in (0..all_channels).step_by(group_channels) {
                let channels = group_channels.min(all_channels - first_channel);
                let stretch = Stretch { image, first_channel, channels, first_column, columns };
                let blended_row = &mut blended_row[..columns * channels];
                let dense_copy = &mut dense_copy[..columns * channels];
                let output_row = &mut output_row[..width * channels];

                for row in request.rows.clone() {
                    self.blend_down(stretch, row, blended_row, dense_copy);
                    self.blend_across(stretch, blended_row, output_row);

                    let first = [image, first_channel, row - request.rows.start, 0];
                    let mut plane = self.output.plane(first, PlaneShape::pixels(width, channels));
                    plane.copy_from(Plane::from_slice(output_row, channels));
                }
            }
        }
    }

    /// Sets `sums` to the weighted sum of the input rows that one output row reads. An input row
    /// that is not one run goes through `dense_copy`.
    #[inline(always)]
    fn blend_down(&self, stretch: Stretch, row: usize, sums: &mut [T], dense_copy: &mut [T]) {
        let taps = self.request.row_taps;
        let weights = taps.weights_as::<T>(row..row + 1);
        let [top, left] = self.request.input_origin;
        let shape = PlaneShape::pixels(stretch.columns, stretch.channels);

        sums.fill(T::zero());
        for (tap, &source_row) in taps.indices(row..row + 1).iter().enumerate() {
            let weight = weights.map_or(T::one(), |weights| weights[tap]);
            let row_in_view = source_row as usize - top;
            let column_in_view = stretch.first_column - left;
            let first = [stretch.image, stretch.first_channel, row_in_view, column_in_view];
            let pixels = self.input.plane(first, shape);
            let values = match pixels.as_slice() {
                Some(values) => values,
                None => {
                    PlaneMut::from_slice(dense_copy, stretch.channels).copy_from(pixels);
                    &*dense_copy
                }
            };
            for (sum, &value) in sums.iter_mut().zip(values) {
                *sum = *sum + weight * value;
            }
        }
    }

    /// Blends the pixels of a stretch of one row into the request's columns.
    #[inline(always)]
    fn blend_across(&self, stretch: Stretch, row: &[T], output: &mut [T]) {
        let taps = self.request.column_taps;
        let all_indices = taps.indices(self.request.columns.clone());
        let all_weights = taps.weights_as::<T>(self.request.columns.clone());

        for (column, pixel) in output.chunks_exact_mut(stretch.channels).enumerate() {
            let column_taps = column * taps.per_output()..(column + 1) * taps.per_output();
            let indices = &all_indices[column_taps.clone()];
            let weights = all_weights.map(|weights| &weights[column_taps]);
            for (channel, value) in pixel.iter_mut().enumerate() {
                let input_at = |index: u32| {
                    row[(index as usize - stretch.first_column) * stretch.channels + channel]
                };
                let Some(weights) = weights else {
                    *value = input_at(indices[0]);
                    continue;
                };
                let mut sum = T::zero();
                for (&index, &weight) in indices.iter().zip(weights) {
                    sum = sum + weight * input_at(index);
                }
                *value = sum;
            }
        }
    }
}
