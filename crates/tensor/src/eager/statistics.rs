//! Variances and vector norms.

use bandwise_ops::{Number, Reduction};
use bandwise_view::{View, ViewMut};
use num_traits::Float;

use crate::error::require;
use crate::{Arithmetic, Axes, Reductions, Result, Tensor};

/// Variances and vector norms, for `f32` and `f64`.
///
/// ```
/// use bandwise_tensor::prelude::*;
///
/// let rows = Tensor::from([[1.0f32, 3.0, 5.0], [0.0, 3.0, -4.0]]);
/// assert_eq!(rows.var(1)?[[0]], 4.0);
/// assert_eq!(rows.norm(1)?[[1]], 5.0);
/// assert_eq!(rows.vector_norm(1.0, ..)?.item()?, 16.0);
/// # Ok::<(), bandwise_tensor::Error>(())
/// ```
pub trait Statistics<T: Number + Float>: Reductions<T> + Arithmetic<T> {
    /// The variance: the sum of squared deviations from the mean, divided by their count less
    /// `correction`. NumPy's `var` has a correction of 0.
    ///
    /// # Errors
    /// If an axis is out of range or named twice, or the memory cannot be had.
    fn var_with(&self, axes: impl Into<Axes>, correction: usize) -> Result<Tensor<T>> {
        let axes = axes.into();
        let deviations = self.try_sub(self.mean(Axes::keep(axes.clone()))?)?;
        let sums = deviations.reduce(Reduction::SumOfSquares, axes)?;
        let count = self.as_view().len() / sums.len().max(1);
        let divisor = T::from_usize(count.saturating_sub(correction));
        sums.try_div(divisor.expect("a float can hold any count"))
    }

    /// The unbiased variance, as in PyTorch.
    ///
    /// # Errors
    /// If an axis is out of range or named twice, or the memory cannot be had.
    fn var(&self, axes: impl Into<Axes>) -> Result<Tensor<T>> {
        self.var_with(axes, 1)
    }

    /// The Euclidean norm.
    ///
    /// # Errors
    /// If an axis is out of range or named twice, or the memory cannot be had.
    fn norm(&self, axes: impl Into<Axes>) -> Result<Tensor<T>> {
        self.vector_norm(2.0, axes)
    }

    /// The standard deviation, which is the root of [`var`](Self::var).
    ///
    /// # Errors
    /// If an axis is out of range or named twice, or the memory cannot be had.
    fn std(&self, axes: impl Into<Axes>) -> Result<Tensor<T>> {
        self.var(axes)?.sqrt()
    }

    /// The norm `(Σ |x|^order)^(1 / order)`. An infinite order gives the largest magnitude.
    ///
    /// # Errors
    /// If the order is not positive, an axis is out of range or named twice, or the memory cannot
    /// be had.
    fn vector_norm(&self, order: f64, axes: impl Into<Axes>) -> Result<Tensor<T>> {
        let is_positive = order > 0.0;
        require!(is_positive, "vector_norm", "the order {order} must be positive");
        let exponent = |value| T::from_f64(value).expect("any `f64` rounds to a float");
        match order {
            1.0 => self.abs()?.sum(axes),
            2.0 => self.reduce(Reduction::SumOfSquares, axes)?.sqrt(),
            f64::INFINITY => self.abs()?.max(axes),
            _ => self.abs()?.pow(exponent(order))?.sum(axes)?.pow(exponent(1.0 / order)),
        }
    }
}

impl<T: Number + Float> Statistics<T> for Tensor<T> {}
impl<T: Number + Float> Statistics<T> for View<'_, T> {}
impl<T: Number + Float> Statistics<T> for ViewMut<'_, T> {}
