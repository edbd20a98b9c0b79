//! The description of a block: rows given by pointers, times packed panels.

use super::epilogue::Epilogue;
use super::prefetcher::Prefetcher;

/// The most depth that a tile sums at once, so that its panels stay in L2.
pub const MAX_SEGMENT: usize = 768;

/// A stretch of the depth over which every row of the left operand is contiguous.
///
/// Row `r` has the elements `skip..skip + len` behind the pointer `left[table + r]`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Segment {
    /// The index in [`Block::left`] of the first row's pointer.
    pub first_pointer: usize,
    /// The offset, in elements, from each row's pointer to the row's first element in this segment.
    pub left_offset: usize,
    /// The elements of each row in this segment.
    pub len: usize,
    /// The unused rows of the right operand between the previous segment, or the operand's start,
    /// and this segment.
    pub unused_right_rows: usize,
}

/// One call of the kernel: `out = left × right`, and then the epilogue.
///
/// A row of the left operand may lie in several segments, anywhere in memory. For a convolution a
/// row is an output pixel and a segment is one row of its window, so no patch is ever copied.
#[derive(Debug)]
pub struct Block<'a, T> {
    /// The indirection buffers of the left operand, which hold a pointer for each row.
    pub left: &'a [*const T],
    /// The stretches of the depth, in the order in which they are summed.
    pub segments: &'a [Segment],
    /// The first `k` of the first panel.
    pub right: *const T,
    /// The elements from one panel to the next.
    pub panel_stride: usize,
    /// A pointer to each row of the output.
    pub out: &'a [*mut T],
    /// The columns of each row of the output, which are contiguous.
    pub columns: usize,
    /// Whether to go on from the partial sums in `out`, rather than start from zero.
    pub resume: bool,
    /// Memory that the caller will need next, to prefetch while the block is multiplied.
    pub prefetcher: Option<&'a Prefetcher>,
    /// The steps that follow the sums.
    pub epilogue: Epilogue<'a, T>,
}
