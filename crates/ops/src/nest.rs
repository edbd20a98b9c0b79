//! Loop nests over several operands, from which a kernel takes the axes that it walks itself.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};

/// One loop: its length, and each operand's step in elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis<const N: usize> {
    pub(crate) len: usize,
    pub(crate) strides: [isize; N],
}

impl<const N: usize> Axis<N> {
    /// A loop that runs once, and so counts as contiguous.
    pub(crate) const ONCE: Self = Self { len: 1, strides: [1; N] };

    /// The size of the first operand's step.
    #[inline]
    fn distance(&self) -> usize {
        self.strides[0].unsigned_abs()
    }

    /// Whether each step of this loop begins where all of `inner` ends.
    #[inline]
    pub(crate) fn continues(&self, inner: &Self) -> bool {
        (0..N).all(|at| inner.strides[at].checked_mul(inner.len as isize) == Some(self.strides[at]))
    }
}

/// Loops, outermost first. None is empty, and none has length one.
pub(crate) struct Nest<const N: usize>(SmallVec<[Axis<N>; 6]>);

impl<const N: usize> Nest<N> {
    /// The loops in the given order, merged where every operand allows it.
    #[inline]
    pub(crate) fn in_order(axes: impl Iterator<Item = Axis<N>>) -> Self {
        let mut nest = Self(SmallVec::new());
        for axis in axes.filter(|axis| axis.len != 1) {
            debug_assert_ne!(axis.len, 0);
            match nest.0.last_mut() {
                Some(outer) if outer.continues(&axis) => {
                    *outer = Axis { len: outer.len * axis.len, ..axis };
                }
                _ => nest.0.push(axis),
            }
        }
        nest
    }

    /// The loops in the order of the first operand's memory, merged.
    #[inline]
    pub(crate) fn in_memory_order(axes: impl Iterator<Item = Axis<N>>) -> Self {
        let mut nest = Self::in_order(axes);
        if !nest.0.is_sorted_by_key(|axis| Reverse(axis.distance())) {
            nest.sort_and_merge();
        }
        nest
    }

    #[inline(never)]
    fn sort_and_merge(&mut self) {
        // Ranks are small, and the library's sort would be compiled for every `N`.
        let axes = &mut self.0[..];
        for end in 1..axes.len() {
            for at in (0..end).rev() {
                if axes[at].distance() < axes[at + 1].distance() {
                    axes.swap(at, at + 1);
                }
            }
        }
        *self = Self::in_order(self.0.iter().copied());
    }

    pub(crate) fn axes(&self) -> &[Axis<N>] {
        &self.0
    }

    /// Takes out the innermost loop.
    #[inline]
    pub(crate) fn pop(&mut self) -> Axis<N> {
        self.0.pop().unwrap_or(Axis::ONCE)
    }

    /// Takes out the rows and columns of a plane. The columns are the innermost loop. The rows are
    /// where an operand that is scattered along the columns is contiguous, so that a transposition
    /// uses whole cache lines; failing that, they are a loop that makes the plane worth a call.
    #[inline]
    pub(crate) fn pop_plane(&mut self) -> [Axis<N>; 2] {
        const WORTH_A_CALL: usize = 64;
        let columns = self.pop();
        let turned = |axis: &Axis<N>| {
            (0..N).any(|at| axis.strides[at] == 1 && columns.strides[at].unsigned_abs() > 1)
        };
        let ample = |axis: &Axis<N>| axis.len * columns.len >= WORTH_A_CALL;
        let axes = || self.0.iter();
        match axes().rposition(turned).or_else(|| axes().rposition(ample)) {
            Some(index) => [self.0.remove(index), columns],
            None => [self.pop(), columns],
        }
    }

    /// Calls `visit` with each operand's offset, once for every pass through the innermost loop.
    #[inline(always)]
    pub(crate) fn for_each(&self, mut visit: impl FnMut([isize; N])) {
        let mut indices: SmallVec<[usize; 6]> = smallvec![0; self.0.len()];
        let mut offsets = [0; N];
        'visits: loop {
            visit(offsets);
            for (axis, index) in self.0.iter().zip(&mut indices).rev() {
                let wraps = *index + 1 == axis.len;
                let steps = if wraps { -(*index as isize) } else { 1 };
                *index = index.wrapping_add_signed(steps);
                offsets = std::array::from_fn(|at| offsets[at] + steps * axis.strides[at]);
                if !wraps {
                    continue 'visits;
                }
            }
            return;
        }
    }
}

/// `range` in pieces of `size`, of which the last may be shorter.
#[inline]
pub(crate) fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let piece = start..range.end.min(start.saturating_add(size));
        start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}
