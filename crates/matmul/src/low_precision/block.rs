//! The description of a block: some staged rows, times some columns of packed weights.

use std::ops::Range;

use super::finish::Finish;
use super::left::Left;
use super::panels::Panels;

/// The most rows of a [`StagedBlock`].
pub const MAX_ROWS: usize = 512;

/// Some rows of a low-precision product, whose left operand has been staged.
#[derive(Debug)]
pub struct StagedBlock<'a> {
    /// The staged rows.
    pub left: Left<'a>,
    /// The left operand's zero point, as [`Staging::zero_point`](super::Staging::zero_point) gives
    /// it.
    pub zero_point: i32,
    /// The weights.
    pub panels: &'a Panels,
    /// The columns of the weights to multiply by, from a multiple of 16. Everything but the panels
    /// counts its columns from the first of these.
    pub columns: Range<usize>,
    /// What becomes of the sums.
    pub results: Results<'a>,
}

/// How the sums of a block become results, and where those go.
#[derive(Clone, Copy, Debug)]
pub struct Results<'a> {
    /// The steps that turn a sum into a result.
    pub finish: Finish<'a>,
    /// Where the results go.
    pub out: Lines<'a>,
    /// The values to add before the activation.
    pub residual: Option<Lines<'a>>,
    /// The values to add after the activation.
    pub residual_after: Option<Lines<'a>>,
}

/// The addresses of a block's output or of a residual, which has the same lines and rows as the
/// left operand.
#[derive(Clone, Copy, Debug)]
pub struct Lines<'a> {
    /// The address of each line's first element.
    pub starts: &'a [*mut u8],
    /// The bytes from one row of a line to the next.
    pub row_step: isize,
    /// The elements from one column to the next.
    pub column_stride: isize,
}
