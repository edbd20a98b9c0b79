//! Operations on masks of `bool`.

use bandwise_ops::Logic;
use bandwise_storage::Element;

use super::reductions::reduced;
use crate::result_layout::broadcast_layout;
use crate::{AsView, Axes, Executor, Result, Tensor};

/// Using masks, which comparisons make. The operators `& | ^ !` combine them too.
///
/// ```
/// use bandwise_tensor::prelude::*;
///
/// let values = Tensor::from([1, 5, 9]);
/// let middling = values.greater(2)? & !values.greater(8)?;
/// assert_eq!(middling.choose(&values, 0)?, Tensor::from([0, 5, 0]));
///
/// let mut ends = values.less(2)?;
/// ends |= values.equal(9)?;
/// assert_eq!(ends, !middling);
/// # Ok::<(), bandwise_tensor::Error>(())
/// ```
pub trait Masks: AsView<bool> {
    /// Takes `yes` where this mask holds and `no` elsewhere: NumPy's `where`.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn choose<T: Element>(&self, yes: impl AsView<T>, no: impl AsView<T>) -> Result<Tensor<T>> {
        let executor = self.executor();
        let mask = self.as_view();
        let yes = yes.as_view();
        let no = no.as_view();
        let layout = broadcast_layout("choose", &[mask.layout(), yes.layout(), no.layout()])?;
        Tensor::computed(executor, layout, |out| executor.select(mask, yes, no, out))
    }

    /// Combines two masks.
    ///
    /// # Errors
    /// If the shapes do not broadcast, or the memory cannot be had.
    fn logic(&self, function: Logic, right: impl AsView<bool>) -> Result<Tensor<bool>> {
        let executor = self.executor();
        let left = self.as_view();
        let right = right.as_view();
        let layout = broadcast_layout("logic", &[left.layout(), right.layout()])?;
        Tensor::computed(executor, layout, |out| executor.logic(function, left, right, out))
    }

    /// Whether some element is true.
    fn any(&self) -> bool {
        self.as_view().iter().any(|&holds| holds)
    }

    /// Whether every element is true.
    fn all(&self) -> bool {
        self.as_view().iter().all(|&holds| holds)
    }

    /// Whether some element along `axes` is true.
    ///
    /// # Errors
    /// If an axis is out of range or named twice, or the memory cannot be had.
    fn any_along(&self, axes: impl Into<Axes>) -> Result<Tensor<bool>> {
        reduced("any_along", self, axes.into(), Executor::any)
    }

    /// Whether every element along `axes` is true.
    ///
    /// # Errors
    /// If an axis is out of range or named twice, or the memory cannot be had.
    fn all_along(&self, axes: impl Into<Axes>) -> Result<Tensor<bool>> {
        reduced("all_along", self, axes.into(), Executor::all)
    }
}

for_tensors_and_views!(Masks for bool);
