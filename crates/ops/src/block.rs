//! Views of exactly three axes, which are cheap enough to narrow inside a kernel.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use bandwise_storage::Element;

use crate::nest::{Axis, Nest};
use crate::operand::{Input, Output};

/// Every index within `shape` leads to a valid element that is borrowed for `'a`.
#[derive(Clone, Copy)]
pub(crate) struct Block<'a, T> {
    first: *const T,
    shape: [usize; 3],
    strides: [isize; 3],
    borrow: PhantomData<&'a [T]>,
}

/// A [`Block`] that is borrowed mutably, and whose indices lead to different elements.
pub(crate) struct BlockMut<'a, T>(Block<'a, T>, PhantomData<&'a mut [T]>);

impl<'a, T> Block<'a, T> {
    /// # Safety
    /// The invariant of [`Block`] must hold.
    #[inline]
    pub(crate) unsafe fn from_raw_parts(
        first: *const T,
        shape: [usize; 3],
        strides: [isize; 3],
    ) -> Self {
        Self { first, shape, strides, borrow: PhantomData }
    }

    pub(crate) fn first(&self) -> *const T {
        self.first
    }

    pub(crate) fn shape(&self) -> [usize; 3] {
        self.shape
    }

    pub(crate) fn strides(&self) -> [isize; 3] {
        self.strides
    }

    #[inline]
    pub(crate) fn narrow(&self, axis: usize, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.shape[axis]);
        let first =
            self.first.wrapping_offset((range.start as isize).wrapping_mul(self.strides[axis]));
        let mut shape = self.shape;
        shape[axis] = range.len();
        Self { first, shape, ..*self }
    }
}

impl<'a, T> BlockMut<'a, T> {
    /// The start of `data`, with the axes in `order` from the slowest to the fastest.
    #[inline]
    pub(crate) fn dense(data: &'a mut [T], shape: [usize; 3], order: [usize; 3]) -> Self {
        assert_eq!(order.iter().fold(0, |seen, axis| seen | 1 << axis), 0b111);
        let (mut strides, mut len) = ([0; 3], 1usize);
        for axis in order.into_iter().rev() {
            strides[axis] = len as isize;
            len = len.saturating_mul(shape[axis]);
        }
        assert!(len <= data.len());
        Self(Block { first: data.as_mut_ptr(), shape, strides, borrow: PhantomData }, PhantomData)
    }

    #[inline]
    pub(crate) fn narrow(&mut self, axis: usize, range: Range<usize>) -> BlockMut<'_, T> {
        BlockMut(self.0.narrow(axis, range), PhantomData)
    }

    /// The same elements, for reading. Their address carries the right to write.
    #[inline]
    pub(crate) fn as_block(&self) -> Block<'_, T> {
        self.0.narrow(0, 0..self.0.shape[0])
    }

    pub(crate) fn into_block(self) -> Block<'a, T> {
        self.0
    }
}

/// Covers `input` and `output`, which is not empty, with pairs of blocks. The last axes of each are
/// `windowed`, one or two, which are the only ones whose lengths may differ between the views.
pub(crate) fn for_each_block<T: Element>(
    input: Input<'_>,
    output: Output<'_>,
    windowed: &[usize],
    visit: &mut dyn FnMut(Block<'_, T>, BlockMut<'_, T>),
) {
    let sides = [output.as_input(), input];
    let firsts = sides.map(Input::first::<T>);
    for_each_place(sides, windowed, &mut |offsets, shapes, strides| {
        // SAFETY: each block is a part of its view, and the output's parts are lent one at a time.
        let [to, from] = [0, 1].map(|at| unsafe {
            Block::from_raw_parts(firsts[at].wrapping_offset(offsets[at]), shapes[at], strides[at])
        });
        visit(from, BlockMut(to, PhantomData));
    });
}

/// Takes the offsets, shapes and strides of a block of the output and one of the input.
type Visit<'a> = dyn FnMut([isize; 2], &[[usize; 3]; 2], &[[isize; 3]; 2]) + 'a;

#[inline(never)]
fn for_each_place(sides: [Input<'_>; 2], windowed: &[usize], visit: &mut Visit<'_>) {
    let [output, input] = sides;
    assert!(input.shape().len() == output.shape().len() && !output.shape().contains(&0));
    assert!(matches!(windowed, [_]) || matches!(windowed, [a, b] if a != b));
    let others = (0..input.shape().len()).filter(|axis| !windowed.contains(axis));
    let mut nest = Nest::in_memory_order(others.map(|axis| {
        assert_eq!(input.shape()[axis], output.shape()[axis]);
        Axis { len: input.shape()[axis], strides: sides.map(|side| side.strides()[axis]) }
    }));
    let (mut shapes, mut strides) = ([[0; 3]; 2], [[0; 3]; 2]);
    for place in (0..3usize).rev() {
        let own = (place + windowed.len()).checked_sub(3).map(|index| windowed[index]);
        let shared = if own.is_none() { nest.pop() } else { Axis::ONCE };
        for (at, side) in sides.iter().enumerate() {
            shapes[at][place] = own.map_or(shared.len, |axis| side.shape()[axis]);
            strides[at][place] = own.map_or(shared.strides[at], |axis| side.strides()[axis]);
        }
    }
    nest.for_each(|offsets| visit(offsets, &shapes, &strides));
}
