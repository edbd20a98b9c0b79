use std::cmp::Reverse;

use smallvec::SmallVec;

use crate::{Shape, sort_indices};

#[derive(Debug, Clone, Copy)]
struct Axis<const N: usize> {
    len: usize,
    strides: [isize; N],
    index: usize,
}

/// The runs of `N` operands of one shape, after merging every pair of axes that all of them allow.
///
/// It yields, for each run, each operand's distance in elements from its first element. This is
/// the arithmetic under [`runs`](crate::runs).
#[derive(Debug, Clone)]
pub(crate) struct RunOffsets<const N: usize> {
    /// The axes around the run, slowest first.
    outer: SmallVec<[Axis<N>; 6]>,
    /// The number of elements in every run, and each operand's stride along it.
    pub(crate) run_len: usize,
    pub(crate) run_strides: [isize; N],
    next: [isize; N],
    remaining: usize,
}

impl<const N: usize> RunOffsets<N> {
    /// Visits the elements in row-major order, or in the order of the first operand's memory,
    /// which gives longer runs.
    ///
    /// # Panics
    /// If an operand has fewer strides than the shape has axes.
    pub(crate) fn new(shape: &[usize], strides: [&[isize]; N], in_memory_order: bool) -> Self {
        let mut outer: SmallVec<[Axis<N>; 6]> = SmallVec::new();
        let mut order: Shape = (0..shape.len()).collect();
        if let (true, Some(first)) = (in_memory_order, strides.first()) {
            sort_indices(&mut order, |axis| Reverse(first[axis].unsigned_abs()));
        }
        for &axis in order.iter().filter(|&&axis| shape[axis] != 1) {
            let strides = strides.map(|strides| strides[axis]);
            outer.push(Axis { len: shape[axis], strides, index: 0 });
        }
        let empty = outer.iter().any(|axis| axis.len == 0);
        outer.dedup_by(|fast, slow| {
            let whole = fast.strides.map(|stride| stride.checked_mul(fast.len as isize));
            let joins = whole == slow.strides.map(Some);
            if joins {
                (slow.len, slow.strides) = (slow.len * fast.len, fast.strides);
            }
            joins
        });
        let run = outer.pop().unwrap_or(Axis { len: 1, strides: [1; N], index: 0 });
        let remaining = if empty { 0 } else { outer.iter().map(|axis| axis.len).product() };
        Self { outer, run_len: run.len, run_strides: run.strides, next: [0; N], remaining }
    }
}

impl<const N: usize> Iterator for RunOffsets<N> {
    type Item = [isize; N];

    #[inline(always)]
    fn next(&mut self) -> Option<[isize; N]> {
        self.remaining = self.remaining.checked_sub(1)?;
        let current = self.next;
        for axis in self.outer.iter_mut().rev() {
            let wraps = axis.index + 1 == axis.len;
            let steps = if wraps { -(axis.index as isize) } else { 1 };
            axis.index = axis.index.wrapping_add_signed(steps);
            for (offset, stride) in self.next.iter_mut().zip(axis.strides) {
                *offset += steps * stride;
            }
            if !wraps {
                break;
            }
        }
        Some(current)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl<const N: usize> ExactSizeIterator for RunOffsets<N> {}
