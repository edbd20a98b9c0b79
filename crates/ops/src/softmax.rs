//! Softmax and its logarithm.
//!
//! Contiguous rows have a fused kernel. Other layouts take the same steps with the reductions and
//! the elementwise loops, and so get the same bits.

use bandwise_simd::{F32x16, Isa, Kernel, Simd, Vector, math};
use bandwise_view::ViewMut;

use crate::checks::check_axis;
use crate::combine::{Binary, combine};
use crate::copy::copy;
use crate::dispatch::always_inline;
use crate::erased::{Input, Output};
use crate::error::Result;
use crate::fold::{ExpSum, FastMax, Sum, VectorFold, VectorOperation, fold_in_fixed_order};
use crate::map::{Unary, map};
use crate::operand::Operand;
use crate::reduce::{reduce, reduce_from_centres};
use crate::reduction::Reduction;
use crate::rows::{ContiguousRows, MAX_GROUP_ROWS, RowGroup};
use crate::slabs::{Slab, for_each_slab, for_each_transposed, suits_transposing};
use crate::zip::{Zip, vector_function};

/// Computes `e^x / Σ e^x` along `axis`.
///
/// An element more than 87.7 below the largest gives exactly zero, as minus infinity does. A row
/// that holds NaN or infinity, or only minus infinity, gives NaN throughout, as in PyTorch.
///
/// # Errors
/// If there is no such axis, or `input` and `output` differ in shape.
pub fn softmax<'a>(
    isa: Isa,
    input: impl Into<Operand<'a, f32>>,
    axis: usize,
    output: ViewMut<'_, f32>,
) -> Result<()> {
    compute(isa, Variant::Softmax, input.into(), axis, output)
}

/// Computes `x - ln Σ e^x` along `axis`, which stays accurate where [`softmax`] would underflow.
///
/// # Errors
/// If there is no such axis, or `input` and `output` differ in shape.
pub fn log_softmax<'a>(
    isa: Isa,
    input: impl Into<Operand<'a, f32>>,
    axis: usize,
    output: ViewMut<'_, f32>,
) -> Result<()> {
    compute(isa, Variant::LogSoftmax, input.into(), axis, output)
}

#[derive(Clone, Copy)]
enum Variant {
    Softmax,
    LogSoftmax,
}

fn compute(
    isa: Isa,
    variant: Variant,
    input: Operand<'_, f32>,
    axis: usize,
    mut output: ViewMut<'_, f32>,
) -> Result<()> {
    let operation = match variant {
        Variant::Softmax => "softmax",
        Variant::LogSoftmax => "log_softmax",
    };
    input.check_shape(operation, output.shape())?;
    check_axis(operation, output.shape(), axis)?;
    if output.is_empty() {
        return Ok(());
    }

    if let Some(tuned) = isa.tuned() {
        let compute_rows = |rows: ContiguousRows<'_>| {
            rows.for_each_group(|group| match variant {
                Variant::Softmax => tuned.run(FusedSoftmax::<PROBABILITIES> { group }),
                Variant::LogSoftmax => tuned.run(FusedSoftmax::<LOG_PROBABILITIES> { group }),
            });
        };
        if let Some(rows) =
            ContiguousRows::find(input.erased(), Output::new(&mut output), axis..axis + 1)
        {
            compute_rows(rows);
            return Ok(());
        }

        // If only the input's rows are scattered, a transposed copy of it suits the fused kernel.
        if let Operand::View(scattered) = &input
            && suits_transposing(&output, axis)
        {
            return for_each_transposed(isa, scattered, output, axis, &compute_rows);
        }
    }

    for_each_slab(&[input], output, &[axis], &mut |slab| match variant {
        Variant::Softmax => softmax_in_steps(isa, axis, slab),
        Variant::LogSoftmax => log_softmax_in_steps(isa, axis, slab),
    })
}

