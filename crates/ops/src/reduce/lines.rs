//! Walking the input of a reduction, one line of outputs at a time.
#![allow(unsafe_code)]

use std::ops::Range;

use bandwise_simd::{Isa, LANES};
use bandwise_storage::Element;

use crate::block::{Block, BlockMut};
use crate::copy::copy_nest;
use crate::error::{Error, refuse};
use crate::nest::{Axis, Nest};
use crate::operand::{Input, Output};

/// Checks that `axes` are different axes of `shape`, and returns how many elements they span.
pub(crate) fn count_along(
    operation: &'static str,
    shape: &[usize],
    axes: &[usize],
) -> Result<usize, Error> {
    for (index, axis) in axes.iter().enumerate() {
        if *axis >= shape.len() {
            refuse!(operation, "shape {shape:?} has no axis {axis}");
        } else if axes[..index].contains(axis) {
            refuse!(operation, "axes {axes:?} name axis {axis} twice");
        }
    }
    Ok(axes.iter().map(|&axis| shape[axis]).product())
}

/// An input, the axes to reduce, and an output whose shape fits them.
pub(crate) struct Job<'a> {
    isa: Isa,
    input: Input<'a>,
    axes: &'a [usize],
    output: Output<'a>,
    count: usize,
}

impl<'a> Job<'a> {
    pub(crate) fn new(
        operation: &'static str,
        isa: Isa,
        input: Input<'a>,
        axes: &'a [usize],
        output: Output<'a>,
    ) -> Result<Self, Error> {
        let count = count_along(operation, input.shape(), axes)?;
        let lens = || {
            input
                .shape()
                .iter()
                .enumerate()
                .map(|(axis, &len)| (!axes.contains(&axis)).then_some(len))
        };
        let given = || output.shape().iter().copied();
        if !given().eq(lens().flatten()) && !given().eq(lens().map(|len| len.unwrap_or(1))) {
            refuse!(
                operation,
                "input {:?} over axes {axes:?} gives {:?}, but the output is {:?}",
                input.shape(),
                lens().flatten().collect::<Vec<_>>(),
                output.shape()
            );
        }
        Ok(Self { isa, input, axes, output, count })
    }

    pub(crate) fn isa(&self) -> Isa {
        self.isa
    }

    pub(crate) fn input(&self) -> Input<'a> {
        self.input
    }

    /// How many elements fold into each output.
    pub(crate) fn count(&self) -> usize {
        self.count
    }

    /// Covers the output with lines. Unless `ordered`, a line numbers the elements in whatever
    /// order suits their memory.
    pub(crate) fn for_each_line<T: Element, O: Element>(
        self,
        ordered: bool,
        visit: &mut dyn FnMut(&mut Line<'_, T, O>),
    ) {
        let Self { isa, input, axes, output, count } = self;
        let (shape, output) = (input.shape(), output.as_input());
        if output.shape().contains(&0) {
            return;
        }
        let keeps_rank = output.shape().len() == shape.len();
        let kept = (0..shape.len()).filter(|axis| !axes.contains(axis)).enumerate();
        let mut kept = Nest::in_memory_order(kept.map(|(place, axis)| {
            let from = if count == 0 { 0 } else { input.strides()[axis] };
            Axis {
                len: shape[axis],
                strides: [from, output.strides()[if keeps_rank { axis } else { place }]],
            }
        }));
        let reduced = (0..shape.len()).filter(|axis| count != 0 && axes.contains(axis));
        let reduced =
            reduced.map(|axis| Axis { len: shape[axis], strides: [input.strides()[axis]] });
        let reduced =
            if ordered { Nest::in_order(reduced) } else { Nest::in_memory_order(reduced) };
        let reduced = if reduced.axes().is_empty() { &[Axis::ONCE] } else { reduced.axes() };
        let along = kept.pop();
        kept.for_each(|[from, to]| {
            let from = input.first::<T>().wrapping_offset(from);
            let to = output.first::<O>().cast_mut().wrapping_offset(to);
            visit(&mut Line { isa, from, to, along, reduced, count });
        });
    }
}

/// Evenly spaced outputs, called columns, and the `count` elements that fold into each.
pub(crate) struct Line<'a, T, O> {
    isa: Isa,
    from: *const T,
    to: *mut O,
    /// With the strides of the input and the output.
    along: Axis<2>,
    /// Never empty.
    reduced: &'a [Axis<1>],
    count: usize,
}

impl<'a, T: Element, O: Element> Line<'a, T, O> {
    pub(crate) fn len(&self) -> usize {
        self.along.len
    }

    /// Whether vectors should run across the columns rather than along each column's elements.
    pub(crate) fn is_better_across(&self) -> bool {
        let across = self.along.strides[0].unsigned_abs();
        let nearer = self.reduced.iter().all(|axis| across < axis.strides[0].unsigned_abs());
        self.len() > 1 && (nearer || self.count < LANES)
    }

