use bandwise_ops::{Binary, Number, Unary};

use super::broadcast_layout;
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
        let (executor, input) = (self.executor(), self.as_view());
        let layout = broadcast_layout("apply", &[input.layout()])?;
        Tensor::computed(executor, layout, |out| executor.map(function.into(), input, out))
    }

    /// Applies a function to each pair of elements.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn combine(&self, function: Binary, right: impl AsView<T>) -> Result<Tensor<T>> {
        let (executor, left, right) = (self.executor(), self.as_view(), right.as_view());
        let (name, _) = Function::Combine(function).describe();
        let layout = broadcast_layout(name, &[left.layout(), right.layout()])?;
        Tensor::computed(executor, layout, |out| executor.combine(function, left, right, out))
    }

    /// Limits each element to the range from `min` to `max`. NaN stays.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn clamp(&self, min: impl AsView<T>, max: impl AsView<T>) -> Result<Tensor<T>> {
        let (executor, input) = (self.executor(), self.as_view());
        let (min, max) = (min.as_view(), max.as_view());
        let layout = broadcast_layout("clamp", &[input.layout(), min.layout(), max.layout()])?;
        Tensor::computed(executor, layout, |out| executor.clamp(input, min, max, out))
    }

    shorthands! {
        result: Tensor<T>, errors: "If the shapes do not broadcast, or the memory cannot be had.";
        /// `self + right`.
        try_add(right: impl AsView<T>) => combine(Binary::Add, right);
        /// `self - right`.
        try_sub(right: impl AsView<T>) => combine(Binary::Sub, right);
        /// `self * right`.
        try_mul(right: impl AsView<T>) => combine(Binary::Mul, right);
        /// `self / right`. Integers round toward zero.
        try_div(right: impl AsView<T>) => combine(Binary::Div, right);
        /// `self % right`, which has the sign of `self`.
        try_rem(right: impl AsView<T>) => combine(Binary::Rem, right);
        /// `self` to the power `right`.
        pow(right: impl AsView<T>) => combine(Binary::Pow, right);
        /// The smaller of each pair. NaN wins.
        minimum(right: impl AsView<T>) => combine(Binary::Min, right);
        /// The larger of each pair. NaN wins.
        maximum(right: impl AsView<T>) => combine(Binary::Max, right);
    }

    shorthands! {
        result: Tensor<T>, errors: "If the memory cannot be had.";
        /// The magnitude of each element.
        abs() => apply(Unary::Abs);
        /// Rounds down.
        floor() => apply(Unary::Floor);
        /// Rounds up.
        ceil() => apply(Unary::Ceil);
        /// Rounds to the nearest integer, and halves to the even one.
        round() => apply(Unary::Round);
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
