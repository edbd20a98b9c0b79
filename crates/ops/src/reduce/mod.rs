//! Reductions over any axes, in the fixed order that [`crate::fold`] describes.

mod extreme;
mod folding;
mod job;
mod line;
mod split;

use std::convert::identity;
use std::ops::Range;

use bandwise_simd::Isa;
use bandwise_view::{View, ViewMut};

use crate::copy::copy;
use crate::erased::{Input, Output};
use crate::error::{Result, refuse};
use crate::fold::{Fold, Folds, ScalarFold, SquaredDeviations, VectorFold};
use crate::nest::pieces;
use crate::number::{Arithmetic, Number, with_number};
use crate::reduction::Reduction;
pub(crate) use extreme::Search;
pub use extreme::{Tie, argmax, argmin};
use folding::Folding;
use job::{ElementOrder, Job};
pub use split::{DynSplitReduction, SplitReduction};

/// Reduces `input` over `axes`, given in any order. `output` has the shape of `input`, either
/// without those axes or with length one along them.
///
/// The bits depend only on the elements in row-major order, not on their strides, and long sums
/// are as accurate as pairwise ones.
///
/// ```
/// use bandwise_ops::{Reduction, reduce};
/// use bandwise_simd::Isa;
/// use bandwise_view::{View, ViewMut};
///
/// let matrix = View::from_slice(&[1.0, 2.0, 3.0, 5.0], &[2, 2])?;
/// let mut means = [0.0f32; 2];
/// reduce(Isa::best(), Reduction::Mean, matrix, &[0], ViewMut::from_slice(&mut means, &[2])?)?;
/// assert_eq!(means, [2.0, 3.5]);
/// # Ok::<(), bandwise_ops::Error>(())
/// ```
///
/// # Errors
/// If an axis is out of range or named twice, or `output` has the wrong shape.
pub fn reduce<T: Number>(
    isa: Isa,
    reduction: Reduction,
    input: View<'_, T>,
    axes: &[usize],
    mut output: ViewMut<'_, T>,
) -> Result<()> {
    reduce_erased(isa, reduction, Input::new(&input), axes, Output::new(&mut output))
}

/// The body of [`reduce`].
pub(crate) fn reduce_erased(
    isa: Isa,
    reduction: Reduction,
    input: Input<'_>,
    axes: &[usize],
    output: Output<'_>,
) -> Result<()> {
    let job = Job::new("reduce", isa, input, axes, output)?;
    reduce_elements(reduction, 0..job.count(), job)
}

/// Finds whether any element along `axes` is true. The shapes are as for [`reduce`].
///
/// # Errors
/// As for [`reduce`].
pub fn any(
    isa: Isa,
    input: View<'_, bool>,
    axes: &[usize],
    mut output: ViewMut<'_, bool>,
) -> Result<()> {
    let job = Job::new("any", isa, Input::new(&input), axes, Output::new(&mut output))?;
    reduce_mask(&ScalarFold::new(isa, false, identity, |a, b| a | b), job);
    Ok(())
}

/// Finds whether every element along `axes` is true. The shapes are as for [`reduce`].
///
/// # Errors
/// As for [`reduce`].
pub fn all(
    isa: Isa,
    input: View<'_, bool>,
    axes: &[usize],
    mut output: ViewMut<'_, bool>,
) -> Result<()> {
    let job = Job::new("all", isa, Input::new(&input), axes, Output::new(&mut output))?;
    reduce_mask(&ScalarFold::new(isa, true, identity, |a, b| a & b), job);
    Ok(())
}

fn reduce_mask(fold: &dyn Fold<bool>, job: Job<'_>) {
    let folding = Folding {
        fold,
        elements: 0..job.count(),
        order: ElementOrder::Any,
        is_centred: false,
        finish: None,
    };
    folding.compute(job);
}

