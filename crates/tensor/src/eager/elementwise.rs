//! Conversions, closures and comparisons.

use bandwise_ops::Comparison;
use bandwise_storage::Element;

use crate::result_layout::broadcast_layout;
use crate::{AsView, Result, Tensor};

/// Conversions, closures and comparisons, for every element type. Operands broadcast as in NumPy.
///
/// ```
/// use bandwise_tensor::prelude::*;
///
/// let bytes = Tensor::from([0u8, 51, 255]);
/// let levels = bytes.map(|byte| f32::from(byte) / 255.0)?;
/// assert_eq!(levels.greater(0.1)?, Tensor::from([false, true, true]));
/// assert_eq!(levels.cast::<i32>()?, Tensor::from([0, 0, 1]));
/// # Ok::<(), bandwise_tensor::Error>(())
/// ```
pub trait Elementwise<T: Element>: AsView<T> {
    /// Converts as Rust's `as` does. Everything but zero is `true`, and `true` is one.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn cast<U: Element>(&self) -> Result<Tensor<U>> {
        let executor = self.executor();
        let input = self.as_view();
        let layout = broadcast_layout("cast", &[input.layout()])?;
        Tensor::computed(executor, layout, |out| executor.cast(input, out))
    }

    /// Applies a closure to each element, in no fixed order. It is inlined into the vector loop.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn map<U: Element>(&self, function: impl Fn(T) -> U + Sync) -> Result<Tensor<U>> {
        let executor = self.executor();
        let input = self.as_view();
        let layout = broadcast_layout("map", &[input.layout()])?;
        Tensor::computed(executor, layout, |out| executor.map_with(input, out, function))
    }

    /// Applies a closure to each pair of elements, in no fixed order. It is inlined into the
    /// vector loop.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn combine_with<R: Element, U: Element>(
        &self,
        right: impl AsView<R>,
        function: impl Fn(T, R) -> U + Sync,
    ) -> Result<Tensor<U>> {
        let executor = self.executor();
        let left = self.as_view();
        let right = right.as_view();
        let layout = broadcast_layout("combine_with", &[left.layout(), right.layout()])?;
        Tensor::computed(executor, layout, |out| executor.combine_with(left, right, out, function))
    }

    /// Compares each pair of elements.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn compare(&self, comparison: Comparison, right: impl AsView<T>) -> Result<Tensor<bool>> {
        let executor = self.executor();
        let left = self.as_view();
        let right = right.as_view();
        let layout = broadcast_layout("compare", &[left.layout(), right.layout()])?;
        Tensor::computed(executor, layout, |out| executor.compare(comparison, left, right, out))
    }

    /// A mask of where `self == right`.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn equal(&self, right: impl AsView<T>) -> Result<Tensor<bool>> {
        self.compare(Comparison::Equal, right)
    }

    /// A mask of where `self != right`.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn not_equal(&self, right: impl AsView<T>) -> Result<Tensor<bool>> {
        self.compare(Comparison::NotEqual, right)
    }

    /// A mask of where `self < right`.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn less(&self, right: impl AsView<T>) -> Result<Tensor<bool>> {
        self.compare(Comparison::Less, right)
    }

    /// A mask of where `self <= right`.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn less_or_equal(&self, right: impl AsView<T>) -> Result<Tensor<bool>> {
        self.compare(Comparison::LessOrEqual, right)
    }

    /// A mask of where `self > right`.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn greater(&self, right: impl AsView<T>) -> Result<Tensor<bool>> {
        self.compare(Comparison::Greater, right)
    }

    /// A mask of where `self >= right`.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn greater_or_equal(&self, right: impl AsView<T>) -> Result<Tensor<bool>> {
        self.compare(Comparison::GreaterOrEqual, right)
    }
}

for_tensors_and_views!(Elementwise<T: Element>);