    /// Whether [`block`](Self::block) never needs its buffer.
    pub(crate) fn is_evenly_spaced(&self) -> bool {
        self.reduced.len() == 1
    }

    /// Whether [`run`](Self::run) never needs its buffer.
    pub(crate) fn is_contiguous(&self) -> bool {
        matches!(self.reduced, [Axis { strides: [1], .. }])
    }

    pub(crate) fn get(&self, column: usize) -> O {
        assert!(column < self.len());
        // SAFETY: the column is one of the output's.
        unsafe { *self.to.offset(column as isize * self.along.strides[1]) }
    }

    /// Sets the outputs from column `first` on.
    #[inline]
    pub(crate) fn set(&mut self, first: usize, values: &[O]) {
        assert!(first <= self.len() && values.len() <= self.len() - first);
        for (index, &value) in values.iter().enumerate() {
            // SAFETY: the column is one of the output's, which is borrowed mutably.
            unsafe { *self.to.offset((first + index) as isize * self.along.strides[1]) = value };
        }
    }

    /// The first of some elements, which must exist, and the stride of all if they have one.
    #[inline]
    fn locate(&self, columns: &Range<usize>, elements: &Range<usize>) -> (*const T, Option<isize>) {
        assert!(columns.start < columns.end && columns.end <= self.len());
        assert!(elements.start < elements.end && elements.end <= self.count);
        let (mut index, mut offset) =
            (elements.start, columns.start as isize * self.along.strides[0]);
        let mut stride = None;
        for (depth, axis) in self.reduced.iter().rev().enumerate() {
            let (outer, place) =
                if index < axis.len { (0, index) } else { (index / axis.len, index % axis.len) };
            if depth == 0 && place + elements.len() <= axis.len {
                stride = Some(axis.strides[0]);
            }
            (index, offset) = (outer, offset + place as isize * axis.strides[0]);
        }
        (self.from.wrapping_offset(offset), stride)
    }

    /// Some elements of one column, in place if they are contiguous and otherwise in `buffer`.
    #[inline]
    pub(crate) fn run<'b>(
        &'b self,
        column: usize,
        elements: Range<usize>,
        buffer: &'b mut [T],
    ) -> &'b [T] {
        if elements.is_empty() {
            return &[];
        }
        match self.locate(&(column..column + 1), &elements) {
            // SAFETY: these are contiguous elements of the input.
            (first, Some(1)) => unsafe { std::slice::from_raw_parts(first, elements.len()) },
            _ => self.gather(column..column + 1, elements, buffer),
        }
    }

    /// A block of shape `[1, elements, columns]`, in place if it can be and otherwise in `buffer`.
    pub(crate) fn block<'b>(
        &'b self,
        columns: Range<usize>,
        elements: Range<usize>,
        buffer: &'b mut [T],
    ) -> Block<'b, T> {
        let shape = [1, elements.len(), columns.len()];
        match self.locate(&columns, &elements) {
            // SAFETY: these are elements of the input.
            (first, Some(stride)) => unsafe {
                Block::from_raw_parts(first, shape, [0, stride, self.along.strides[0]])
            },
            _ => BlockMut::dense(self.gather(columns, elements, buffer), shape, [0, 1, 2])
                .into_block(),
        }
    }

    /// Copies elements to `buffer` as rows of `columns`, in the largest boxes that they form.
    #[inline(never)]
    pub(crate) fn gather<'b>(
        &self,
        columns: Range<usize>,
        elements: Range<usize>,
        buffer: &'b mut [T],
    ) -> &'b mut [T] {
        let width = columns.len();
        let buffer = &mut buffer[..elements.len() * width];
        let mut at = elements.start;
        while at < elements.end {
            // Move outward while the box can take the whole of an axis.
            let (mut outer, mut step) = (self.reduced.len() - 1, 1);
            while outer > 0 {
                let whole = step * self.reduced[outer].len;
                if !at.is_multiple_of(whole) || elements.end - at < whole {
                    break;
                }
                (outer, step) = (outer - 1, whole);
            }
            let len = self.reduced[outer].len;
            let steps = ((elements.end - at) / step).min(len - at / step % len);
            let mut stride = steps * step * width;
            let axes = self.reduced[outer..].iter().enumerate().map(|(depth, axis)| {
                let len = if depth == 0 { steps } else { axis.len };
                stride /= len;
                Axis { len, strides: [stride as isize, axis.strides[0]] }
            });
            let nest = Nest::in_order(
                axes.chain([Axis { len: width, strides: [1, self.along.strides[0]] }]),
            );
            let from = self.locate(&columns, &(at..elements.end)).0;
            let to = buffer[(at - elements.start) * width..].as_mut_ptr();
            // SAFETY: the box lies in the input, and its dense copy in the rest of the buffer.
            unsafe { copy_nest(self.isa, size_of::<T>(), nest, to.cast(), from.cast()) };
            at += steps * step;
        }
        buffer
    }
}
