//! Walking the input of a reduction, one line of outputs at a time.
#![allow(unsafe_code)]

use std::ops::Range;

use bandwise_simd::{Isa, LANES};
use bandwise_storage::Element;

use crate::block::{Block, BlockMut};
use crate::copy::copy_nest;
use crate::error::{Result, refuse};
use crate::nest::{Axis, Nest};
use crate::operand::{Input, Output};

/// Checks that `axes` are different axes of `shape`, and returns how many elements they span.
pub(crate) fn count_along(
    operation: &'static str,
    shape: &[usize],
    axes: &[usize],
) -> Result<usize> {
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
    pub(crate) isa: Isa,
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
    ) -> Result<Self> {
        let (shape, given) = (input.shape(), output.shape());
        let count = count_along(operation, shape, axes)?;
        let lens = || (0..shape.len()).map(|axis| (!axes.contains(&axis)).then_some(&shape[axis]));
        if !lens().flatten().eq(given) && !lens().map(|len| len.unwrap_or(&1)).eq(given) {
            let kept: Vec<_> = lens().flatten().collect();
            refuse!(
                operation,
                "input {shape:?} over axes {axes:?} gives {kept:?}, but the output is {given:?}"
            );
        }
        Ok(Self { isa, input, axes, output, count })
    }

    pub(crate) fn unsigned(self) -> Self {
        Self { input: self.input.unsigned(), output: self.output.unsigned(), ..self }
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
        let (from, to) = (self.input.first::<T>(), self.output.as_input().first::<O>().cast_mut());
        self.for_each_place(ordered, &mut |steps, offsets| {
            let (from, to) = (from.wrapping_offset(offsets[0]), to.wrapping_offset(offsets[1]));
            visit(&mut Line { from, to, steps });
        });
    }

    /// Gives each line's steps, and where it starts in the input and the output.
    #[inline(never)]
    fn for_each_place(&self, ordered: bool, visit: &mut dyn FnMut(Steps<'_>, [isize; 2])) {
        let Self { isa, input, axes, count, .. } = *self;
        let (shape, output) = (input.shape(), self.output.as_input());
        if output.shape().contains(&0) {
            return;
        }
        let keeps_rank = output.shape().len() == shape.len();
        let kept = (0..shape.len()).filter(|axis| !axes.contains(axis)).enumerate();
        let mut kept = Nest::in_memory_order(kept.map(|(place, axis)| {
            let from = if count == 0 { 0 } else { input.strides()[axis] };
            let to = output.strides()[if keeps_rank { axis } else { place }];
            Axis { len: shape[axis], strides: [from, to] }
        }));
        let reduced = (0..shape.len()).filter(|axis| count != 0 && axes.contains(axis));
        let reduced =
            reduced.map(|axis| Axis { len: shape[axis], strides: [input.strides()[axis]] });
        let reduced =
            if ordered { Nest::in_order(reduced) } else { Nest::in_memory_order(reduced) };
        let reduced = if reduced.axes().is_empty() { &[Axis::ONCE] } else { reduced.axes() };
        let steps = Steps { isa, along: kept.pop(), reduced, count };
        kept.for_each(|offsets| visit(steps, offsets));
    }
}

/// Evenly spaced outputs, called columns, and the elements that fold into each.
pub(crate) struct Line<'a, T, O> {
    from: *const T,
    to: *mut O,
    steps: Steps<'a>,
}

/// The part of a [`Line`] that is the same for every element type.
#[derive(Clone, Copy)]
struct Steps<'a> {
    isa: Isa,
    /// With the strides of the input and the output.
    along: Axis<2>,
    /// Never empty.
    reduced: &'a [Axis<1>],
    /// The elements of each column.
    count: usize,
}

