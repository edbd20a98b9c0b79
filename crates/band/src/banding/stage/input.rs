//! The inputs of a stage, whole or in pieces.

use std::ops::Range;

use bandwise_view::DynView;

use super::{Stage, needed_range};
use crate::axes::ROWS;

/// One of a stage's inputs, as it is handed to [`Grid::run`](crate::Grid::run). The stage sees only
/// what its region needs of it.
#[derive(Clone, Debug)]
pub struct Input<'a> {
    /// The number by which the stage asks for this input.
    pub index: usize,
    /// The input's elements.
    pub view: DynView<'a>,
    /// Where the view lies in the whole input, or `None` if it is the whole input.
    pub(crate) placement: Option<PiecePlacement>,
}

/// Where a piece lies in an input that is a batch of images.
///
/// The piece may be a rolling buffer. The rows after its last are then in its first rows again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PiecePlacement {
    /// The index of the piece's first element in the whole input.
    pub(crate) origin: [usize; 4],
    pub(crate) whole_shape: [usize; 4],
}

impl<'a> Input<'a> {
    /// The whole of the input that has this index.
    #[inline]
    pub fn new(index: usize, view: impl Into<DynView<'a>>) -> Self {
        Self { index, view: view.into(), placement: None }
    }

    /// The range of the whole input that a region of the stage's output needs along `axis`.
    pub(crate) fn needed(
        &self,
        stage: &dyn Stage,
        region: &[Range<usize>],
        axis: usize,
    ) -> Range<usize> {
        let whole_shape = match &self.placement {
            Some(placement) => &placement.whole_shape,
            None => self.view.shape(),
        };
        needed_range(stage, self.index, region, whole_shape, axis)
    }

    /// Where the view holds a range of the whole input. If the range wraps round the end of a
    /// rolling buffer, the result reaches past the view's last row.
    pub(crate) fn range_in_view(&self, axis: usize, range: Range<usize>) -> Range<usize> {
        let Some(PiecePlacement { origin, .. }) = self.placement else {
            return range;
        };
        let start = range.start.saturating_sub(origin[axis]);
        let end = range.end.saturating_sub(origin[axis]);
        let first = if axis == ROWS { start % self.view.shape()[ROWS].max(1) } else { start };
        first..first + (end - start)
    }
}
