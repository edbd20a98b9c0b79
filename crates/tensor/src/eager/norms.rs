//! Softmax and the norms.

use bandwise_ops::Norm;
use bandwise_plan::Plan;
use bandwise_view::{View, ViewMut};

use crate::result_layout::layout_like;
use crate::{AsView, Executor, Result, Tensor};

/// Softmax and the norms, for `f32`. A [`Norm`] holds the weight, the bias and epsilon.
///
/// ```
/// use bandwise_tensor::prelude::*;
///
/// let rows = Tensor::from([[1.0, 3.0], [5.0, 5.0]]);
/// assert_eq!(rows.softmax(1)?[[1, 0]], 0.5);
///
/// let weight = Tensor::from([1.0, 10.0]);
/// let normalised = rows.narrow(0, 0..1)?.layer_norm(1, Norm::new().weight(&weight).epsilon(0.0))?;
/// assert_eq!(normalised, Tensor::from([[-1.0, 10.0]]));
/// # Ok::<(), bandwise_tensor::Error>(())
/// ```
pub trait Norms: AsView<f32> {
    /// The softmax, `e^x / Σ e^x`, along `axis`.
    ///
    /// # Errors
    /// If there is no such axis, or the memory cannot be had.
    fn softmax(&self, axis: usize) -> Result<Tensor> {
        normalised(self, |executor, input, out| executor.softmax(input, axis, out))
    }

    /// The logarithm of [`softmax`](Self::softmax), which stays accurate where that underflows.
    ///
    /// # Errors
    /// If there is no such axis, or the memory cannot be had.
    fn log_softmax(&self, axis: usize) -> Result<Tensor> {
        normalised(self, |executor, input, out| executor.log_softmax(input, axis, out))
    }

    /// Normalises over `first_axis` and all later axes. The weight and the bias broadcast.
    ///
    /// # Errors
    /// If there is no such axis, a parameter does not broadcast, or the memory cannot be had.
    fn layer_norm(&self, first_axis: usize, norm: Norm<'_>) -> Result<Tensor> {
        normalised(self, |executor, input, out| executor.layer_norm(input, first_axis, &norm, out))
    }

    /// Normalises each channel of `[batch, channels, …]` by its running mean and variance, as in
    /// inference.
    ///
    /// # Errors
    /// If there is no axis 1, a parameter's shape is not `[channels]`, or the memory cannot be had.
    fn batch_norm(
        &self,
        mean: impl AsView<f32>,
        variance: impl AsView<f32>,
        norm: Norm<'_>,
    ) -> Result<Tensor> {
        normalised(self, |executor, input, out| {
            executor.batch_norm(input, mean.as_view(), variance.as_view(), &norm, out)
        })
    }

    /// Normalises each of `groups` equal runs of channels in each item of `[batch, channels, …]`.
    ///
    /// # Errors
    /// As for [`batch_norm`](Self::batch_norm), or if `groups` does not divide the channels.
    fn group_norm(&self, groups: usize, norm: Norm<'_>) -> Result<Tensor> {
        normalised(self, |executor, input, out| executor.group_norm(input, groups, &norm, out))
    }

    /// Normalises each channel of each item, as [`group_norm`](Self::group_norm) does with a group
    /// for each channel.
    ///
    /// # Errors
    /// As for [`batch_norm`](Self::batch_norm).
    fn instance_norm(&self, norm: Norm<'_>) -> Result<Tensor> {
        // Without channels any number of groups will do, since the result is empty or an error.
        let groups = self.as_view().shape().get(1).map_or(1, |&channels| channels.max(1));
        self.group_norm(groups, norm)
    }
}

for_tensors_and_views!(Norms for f32);

/// The result of an operation that keeps its input's shape and order in memory.
fn normalised(
    input: &(impl AsView<f32> + ?Sized),
    compute: impl FnOnce(&Executor, View<'_, f32>, ViewMut<'_, f32>) -> Result<Plan>,
) -> Result<Tensor> {
    let executor = input.executor();
    let input = input.as_view();
    let layout = layout_like(input.shape(), &[input.layout()])?;
    Tensor::computed(executor, layout, |out| compute(executor, input, out))
}
