//! Picking and placing elements by index or by mask.

use bandwise_ops::selection::count_nonzero;
use bandwise_storage::{Element, ElementType};
use bandwise_view::{Layout, broadcast_shapes};

use crate::error::invalid;
use crate::executor::selected_shape;
use crate::{AnyView, AsView, Executor, Result, Tensor};

/// Picking and placing elements by index or by mask. A negative index counts from the end.
///
/// ```
/// use bandwise_tensor::prelude::*;
///
/// let x = Tensor::from([[1, 2, 3], [4, 5, 6]]);
/// assert_eq!(x.index_select(1, Tensor::from([2, 0]))?, Tensor::from([[3, 1], [6, 4]]));
/// assert_eq!(x.gather(1, Tensor::from([[2], [0]]))?, Tensor::from([[3], [4]]));
/// assert_eq!(x.masked_select(x.greater(4)?)?, Tensor::from([5, 6]));
/// assert_eq!(x.greater(4)?.nonzero()?, Tensor::from([[1, 1], [1, 2]]));
/// # Ok::<(), bandwise_tensor::Error>(())
/// ```
pub trait Indexing<T: Element>: AsView<T> {
    /// Picks one element along `axis` for each index. The result has the shape of `index`.
    ///
    /// # Errors
    /// If the shapes do not fit, an index is out of range, or the memory cannot be had.
    fn gather(&self, axis: usize, index: impl AsView<i64>) -> Result<Tensor<T>> {
        let executor = self.executor();
        let index = index.as_view();
        let layout = Layout::row_major(index.shape())?;
        Tensor::computed(executor, layout, |out| executor.gather(self.as_view(), axis, index, out))
    }

    /// Picks the slices at the indices, whose axes take the place of `axis`. Along axis 0, this is
    /// an embedding lookup.
    ///
    /// # Errors
    /// If there is no such axis, an index is out of range, or the memory cannot be had.
    fn index_select(&self, axis: usize, index: impl AsView<i64>) -> Result<Tensor<T>> {
        let executor = self.executor();
        let input = self.as_view();
        let index = index.as_view();
        let layout = Layout::row_major(&selected_shape(input.shape(), axis, index.shape())?)?;
        Tensor::computed(executor, layout, |out| executor.index_select(input, axis, index, out))
    }

    /// A copy with `source` written where [`gather`](Self::gather) would read. The source is a
    /// scalar, or at least as large as `index`. Of equal indices, the last wins.
    ///
    /// # Errors
    /// If the shapes do not fit, an index is out of range, or the memory cannot be had.
    fn scatter(
        &self,
        axis: usize,
        index: impl AsView<i64>,
        source: impl AsView<T>,
    ) -> Result<Tensor<T>> {
        let executor = self.executor();
        let input = self.as_view();
        Tensor::computed(executor, Layout::row_major(input.shape())?, |out| {
            executor.scatter(input, axis, index.as_view(), source.as_view(), out)
        })
    }

    /// A copy with `source` added, in order, where [`scatter`](Self::scatter) would write it.
    ///
    /// # Errors
    /// As for [`scatter`](Self::scatter), or if `T` is `bool` or of half precision.
    fn scatter_add(
        &self,
        axis: usize,
        index: impl AsView<i64>,
        source: impl AsView<T>,
    ) -> Result<Tensor<T>> {
        let executor = self.executor();
        let input = self.as_view();
        Tensor::computed(executor, Layout::row_major(input.shape())?, |out| {
            executor.scatter_add(input, axis, index.as_view(), source.as_view(), out)
        })
    }

    /// The elements where the mask holds, as a vector. The two broadcast against each other.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn masked_select(&self, mask: impl AsView<bool>) -> Result<Tensor<T>> {
        let executor = self.executor();
        let shape = broadcast_shapes(self.as_view().shape(), mask.as_view().shape())?;
        let input = self.as_view().stretch(&shape)?;
        let mask = mask.as_view().stretch(&shape)?;
        let layout = Layout::row_major(&[count_nonzero(&mask)])?;
        Tensor::computed(executor, layout, |out| executor.masked_select(input, mask, out))
    }

    /// The coordinates of the elements that are not zero, as `[count, rank]`.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn nonzero(&self) -> Result<Tensor<i64>> {
        let executor = self.executor();
        let input = self.as_view();
        let column_major = Layout::dense(&[count_nonzero(&input), input.rank()], &[1, 0])?;
        Tensor::computed(executor, column_major, |out| executor.run_nonzero(input, out))
    }

    /// Each class as a row of `classes` numbers along a new last axis: a one among zeros.
    ///
    /// # Errors
    /// If `T` is not an integer type, a class is negative or not below `classes`, or the memory
    /// cannot be had.
    fn one_hot(&self, classes: usize) -> Result<Tensor<i64>> {
        one_hot_of_any_type(self.executor(), self.as_view().into(), classes)
    }
}

for_tensors_and_views!(Indexing<T: Element>);

fn one_hot_of_any_type(
    executor: &Executor,
    input: AnyView<'_>,
    classes: usize,
) -> Result<Tensor<i64>> {
    let one_hot = match input.element_type() {
        ElementType::I8 => one_hot_of::<i8>,
        ElementType::I16 => one_hot_of::<i16>,
        ElementType::I32 => one_hot_of::<i32>,
        ElementType::I64 => one_hot_of::<i64>,
        ElementType::U8 => one_hot_of::<u8>,
        ElementType::U16 => one_hot_of::<u16>,
        ElementType::U32 => one_hot_of::<u32>,
        ElementType::U64 => one_hot_of::<u64>,
        other => {
            return Err(invalid("one_hot", format_args!("classes must be integers, not {other}")));
        }
    };
    one_hot(executor, input, classes)
}

fn one_hot_of<T: Element + TryInto<usize>>(
    executor: &Executor,
    input: AnyView<'_>,
    classes: usize,
) -> Result<Tensor<i64>> {
    let input = input.typed::<T>()?;
    let layout = Layout::row_major(&[input.shape(), &[classes]].concat())?;
    Tensor::computed(executor, layout, |out| executor.run_one_hot(input, out))
}
