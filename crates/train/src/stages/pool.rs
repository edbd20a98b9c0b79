//! The stages for the gradients of pools, resizes and padding.
//!
//! Each element of an input's gradient adds its terms in the order of the outputs that they come
//! from. So it has the same bits however the work is cut.

use std::ops::Range;
use std::sync::Arc;

use bandwise_band::{Call, Stage};
use bandwise_simd::{F32x16, Kernel, Simd, Vector};
use bandwise_tensor::stages::Simple;
use bandwise_view::Window;

use super::strided::{StridedInput, StridedOutput};
use super::vectors::for_each_vector;

/// One output that a linear operation computes from some input, and that input's weight in it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Tap {
    pub(crate) output: usize,
    pub(crate) weight: f32,
}

/// The stage that takes a gradient back through an operation which is linear along one axis. It maps
/// `[outer, outputs, inner]` to `[outer, inputs, inner]`. `taps` has a list for each input.
pub(crate) fn weighted_sums(taps: Vec<Vec<Tap>>) -> Arc<dyn Stage> {
    const LINEAR_AXIS: usize = 1;

    let tap_count: usize = taps.iter().map(Vec::len).sum();
    let taps_per_input = tap_count as f64 / taps.len() as f64;

    let compute = move |mut call: Call<'_>| {
        let output_grad = StridedInput::from_call(&call, 0)?;
        let input_grad = StridedOutput::from_call(&mut call)?;
        let taps = &taps[call.region()[LINEAR_AXIS].clone()];
        call.isa().run(WeightedSums { taps, output_grad, input_grad });
        Ok(())
    };
    Arc::new(Simple::new("WeightedSums", taps_per_input, compute).reading_whole(LINEAR_AXIS))
}

struct WeightedSums<'a> {
    /// The taps of each input that `input_grad` holds.
    taps: &'a [Vec<Tap>],
    output_grad: StridedInput<'a, 2>,
    input_grad: StridedOutput<'a, 2>,
}

impl Kernel for WeightedSums<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { taps, output_grad, mut input_grad } = self;
        let [outer_len, _] = input_grad.shape();
        for outer in 0..outer_len {
            for (input, input_taps) in taps.iter().enumerate() {
                for_each_vector!(lanes in input_grad.channels() => {
                    let mut sum = simd.splat(0.0);
                    for tap in input_taps {
                        let terms = output_grad.slice([outer, tap.output], lanes.clone());
                        sum = simd.load_partial(terms).mul_add(simd.splat(tap.weight), sum);
                    }
                    sum.store_partial(input_grad.slice_mut([outer, input], lanes));
                });
            }
        }
    }
}

/// The stage that gives the gradient of each output of a max pool to the first largest element of its
/// window. Its inputs are the pool's input and the gradient of its output. All operands are
/// `[images, rows, columns, channels]`.
pub(crate) fn max_pool_gradient(row_window: Window, column_window: Window) -> Arc<dyn Stage> {
    const OPERATIONS_PER_TAP: f64 = 6.0;
    const ROW_AXIS: usize = 1;
    const COLUMN_AND_CHANNEL_AXES: Range<usize> = 2..4;
    let overlap = |window: Window| window.size as f64 / window.stride as f64;
    let taps_per_input = overlap(row_window) * overlap(column_window);

    let compute = move |mut call: Call<'_>| {
        let kernel = MaxPoolGradient {
            row_window,
            column_window,
            input: StridedInput::from_call(&call, 0)?,
            output_grad: StridedInput::from_call(&call, 1)?,
            input_grad: StridedOutput::from_call(&mut call)?,
            region_rows: call.region()[ROW_AXIS].clone(),
        };
        call.isa().run(kernel);
        Ok(())
    };
    let stage = Simple::new("MaxPoolGradient", OPERATIONS_PER_TAP * taps_per_input, compute);
    Arc::new(stage.reading_whole(ROW_AXIS).uncut(COLUMN_AND_CHANNEL_AXES))
}

/// The positions along one axis that a window reads from its input, without those in the padding.
#[derive(Clone, Copy)]
struct WindowSpan {
    first: usize,
    count: usize,
    step: usize,
}

impl WindowSpan {
    /// The span of the window of one output, over an axis of `input_len` elements.
    #[inline(always)]
    fn new(window: Window, output: usize, input_len: usize) -> Self {
        // These three positions count from the start of the padding.
        let window_start = output * window.stride;
        let input_start = window.pad_before;
        let input_end = input_start + input_len;

        let step = window.dilation;
        if window_start >= input_start && window_start + window.extent() <= input_end {
            return Self { first: window_start - input_start, count: window.size, step };
        }

        let taps_before =
            |position: usize| position.saturating_sub(window_start).div_ceil(step).min(window.size);
        let skipped = taps_before(input_start);
        let first = (window_start + skipped * step).saturating_sub(input_start);
        Self { first, count: taps_before(input_end) - skipped, step }
    }

