//! Reductions over any axes. [`crate::fold`] describes the fixed shape that they all have.

mod drive;
mod extreme;
mod lines;
mod split;

use std::ops::Range;

use bandwise_simd::Isa;
use bandwise_view::{DynView, DynViewMut, View, ViewMut};

use crate::copy;
use crate::error::{Result, refuse};
use crate::fold::{self, Fold, Folds, ScalarFold, Vectors};
use crate::number::{Arithmetic, Number, with_number};
use crate::operand::{Input, Output};
use drive::Pass;
pub use extreme::{Search, Tie, argmax, argmin};
use lines::Job;
pub(crate) use lines::count_along;
pub use split::{Split, SplitReduction};

/// A way to reduce many numbers to one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum; zero for no elements.
    Sum,
    /// The sum over the count. For integers it is exact, rounded toward zero. For no elements it
    /// is NaN, or the integer zero.
    Mean,
    /// The largest, or NaN if there is one; minus infinity or the least integer for no elements.
    Max,
    /// The smallest, or NaN if there is one; infinity or the greatest integer for no elements.
    Min,
    /// The product; one for no elements.
    Product,
    /// The sum of the squares; zero for no elements.
    SumOfSquares,
}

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

/// As [`reduce`], for views of one type of number.
#[doc(hidden)]
pub fn reduce_any(
    isa: Isa,
    reduction: Reduction,
    input: &DynView,
    axes: &[usize],
    output: &mut DynViewMut,
) -> Result<()> {
    reduce_erased(isa, reduction, Input::of(input), axes, Output::of(output))
}

fn reduce_erased(
    isa: Isa,
    reduction: Reduction,
    input: Input<'_>,
    axes: &[usize],
    output: Output<'_>,
) -> Result<()> {
    let job = Job::new("reduce", isa, input, axes, output)?;
    reduce_elements(reduction, 0..job.count(), job);
    Ok(())
}

/// Whether any element along `axes` is true. The shapes are as for [`reduce`].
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
    reduce_mask(job, false, |a, b| a | b);
    Ok(())
}

/// Whether every element along `axes` is true. The shapes are as for [`reduce`].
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
    reduce_mask(job, true, |a, b| a & b);
    Ok(())
}

/// The mean and the population variance over `axes`, in two passes, so that a large mean costs no
/// accuracy. These are the statistics that the norms use. The shapes are as for [`reduce`].
///
/// # Errors
/// As for [`reduce`], or if the two outputs differ in shape.
pub fn moments(
    isa: Isa,
    input: View<'_, f32>,
    axes: &[usize],
    mut mean: ViewMut<'_, f32>,
    mut variance: ViewMut<'_, f32>,
) -> Result<()> {
    let (shape, other) = (mean.shape(), variance.shape());
    if shape != other {
        refuse!("moments", "mean {shape:?} and variance {other:?} differ in shape");
    }
    let job = Job::new("moments", isa, Input::new(&input), axes, Output::new(&mut mean))?;
    let count = job.count();
    reduce_elements(Reduction::Mean, 0..count, job);
    copy(isa, mean.view(), variance.reborrow())?;
    let squares = Vectors(isa, fold::SquaredDeviations);
    reduce_from_centres(isa, &squares, &input, axes, variance, &|sums| divide(sums, count))
}

/// Reduces with a fold that measures from centres, which `output` holds beforehand.
pub(crate) fn reduce_from_centres(
    isa: Isa,
    fold: &dyn Fold<f32>,
    input: &View<'_, f32>,
    axes: &[usize],
    mut output: ViewMut<'_, f32>,
    finish: &dyn Fn(&mut [f32]),
) -> Result<()> {
    let job = Job::new("reduce", isa, Input::new(input), axes, Output::new(&mut output))?;
    Pass { fold, elements: 0..job.count(), ordered: true, centred: true, finish }.run(job);
    Ok(())
}

fn reduce_mask(job: Job<'_>, identity: bool, merge: impl Fn(bool, bool) -> bool) {
    let fold = &ScalarFold::<_, _, _> {
        isa: job.isa,
        identity,
        prepare: |value| value,
        merge,
        divide: |value, _| value,
    };
    Pass { fold, elements: 0..job.count(), ordered: false, centred: false, finish: &|_| {} }
        .run(job);
}

/// Reduces some of each output's elements. A mean of floats is only divided if they are all.
fn reduce_elements(reduction: Reduction, elements: Range<usize>, job: Job<'_>) {
    fn typed<T: Folds>(reduction: Reduction, elements: Range<usize>, job: Job<'_>) {
        let (count, float) = (job.count(), T::TYPE.is_float());
        let mean = reduction == Reduction::Mean && elements.len() == count;
        if mean && !float {
            return integer_mean::<T>(job);
        }
        let ordered = float && !matches!(reduction, Reduction::Max | Reduction::Min);
        let finish = &|sums: &mut [T::Unsigned]| {
            if const { T::TYPE.is_float() } && mean {
                divide(sums, count)
            }
        };
        T::with_fold(job.isa, reduction, |fold| {
            Pass { fold, elements, ordered, centred: false, finish }.run(job.unsigned())
        });
    }
    with_number!(job.input().element(), T => typed::<T>(reduction, elements, job));
}

fn divide<T: Arithmetic>(sums: &mut [T], count: usize) {
    let count = T::from_wide(count as i128);
    sums.iter_mut().for_each(|sum| *sum = sum.over(count));
}

/// Sums in 128 bits, where no tensor can overflow.
fn integer_mean<T: Arithmetic>(job: Job<'_>) {
    const PIECE: usize = 1024;
    let count = job.count();
    job.for_each_line::<T, T>(false, &mut |line| {
        let mut buffer = [T::ZERO; PIECE];
        for column in 0..line.len() {
            let sums = crate::nest::pieces(0..count, PIECE).map(|elements| {
                let values = line.run(column, elements, &mut buffer);
                values.iter().map(|value| value.as_()).sum::<i128>()
            });
            let mean = sums.sum::<i128>().checked_div(count as i128).unwrap_or(0);
            line.set(column, &[T::from_wide(mean)]);
        }
    });
}
