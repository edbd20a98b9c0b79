use super::*;

/// Picking and placing elements by index or by mask. A negative index counts from the end.
///
/// ```
/// use bandwise_graph::eager::Indexing;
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
    /// One element along `axis` for each index. The result has the shape of `index`.
    ///
    /// # Errors
    /// If the shapes do not fit, an index is out of range, or the memory cannot be had.
    fn gather(&self, axis: usize, index: impl AsView<i64>) -> Result<Tensor<T>> {
        let op = Op::GatherElements { axis: signed(axis) };
        apply("gather", self.executor(), op, &[self.to_any()?, index.to_any()?])
    }

    /// The slices at the indices, whose axes take the place of `axis`. Along axis 0 it is an embedding.
    ///
    /// # Errors
    /// If there is no such axis, an index is out of range, or the memory cannot be had.
    fn index_select(&self, axis: usize, index: impl AsView<i64>) -> Result<Tensor<T>> {
        apply(
            "index_select",
            self.executor(),
            Op::Gather { axis: signed(axis) },
            &[self.to_any()?, index.to_any()?],
        )
    }

    /// A copy with `source` written where [`gather`](Self::gather) would read. The source is a scalar,
    /// or at least as large as `index`. Of equal indices, the last wins.
    ///
    /// # Errors
    /// As for [`gather`](Self::gather).
    fn scatter(
        &self,
        axis: usize,
        index: impl AsView<i64>,
        source: impl AsView<T>,
    ) -> Result<Tensor<T>> {
        scatter(self.executor(), axis, None, [self.to_any()?, index.to_any()?, source.to_any()?])?
            .into_typed()
    }

    /// As [`scatter`](Self::scatter), but adds, in order.
    ///
    /// # Errors
    /// As for [`gather`](Self::gather), or if `T` is `bool` or of half precision.
    fn scatter_add(
        &self,
        axis: usize,
        index: impl AsView<i64>,
        source: impl AsView<T>,
    ) -> Result<Tensor<T>> {
        if T::TYPE.is_float() && T::TYPE.size() == 2 {
            return Err(invalid(
                "scatter",
                format!("{} cannot be added; cast to f32 first", T::TYPE),
            ));
        }
        let inputs = [self.to_any()?, index.to_any()?, source.to_any()?];
        scatter(self.executor(), axis, Some(op::Reduction::Sum), inputs)?.into_typed()
    }

    /// The elements where the mask holds, as a vector. The two broadcast against each other.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn masked_select(&self, mask: impl AsView<bool>) -> Result<Tensor<T>> {
        let shape =
            bandwise_view::broadcast_shapes(self.as_view().shape(), mask.as_view().shape())?;
        let (all, mask) = (
            self.to_any()?.into_typed::<T>()?.stretch(&shape)?,
            mask.to_any()?.into_typed::<bool>()?.stretch(&shape)?,
        );
        let places = mask.reshape(&[mask.len()])?.nonzero()?.select(1, 0)?;
        all.reshape(&[all.len()])?.index_select(0, places)
    }

    /// The coordinates of the elements that are not zero, as `[count, rank]`.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn nonzero(&self) -> Result<Tensor<i64>> {
        apply("nonzero", self.executor(), Op::NonZero, &[self.to_any()?])?.transpose(0, 1)
    }

    /// Each class as a row of `classes` numbers along a new last axis: a one among zeros.
    ///
    /// # Errors
    /// If `T` is not an integer type, a class is negative or not below `classes`, or the memory cannot be had.
    fn one_hot(&self, classes: usize) -> Result<Tensor<i64>> {
        let index = self.to_any()?.into_typed::<T>()?.cast::<i64>()?;
        if !T::TYPE.is_integer() {
            return Err(invalid("one_hot", format!("classes must be integers, not {}", T::TYPE)));
        } else if let Some(class) =
            index.iter().find(|&&it| !usize::try_from(it).is_ok_and(|it| it < classes))
        {
            return Err(invalid("one_hot", format!("class {class} is not one of {classes}")));
        }
        index.insert_axis(index.rank())?.equal(Tensor::arange(classes)?)?.cast()
    }
}

for_tensors_and_views!(<T: Element> Indexing<T>, T);

fn scatter(
    executor: &Executor,
    axis: usize,
    reduction: Option<op::Reduction>,
    [x, index, source]: [AnyTensor; 3],
) -> Result<AnyTensor> {
    let mut layout = source.layout().clone();
    for (axis, &len) in index.shape().iter().enumerate().filter(|_| source.rank() > 0) {
        layout = layout.narrow(axis, 0..len)?;
    }
    let source = source.with_layout(layout.stretch(index.shape())?)?;
    let op = Op::ScatterElements { axis: signed(axis), reduction };
    Ok(run("scatter", executor, op, &[x, index, source])?.swap_remove(0))
}