/// Computes the softmax of a slab of any layout, with one pass over it for each step.
fn softmax_in_steps(isa: Isa, axis: usize, slab: Slab<'_, '_, 1>) -> Result<()> {
    let Slab { inputs: [input], mut output, statistics: [mut maxima, mut sums] } = slab;
    reduce(isa, Reduction::Max, input.view_or(&output), &[axis], maxima.reborrow())?;

    let maxima = maxima.into_view();
    let inputs = [input.erased(), Some(Input::new(&maxima))];
    Zip::new("softmax", isa, inputs, Output::new(&mut output))
        .vectors(vector_function!(|x, max| math::exp_of_negative(x - max)))?;

    reduce(isa, Reduction::Sum, output.view(), &[axis], sums.reborrow())?;
    map(isa, Unary::Reciprocal, Operand::Output, sums.reborrow())?;
    combine(isa, Binary::Mul, Operand::Output, sums.view(), output)
}

/// Computes the log-softmax of a slab of any layout, with one pass over it for each step.
fn log_softmax_in_steps(isa: Isa, axis: usize, slab: Slab<'_, '_, 1>) -> Result<()> {
    let Slab { inputs: [input], mut output, statistics: [mut maxima, mut sums] } = slab;
    reduce(isa, Reduction::Max, input.view_or(&output), &[axis], maxima.reborrow())?;

    // `reduce_from_centres` reads each row's centre from its output, and then overwrites it. So
    // `sums` goes in as a copy of the maxima, and comes out as the sums of `e^(x - max)`.
    let maxima = maxima.into_view();
    copy(isa, maxima.clone(), sums.reborrow())?;
    let exp_sum = VectorFold::<ExpSum>::new(isa);
    reduce_from_centres(isa, &exp_sum, &input.view_or(&output), &[axis], sums.reborrow(), None)?;
    map(isa, Unary::Log, Operand::Output, sums.reborrow())?;

    let log_sums = sums.into_view();
    let inputs = [input.erased(), Some(Input::new(&maxima)), Some(Input::new(&log_sums))];
    Zip::new("log_softmax", isa, inputs, Output::new(&mut output))
        .vectors(vector_function!(|x, max, log_sum| x - max - log_sum))
}

/// Tells [`FusedSoftmax`] to compute the softmax.
const PROBABILITIES: bool = false;
/// Tells [`FusedSoftmax`] to compute the logarithm of the softmax.
const LOG_PROBABILITIES: bool = true;

/// The kernel for contiguous rows. It makes three passes over a group: for each row's maximum, for
/// its sum of exponentials, and to normalise it.
struct FusedSoftmax<'a, const LOGARITHM: bool> {
    group: &'a RowGroup<'a>,
}

impl<const LOGARITHM: bool> Kernel for FusedSoftmax<'_, LOGARITHM> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { group } = self;

        let mut maxima = [0.0; MAX_GROUP_ROWS];
        for (row, max) in group.iter().zip(&mut maxima) {
            // This maximum ignores NaN. A NaN still makes the sum NaN, and with it every output.
            let step = always_inline!(|lanes, first, count| {
                FastMax::merge(lanes, row.read(simd, first, count))
            });
            *max = fold_in_fixed_order::<S, FastMax>(simd, row.len(), step);
        }

        // A short group leaves some entries unused. They hold 1, whose logarithm and reciprocal are
        // harmless.
        let mut sums = [1.0; MAX_GROUP_ROWS];
        for ((row, &max), sum) in group.iter().zip(&maxima).zip(&mut sums) {
            let step = always_inline!(|lanes, first, count| {
                let power = math::exp_of_negative(row.read(simd, first, count) - simd.splat(max));
                if !LOGARITHM {
                    row.write(first, count, power);
                }
                lanes + power
            });
            *sum = fold_in_fixed_order::<S, Sum>(simd, row.len(), step);
        }

        let sums = simd.load_partial(&sums);
        if LOGARITHM {
            let log_sums = math::log(sums).to_array();
            for ((row, &max), &log_sum) in group.iter().zip(&maxima).zip(&log_sums) {
                let max = simd.splat(max);
                let log_sum = simd.splat(log_sum);
                row.map(simd, always_inline!(|x, _| x - max - log_sum));
            }
        } else {
            // The second pass left the exponentials in the output, so they are scaled in place.
            let scales = (sums.filled(1.0) / sums).to_array();
            for (row, &scale) in group.iter().zip(&scales) {
                let scale = simd.splat(scale);
                row.in_place().map(simd, always_inline!(|power, _| power * scale));
            }
        }
    }
}
