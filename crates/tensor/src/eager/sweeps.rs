//! Sliding windows with an operation of the caller's.

use bandwise_storage::Element;
use bandwise_view::Window;

use crate::executor::windowed_shape;
use crate::result_layout::layout_in_order_of;
use crate::{AsView, Result, Tensor};

/// A sliding window with an operation of the caller's, for every element type. The result keeps its
/// input's order in memory.
///
/// ```
/// use bandwise_tensor::prelude::*;
///
/// let mask = Tensor::from([false, true, false, false]);
/// let grown = mask.sweep(0, Window::new(3).padding(1, 1), false, |a, b| a | b)?;
/// assert_eq!(grown, Tensor::from([true, true, true, false]));
/// # Ok::<(), bandwise_tensor::Error>(())
/// ```
pub trait Sweeps<T: Element>: AsView<T> {
    /// Slides `window` along `axis`, and folds its taps with `operation`, in order from the first.
    /// A tap outside the input has the value `padding`.
    ///
    /// # Errors
    /// If there is no such axis, the window is invalid or does not fit, or the memory cannot be
    /// had.
    fn sweep(
        &self,
        axis: usize,
        window: Window,
        padding: T,
        operation: impl Fn(T, T) -> T + Sync,
    ) -> Result<Tensor<T>> {
        let executor = self.executor();
        let input = self.as_view();
        let shape = windowed_shape("sweep", input.shape(), axis, &[window])?;
        let layout = layout_in_order_of(input.layout(), &shape)?;
        Tensor::computed(executor, layout, |out| {
            executor.sweep(input, axis, window, padding, out, operation)
        })
    }
}

for_tensors_and_views!(Sweeps<T: Element>);
