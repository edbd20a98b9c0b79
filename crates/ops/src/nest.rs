//! Loop nests that walk several operands together.
//!
//! A kernel makes a nest from the shape and the strides of its operands, takes out the inner loops
//! that it wants to run itself, and lets [`Nest::for_each`] run the rest.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};

/// The number of loops that a nest holds without allocating.
const INLINE_AXES: usize = 6;

/// One loop over `N` operands.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis<const N: usize> {
    pub(crate) len: usize,
    /// Each operand's step, in elements.
    pub(crate) strides: [isize; N],
}

impl<const N: usize> Axis<N> {
    /// A loop that runs once, and so counts as contiguous.
    pub(crate) const ONCE: Self = Self { len: 1, strides: [1; N] };

    /// The size of the first operand's step, without its sign.
    #[inline]
    pub(crate) fn distance(&self) -> usize {
        self.strides[0].unsigned_abs()
    }

    /// Whether each step of this loop begins where all of `inner` ends, so that they can be merged.
    #[inline]
    pub(crate) fn continues(&self, inner: &Self) -> bool {
        (0..N).all(|operand| {
            inner.strides[operand].checked_mul(inner.len as isize) == Some(self.strides[operand])
        })
    }

    /// Whether some operand is contiguous along this loop, but scattered along `inner`.
    #[inline]
    pub(crate) fn transposes(&self, inner: &Self) -> bool {
        (0..N)
            .any(|operand| self.strides[operand] == 1 && inner.strides[operand].unsigned_abs() > 1)
    }
}

/// The two loops over a plane.
pub(crate) struct PlaneAxes<const N: usize> {
    pub(crate) rows: Axis<N>,
    pub(crate) columns: Axis<N>,
}

/// Nested loops over `N` operands.
pub(crate) struct Nest<const N: usize> {
    /// The loops, outermost first. Each has a length of at least two.
    axes: SmallVec<[Axis<N>; INLINE_AXES]>,
}

impl<const N: usize> Nest<N> {
    /// Nests loops in the given order. Each must run at least once. Neighbours are merged where
    /// every operand allows it.
    #[inline]
    pub(crate) fn in_order(axes: impl Iterator<Item = Axis<N>>) -> Self {
        let mut nest = Self { axes: SmallVec::new() };
        for axis in axes.filter(|axis| axis.len != 1) {
            debug_assert_ne!(axis.len, 0);
            match nest.axes.last_mut() {
                Some(outer) if outer.continues(&axis) => {
                    *outer = Axis { len: outer.len * axis.len, strides: axis.strides };
                }
                _ => nest.axes.push(axis),
            }
        }
        nest
    }

    /// Nests loops in the order of the first operand's memory, and merges them where it can.
    #[inline]
    pub(crate) fn in_memory_order(axes: impl Iterator<Item = Axis<N>>) -> Self {
        let mut nest = Self::in_order(axes);
        if !nest.axes.is_sorted_by_key(|axis| Reverse(axis.distance())) {
            nest.sort_and_merge();
        }
        nest
    }

    #[inline(never)]
    fn sort_and_merge(&mut self) {
        self.axes.sort_by_key(|axis| Reverse(axis.distance()));
        *self = Self::in_order(self.axes.iter().copied());
    }

    /// The loops, outermost first.
    pub(crate) fn axes(&self) -> &[Axis<N>] {
        &self.axes
    }

    /// Takes out the innermost loop. A nest with no loops left gives one that runs once.
    #[inline]
    pub(crate) fn pop(&mut self) -> Axis<N> {
        self.axes.pop().unwrap_or(Axis::ONCE)
    }

    /// Takes out the two loops of a plane, whose columns are the innermost loop.
    ///
    /// If an operand is scattered along the columns, the rows are the loop along which it is
    /// contiguous, so that the transposition uses whole cache lines. Failing that, they are a loop
    /// that makes the plane large enough to be worth a call.
    #[inline]
    pub(crate) fn pop_plane(&mut self) -> PlaneAxes<N> {
        const ELEMENTS_WORTH_A_CALL: usize = 64;

        let columns = self.pop();
        let is_large = |rows: &Axis<N>| rows.len * columns.len >= ELEMENTS_WORTH_A_CALL;
        let transposed = self.axes.iter().rposition(|rows| rows.transposes(&columns));
        let rows = match transposed.or_else(|| self.axes.iter().rposition(is_large)) {
            Some(index) => self.axes.remove(index),
            None => self.pop(),
        };
        PlaneAxes { rows, columns }
    }

    /// Runs the loops, and calls `visit` with each operand's offset in every iteration.
    #[inline(always)]
    pub(crate) fn for_each(&self, mut visit: impl FnMut([isize; N])) {
        let mut indices: SmallVec<[usize; INLINE_AXES]> = smallvec![0; self.axes.len()];
        let mut offsets = [0; N];
        loop {
            visit(offsets);
            if !self.advance(&mut indices, &mut offsets) {
                return;
            }
        }
    }

    /// Moves to the next iteration as an odometer does, and returns whether there is one.
    #[inline(always)]
    fn advance(&self, indices: &mut [usize], offsets: &mut [isize; N]) -> bool {
        // The innermost loop steps first, and a loop that starts over carries into the next outer
        // one.
        for (axis, index) in self.axes.iter().zip(indices).rev() {
            let starts_over = *index + 1 == axis.len;
            let steps = if starts_over { -(*index as isize) } else { 1 };
            *index = index.wrapping_add_signed(steps);
            for (offset, stride) in offsets.iter_mut().zip(axis.strides) {
                *offset += steps * stride;
            }
            if !starts_over {
                return true;
            }
        }
        false
    }
}

/// Cuts `range` into pieces of `size`, of which the last may be shorter.
#[inline]
pub(crate) fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let piece = start..range.end.min(start.saturating_add(size));
        start = piece.end;
        if piece.is_empty() { None } else { Some(piece) }
    })
}

/// Shifts `range` so that its indices are counted from `origin`.
#[inline]
pub(crate) fn relative_to(origin: usize, range: &Range<usize>) -> Range<usize> {
    range.start - origin..range.end - origin
}
