//! Folding a sliding window along one axis with the caller's operation.

use bandwise_simd::Isa;
use bandwise_storage::Element;
use bandwise_view::{View, ViewMut, Window};

use crate::block::for_each_block;
use crate::dispatch::{always_inline, vectorised};
use crate::error::{Result, refuse};
use crate::fold::Taps;
use crate::operand::{Input, Output};
use crate::segments::segments;

/// A window that slides along one axis and is folded at each place.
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

/// Where the views of one call lie along an axis of the whole input and output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Part {
    pub(crate) input_len: usize,
    pub(crate) input_origin: usize,
    pub(crate) output_origin: usize,
}

impl Part {
    /// Checks that views of these lengths lie in the whole, and that the input holds what the
    /// output needs. `None` means that they are the whole.
    pub(crate) fn check(
        part: Option<Self>,
        operation: &'static str,
        window: Window,
        [held, computed]: [usize; 2],
    ) -> Result<Self> {
        let Self { input_len, input_origin, output_origin } =
            part.unwrap_or(Self { input_len: held, input_origin: 0, output_origin: 0 });
        let output_len = window.output_len(input_len)?;
        let inputs = input_origin..input_origin.saturating_add(held);
        let outputs = output_origin..output_origin.saturating_add(computed);
        if outputs.end > output_len || (part.is_none() && computed != output_len) {
            refuse!(
                operation,
                "length {input_len} gives {output_len} outputs, but the output holds {outputs:?}"
            );
        }
        let needed = window.input_range(outputs.clone(), input_len);
        if inputs.end > input_len
            || (!needed.is_empty() && (needed.start < inputs.start || needed.end > inputs.end))
        {
            refuse!(
                operation,
                "outputs {outputs:?} need inputs {needed:?} of {input_len}, but the input holds {inputs:?}"
            );
        }
        Ok(Self { input_len, input_origin, output_origin })
    }
}

/// Checks that two shapes differ only along `axes`.
pub(crate) fn check_other_axes(
    operation: &'static str,
    input: &[usize],
    output: &[usize],
    axes: &[usize],
) -> Result<()> {
    let differs = |axis: usize| !axes.contains(&axis) && input[axis] != output[axis];
    if input.len() != output.len() || (0..input.len()).any(differs) {
        refuse!(
            operation,
            "input {input:?} and output {output:?} may differ only along axes {axes:?}"
        );
    }
    Ok(())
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
        let Self { axis, window, padding, part } = *self;
        crate::reduce::count_along("sweep", input.shape(), &[axis])?;
        check_other_axes("sweep", input.shape(), output.shape(), &[axis])?;
        let len = output.shape()[axis];
        let part = Part::check(part, "sweep", window, [input.shape()[axis], len])?;
        if output.is_empty() {
            return Ok(());
        }
        let origin = part.output_origin;
        let padded =
            |start: T, count: usize| (0..count).fold(start, |result, _| operation(result, padding));
        let (input, output) = (Input::new(&input), Output::new(&mut output));
        for_each_block::<T>(input, output, &[axis], &mut |input, mut output| {
            for segment in segments(window, part.input_len, origin..origin + len) {
                let (outputs, inside) = (&segment.outputs, &segment.taps);
                let (before, after) = if inside.is_empty() {
                    (window.size, 0)
                } else {
                    (inside.start, window.size - inside.end)
                };
                let step = |results: &mut [T], values: &[T]| {
                    let pairs = results.iter_mut().zip(values);
                    vectorised(
                        isa,
                        always_inline!(|| for (result, &value) in pairs {
                            *result = operation(*result, value);
                        }),
                    );
                };
                let lead = before.checked_sub(1).map(|rest| padded(padding, rest));
                let start = |results: &mut [T], firsts: Option<&[T]>| match (lead, firsts) {
                    (None, Some(firsts)) => results.copy_from_slice(firsts),
                    _ => {
                        results.fill(lead.unwrap_or(padding));
                        step(results, firsts.unwrap_or_default());
                    }
                };
                let finish: &dyn Fn(T) -> T = &|result| padded(result, after);
                let finish = (after != 0).then_some(finish);
                let windows = segment.windows(2, outputs.start, part.input_origin);
                let output = output.narrow(2, outputs.start - origin..outputs.end - origin);
                Taps::new(input, windows, &[], output).fold_runs(&start, &step, finish);
            }
        });
        Ok(())
    }
}
