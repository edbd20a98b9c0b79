//! Kernels that apply an elementwise formula to matrices of `[pixels, channels]`. One stores the
//! results, and the other sums them over the pixels.
//!
//! Throughout, `M` is the number of matrices that a formula reads, `P` the number of its parameters,
//! which have one value for each channel, and `R` the number of its results.
#![allow(clippy::needless_range_loop, reason = "closures and iterators might not be inlined")]

use std::ops::Range;
use std::sync::Arc;

use bandwise_band::{Call, Error, Stage};
use bandwise_simd::{F32x16, Kernel, Simd, Vector};
use bandwise_tensor::stages::Simple;

use super::strided::{StridedInput, StridedOutput};
use super::vectors::for_each_vector;

/// The number of rows that are taken together, so that they share one load of the parameters.
const BLOCK_ROWS: usize = 8;
/// A row of at least this many channels is long enough to be taken alone.
const MIN_LONG_ROW: usize = 128;
/// How many elements ahead memory is prefetched.
const PREFETCH_ELEMENTS: usize = 1024;
/// The cost of a formula for one element, in simple operations, as the planner is told it.
pub(super) const OPERATIONS_PER_ELEMENT: f64 = 2.0;

/// What is computed from one vector of one pixel's channels.
pub(super) trait Formula<const M: usize, const P: usize, const R: usize>:
    Copy + Send + Sync + 'static
{
    fn apply<V: F32x16>(self, elements: [V; M], parameters: [V; P]) -> [V; R];
}

/// The operands of a formula.
#[derive(Clone, Copy)]
pub(super) struct FormulaInputs<'a, const M: usize, const P: usize> {
    pub(super) matrices: [StridedInput<'a, 1>; M],
    pub(super) parameters: [&'a [f32]; P],
}

impl<'a, const M: usize, const P: usize> FormulaInputs<'a, M, P> {
    /// Takes a call's first `M` inputs as the matrices, and the next `P` as the parameters.
    pub(super) fn from_call(call: &Call<'a>) -> Result<Self, Error> {
        // The first matrix fills the array until the loop replaces its copies.
        let mut matrices = [StridedInput::from_call(call, 0)?; M];
        for position in 1..M {
            matrices[position] = StridedInput::from_call(call, position)?;
        }
        Ok(Self { matrices, parameters: parameters_from(call, M)? })
    }

    #[inline(always)]
    fn channels(&self) -> usize {
        self.matrices[0].channels()
    }

    /// How many rows ahead memory is prefetched, if `block_rows` are taken together.
    #[inline(always)]
    fn prefetch_rows(&self, block_rows: usize) -> usize {
        PREFETCH_ELEMENTS.div_ceil(self.channels()).max(block_rows)
    }

    /// Loads one vector of each parameter.
    #[inline(always)]
    fn load_parameters<S: Simd>(&self, simd: S, lanes: Range<usize>) -> [S::F32; P] {
        // The zeros are placeholders, which the loop replaces.
        let mut vectors = [simd.splat(0.0); P];
        for index in 0..P {
            vectors[index] = simd.load_partial(&self.parameters[index][lanes.clone()]);
        }
        vectors
    }

    /// Loads one vector from a row of each matrix, and prefetches the same lanes of a later row.
    #[inline(always)]
    fn load_elements<S: Simd>(
        &self,
        simd: S,
        row: usize,
        lanes: Range<usize>,
        prefetch_rows: usize,
    ) -> [S::F32; M] {
        // The zeros are placeholders, which the loop replaces.
        let mut vectors = [simd.splat(0.0); M];
        for index in 0..M {
            let matrix = &self.matrices[index];
            matrix.prefetch([row + prefetch_rows], lanes.start);
            vectors[index] = simd.load_partial(matrix.slice([row], lanes.clone()));
        }
        vectors
    }
}

/// The `P` inputs of a call from position `first` on, each of which is a vector.
pub(super) fn parameters_from<'a, const P: usize>(
    call: &Call<'a>,
    first: usize,
) -> Result<[&'a [f32]; P], Error> {
    // The empty slices are placeholders, which the loop replaces.
    let mut parameters: [&[f32]; P] = [&[]; P];
    for index in 0..P {
        let Some(values) = call.input(first + index)?.as_slice() else {
            return Err(Error::invalid("train", "a vector of parameters must be contiguous"));
        };
        parameters[index] = values;
    }
    Ok(parameters)
}

