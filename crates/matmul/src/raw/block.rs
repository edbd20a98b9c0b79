//! Rows given by pointers, times packed panels.
//!
//! A row of the left operand may lie in several segments, anywhere in memory. For a convolution a
//! row is an output pixel and a segment is one row of its window, so no patch is ever copied.

use std::ptr;

use bandwise_simd::{Isa, Kernel, Simd};

use super::ahead::Ahead;
use super::epilogue::Epilogue;
use super::even_parts;
use super::microkernel::Strip;
use crate::scalar::Scalar;

/// The longest stretch of `k` that tiles take at once, so that its panels stay in L2.
pub const MAX_SEGMENT: usize = 768;

/// A stretch of `k`: for row `r`, elements `skip..skip + len` behind pointer `table + r`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Segment {
    /// Where the pointers of its rows start in [`Block::left`].
    pub table: usize,
    /// Elements to pass over behind each pointer.
    pub skip: usize,
    /// Its length.
    pub len: usize,
    /// How many `k` of the right operand to pass over before it.
    pub gap: usize,
}

/// `out = left × right`, then the epilogue.
#[derive(Debug)]
pub struct Block<'a, T> {
    /// The indirection buffers: pointers to rows.
    pub left: &'a [*const T],
    /// The stretches of `k`, in order.
    pub segments: &'a [Segment],
    /// The first `k` of the first panel.
    pub right: *const T,
    /// Elements from one panel to the next.
    pub panel_stride: usize,
    /// A pointer for each row.
    pub out: &'a [*mut T],
    /// The contiguous columns of each row.
    pub columns: usize,
    /// Whether to go on from the partial sums in `out`.
    pub resume: bool,
    /// Memory to fetch meanwhile.
    pub ahead: Option<&'a Ahead>,
    /// What follows the sums.
    pub epilogue: Epilogue<'a, T>,
}

/// Computes an `f32` block.
///
/// # Safety
/// Every segment has a pointer for each row of `out`, readable over the segment. `right` holds
/// whole panels for `columns`, as deep as the segments and their gaps together. The epilogue's bias
/// and rows are readable over `columns`, and the rows of `out` are writable and overlap nothing
/// else.
pub unsafe fn multiply_f32(isa: Isa, block: &Block<'_, f32>) {
    // SAFETY: the conditions are the same.
    unsafe { block.multiply(isa) }
}

impl<T: Scalar> Block<'_, T> {
    /// # Safety
    /// As for [`multiply_f32`].
    pub(crate) unsafe fn multiply(&self, isa: Isa) {
        if self.out.is_empty() || self.columns == 0 {
            return;
        }
        isa.run(Multiplying(self));
        let rest = Epilogue {
            activation: self.epilogue.activation.filter(|activation| activation.bounds().is_none()),
            residual_after: self.epilogue.residual_after,
            ..Epilogue::default()
        };
        // SAFETY: the caller vouches for the rows.
        unsafe { rest.finish(isa, self.out, self.columns) };
    }

    /// How many segments from `first` on tiles take at once, and their depth with their gaps.
    #[inline(always)]
    fn stretch(&self, first: usize) -> (usize, usize) {
        let (mut count, mut depth, mut gaps) = (0, 0, 0);
        for segment in &self.segments[first..] {
            if count != 0 && depth + segment.len > MAX_SEGMENT {
                break;
            }
            (count, depth, gaps) = (count + 1, depth + segment.len, gaps + segment.gap);
        }
        (count, depth + gaps)
    }
}

struct Multiplying<'a, T>(&'a Block<'a, T>);

impl<T: Scalar> Kernel for Multiplying<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (block, epilogue) = (self.0, self.0.epilogue);
        let bounds = epilogue.activation.and_then(|activation| activation.bounds());
        let panel = |index: usize| block.right.wrapping_add(index * block.panel_stride);
        let (lanes, most) =
            (Strip::<T>::lanes::<S>(), Strip::<T>::most_panels::<S>(block.out.len()));
        let is_narrow = const { S::REGISTERS == 8 && T::LANES == 16 };
        let done = if is_narrow { super::shallow::multiply(simd, block) } else { 0 };
        if done * T::LANES == block.columns {
            return;
        }
        let parts = block.columns.div_ceil(lanes);
        // Half a panel joins the strip before it, unless that is as wide as can be.
        let count = if most == 1 { (parts / S::PARTS).max(1) } else { parts.div_ceil(S::PARTS) };
        let count = count.max(done + 1);
        let tiles = count.div_ceil(most) * block.out.len().div_ceil(8);
        let ahead = block.ahead.map(|ahead| (ahead, ahead.lines_for_each(tiles)));
        for panels in even_parts(count, most).skip(done) {
            let end = if panels.end == count { parts } else { panels.end * S::PARTS };
            let (mut first, mut right) = (0, panel(panels.start));
            loop {
                let (taken, depth) = block.stretch(first);
                let last = first + taken == block.segments.len();
                let below = right.wrapping_add(depth * T::LANES);
                let beside = if panels.end < count { panels.end } else { panels.start };
                let adds_residual = last && !epilogue.residual.is_empty();
                let strip = Strip {
                    left: block.left.as_ptr(),
                    segments: &block.segments[first..first + taken],
                    right,
                    panel_stride: block.panel_stride,
                    depth,
                    next_right: if last { panel(beside) } else { below },
                    ahead,
                    out: block.out.as_ptr(),
                    column: panels.start * T::LANES,
                    last_lanes: lanes.min(block.columns - (end - 1) * lanes),
                    resume: block.resume || first != 0,
                    bias: epilogue.bias.filter(|_| last).map_or(ptr::null(), <[T]>::as_ptr),
                    residual: if adds_residual { epilogue.residual.as_ptr() } else { ptr::null() },
                    bounds: bounds.filter(|_| last).map(|(min, max)| (min.into(), max.into())),
                };
                strip.run(simd, block.out.len(), end - panels.start * S::PARTS);
                if last {
                    break;
                }
                (first, right) = (first + taken, below);
            }
        }
    }
}