/// Computes the mean and the population variance over `axes`, which are the statistics that the
/// norms use. It takes two passes, so that a large mean costs no accuracy. The shapes are as for
/// [`reduce`].
///
/// # Errors
/// As for [`reduce`], or if the two outputs differ in shape.
pub fn moments(
    isa: Isa,
    input: View<'_, f32>,
    axes: &[usize],
    mut mean: ViewMut<'_, f32>,
    variance: ViewMut<'_, f32>,
) -> Result<()> {
    if mean.shape() != variance.shape() {
        refuse!(
            "moments",
            "mean {:?} and variance {:?} differ in shape",
            mean.shape(),
            variance.shape()
        );
    }
    let job = Job::new("moments", isa, Input::new(&input), axes, Output::new(&mut mean))?;
    reduce_elements(Reduction::Mean, 0..job.count(), job)?;
    mean_squared_deviations(isa, &input, axes, mean.view(), variance)
}

/// Computes the mean of `(x - centre)²` over `axes`. The centres have the shape of the output.
pub(crate) fn mean_squared_deviations(
    isa: Isa,
    input: &View<'_, f32>,
    axes: &[usize],
    centres: View<'_, f32>,
    mut output: ViewMut<'_, f32>,
) -> Result<()> {
    let count: usize = axes.iter().map(|&axis| input.shape()[axis]).product();
    // `output` goes in holding the centres, and comes out as the means.
    copy(isa, centres, output.reborrow())?;
    let squares = VectorFold::<SquaredDeviations>::new(isa);
    reduce_from_centres(isa, &squares, input, axes, output, Some(&|sums| divide(sums, count)))
}

/// A last step that is applied to some results before they are stored.
type Finish<'a, T> = dyn Fn(&mut [T]) + 'a;

/// Reduces with a fold that measures each element from a centre. On entry `output` holds each
/// result's centre, and on return it holds the result.
pub(crate) fn reduce_from_centres(
    isa: Isa,
    fold: &dyn Fold<f32>,
    input: &View<'_, f32>,
    axes: &[usize],
    mut output: ViewMut<'_, f32>,
    finish: Option<&Finish<'_, f32>>,
) -> Result<()> {
    let job = Job::new("reduce", isa, Input::new(input), axes, Output::new(&mut output))?;
    let folding = Folding {
        fold,
        elements: 0..job.count(),
        order: ElementOrder::RowMajor,
        is_centred: true,
        finish,
    };
    folding.compute(job);
    Ok(())
}

/// Reduces a range of each output's elements. If the reduction is a mean and the range is only a
/// part of the elements, the result is that part's sum, not yet divided.
fn reduce_elements(reduction: Reduction, elements: Range<usize>, job: Job<'_>) -> Result<()> {
    with_number!("reduce", job.element_type(), T => reduce_numbers::<T>(reduction, elements, job));
    Ok(())
}

fn reduce_numbers<T: Folds>(reduction: Reduction, elements: Range<usize>, job: Job<'_>) {
    let count = job.count();
    let is_whole_mean = reduction == Reduction::Mean && elements.len() == count;
    if is_whole_mean && const { !T::TYPE.is_float() } {
        return integer_mean::<T>(job);
    }

    let order_matters = T::TYPE.is_float() && !matches!(reduction, Reduction::Max | Reduction::Min);
    let order = if order_matters { ElementOrder::RowMajor } else { ElementOrder::Any };
    let divide_by_count: &Finish<'_, T::Unsigned> = &|sums| divide(sums, count);
    let finish = is_whole_mean.then_some(divide_by_count);
    T::with_fold(job.isa(), reduction, |fold| {
        Folding { fold, elements, order, is_centred: false, finish }.compute(job.unsigned());
    });
}

fn divide<T: Arithmetic>(sums: &mut [T], count: usize) {
    let count = T::cast_from_i128(count as i128);
    for sum in sums {
        *sum = sum.divided_by(count);
    }
}

/// Computes exact means of integers, by summing in 128 bits, where no tensor can overflow.
fn integer_mean<T: Arithmetic>(job: Job<'_>) {
    const GATHERED: usize = 1024;

    let count = job.count();
    job.for_each_line::<T, T>(ElementOrder::Any, &mut |line| {
        let mut buffer = [T::ZERO; GATHERED];
        for column in 0..line.len() {
            let mut sum = 0i128;
            for elements in pieces(0..count, GATHERED) {
                let values = line.column_elements(column, elements, &mut buffer);
                sum += values.iter().map(|value| value.as_i128()).sum::<i128>();
            }
            let mean = if count == 0 { 0 } else { sum / count as i128 };
            line.write_outputs(column, &[T::cast_from_i128(mean)]);
        }
    });
}