/// A stage that stores a formula's result for each element. Its inputs are the formula's matrices,
/// followed by its parameters.
pub(super) fn formula_stage<const M: usize, const P: usize>(
    name: &'static str,
    formula: impl Formula<M, P, 1>,
) -> Arc<dyn Stage> {
    row_stage(name, move |call| {
        let inputs = FormulaInputs::from_call(&call)?;
        map_rows(call, formula, inputs)
    })
}

/// An elementwise stage over `[pixels, channels]`, whose regions are whole rows.
pub(super) fn row_stage(
    name: &'static str,
    compute: impl Fn(Call<'_>) -> Result<(), Error> + Send + Sync + 'static,
) -> Arc<dyn Stage> {
    let channel_axis = 1..2;
    Arc::new(Simple::new(name, OPERATIONS_PER_ELEMENT, compute).uncut(channel_axis))
}

/// Fills a call's output with a formula's results.
pub(super) fn map_rows<'a, const M: usize, const P: usize>(
    mut call: Call<'a>,
    formula: impl Formula<M, P, 1>,
    inputs: FormulaInputs<'a, M, P>,
) -> Result<(), Error> {
    let output = StridedOutput::from_call(&mut call)?;
    call.isa().run(MapRows { formula, inputs, output });
    Ok(())
}

/// The kernel that stores a formula's one result for each row.
struct MapRows<'a, F, const M: usize, const P: usize> {
    formula: F,
    inputs: FormulaInputs<'a, M, P>,
    output: StridedOutput<'a, 1>,
}

impl<F: Formula<M, P, 1>, const M: usize, const P: usize> Kernel for MapRows<'_, F, M, P> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { formula, inputs, mut output } = self;
        let [row_count] = output.shape();
        // With no parameters to share, long rows are taken one by one, which reads memory in order.
        let takes_single_rows = P == 0 && inputs.channels() >= MIN_LONG_ROW;
        let block_rows = if takes_single_rows { 1 } else { BLOCK_ROWS };
        let prefetch_rows = inputs.prefetch_rows(block_rows);

        for block_start in (0..row_count).step_by(block_rows) {
            let block_end = row_count.min(block_start + block_rows);
            for_each_vector!(lanes in inputs.channels() => {
                let parameters = inputs.load_parameters(simd, lanes.clone());
                for row in block_start..block_end {
                    let elements = inputs.load_elements(simd, row, lanes.clone(), prefetch_rows);
                    let [result] = formula.apply(elements, parameters);
                    result.store_partial(output.slice_mut([row], lanes.clone()));
                }
            });
        }
    }
}

/// The kernel that sums each of a formula's results over some rows. A block of rows is summed on its
/// own before it joins the totals.
pub(super) struct SumRows<'a, F, const M: usize, const P: usize, const R: usize> {
    pub(super) formula: F,
    pub(super) inputs: FormulaInputs<'a, M, P>,
    pub(super) rows: Range<usize>,
    /// The sums, as `[R, channels]`. They are overwritten.
    pub(super) totals: &'a mut [f32],
}

impl<F: Formula<M, P, R>, const M: usize, const P: usize, const R: usize> Kernel
    for SumRows<'_, F, M, P, R>
{
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { formula, inputs, rows, totals } = self;
        let channels = inputs.channels();
        let prefetch_rows = inputs.prefetch_rows(BLOCK_ROWS);

        for block_start in rows.clone().step_by(BLOCK_ROWS) {
            let block_end = rows.end.min(block_start + BLOCK_ROWS);
            for_each_vector!(lanes in channels => {
                let parameters = inputs.load_parameters(simd, lanes.clone());
                let mut sums = [simd.splat(0.0); R];
                for row in block_start..block_end {
                    let elements = inputs.load_elements(simd, row, lanes.clone(), prefetch_rows);
                    let results = formula.apply(elements, parameters);
                    for index in 0..R {
                        sums[index] = sums[index] + results[index];
                    }
                }

                for index in 0..R {
                    let offset = index * channels;
                    let total = &mut totals[offset + lanes.start..offset + lanes.end];
                    if block_start == rows.start {
                        sums[index].store_partial(total);
                    } else {
                        (simd.load_partial(total) + sums[index]).store_partial(total);
                    }
                }
            });
        }
    }
}
