//! Reductions over axes.

use bandwise_ops::{Number, Reduction, Tie};
use bandwise_plan::Plan;
use bandwise_storage::Element;
use bandwise_view::{View, ViewMut};

use crate::executor::{reduced_shape, reduction_name, without_axes};
use crate::result_layout::layout_in_order_of;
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

    /// The sum. Integers wrap.
    ///
    /// # Errors
    /// If an axis is out of range or named twice, or the memory cannot be had.
    fn sum(&self, axes: impl Into<Axes>) -> Result<Tensor<T>> {
        self.reduce(Reduction::Sum, axes)
    }

    /// The mean. A mean of integers is rounded toward zero.
    ///
    /// # Errors
    /// If an axis is out of range or named twice, or the memory cannot be had.
    fn mean(&self, axes: impl Into<Axes>) -> Result<Tensor<T>> {
        self.reduce(Reduction::Mean, axes)
    }

    /// The product. Integers wrap.
    ///
    /// # Errors
    /// If an axis is out of range or named twice, or the memory cannot be had.
    fn product(&self, axes: impl Into<Axes>) -> Result<Tensor<T>> {
        self.reduce(Reduction::Product, axes)
    }

    /// The largest element. NaN wins.
    ///
    /// # Errors
    /// If an axis is out of range or named twice, or the memory cannot be had.
    fn max(&self, axes: impl Into<Axes>) -> Result<Tensor<T>> {
        self.reduce(Reduction::Max, axes)
    }

    /// The smallest element. NaN wins.
    ///
    /// # Errors
    /// If an axis is out of range or named twice, or the memory cannot be had.
    fn min(&self, axes: impl Into<Axes>) -> Result<Tensor<T>> {
        self.reduce(Reduction::Min, axes)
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

/// The result of a reduction over `axes`, which `compute` is given as a list.
pub(super) fn reduced<T: Element, O: Element>(
    name: &'static str,
    input: &(impl AsView<T> + ?Sized),
    axes: Axes,
    compute: impl FnOnce(&Executor, View<'_, T>, &[usize], ViewMut<'_, O>) -> Result<Plan>,
) -> Result<Tensor<O>> {
    let executor = input.executor();
    let input = input.as_view();
    let axis_list = axes.resolve(input.rank());
    let kept_shape = reduced_shape(name, input.shape(), &axis_list)?;
    let mut layout = layout_in_order_of(input.layout(), &kept_shape)?;
    if !axes.kept {
        layout = layout.reshape(&without_axes(input.shape(), &axis_list))?;
    }
    Tensor::computed(executor, layout, |out| compute(executor, input, &axis_list, out))
}
