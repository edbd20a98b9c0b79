use bandwise_ops::{Number, Reduction, Tie};
use bandwise_plan::Plan;
use bandwise_storage::Element;
use bandwise_view::{Layout, View, ViewMut};

use super::layout_in_order_of;
use crate::executor::{reduced_shape, reduction_name, without_axes};
use crate::{AsView, Axes, Error, Executor, Tensor};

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
    fn reduce(&self, reduction: Reduction, axes: impl Into<Axes>) -> Result<Tensor<T>, Error> {
        reduced(reduction_name(reduction), self, axes.into(), |executor, input, axes, out| {
            executor.reduce(reduction, input, axes, out)
        })
    }

    /// The sum. Integers wrap.
    ///
    /// # Errors
    /// If an axis is out of range or named twice, or the memory cannot be had.
    fn sum(&self, axes: impl Into<Axes>) -> Result<Tensor<T>, Error> {
        self.reduce(Reduction::Sum, axes)
    }

    /// The mean. That of integers is rounded toward zero.
    ///
    /// # Errors
    /// If an axis is out of range or named twice, or the memory cannot be had.
    fn mean(&self, axes: impl Into<Axes>) -> Result<Tensor<T>, Error> {
        self.reduce(Reduction::Mean, axes)
    }

    /// The product. Integers wrap.
    ///
    /// # Errors
    /// If an axis is out of range or named twice, or the memory cannot be had.
    fn product(&self, axes: impl Into<Axes>) -> Result<Tensor<T>, Error> {
        self.reduce(Reduction::Product, axes)
    }

    /// The largest element. NaN wins.
    ///
    /// # Errors
    /// If an axis is out of range or named twice, or the memory cannot be had.
    fn max(&self, axes: impl Into<Axes>) -> Result<Tensor<T>, Error> {
        self.reduce(Reduction::Max, axes)
    }

    /// The smallest element. NaN wins.
    ///
    /// # Errors
    /// If an axis is out of range or named twice, or the memory cannot be had.
    fn min(&self, axes: impl Into<Axes>) -> Result<Tensor<T>, Error> {
        self.reduce(Reduction::Min, axes)
    }

    /// The index of the first largest element, counted in row-major order among `axes`. NaN wins.
    ///
    /// # Errors
    /// If an axis is out of range, named twice or empty, or the memory cannot be had.
    fn argmax(&self, axes: impl Into<Axes>) -> Result<Tensor<i64>, Error> {
        reduced("argmax", self, axes.into(), |executor, input, axes, out| {
            executor.argmax(input, axes, Tie::First, out)
        })
    }

    /// The index of the first smallest element, counted in row-major order among `axes`. NaN wins.
    ///
    /// # Errors
    /// If an axis is out of range, named twice or empty, or the memory cannot be had.
    fn argmin(&self, axes: impl Into<Axes>) -> Result<Tensor<i64>, Error> {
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
    compute: impl FnOnce(&Executor, View<'_, T>, &[usize], ViewMut<'_, O>) -> Result<Plan, Error>,
) -> Result<Tensor<O>, Error> {
    let (executor, input) = (input.executor(), input.as_view());
    let named = axes.of_rank(input.rank());
    let layout = result_layout(name, input.layout(), &named, axes.kept)?;
    Tensor::computed(executor, layout, |out| compute(executor, input, &named, out))
}

fn result_layout(
    name: &'static str,
    input: &Layout,
    axes: &[usize],
    kept: bool,
) -> Result<Layout, Error> {
    let layout = layout_in_order_of(input, &reduced_shape(name, input.shape(), axes)?)?;
    Ok(if kept { layout } else { layout.reshape(&without_axes(input.shape(), axes))? })
}