impl<T: Element, O: Element> Line<'_, T, O> {
    pub(crate) fn len(&self) -> usize {
        self.steps.along.len
    }

    /// Whether vectors should run across the columns rather than along each column's elements.
    pub(crate) fn is_better_across(&self) -> bool {
        let across = self.steps.along.strides[0].unsigned_abs();
        let nearer = self.steps.reduced.iter().all(|axis| across < axis.strides[0].unsigned_abs());
        self.len() > 1 && (nearer || self.steps.count < LANES)
    }

    /// Whether [`block`](Self::block) never needs its buffer.
    pub(crate) fn is_evenly_spaced(&self) -> bool {
        self.steps.reduced.len() == 1
    }

    /// Whether [`run`](Self::run) never needs its buffer.
    pub(crate) fn is_contiguous(&self) -> bool {
        matches!(self.steps.reduced, [Axis { strides: [1], .. }])
    }

    pub(crate) fn get(&self, column: usize) -> O {
        assert!(column < self.len());
        // SAFETY: the column is one of the output's.
        unsafe { *self.to.offset(column as isize * self.steps.along.strides[1]) }
    }

    /// Sets the outputs from column `first` on.
    #[inline]
    pub(crate) fn set(&mut self, first: usize, values: &[O]) {
        assert!(first <= self.len() && values.len() <= self.len() - first);
        let stride = self.steps.along.strides[1];
        for (index, &value) in values.iter().enumerate() {
            // SAFETY: the column is one of the output's, which is borrowed mutably.
            unsafe { *self.to.offset((first + index) as isize * stride) = value };
        }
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
        match self.steps.locate(&(column..column + 1), &elements) {
            // SAFETY: these are contiguous elements of the input.
            (first, Some(1)) => unsafe {
                std::slice::from_raw_parts(self.from.offset(first), elements.len())
            },
            _ => self.gather(column..column + 1, elements, buffer),
        }
    }

    /// The same elements of up to 16 columns, which are contiguous. Any further runs are empty.
    #[inline]
    pub(crate) fn runs(&self, columns: Range<usize>, elements: Range<usize>) -> [&[T]; LANES] {
        let (first, stride) = self.steps.locate(&columns, &elements);
        assert!(stride == Some(1));
        let mut runs = [&[][..]; LANES];
        for (column, run) in (0..columns.len() as isize).zip(&mut runs) {
            let offset = first + column * self.steps.along.strides[0];
            // SAFETY: these are contiguous elements of the input.
            *run = unsafe { std::slice::from_raw_parts(self.from.offset(offset), elements.len()) };
        }
        runs
    }

    /// A block of shape `[1, elements, columns]`, in place if it can be and otherwise in `buffer`.
    pub(crate) fn block<'b>(
        &'b self,
        columns: Range<usize>,
        elements: Range<usize>,
        buffer: &'b mut [T],
    ) -> Block<'b, T> {
        let shape = [1, elements.len(), columns.len()];
        match self.steps.locate(&columns, &elements) {
            // SAFETY: these are elements of the input.
            (first, Some(stride)) => unsafe {
                let strides = [0, stride, self.steps.along.strides[0]];
                Block::from_raw_parts(self.from.offset(first), shape, strides)
            },
            _ => BlockMut::dense(self.gather(columns, elements, buffer), shape, [0, 1, 2])
                .into_block(),
        }
    }

    /// Copies elements to `buffer` as rows of `columns`.
    pub(crate) fn gather<'b>(
        &self,
        columns: Range<usize>,
        elements: Range<usize>,
        buffer: &'b mut [T],
    ) -> &'b mut [T] {
        let buffer = &mut buffer[..elements.len() * columns.len()];
        let (to, from) = (buffer.as_mut_ptr().cast(), self.from.cast());
        // SAFETY: these are the line's steps and start, and the buffer has just enough room.
        unsafe { self.steps.gather(size_of::<T>(), columns, elements, to, from) };
        buffer
    }
}

impl Steps<'_> {
    /// The offset of the first of some elements, which must exist, and the stride of all if they have one.
    #[inline]
    fn locate(&self, columns: &Range<usize>, elements: &Range<usize>) -> (isize, Option<isize>) {
        assert!(columns.start < columns.end && columns.end <= self.along.len);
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
        (offset, stride)
    }

    /// Copies elements of `size` bytes as rows of `columns`, in the largest boxes that they form.
    ///
    /// # Safety
    /// `from` is the start of a line with these steps, and `to` has room for the copy.
    #[inline(never)]
    unsafe fn gather(
        &self,
        size: usize,
        columns: Range<usize>,
        elements: Range<usize>,
        to: *mut u8,
        from: *const u8,
    ) {
        let width = columns.len();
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
            let across = Axis { len: width, strides: [1, self.along.strides[0]] };
            let nest = Nest::in_order(axes.chain([across]));
            let from =
                from.wrapping_offset(self.locate(&columns, &(at..elements.end)).0 * size as isize);
            let to = to.wrapping_add((at - elements.start) * width * size);
            // SAFETY: the box lies in the input, and its dense copy in the rest of the buffer.
            unsafe { copy_nest(self.isa, size, nest, to, from) };
            at += steps * step;
        }
    }
}
