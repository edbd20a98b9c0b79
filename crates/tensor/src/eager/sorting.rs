//! Top-k, sorts and running totals.

use bandwise_ops::Number;
use bandwise_view::Layout;

use crate::executor::{SortOrder, axis_len, top_k_shape};
use crate::{AsView, Result, Tensor};

/// Sorting, top-k, and running totals. NaN is above every number, and sorts are stable.
///
/// ```
/// use bandwise_tensor::prelude::*;
///
/// let x = Tensor::from([3, 9, 1, 9]);
/// assert_eq!(x.topk(2, 0)?, (Tensor::from([9, 9]), Tensor::from([1, 3])));
/// assert_eq!(x.argsort(0)?, Tensor::from([2, 0, 1, 3]));
/// assert_eq!(x.cumsum(0)?, Tensor::from([3, 12, 13, 22]));
/// # Ok::<(), bandwise_tensor::Error>(())
/// ```
pub trait Sorting<T: Number>: AsView<T> {
    /// The `k` largest elements along `axis`, largest first, and their indices.
    ///
    /// # Errors
    /// If there is no such axis, it is shorter than `k`, or the memory cannot be had.
    fn topk(&self, k: usize, axis: usize) -> Result<(Tensor<T>, Tensor<i64>)> {
        first_k("topk", self, k, axis, SortOrder::LargestFirst)
    }

    /// The `k` smallest elements along `axis`, smallest first, and their indices. This is PyTorch's
    /// `topk` with `largest=False`.
    ///
    /// # Errors
    /// If there is no such axis, it is shorter than `k`, or the memory cannot be had.
    fn topk_smallest(&self, k: usize, axis: usize) -> Result<(Tensor<T>, Tensor<i64>)> {
        first_k("topk", self, k, axis, SortOrder::SmallestFirst)
    }

    /// The elements in rising order along `axis`, and their indices.
    ///
    /// # Errors
    /// If there is no such axis, or the memory cannot be had.
    fn sort(&self, axis: usize) -> Result<(Tensor<T>, Tensor<i64>)> {
        let len = axis_len("sort", self.as_view().shape(), axis)?;
        first_k("sort", self, len, axis, SortOrder::SmallestFirst)
    }

    /// The elements in falling order along `axis`, and their indices.
    ///
    /// # Errors
    /// If there is no such axis, or the memory cannot be had.
    fn sort_descending(&self, axis: usize) -> Result<(Tensor<T>, Tensor<i64>)> {
        let len = axis_len("sort", self.as_view().shape(), axis)?;
        first_k("sort", self, len, axis, SortOrder::LargestFirst)
    }

    /// The indices that [`sort`](Self::sort) gives.
    ///
    /// # Errors
    /// If there is no such axis, or the memory cannot be had.
    fn argsort(&self, axis: usize) -> Result<Tensor<i64>> {
        let (_, indices) = self.sort(axis)?;
        Ok(indices)
    }

    /// The running sum along `axis`. Integers keep their type, and wrap.
    ///
    /// # Errors
    /// If there is no such axis, or the memory cannot be had.
    fn cumsum(&self, axis: usize) -> Result<Tensor<T>> {
        let executor = self.executor();
        let input = self.as_view();
        let layout = Layout::row_major(input.shape())?;
        Tensor::computed(executor, layout, |out| executor.cumsum(input, axis, out))
    }

    /// The running product along `axis`. Integers keep their type, and wrap.
    ///
    /// # Errors
    /// If there is no such axis, or the memory cannot be had.
    fn cumprod(&self, axis: usize) -> Result<Tensor<T>> {
        let executor = self.executor();
        let input = self.as_view();
        let layout = Layout::row_major(input.shape())?;
        Tensor::computed(executor, layout, |out| executor.cumprod(input, axis, out))
    }
}

for_tensors_and_views!(Sorting<T: Number>);

/// The first `k` elements along `axis` in some order, and their indices.
fn first_k<T: Number>(
    name: &'static str,
    input: &(impl AsView<T> + ?Sized),
    k: usize,
    axis: usize,
    order: SortOrder,
) -> Result<(Tensor<T>, Tensor<i64>)> {
    let executor = input.executor();
    let input = input.as_view();
    let shape = top_k_shape(name, input.shape(), k, axis)?;
    let mut values = Tensor::zeros(&shape)?;
    let mut indices = Tensor::zeros(&shape)?;
    executor.run_top_k(
        name,
        order,
        input,
        axis,
        values.try_view_mut()?,
        indices.try_view_mut()?,
    )?;

    // The plan's partition is over other axes than the results have.
    let executor = executor.without_partition();
    Ok((values.with_executor(&executor), indices.with_executor(&executor)))
}
