//! Arithmetic on each element, or on each pair of broadcast elements.

use bandwise_band::Stage;
use bandwise_ops::{Binary, Number, Unary};

use crate::result_layout::broadcast_layout;
use crate::stages::Function;
use crate::{AsView, Result, Tensor};

/// Arithmetic, for `f32`, `f64` and the integers. Operands broadcast as in NumPy. Integers wrap,
/// and their quotient by zero is zero.
///
/// The operators `+ - * / %` do the same as the `try_` methods, but panic on an error, and reuse
/// the storage of a left operand that they own.
///
/// ```
/// use bandwise_tensor::prelude::*;
///
/// let (column, row) = (Tensor::from([[10], [20]]), Tensor::from([1, 2, 3]));
/// assert_eq!((&column + &row) * 2, Tensor::from([[22, 24, 26], [42, 44, 46]]));
/// assert_eq!(row.clamp(2, 9)?, Tensor::from([2, 2, 3]));
/// assert!(row.try_add(Tensor::from([1, 2])).is_err());
/// # Ok::<(), bandwise_tensor::Error>(())
/// ```
pub trait Arithmetic<T: Number>: AsView<T> {
    /// Applies a [`Unary`] function or an [`Activation`](crate::Activation) to each element.
    ///
    /// # Errors
    /// If the function is not defined for `T`, or the memory cannot be had.
    fn apply(&self, function: impl Into<Unary>) -> Result<Tensor<T>> {
        let executor = self.executor();
        let input = self.as_view();
        let layout = broadcast_layout("apply", &[input.layout()])?;
        Tensor::computed(executor, layout, |out| executor.map(function.into(), input, out))
    }

    /// Applies a function to each pair of elements.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn combine(&self, function: Binary, right: impl AsView<T>) -> Result<Tensor<T>> {
        let executor = self.executor();
        let left = self.as_view();
        let right = right.as_view();
        let name = Function::Combine(function).name();
        let layout = broadcast_layout(name, &[left.layout(), right.layout()])?;
        Tensor::computed(executor, layout, |out| executor.combine(function, left, right, out))
    }

    /// Limits each element to the range from `min` to `max`. NaN stays.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn clamp(&self, min: impl AsView<T>, max: impl AsView<T>) -> Result<Tensor<T>> {
        let executor = self.executor();
        let input = self.as_view();
        let min = min.as_view();
        let max = max.as_view();
        let layout = broadcast_layout("clamp", &[input.layout(), min.layout(), max.layout()])?;
        Tensor::computed(executor, layout, |out| executor.clamp(input, min, max, out))
    }

    /// The sum `self + right`.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn try_add(&self, right: impl AsView<T>) -> Result<Tensor<T>> {
        self.combine(Binary::Add, right)
    }

    /// The difference `self - right`.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn try_sub(&self, right: impl AsView<T>) -> Result<Tensor<T>> {
        self.combine(Binary::Sub, right)
    }

    /// The product `self * right`.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn try_mul(&self, right: impl AsView<T>) -> Result<Tensor<T>> {
        self.combine(Binary::Mul, right)
    }

    /// The quotient `self / right`. Integers round toward zero.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn try_div(&self, right: impl AsView<T>) -> Result<Tensor<T>> {
        self.combine(Binary::Div, right)
    }

    /// The remainder `self % right`, which has the sign of `self`.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn try_rem(&self, right: impl AsView<T>) -> Result<Tensor<T>> {
        self.combine(Binary::Rem, right)
    }

    /// Raises `self` to the power `right`.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn pow(&self, right: impl AsView<T>) -> Result<Tensor<T>> {
        self.combine(Binary::Pow, right)
    }

    /// The smaller of each pair. NaN wins.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn minimum(&self, right: impl AsView<T>) -> Result<Tensor<T>> {
        self.combine(Binary::Min, right)
    }

    /// The larger of each pair. NaN wins.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn maximum(&self, right: impl AsView<T>) -> Result<Tensor<T>> {
        self.combine(Binary::Max, right)
    }

    /// The magnitude of each element.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn abs(&self) -> Result<Tensor<T>> {
        self.apply(Unary::Abs)
    }

    /// Rounds down.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn floor(&self) -> Result<Tensor<T>> {
        self.apply(Unary::Floor)
    }

    /// Rounds up.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn ceil(&self) -> Result<Tensor<T>> {
        self.apply(Unary::Ceil)
    }

    /// Rounds to the nearest integer, and halves to the even one.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn round(&self) -> Result<Tensor<T>> {
        self.apply(Unary::Round)
    }

    /// The square root of each element.
    ///
    /// # Errors
    /// If `T` is an integer type, or the memory cannot be had.
    fn sqrt(&self) -> Result<Tensor<T>> {
        self.apply(Unary::Sqrt)
    }
}

for_tensors_and_views!(Arithmetic<T: Number>);
