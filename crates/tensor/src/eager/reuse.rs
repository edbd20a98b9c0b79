//! Operations that write into a tensor's own storage.

use bandwise_ops::{Binary, Number, Operand, Unary};
use bandwise_storage::Element;
use bandwise_view::broadcast_shapes;

use crate::error::require;
use crate::{Arithmetic, AsView, Elementwise, Result, Tensor};

/// The `_owned` methods consume the tensor, and put the result into its storage if nothing shares
/// that and the result has the same shape.
impl<T: Element> Tensor<T> {
    /// Whether this tensor can be overwritten by its combination with an operand of `other` shape.
    pub(super) fn can_hold_result_with(&self, other: &[usize]) -> bool {
        if !self.is_writable() {
            return false;
        }
        let shape = self.shape();
        other == shape || broadcast_shapes(shape, other).is_ok_and(|result| *result == *shape)
    }

    /// Overwrites every element with `source`, which is broadcast.
    ///
    /// # Errors
    /// If `source` does not broadcast to this shape, or shared storage cannot be copied.
    pub fn assign(&mut self, source: impl AsView<T>) -> Result<()> {
        self.update(|executor, out| executor.copy(source.as_view(), out))
    }

    /// Overwrites the block that starts at index `origin` and has the shape of `source`. For steps
    /// or broadcasting, slice [`view_mut`](Self::view_mut) and use [`Executor::copy`].
    ///
    /// # Errors
    /// If the block does not lie within this tensor, or shared storage cannot be copied.
    ///
    /// [`Executor::copy`]: crate::Executor::copy
    pub fn set_slice(&mut self, origin: &[usize], source: impl AsView<T>) -> Result<()> {
        let source = source.as_view();
        let shape = self.shape();
        let lengths = source.shape();
        let has_same_rank = origin.len() == shape.len() && lengths.len() == shape.len();
        let fits = |axis: usize| origin[axis].saturating_add(lengths[axis]) <= shape[axis];
        require!(
            has_same_rank && (0..shape.len()).all(fits),
            "set_slice",
            "a block of {lengths:?} at {origin:?} does not lie within {shape:?}"
        );
        self.update(|executor, mut out| {
            for (axis, (&start, &len)) in origin.iter().zip(lengths).enumerate() {
                out = out.narrow(axis, start..start + len)?;
            }
            executor.copy(source.clone(), out)
        })
    }

    /// Does what [`Elementwise::map`] does, and reuses the storage.
    ///
    /// # Errors
    /// If new memory is needed and cannot be had.
    pub fn map_owned(mut self, function: impl Fn(T) -> T + Sync) -> Result<Self> {
        if !self.is_writable() {
            return self.map(function);
        }
        self.update(|executor, out| executor.map_with(Operand::Output, out, function))?;
        Ok(self)
    }

    /// Does what [`Elementwise::combine_with`] does, and reuses the storage.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or new memory is needed and cannot be had.
    pub fn combine_with_owned<R: Element>(
        mut self,
        right: impl AsView<R>,
        function: impl Fn(T, R) -> T + Sync,
    ) -> Result<Self> {
        let right = right.as_view();
        if !self.can_hold_result_with(right.shape()) {
            return self.combine_with(right, function);
        }
        self.update(|executor, out| executor.combine_with(Operand::Output, right, out, function))?;
        Ok(self)
    }
}

impl<T: Number> Tensor<T> {
    /// Does what [`Arithmetic::apply`] does, and reuses the storage.
    ///
    /// # Errors
    /// If the function is not defined for `T`, or new memory is needed and cannot be had.
    pub fn apply_owned(mut self, function: impl Into<Unary>) -> Result<Self> {
        let function = function.into();
        if !self.is_writable() {
            return self.apply(function);
        }
        self.update(|executor, out| executor.map(function, Operand::Output, out))?;
        Ok(self)
    }

    /// Does what [`Arithmetic::combine`] does, and reuses the storage.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or new memory is needed and cannot be had.
    pub fn combine_owned(mut self, function: Binary, right: impl AsView<T>) -> Result<Self> {
        let right = right.as_view();
        if !self.can_hold_result_with(right.shape()) {
            return self.combine(function, right);
        }
        self.update(|executor, out| executor.combine(function, Operand::Output, right, out))?;
        Ok(self)
    }
}
