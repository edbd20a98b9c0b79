//! The one description of an operator, by which it is cut, priced and run.

mod call;
mod input;

use std::fmt;
use std::ops::Range;

use bandwise_view::Layout;

pub use self::call::{Call, InputPiece};
pub use self::input::Input;
pub(crate) use self::input::PiecePlacement;
use super::load::Load;
use crate::axes::CHANNELS;
use crate::error::Result;

/// The whole of an axis, however long it is, as an answer to [`Stage::needs`].
pub const WHOLE_AXIS: Range<usize> = 0..usize::MAX;

/// An operation that can compute any region of its output, on one thread.
///
/// A region has a range on each axis. An input's axes match the output's from the last, as in
/// NumPy's broadcasting. An axis that has no match or a length of 1 is always given whole.
///
/// Shapes and element types belong to whoever schedules the stage. Every method must give the same
/// answer each time, and where the output is cut should not change a bit of it.
///
/// The `stencil` example of `bandwise-plan` puts a stage of its own into a [`Chain`](crate::Chain).
pub trait Stage: Send + Sync {
    /// What errors and explanations call the stage.
    fn name(&self) -> &'static str;

    /// The indices of an input that `outputs` need, along the input's axis that matches the
    /// output's `axis`. The caller clips the range to the input.
    fn needs(&self, input: usize, axis: usize, outputs: Range<usize>) -> Range<usize>;

    /// The multiple at which regions start along `axis`, or `None` if it cannot be cut.
    fn granularity(&self, _axis: usize) -> Option<usize> {
        Some(1)
    }

    /// The work in a region of this size. The planner adds the traffic of inputs and outputs.
    fn load(&self, size: &[usize]) -> Load;

    /// The bytes of [`Call::scratch`] that suffice for any region of up to this size.
    fn scratch_bytes(&self, _size: &[usize], _operands: Operands) -> usize {
        0
    }

    /// Whether the stage reads its inputs through [`Call::pieces`].
    ///
    /// If so, a chain may give it the first input as several pieces that lie side by side in the
    /// channels, and any input wrapped round the end of a rolling buffer. If not, the chain cuts
    /// the region or copies the input, so that each input is one plain view.
    fn reads_pieces(&self) -> bool {
        false
    }

    /// Writes every element of the call's region.
    ///
    /// # Errors
    /// If the operands do not suit the stage. That ends the run.
    fn compute(&self, call: Call<'_>) -> Result<()>;
}

impl fmt::Debug for dyn Stage + '_ {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// How a stage's operands lie in memory, as far as that bears on its scratch.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Operands {
    /// Whether axis 1 is innermost in all of the operands.
    pub channels_last: bool,
    /// How many [pieces](Call::pieces) the first input comes in.
    pub pieces: usize,
}

impl Operands {
    /// Operands that all have axis 1 innermost, with the first input in this many pieces.
    #[inline]
    pub fn channels_last(pieces: usize) -> Self {
        Self { channels_last: true, pieces }
    }
}

/// Whether axis 1 is innermost. That also counts as true if the axis is missing or has at most one
/// element.
pub(super) fn is_channels_last(layout: &Layout) -> bool {
    layout.rank() <= CHANNELS || layout.shape()[CHANNELS] <= 1 || layout.strides()[CHANNELS] == 1
}

/// The range that a `region` of a stage's output needs along one `axis` of an input.
///
/// This is [`Stage::needs`] with the rules of the contract applied: axes match from the last, a
/// broadcast axis is needed whole, and the range is clipped to `input_shape`.
///
/// # Panics
/// If `input_shape` has no such axis.
#[inline]
pub fn needed_range(
    stage: &dyn Stage,
    input: usize,
    region: &[Range<usize>],
    input_shape: &[usize],
    axis: usize,
) -> Range<usize> {
    let input_len = input_shape[axis];
    match (axis + region.len()).checked_sub(input_shape.len()) {
        Some(output_axis) => {
            clipped_needs(stage, input, output_axis, region[output_axis].clone(), input_len)
        }
        None => 0..input_len,
    }
}

/// The answer of [`Stage::needs`], clipped to an input axis of `input_len`.
#[inline]
pub(super) fn clipped_needs(
    stage: &dyn Stage,
    input: usize,
    output_axis: usize,
    outputs: Range<usize>,
    input_len: usize,
) -> Range<usize> {
    if input_len == 1 {
        return 0..1;
    }
    let needed = stage.needs(input, output_axis, outputs);
    let end = needed.end.min(input_len);
    needed.start.min(end)..end
}
