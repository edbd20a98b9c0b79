use super::*;

/// Sorting, the best few, and running totals. NaN is above every number, and sorts are stable.
///
/// ```
/// use bandwise_graph::eager::Sorting;
/// use bandwise_tensor::Tensor;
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
        best("topk", self, Some(k), axis, true)
    }

    /// As [`topk`](Self::topk), for the smallest: PyTorch's `largest=False`.
    ///
    /// # Errors
    /// As for [`topk`](Self::topk).
    fn topk_smallest(&self, k: usize, axis: usize) -> Result<(Tensor<T>, Tensor<i64>)> {
        best("topk", self, Some(k), axis, false)
    }

    /// The elements in rising order along `axis`, and their indices.
    ///
    /// # Errors
    /// If there is no such axis, or the memory cannot be had.
    fn sort(&self, axis: usize) -> Result<(Tensor<T>, Tensor<i64>)> {
        best("sort", self, None, axis, false)
    }

    /// As [`sort`](Self::sort), in falling order.
    ///
    /// # Errors
    /// As for [`sort`](Self::sort).
    fn sort_descending(&self, axis: usize) -> Result<(Tensor<T>, Tensor<i64>)> {
        best("sort", self, None, axis, true)
    }

    /// The indices that [`sort`](Self::sort) gives.
    ///
    /// # Errors
    /// As for [`sort`](Self::sort).
    fn argsort(&self, axis: usize) -> Result<Tensor<i64>> {
        Ok(self.sort(axis)?.1)
    }

    /// The running sum along `axis`. Integers keep their type, and wrap.
    ///
    /// # Errors
    /// If there is no such axis, or the memory cannot be had.
    fn cumsum(&self, axis: usize) -> Result<Tensor<T>> {
        apply(
            "cumsum",
            self.executor(),
            Op::CumSum(op::CumSum::new()),
            &[self.to_any()?, integer(axis)],
        )
    }

    /// The running product along `axis`.
    ///
    /// # Errors
    /// As for [`cumsum`](Self::cumsum).
    fn cumprod(&self, axis: usize) -> Result<Tensor<T>> {
        apply(
            "cumprod",
            self.executor(),
            Op::CumProd(op::CumSum::new()),
            &[self.to_any()?, integer(axis)],
        )
    }
}

for_tensors_and_views!(<T: Number> Sorting<T>, T);

fn best<T: Number>(
    name: &'static str,
    x: &(impl AsView<T> + ?Sized),
    k: Option<usize>,
    axis: usize,
    largest: bool,
) -> Result<(Tensor<T>, Tensor<i64>)> {
    let k = k.or(x.as_view().shape().get(axis).copied()).unwrap_or(0);
    let op = Op::TopK(op::TopK::new().axis(signed(axis)).largest(largest));
    let mut results = run(name, x.executor(), op, &[x.to_any()?, integer(k)])?;
    let indices = results.swap_remove(1).into_typed()?.with_executor(x.executor());
    Ok((results.swap_remove(0).into_typed()?.with_executor(x.executor()), indices))
}
