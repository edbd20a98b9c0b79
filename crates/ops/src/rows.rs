//! The contiguous rows that the fused kernels of softmax and layer norm work on, possibly in place.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use bandwise_simd::{LANES, Simd, Vector};

use crate::erased::{Input, Output};
use crate::nest::{Axis, Nest, pieces};

/// The most rows that go through each pass together, so that their chains of latency overlap.
pub(crate) const MAX_GROUP_ROWS: usize = 8;

/// The elements that stay in the L1 cache from one pass over a group to the next.
const CACHED_ELEMENTS: usize = 3072;

/// An input and an output of `f32`, seen as rows that are contiguous in both. The two are either
/// disjoint or the very same elements.
pub(crate) struct ContiguousRows<'a> {
    first: Row<'a>,
    /// The loops over the rows, with the strides of the output and the input.
    loops: Nest<2>,
}

impl<'a> ContiguousRows<'a> {
    /// Finds the rows that span `axes`, unless they are too short for vectors or not contiguous. An
    /// input that is `None` is the output itself.
    ///
    /// # Panics
    /// If the operands are empty, differ in shape, or do not hold `f32`.
    #[inline]
    pub(crate) fn find(
        input: Option<Input<'a>>,
        output: Output<'a>,
        axes: Range<usize>,
    ) -> Option<Self> {
        let output = output.as_input();
        let input = input.unwrap_or(output);
        let shape = output.shape();
        assert!(input.shape() == shape && !shape.contains(&0));
        let loop_along = |axis: usize| Axis {
            len: shape[axis],
            strides: [output.strides()[axis], input.strides()[axis]],
        };

        let within_row = Nest::in_order(axes.clone().map(loop_along));
        let &[row] = within_row.axes() else {
            return None;
        };
        if row.len < LANES || row.strides != [1, 1] {
            return None;
        }

        let first = Row {
            output: output.first::<f32>().cast_mut(),
            input: input.first::<f32>(),
            len: row.len,
            borrow: PhantomData,
        };
        let other_axes = (0..axes.start).chain(axes.end..shape.len());
        Some(Self { first, loops: Nest::in_memory_order(other_axes.map(loop_along)) })
    }

    /// Covers the rows with groups, each small enough to stay in the cache.
    #[inline]
    pub(crate) fn for_each_group(mut self, mut visit: impl FnMut(&RowGroup<'_>)) {
        let innermost = self.loops.pop();
        let group_rows = (CACHED_ELEMENTS / self.first.len).clamp(1, MAX_GROUP_ROWS);
        self.loops.for_each(|offsets| {
            let outer_first = self.first.offset_by(offsets);
            for rows in pieces(0..innermost.len, group_rows) {
                let first = outer_first.after_steps(rows.start, innermost.strides);
                visit(&RowGroup { first, rows: Axis { len: rows.len(), ..innermost } });
            }
        });
    }
}

/// At most [`MAX_GROUP_ROWS`] evenly spaced rows.
pub(crate) struct RowGroup<'a> {
    first: Row<'a>,
    /// The loop over the rows, with the strides of the output and the input.
    rows: Axis<2>,
}

impl<'a> RowGroup<'a> {
    #[inline(always)]
    pub(crate) fn iter(&self) -> impl Iterator<Item = Row<'a>> {
        let Self { first, rows } = *self;
        (0..rows.len).map(move |index| first.after_steps(index, rows.strides))
    }
}

/// One contiguous row of the input, and the same row of the output.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    output: *mut f32,
    input: *const f32,
    len: usize,
    borrow: PhantomData<&'a mut f32>,
}

impl Row<'_> {
    #[inline(always)]
    fn offset_by(self, [output_offset, input_offset]: [isize; 2]) -> Self {
        Self {
            output: self.output.wrapping_offset(output_offset),
            input: self.input.wrapping_offset(input_offset),
            ..self
        }
    }

    #[inline(always)]
    fn after_steps(self, steps: usize, [output_stride, input_stride]: [isize; 2]) -> Self {
        self.offset_by([steps as isize * output_stride, steps as isize * input_stride])
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        self.len
    }

    /// The same row, with the output as its input.
    #[inline(always)]
    pub(crate) fn in_place(self) -> Self {
        Self { input: self.output, ..self }
    }

    #[inline(always)]
    fn assert_holds(self, first: usize, count: usize) {
        // The bound on `first` keeps the sum from wrapping.
        assert!(count <= LANES && first <= isize::MAX as usize && first + count <= self.len);
    }

    /// Reads `count` inputs, at most a vector, from index `first` on.
    #[inline(always)]
    pub(crate) fn read<S: Simd>(self, _: S, first: usize, count: usize) -> S::F32 {
        self.assert_holds(first, count);
        // SAFETY: the `Simd` token exists only if the CPU has its instructions. The lanes lie in
        // the row.
        unsafe { Vector::read_partial(self.input.add(first), count) }
    }

    /// Writes `count` outputs, at most a vector, from index `first` on.
    #[inline(always)]
    pub(crate) fn write(self, first: usize, count: usize, values: impl Vector<Element = f32>) {
        self.assert_holds(first, count);
        // SAFETY: the lanes lie in the row, to which no reference exists.
        unsafe { values.write_partial(self.output.add(first), count) }
    }

    /// Sets each vector of outputs to a function of its inputs and of their indices in the row.
    #[inline(always)]
    pub(crate) fn map<S: Simd>(self, simd: S, function: impl Fn(S::F32, Range<usize>) -> S::F32) {
        let mut first = 0;
        while first + LANES <= self.len {
            let results = function(self.read(simd, first, LANES), first..first + LANES);
            self.write(first, LANES, results);
            first += LANES;
        }
        if first < self.len {
            let count = self.len - first;
            let results = function(self.read(simd, first, count), first..self.len);
            self.write(first, count, results);
        }
    }
}
