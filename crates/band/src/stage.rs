//! The one description of an operator, by which it is cut, priced and run.

use std::fmt;
use std::ops::Range;

use smallvec::SmallVec;

use crate::{Call, Load, Result};

/// A range for each axis.
pub(crate) type Region = SmallVec<[Range<usize>; 5]>;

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
    /// What errors and explanations call it.
    fn name(&self) -> &'static str;

    /// The indices of an input that `outputs` need, along the match of the output's `axis`. The
    /// range is clipped to the input.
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

    /// Whether it reads through [`Call::pieces`], so that its first input may come in pieces and
    /// any input may wrap round the end of a rolling buffer.
    #[doc(hidden)]
    fn reads_pieces(&self) -> bool {
        false
    }

    /// Writes every element of the call's region.
    ///
    /// # Errors
    /// If the operands do not suit it. That ends the run.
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
    /// Whether axis 1 is innermost in all of them.
    pub channels_last: bool,
    /// How many pieces the first input comes in.
    #[doc(hidden)]
    pub pieces: usize,
}

impl Operands {
    #[doc(hidden)]
    pub fn new(channels_last: bool, pieces: usize) -> Self {
        Self { channels_last, pieces }
    }
}

/// What a region needs of one axis of an input, which has `rank` axes and is `len` long there.
#[doc(hidden)]
#[inline]
pub fn needed(
    stage: &dyn Stage,
    input: usize,
    region: &[Range<usize>],
    [axis, rank]: [usize; 2],
    len: usize,
) -> Range<usize> {
    match (axis + region.len()).checked_sub(rank) {
        Some(axis) => needed_along(stage, input, axis, region[axis].clone(), len),
        None => 0..len,
    }
}

/// [`Stage::needs`], clipped to an axis of `len`.
#[inline]
pub(crate) fn needed_along(
    stage: &dyn Stage,
    input: usize,
    axis: usize,
    outputs: Range<usize>,
    len: usize,
) -> Range<usize> {
    if len == 1 {
        return 0..1;
    }
    let Range { start, end } = stage.needs(input, axis, outputs);
    start.min(end).min(len)..end.min(len)
}
