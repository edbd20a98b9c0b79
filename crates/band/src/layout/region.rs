//! Where a kernel's views lie in their whole tensors, and the checks that they fit there.

use std::ops::Range;

use crate::axes::{COLUMNS, ROWS};
use crate::banding::stage::Call;
use crate::error::{Result, require};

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
    /// The origins of views that begin at these `[row, column]` positions.
    pub const fn new(input: [usize; 2], output: [usize; 2]) -> Self {
        Self { input, output }
    }

    /// The origins of the first input and of the output, in a call of a stage over images.
    pub(super) fn of_call(call: &Call<'_>) -> Self {
        // A region of too few axes is refused later, by the kernel.
        let output_start = |axis: usize| call.region().get(axis).map_or(0, |range| range.start);
        Self {
            input: [call.input_start(0, ROWS), call.input_start(0, COLUMNS)],
            output: [output_start(ROWS), output_start(COLUMNS)],
        }
    }
}

/// One of the two sides of an image.
#[derive(Clone, Copy, Debug)]
pub(super) enum Side {
    Rows,
    Columns,
}

impl Side {
    /// The side's axis in a batch of images.
    fn axis(self) -> usize {
        self.pick([ROWS, COLUMNS])
    }

    /// The side's entry in a pair for rows and columns.
    pub(super) fn pick<T>(self, [for_rows, for_columns]: [T; 2]) -> T {
        match self {
            Self::Rows => for_rows,
            Self::Columns => for_columns,
        }
    }
}

/// The part of one axis of a whole tensor that a view holds.
#[derive(Clone, Copy, Debug)]
pub(super) struct AxisPart {
    pub(super) start: usize,
    pub(super) len: usize,
    pub(super) whole_len: usize,
}

impl AxisPart {
    fn range(self) -> Range<usize> {
        self.start..self.start.saturating_add(self.len)
    }
}

/// Checks one axis of a kernel's views, and returns the range of the output that is to be written.
/// `input_range` gives the inputs that a range of outputs needs.
pub(super) fn check_axis(
    operation: &'static str,
    axis: usize,
    input: AxisPart,
    output: AxisPart,
    input_range: impl FnOnce(Range<usize>) -> Range<usize>,
) -> Result<Range<usize>> {
    let written = output.range();
    require!(
        written.end <= output.whole_len,
        operation,
        "the output view holds {written:?} of axis {axis}, which is {} long",
        output.whole_len
    );

    let held = input.range();
    require!(
        held.end <= input.whole_len,
        operation,
        "the input view holds {held:?} of axis {axis}, which is {} long",
        input.whole_len
    );

    let needed = input_range(written.clone());
    require!(
        needed.is_empty() || (held.start <= needed.start && needed.end <= held.end),
        operation,
        "the input view holds {held:?} of axis {axis}, but the output needs {needed:?}"
    );
    Ok(written)
}

/// The part of a whole batch of images that a view holds.
#[derive(Clone, Copy, Debug)]
pub(super) struct ImagePart {
    /// The shape of the view.
    pub(super) shape: [usize; 4],
    /// The row and the column at which the view starts.
    pub(super) origin: [usize; 2],
    /// The rows and columns of a whole image.
    pub(super) whole_size: [usize; 2],
}

impl ImagePart {
    fn along(self, side: Side) -> AxisPart {
        AxisPart {
            start: side.pick(self.origin),
            len: self.shape[side.axis()],
            whole_len: side.pick(self.whole_size),
        }
    }
}

/// Some rows and columns of an image.
#[derive(Clone, Debug)]
pub(super) struct Rectangle {
    pub(super) rows: Range<usize>,
    pub(super) columns: Range<usize>,
}

/// Checks the rows and columns of an image kernel's views, and returns the rectangle of the output
/// that is to be written. `input_range` gives the inputs that a range of outputs needs.
pub(super) fn check_rectangle(
    operation: &'static str,
    input: ImagePart,
    output: ImagePart,
    input_range: impl Fn(Side, Range<usize>) -> Range<usize>,
) -> Result<Rectangle> {
    let check = |side: Side| {
        let needed = |outputs| input_range(side, outputs);
        check_axis(operation, side.axis(), input.along(side), output.along(side), needed)
    };
    Ok(Rectangle { rows: check(Side::Rows)?, columns: check(Side::Columns)? })
}
