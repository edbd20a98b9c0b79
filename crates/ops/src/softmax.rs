//! Softmax and its logarithm. Contiguous rows have a fused kernel; other layouts take the same
//! steps, and so get the same bits, from the reductions and elementwise loops.

use bandwise_simd::{F32x16, Isa, Kernel, Simd, Vector, math};
use bandwise_view::ViewMut;

use crate::dispatch::always_inline;
use crate::fold::{ExpSum, Greatest, Sum, VectorFold, Vectors, fold_run};
use crate::operand::{Input, Operand, Output};
use crate::reduce::{count_along, reduce_from_centres};
use crate::rows::{GROUP, Rows, for_each_group};
use crate::slabs::{Slab, for_each_slab, for_each_transposed, has_rows};
use crate::zip::{Zip, vector_function};
use crate::{Binary, Reduction, Result, Unary, combine, copy, map, reduce};

/// `e^x / Σ e^x` along `axis`.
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
    run(isa, false, input.into(), axis, output)
}

/// `x - ln Σ e^x` along `axis`, which stays accurate where [`softmax`] is too small to hold.
///
/// # Errors
/// If there is no such axis, or `input` and `output` differ in shape.
pub fn log_softmax<'a>(
    isa: Isa,
    input: impl Into<Operand<'a, f32>>,
    axis: usize,
    output: ViewMut<'_, f32>,
) -> Result<()> {
    run(isa, true, input.into(), axis, output)
}

fn run(
    isa: Isa,
    logarithm: bool,
    input: Operand<'_, f32>,
    axis: usize,
    mut output: ViewMut<'_, f32>,
) -> Result<()> {
    let operation = if logarithm { "log_softmax" } else { "softmax" };
    input.check_shape(operation, output.shape())?;
    count_along(operation, output.shape(), &[axis])?;
    if output.is_empty() {
        return Ok(());
    }
    if let Some(tuned) = isa.tuned() {
        let mut fused = |rows: &Rows<'_>| {
            if logarithm { tuned.run(Fused::<true>(rows)) } else { tuned.run(Fused::<false>(rows)) }
        };
        if for_each_group(input.erased(), Output::new(&mut output), axis..axis + 1, &mut fused) {
            return Ok(());
        }
    }
    if let Operand::View(source) = &input
        && isa.tuned().is_some()
        && has_rows(&output, axis)
    {
        return for_each_transposed(isa, source, output, axis, &mut |rows, output| {
            run(isa, logarithm, rows.into(), axis, output)
        });
    }
    for_each_slab(&[input], output, &[axis], &mut |slab| in_steps(isa, logarithm, axis, slab))
}

fn in_steps(isa: Isa, logarithm: bool, axis: usize, slab: Slab<'_, '_, 1>) -> Result<()> {
    let Slab { inputs: [input], mut output, statistics: [mut most, mut sums] } = slab;
    let (operation, axes) = ("softmax", &[axis]);
    reduce(isa, Reduction::Max, input.or(&output), axes, most.reborrow())?;
    let most = most.into_view();
    if logarithm {
        copy(isa, most.clone(), sums.reborrow())?;
        let powers = Vectors(isa, ExpSum);
        reduce_from_centres(isa, &powers, &input.or(&output), axes, sums.reborrow(), &|_| {})?;
        map(isa, Unary::Log, Operand::Output, sums.reborrow())?;
        let logs = sums.into_view();
        let inputs = [input.erased(), Some(Input::new(&most)), Some(Input::new(&logs))];
        Zip { operation, isa, inputs, output: Output::new(&mut output) }
            .vectors::<4>(vector_function!(|x, most, log| x - most - log))
    } else {
        let inputs = [input.erased(), Some(Input::new(&most))];
        Zip { operation, isa, inputs, output: Output::new(&mut output) }
            .vectors::<3>(vector_function!(|x, most| math::exp_of_negative(x - most)))?;
        reduce(isa, Reduction::Sum, output.view(), axes, sums.reborrow())?;
        map(isa, Unary::Reciprocal, Operand::Output, sums.reborrow())?;
        combine(isa, Binary::Mul, Operand::Output, sums.view(), output)
    }
}

struct Fused<'a, const LOGARITHM: bool>(&'a Rows<'a>);

impl<const LOGARITHM: bool> Kernel for Fused<'_, LOGARITHM> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (mut most, mut sums) = ([0.0; GROUP], [1.0; GROUP]);
        for (row, most) in self.0.iter().zip(&mut most) {
            // A NaN that this skips still reaches every output through the sum.
            let step = always_inline!(|lanes, at, count| {
                Greatest::merge(lanes, row.read(simd, at, count))
            });
            *most = fold_run::<S, Greatest>(simd, row.len(), step);
        }
        for ((row, &most), sum) in self.0.iter().zip(&most).zip(&mut sums) {
            let step = always_inline!(|lanes, at, count| {
                let power = math::exp_of_negative(row.read(simd, at, count) - simd.splat(most));
                if !LOGARITHM {
                    row.write(at, count, power);
                }
                lanes + power
            });
            *sum = fold_run::<S, Sum>(simd, row.len(), step);
        }
        let sums = simd.load_partial(&sums);
        let scales = if LOGARITHM { math::log(sums) } else { sums.filled(1.0) / sums }.to_array();
        for ((row, &most), &scale) in self.0.iter().zip(&most).zip(&scales) {
            let (most, scale) = (simd.splat(most), simd.splat(scale));
            if LOGARITHM {
                row.map(simd, always_inline!(|x, _| x - most - scale));
            } else {
                row.in_place().map(simd, always_inline!(|power, _| power * scale));
            }
        }
    }
}
