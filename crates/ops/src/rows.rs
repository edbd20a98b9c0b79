//! The contiguous rows that softmax and layer norm work on, possibly in place.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use bandwise_simd::{LANES, Simd, Vector};

use crate::nest::{Axis, Nest};
use crate::operand::{Input, Output};

/// How many rows go through each pass together, so that their chains of latency overlap.
pub(crate) const GROUP: usize = 8;

/// At most [`GROUP`] rows of an input and an output, which are apart or the same.
pub(crate) struct Rows<'a> {
    first: Row<'a>,
    /// With the strides of the output and the input.
    axis: Axis<2>,
}

#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    to: *mut f32,
    from: *const f32,
    len: usize,
    borrow: PhantomData<&'a mut f32>,
}

/// Visits the rows that span `axes`, and returns true; or returns false if they are too short for
/// vectors or not contiguous. `output` is not empty, and `None` stands for it.
pub(crate) fn for_each_group(
    input: Option<Input<'_>>,
    output: Output<'_>,
    axes: Range<usize>,
    visit: &mut dyn FnMut(&Rows<'_>),
) -> bool {
    /// So many elements stay in the first cache from pass to pass.
    const CACHED: usize = 3072;
    let (output, shape) = (output.as_input(), output.shape());
    let input = input.unwrap_or(output);
    assert!(input.shape() == shape && !shape.contains(&0));
    let axis =
        |at: usize| Axis { len: shape[at], strides: [output.strides()[at], input.strides()[at]] };
    let [Axis { len: len @ LANES.., strides: [1, 1] }] =
        *Nest::in_order(axes.clone().map(axis)).axes()
    else {
        return false;
    };
    let mut nest = Nest::in_memory_order((0..axes.start).chain(axes.end..shape.len()).map(axis));
    let (rows, group) = (nest.pop(), (CACHED / len).clamp(1, GROUP));
    nest.for_each(|offsets| {
        for part in crate::nest::pieces(0..rows.len, group) {
            let offset = |side: usize| offsets[side] + part.start as isize * rows.strides[side];
            let to = output.first::<f32>().cast_mut().wrapping_offset(offset(0));
            let from = input.first::<f32>().wrapping_offset(offset(1));
            let first = Row { to, from, len, borrow: PhantomData };
            visit(&Rows { first, axis: Axis { len: part.len(), ..rows } });
        }
    });
    true
}

impl<'a> Rows<'a> {
    #[inline(always)]
    pub(crate) fn iter(&self) -> impl Iterator<Item = Row<'a>> {
        let Self { first, axis } = *self;
        (0..axis.len as isize).map(move |row| Row {
            to: first.to.wrapping_offset(row * axis.strides[0]),
            from: first.from.wrapping_offset(row * axis.strides[1]),
            ..first
        })
    }
}

impl Row<'_> {
    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        self.len
    }

    /// The same row with the output as its input.
    #[inline(always)]
    pub(crate) fn in_place(self) -> Self {
        Self { from: self.to, ..self }
    }

    #[inline(always)]
    fn check(self, at: usize, count: usize) {
        assert!(count <= LANES && at <= isize::MAX as usize && at + count <= self.len);
    }

    /// `count` inputs from place `at`.
    #[inline(always)]
    pub(crate) fn read<S: Simd>(self, _: S, at: usize, count: usize) -> S::F32 {
        self.check(at, count);
        // SAFETY: the token proves the instruction set, and the lanes lie in the row.
        unsafe { Vector::read_partial(self.from.add(at), count) }
    }

    /// Sets `count` outputs from place `at`.
    #[inline(always)]
    pub(crate) fn write(self, at: usize, count: usize, values: impl Vector<Element = f32>) {
        self.check(at, count);
        // SAFETY: the lanes lie in the row, to which no reference exists.
        unsafe { values.write_partial(self.to.add(at), count) }
    }

    /// Sets each vector of outputs to a function of its inputs and the range of their places.
    #[inline(always)]
    pub(crate) fn map<S: Simd>(self, simd: S, function: impl Fn(S::F32, Range<usize>) -> S::F32) {
        let mut at = 0;
        while at + LANES <= self.len {
            self.write(at, LANES, function(self.read(simd, at, LANES), at..at + LANES));
            at += LANES;
        }
        if at < self.len {
            let count = self.len - at;
            self.write(at, count, function(self.read(simd, at, count), at..self.len));
        }
    }
}
