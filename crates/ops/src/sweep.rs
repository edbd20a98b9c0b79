//! Folding a sliding window along one axis with the caller's operation.

use bandwise_simd::Isa;
use bandwise_storage::Element;
use bandwise_view::{View, ViewMut, Window};

use crate::block::for_each_block;
use crate::checks::{check_axis, check_other_axes};
use crate::dispatch::{always_inline, vectorised};
use crate::erased::{Input, Output};
use crate::error::Result;
use crate::fold::Taps;
use crate::nest::relative_to;
use crate::part::{Part, ViewLengths};
use crate::segments::{Segment, segments};

const OPERATION: &str = "sweep";

/// The axis of a block that the window slides along.
const SWEPT_AXIS: usize = 2;

/// A window that slides along one axis and is folded at each position.
///
/// ```
/// use bandwise_ops::Sweep;
/// use bandwise_simd::Isa;
/// use bandwise_view::{View, ViewMut, Window};
///
/// let input = View::from_slice(&[1, 2, 3, 4], &[4])?;
/// let mut sums = [0; 4];
/// let sweep = Sweep::new(0, Window::new(3).padding(1, 1), 100);
/// sweep.compute(Isa::best(), input, ViewMut::from_slice(&mut sums, &[4])?, |a, b| a + b)?;
/// assert_eq!(sums, [103, 6, 9, 107]);
/// # Ok::<(), bandwise_ops::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sweep<T> {
    axis: usize,
    window: Window,
    padding: T,
    part: Option<Part>,
}

impl<T: Element> Sweep<T> {
    /// A sweep along `axis`, in which every tap outside the input has the value `padding`.
    #[must_use]
    pub fn new(axis: usize, window: Window, padding: T) -> Self {
        Self { axis, window, padding, part: None }
    }

    /// Computes only a part. The whole input has `input_len` along the axis, the input view starts
    /// at index `input_origin` of it, and the output view at `output_origin` of the whole output.
    /// [`Window::input_range`] says what the input view must hold.
    #[must_use]
    pub fn part(self, input_len: usize, input_origin: usize, output_origin: usize) -> Self {
        Self { part: Some(Part { input_len, input_origin, output_origin }), ..self }
    }

    /// Folds each window's taps with `operation`, in order from the first. The closure is inlined
    /// into a loop that is compiled for `isa`.
    ///
    /// # Errors
    /// If there is no such axis, the window is invalid, or the shapes do not fit it.
    pub fn compute(
        &self,
        isa: Isa,
        input: View<'_, T>,
        mut output: ViewMut<'_, T>,
        operation: impl Fn(T, T) -> T,
    ) -> Result<()> {
        let axis = self.axis;
        check_axis(OPERATION, input.shape(), axis)?;
        check_other_axes(OPERATION, input.shape(), output.shape(), &[axis])?;
        let lengths = ViewLengths { input: input.shape()[axis], output: output.shape()[axis] };
        let part = Part::resolve(OPERATION, self.part, self.window, lengths)?;
        if output.is_empty() {
            return Ok(());
        }

        let outputs = part.output_origin..part.output_origin + lengths.output;
        let input = Input::new(&input);
        let output = Output::new(&mut output);
        for_each_block::<T>(input, output, &[axis], &mut |input, mut output| {
            for segment in segments(self.window, part.input_len, outputs.clone()) {
                let windows = segment.windows(SWEPT_AXIS, segment.outputs.start, part.input_origin);
                let output =
                    output.narrow(SWEPT_AXIS, relative_to(outputs.start, &segment.outputs));
                let taps = Taps::new(input, windows, None, output);
                self.fold_segment(isa, &segment, &taps, &operation);
            }
        });
        Ok(())
    }

    /// Folds the windows of one segment: the padding before the input, then the `taps` that lie in
    /// the input, and then the padding after it.
    fn fold_segment(
        &self,
        isa: Isa,
        segment: &Segment,
        taps: &Taps<'_, T>,
        operation: &impl Fn(T, T) -> T,
    ) {
        let size = self.window.size;
        let padding_before = if segment.taps.is_empty() { size } else { segment.taps.start };
        let padding_after = size - padding_before - segment.taps.len();
        let fold_padding = |start: T, count: usize| {
            (0..count).fold(start, |result, _| operation(result, self.padding))
        };

        let step = |results: &mut [T], values: &[T]| {
            let step_all =
                always_inline!(|| for (result, &value) in results.iter_mut().zip(values) {
                    *result = operation(*result, value);
                });
            vectorised(isa, step_all);
        };

        // All the segment's windows begin with the same padding, so it is folded only once.
        let folded_padding = match padding_before {
            0 => None,
            count => Some(fold_padding(self.padding, count - 1)),
        };
        let start = |results: &mut [T], first_taps: Option<&[T]>| {
            if let Some(folded_padding) = folded_padding {
                results.fill(folded_padding);
                if let Some(first_taps) = first_taps {
                    step(results, first_taps);
                }
            } else {
                results.copy_from_slice(first_taps.expect("a window begins in the input here"));
            }
        };

        taps.fold_in_strips(&start, &step);
        if padding_after != 0 {
            taps.map_outputs(&|result| fold_padding(result, padding_after));
        }
    }
}
