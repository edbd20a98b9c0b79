use bandwise_ops::{Number, Reduction, Tie};
use bandwise_plan::Plan;
use bandwise_storage::Element;
use bandwise_view::{View, ViewMut};

use super::layout_in_order_of;
use crate::executor::{reduced_shape, reduction_name, without_axes};
use crate::{AsView, Axes, Executor, Result, Tensor};

/// Reductions over any [`Axes`], for `f32`, `f64` and the integers. Long sums are as accurate as
/// NumPy's pairwise ones. [`Reduction`] says what each gives for no elements.
///
/// ```
/// use bandwise_tensor::prelude::*;
///
/// let matrix = Tensor::from([[1.0f32, 8.0], [3.0, 4.0]]);
/// assert_eq!(matrix.mean(0)?, Tensor::from([2.0, 6.0]));
/// assert_eq!(matrix.max(..)?.item()?, 8.0);
/// assert_eq!(matrix.argmin(1)?, Tensor::from([0, 0]));
/// # Ok::<(), bandwise_tensor::Error>(())
/// ```
pub trait Reductions<T: Number>: AsView<T> {
    /// Applies any [`Reduction`].
    ///
    /// # Errors
    /// If an axis is out of range or named twice, or the memory cannot be had.
    fn reduce(&self, reduction: Reduction, axes: impl Into<Axes>) -> Result<Tensor<T>> {
        reduced(reduction_name(reduction), self, axes.into(), |executor, input, axes, out| {
            executor.reduce(reduction, input, axes, out)
        })
    }

    shorthands! {
        result: Tensor<T>,
        errors: "If an axis is out of range or named twice, or the memory cannot be had.";
        /// The sum. Integers wrap.
        sum(axes: impl Into<Axes>) => reduce(Reduction::Sum, axes);
        /// The mean. That of integers is rounded toward zero.
        mean(axes: impl Into<Axes>) => reduce(Reduction::Mean, axes);
        /// The product. Integers wrap.
        product(axes: impl Into<Axes>) => reduce(Reduction::Product, axes);
        /// The largest element. NaN wins.
        max(axes: impl Into<Axes>) => reduce(Reduction::Max, axes);
        /// The smallest element. NaN wins.
        min(axes: impl Into<Axes>) => reduce(Reduction::Min, axes);
    }

    /// The index of the first largest element, counted in row-major order among `axes`. NaN wins.
    ///
    /// # Errors
    /// If an axis is out of range, named twice or empty, or the memory cannot be had.
    fn argmax(&self, axes: impl Into<Axes>) -> Result<Tensor<i64>> {
        reduced("argmax", self, axes.into(), |executor, input, axes, out| {
            executor.argmax(input, axes, Tie::First, out)
        })
    }

    /// The index of the first smallest element, counted in row-major order among `axes`. NaN wins.
    ///
    /// # Errors
    /// If an axis is out of range, named twice or empty, or the memory cannot be had.
    fn argmin(&self, axes: impl Into<Axes>) -> Result<Tensor<i64>> {
        reduced("argmin", self, axes.into(), |executor, input, axes, out| {
            executor.argmin(input, axes, Tie::First, out)
        })
    }
}

for_tensors_and_views!(Reductions<T: Number>);

pub(super) fn reduced<T: Element, O: Element>(
    name: &'static str,
    input: &(impl AsView<T> + ?Sized),
    axes: Axes,
    compute: impl FnOnce(&Executor, View<'_, T>, &[usize], ViewMut<'_, O>) -> Result<Plan>,
) -> Result<Tensor<O>> {
    let (executor, input) = (input.executor(), input.as_view());
    let named = axes.of_rank(input.rank());
    let mut layout =
        layout_in_order_of(input.layout(), &reduced_shape(name, input.shape(), &named)?)?;
    if !axes.kept {
        layout = layout.reshape(&without_axes(input.shape(), &named))?;
    }
    Tensor::computed(executor, layout, |out| compute(executor, input, &named, out))
}
