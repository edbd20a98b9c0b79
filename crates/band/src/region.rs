//! Where a kernel's views lie in their whole images.

use std::ops::Range;

use crate::error::require;
use crate::{Call, Result};

/// The row and column, in the whole input and the whole output, at which a kernel's views begin.
///
/// The default is for views that begin at their images' corners.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Origins {
    /// The row and column of the input view's first pixel.
    pub input: [usize; 2],
    /// The row and column of the output view's first pixel.
    pub output: [usize; 2],
}

impl Origins {
    /// The views begin at these `[row, column]` positions.
    pub const fn new(input: [usize; 2], output: [usize; 2]) -> Self {
        Self { input, output }
    }

    /// Those of the first input and the output of a stage over images.
    pub(crate) fn of(call: &Call<'_>) -> Self {
        let start = |axis: usize| call.region().get(axis).map_or(0, |range| range.start);
        Self::new([2, 3].map(|axis| call.input_start(0, axis)), [2, 3].map(start))
    }
}

/// Checks one axis of a kernel's views, and gives the output's indices there. Each array holds
/// the input's value and then the output's.
pub(crate) fn check_axis(
    name: &'static str,
    axis: usize,
    [origins, lens, [inputs, outputs]]: [[usize; 2]; 3],
    needed: impl FnOnce(Range<usize>) -> Range<usize>,
) -> Result<Range<usize>> {
    let [held, written] =
        [0, 1].map(|view| origins[view]..origins[view].saturating_add(lens[view]));
    require!(
        written.end <= outputs,
        name,
        "the output view holds {written:?} of axis {axis}, which is {outputs} long"
    );
    let (fits, needed) = (held.end <= inputs, needed(written.clone()));
    require!(fits, name, "the input view holds {held:?} of axis {axis}, which is {inputs} long");
    require!(
        needed.is_empty() || held.start <= needed.start && needed.end <= held.end,
        name,
        "the input view holds {held:?} of axis {axis}, but the output needs {needed:?}"
    );
    Ok(written)
}

/// Checks the rows and columns of an image kernel's views, and gives those of the output.
pub(crate) fn check_region(
    operation: &'static str,
    [input, output]: [[usize; 4]; 2],
    origins: Origins,
    [input_size, output_size]: [[usize; 2]; 2],
    needed: impl Fn(usize, Range<usize>) -> Range<usize>,
) -> Result<[Range<usize>; 2]> {
    let check = |side: usize| {
        let (axis, origins) = (side + 2, [origins.input[side], origins.output[side]]);
        let views = [origins, [input[axis], output[axis]], [input_size[side], output_size[side]]];
        check_axis(operation, axis, views, |outputs| needed(side, outputs))
    };
    Ok([check(0)?, check(1)?])
}

/// A rectangle of positions in an axis that is divided into equal blocks: the same `phases` of
/// each of several `blocks`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Piece {
    pub(crate) blocks: Range<usize>,
    pub(crate) phases: Range<usize>,
}

/// Cuts `range` into the end of a block, whole blocks of `side`, and the start of a block.
pub(crate) fn pieces(range: Range<usize>, side: usize) -> impl Iterator<Item = Piece> + Clone {
    let body_start = range.start.next_multiple_of(side).min(range.end);
    let body_end = (range.end / side * side).max(body_start);
    let part = |start: usize, end: usize| Piece {
        blocks: start / side..start / side + 1,
        phases: start % side..start % side + (end - start),
    };
    let body = Piece { blocks: body_start / side..body_end / side, phases: 0..side };
    [part(range.start, body_start), body, part(body_end, range.end)]
        .into_iter()
        .filter(|piece| !piece.blocks.is_empty() && !piece.phases.is_empty())
}
