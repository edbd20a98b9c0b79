//! The arithmetic of a walk over several views: merging their axes, and stepping from run to run.

use std::cmp::Reverse;

use smallvec::SmallVec;

use crate::shape::{INLINE_RANK, Shape};

/// The order in which a walk visits the elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum VisitOrder {
    /// The last axis varies fastest.
    RowMajor,
    /// The walk follows the first operand's memory, which gives longer runs.
    Memory,
}

/// One axis of a walk over `N` operands.
#[derive(Debug, Clone, Copy)]
struct Axis<const N: usize> {
    len: usize,
    /// Each operand's stride along the axis.
    strides: [isize; N],
    /// How far along the axis the walk has come.
    index: usize,
}

impl<const N: usize> Axis<N> {
    /// Whether, in every operand, one step along this axis passes over exactly the whole of the
    /// `faster` one. The two axes are then one evenly spaced sequence.
    fn merges_with(&self, faster: &Self) -> bool {
        let faster_len = faster.len as isize;
        (0..N).all(|operand| {
            faster.strides[operand].checked_mul(faster_len) == Some(self.strides[operand])
        })
    }
}

/// The runs of `N` operands of one shape. Two axes are merged wherever every operand allows it.
///
/// It yields, for each run, each operand's distance in elements from its first element. The
/// fastest merged axis is the run, and the other axes count like the wheels of an odometer.
#[derive(Debug, Clone)]
pub(crate) struct RunOffsets<const N: usize> {
    /// The axes around the run, slowest first.
    outer_axes: SmallVec<[Axis<N>; INLINE_RANK]>,
    /// The number of elements in every run.
    pub(crate) run_len: usize,
    /// Each operand's stride along a run.
    pub(crate) run_strides: [isize; N],
    next_offsets: [isize; N],
    remaining_runs: usize,
}

impl<const N: usize> RunOffsets<N> {
    /// Starts a walk over operands of this shape, given the strides of each.
    ///
    /// # Panics
    /// If there is no operand, or one has fewer strides than the shape has axes.
    pub(crate) fn new(shape: &[usize], strides: [&[isize]; N], order: VisitOrder) -> Self {
        let mut outer_axes = merged_axes(shape, strides, order);
        let is_empty = outer_axes.iter().any(|axis| axis.len == 0);

        // If every length is 1, no axis is left, and the single element is the run.
        let run = outer_axes.pop().unwrap_or(Axis { len: 1, strides: [1; N], index: 0 });
        let run_count = if is_empty { 0 } else { outer_axes.iter().map(|axis| axis.len).product() };
        Self {
            outer_axes,
            run_len: run.len,
            run_strides: run.strides,
            next_offsets: [0; N],
            remaining_runs: run_count,
        }
    }
}

/// Sorts axes from the largest stride to the smallest, whatever the strides' signs.
#[inline(never)]
fn sort_by_stride(axes: &mut [usize], strides: &[isize]) {
    axes.sort_by_key(|&axis| Reverse(strides[axis].unsigned_abs()));
}

/// The axes of a walk, slowest first, with those of length 1 dropped and neighbours merged.
#[inline]
fn merged_axes<const N: usize>(
    shape: &[usize],
    strides: [&[isize]; N],
    order: VisitOrder,
) -> SmallVec<[Axis<N>; INLINE_RANK]> {
    let mut slowest_first: Shape = (0..shape.len()).collect();
    if order == VisitOrder::Memory {
        sort_by_stride(&mut slowest_first, strides[0]);
    }

    let mut merged: SmallVec<[Axis<N>; INLINE_RANK]> = SmallVec::new();
    for &axis in &slowest_first {
        if shape[axis] == 1 {
            continue;
        }
        let axis_strides = strides.map(|operand_strides| operand_strides[axis]);
        let faster = Axis { len: shape[axis], strides: axis_strides, index: 0 };
        match merged.last_mut() {
            Some(slower) if slower.merges_with(&faster) => {
                slower.len *= faster.len;
                slower.strides = faster.strides;
            }
            _ => merged.push(faster),
        }
    }
    merged
}

impl<const N: usize> Iterator for RunOffsets<N> {
    type Item = [isize; N];

    #[inline(always)]
    fn next(&mut self) -> Option<[isize; N]> {
        self.remaining_runs = self.remaining_runs.checked_sub(1)?;
        let offsets = self.next_offsets;

        // The fastest axis moves on by one. An axis at its end goes back to its start instead, and
        // carries into the next slower axis.
        for axis in self.outer_axes.iter_mut().rev() {
            let is_at_end = axis.index + 1 == axis.len;
            let steps = if is_at_end { -(axis.index as isize) } else { 1 };
            axis.index = axis.index.wrapping_add_signed(steps);
            for (offset, stride) in self.next_offsets.iter_mut().zip(axis.strides) {
                *offset += steps * stride;
            }
            if !is_at_end {
                break;
            }
        }
        Some(offsets)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining_runs, Some(self.remaining_runs))
    }
}

impl<const N: usize> ExactSizeIterator for RunOffsets<N> {}
