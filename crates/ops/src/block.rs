//! Views of exactly three axes, which are cheap enough to narrow inside a kernel.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use bandwise_storage::Element;

use crate::erased::{Input, Output};
use crate::nest::{Axis, Nest};

/// The order of a row-major block's axes, from the slowest to the fastest.
pub(crate) const ROW_MAJOR: [usize; 3] = [0, 1, 2];

/// A view of three axes.
///
/// Its invariant is that every index within `shape` leads to a valid element, borrowed for `'a`.
#[derive(Clone, Copy)]
pub(crate) struct Block<'a, T> {
    first: *const T,
    shape: [usize; 3],
    strides: [isize; 3],
    borrow: PhantomData<&'a [T]>,
}

impl<T> Block<'_, T> {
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

    /// The elements at `[0, .., column]`. Panics unless they exist and are contiguous.
    #[inline(always)]
    pub(crate) fn column(&self, column: usize) -> &[T] {
        let [planes, len, columns] = self.shape;
        assert!(planes > 0 && len > 0 && column < columns && self.strides[1] == 1);
        // SAFETY: these are contiguous elements of the block.
        unsafe {
            std::slice::from_raw_parts(self.first.offset(column as isize * self.strides[2]), len)
        }
    }

    /// Keeps a range of one axis. Panics if the axis does not hold the range.
    #[inline]
    pub(crate) fn narrow(&self, axis: usize, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.shape[axis]);
        let offset = (range.start as isize).wrapping_mul(self.strides[axis]);
        let mut shape = self.shape;
        shape[axis] = range.len();
        Self { first: self.first.wrapping_offset(offset), shape, ..*self }
    }
}

/// A [`Block`] that is borrowed mutably, and whose indices all lead to different elements.
pub(crate) struct BlockMut<'a, T> {
    block: Block<'a, T>,
    unique: PhantomData<&'a mut [T]>,
}

impl<'a, T> BlockMut<'a, T> {
    /// Views the start of `data`, with the axes in `order` from the slowest to the fastest. Panics
    /// if `data` is too short.
    #[inline]
    pub(crate) fn dense(data: &'a mut [T], shape: [usize; 3], order: [usize; 3]) -> Self {
        assert!((0..3).all(|axis| order.contains(&axis)));
        let mut strides = [0; 3];
        let mut len = 1usize;
        // Strides grow from the fastest axis, which is the last in `order`.
        for axis in order.into_iter().rev() {
            strides[axis] = len as isize;
            len = len.saturating_mul(shape[axis]);
        }
        assert!(len <= data.len());

        let block = Block { first: data.as_mut_ptr(), shape, strides, borrow: PhantomData };
        Self { block, unique: PhantomData }
    }

    pub(crate) fn shape(&self) -> [usize; 3] {
        self.block.shape
    }

    /// Keeps a range of one axis. Panics if the axis does not hold the range.
    #[inline]
    pub(crate) fn narrow(&mut self, axis: usize, range: Range<usize>) -> BlockMut<'_, T> {
        BlockMut { block: self.block.narrow(axis, range), unique: PhantomData }
    }

    /// Borrows the whole block for a shorter time.
    #[inline]
    pub(crate) fn reborrow(&mut self) -> BlockMut<'_, T> {
        BlockMut { block: Block { ..self.block }, unique: PhantomData }
    }

    /// Turns the block into a read-only one. Its pointer may still be cast back and written
    /// through.
    pub(crate) fn into_block(self) -> Block<'a, T> {
        self.block
    }
}

/// Covers `input` and `output` with pairs of blocks. The output must have at least one element.
///
/// The one or two `windowed` axes become the last axes of each block, and only their lengths may
/// differ between the views. Of the remaining axes, those that are innermost in the output's memory
/// become the block's first axes.
pub(crate) fn for_each_block<T: Element>(
    input: Input<'_>,
    output: Output<'_>,
    windowed: &[usize],
    visit: &mut dyn FnMut(Block<'_, T>, BlockMut<'_, T>),
) {
    let output = output.as_input();
    let rank = input.shape().len();
    assert!(output.shape().len() == rank && !output.shape().contains(&0));
    assert!(matches!(windowed, [_]) || matches!(windowed, [one, other] if one != other));

    let other_axes = (0..rank).filter(|axis| !windowed.contains(axis));
    let mut outer_loops = Nest::in_memory_order(other_axes.map(|axis| {
        assert_eq!(input.shape()[axis], output.shape()[axis]);
        Axis { len: input.shape()[axis], strides: [output.strides()[axis], input.strides()[axis]] }
    }));

    let mut input_shape = [0; 3];
    let mut input_strides = [0; 3];
    let mut output_shape = [0; 3];
    let mut output_strides = [0; 3];
    let first_windowed = 3 - windowed.len();
    // `pop` gives the innermost loop first, so the block's axes are filled from the back.
    for block_axis in (0..first_windowed).rev() {
        let Axis { len, strides: [output_stride, input_stride] } = outer_loops.pop();
        input_shape[block_axis] = len;
        input_strides[block_axis] = input_stride;
        output_shape[block_axis] = len;
        output_strides[block_axis] = output_stride;
    }
    for (block_axis, &axis) in (first_windowed..).zip(windowed) {
        input_shape[block_axis] = input.shape()[axis];
        input_strides[block_axis] = input.strides()[axis];
        output_shape[block_axis] = output.shape()[axis];
        output_strides[block_axis] = output.strides()[axis];
    }

    outer_loops.for_each(|[output_offset, input_offset]| {
        let input_first = input.first::<T>().wrapping_offset(input_offset);
        let output_first = output.first::<T>().wrapping_offset(output_offset);
        // SAFETY: the block is a part of the input.
        let source = unsafe { Block::from_raw_parts(input_first, input_shape, input_strides) };
        // SAFETY: the block is a part of the output, whose parts are handed out one at a time.
        let target = unsafe { Block::from_raw_parts(output_first, output_shape, output_strides) };
        visit(source, BlockMut { block: target, unique: PhantomData });
    });
}