    /// The position just after the last one that is read.
    #[inline(always)]
    fn end(self) -> usize {
        self.first + self.count.saturating_sub(1) * self.step + 1
    }

    #[inline(always)]
    fn positions(self) -> impl Iterator<Item = usize> {
        (0..self.count).map(move |tap| self.first + tap * self.step)
    }
}

/// The pixels that one window reads.
#[derive(Clone, Copy)]
struct Patch {
    image: usize,
    rows: WindowSpan,
    columns: WindowSpan,
}

struct MaxPoolGradient<'a> {
    row_window: Window,
    column_window: Window,
    input: StridedInput<'a, 3>,
    output_grad: StridedInput<'a, 3>,
    input_grad: StridedOutput<'a, 3>,
    /// The rows of the input whose gradient `input_grad` holds.
    region_rows: Range<usize>,
}

impl Kernel for MaxPoolGradient<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let [_, input_rows, input_columns] = self.input.shape();
        let [_, output_rows, output_columns] = self.output_grad.shape();
        let region_rows = self.region_rows.clone();

        let [images, _, _] = self.input_grad.shape();
        for image in 0..images {
            // Rows are cleared just before their first use, so that they are still in the cache.
            let mut next_to_clear = region_rows.start;
            for output_row in 0..output_rows {
                let rows = WindowSpan::new(self.row_window, output_row, input_rows);
                while next_to_clear < rows.end().min(region_rows.end) {
                    self.clear_row(simd, image, next_to_clear);
                    next_to_clear += 1;
                }
                if rows.end() <= region_rows.start || rows.first >= region_rows.end {
                    continue;
                }

                for output_column in 0..output_columns {
                    let columns = WindowSpan::new(self.column_window, output_column, input_columns);
                    let patch = Patch { image, rows, columns };
                    let output_pixel = [image, output_row, output_column];
                    for_each_vector!(lanes in self.input_grad.channels() => {
                        let largest = self.largest_in(simd, patch, lanes.clone());
                        let gradient = self.output_grad.slice(output_pixel, lanes.clone());
                        let gradient = simd.load_partial(gradient);
                        self.add_at_first_largest(simd, patch, lanes, largest, gradient);
                    });
                }
            }

            // No window reaches the remaining rows.
            for row in next_to_clear..region_rows.end {
                self.clear_row(simd, image, row);
            }
        }
    }
}

impl MaxPoolGradient<'_> {
    /// Sets the gradient of one row of the input to zero.
    #[inline(always)]
    fn clear_row<S: Simd>(&mut self, simd: S, image: usize, row: usize) {
        let zero = simd.splat(0.0);
        let region_row = row - self.region_rows.start;
        let [_, _, columns] = self.input_grad.shape();
        for column in 0..columns {
            for_each_vector!(lanes in self.input_grad.channels() => {
                zero.store_partial(self.input_grad.slice_mut([image, region_row, column], lanes));
            });
        }
    }

    /// The largest input in a patch, for one vector of channels.
    #[inline(always)]
    fn largest_in<S: Simd>(&self, simd: S, patch: Patch, lanes: Range<usize>) -> S::F32 {
        let mut largest = simd.splat(f32::NEG_INFINITY);
        for row in patch.rows.positions() {
            for column in patch.columns.positions() {
                let elements = self.input.slice([patch.image, row, column], lanes.clone());
                largest = largest.at_least(simd.load_partial(elements));
            }
        }
        largest
    }

    /// In each lane, adds `gradient` to the first pixel of the patch whose input equals `largest`.
    #[inline(always)]
    fn add_at_first_largest<S: Simd>(
        &mut self,
        simd: S,
        patch: Patch,
        lanes: Range<usize>,
        largest: S::F32,
        gradient: S::F32,
    ) {
        let zero = simd.splat(0.0);
        let mut unclaimed = gradient;
        for row in patch.rows.positions() {
            for column in patch.columns.positions() {
                let elements = self.input.slice([patch.image, row, column], lanes.clone());
                let is_largest = simd.load_partial(elements).equal(largest);
                let claimed = S::F32::select(is_largest, unclaimed, zero);
                // This zeroes the lanes that were just claimed, so a later tie gets nothing.
                unclaimed = unclaimed.bits_xor(claimed);

                if self.region_rows.contains(&row) {
                    let pixel = [patch.image, row - self.region_rows.start, column];
                    let sums = self.input_grad.slice_mut(pixel, lanes.clone());
                    (simd.load_partial(sums) + claimed).store_partial(sums);
                }
            }
        }
    }
}
