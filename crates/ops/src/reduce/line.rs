//! Reading the input of a reduction, for one line of outputs.
//!
//! A line's outputs are called its *columns*. The *elements* of a column are the inputs that fold
//! into it, numbered from zero. Every method panics if it is given a column or an element that the
//! line does not have.
#![allow(unsafe_code)]

use std::ops::Range;

use bandwise_simd::{Isa, LANES};
use bandwise_storage::Element;

use crate::block::{Block, BlockMut, ROW_MAJOR};
use crate::copy::copy_nest;
use crate::nest::{Axis, Nest};

// The index of each operand's stride in a loop.
const INPUT: usize = 0;
const OUTPUT: usize = 1;

/// Evenly spaced outputs of type `O`, and the elements of type `T` that fold into each.
pub(super) struct Line<'a, T, O> {
    input: *const T,
    output: *mut O,
    layout: LineLayout<'a>,
}

/// The part of a [`Line`] that is the same for all lines and element types.
#[derive(Clone, Copy)]
pub(super) struct LineLayout<'a> {
    pub(super) isa: Isa,
    /// The loop over the columns.
    pub(super) columns: Axis<2>,
    /// The loops over one column's elements, outermost first. There is at least one.
    pub(super) reduced: &'a [Axis<1>],
    /// The number of elements in each column.
    pub(super) count: usize,
}

impl<'a, T: Element, O: Element> Line<'a, T, O> {
    /// # Safety
    /// From `input` and `output`, the layout must reach only valid elements while the line lives,
    /// and nothing else may use those of the output.
    #[inline]
    pub(super) unsafe fn new(input: *const T, output: *mut O, layout: LineLayout<'a>) -> Self {
        Self { input, output, layout }
    }

    /// The number of columns.
    pub(super) fn len(&self) -> usize {
        self.layout.columns.len
    }

    /// Whether vectors should run across the columns, rather than along each column's elements.
    pub(super) fn is_better_across(&self) -> bool {
        let LineLayout { columns, reduced, count, .. } = self.layout;
        let columns_are_nearest = reduced.iter().all(|axis| columns.distance() < axis.distance());
        columns.len > 1 && (columns_are_nearest || count < LANES)
    }

    /// Whether a column's elements have one stride, so that [`block`](Self::block) needs no buffer.
    pub(super) fn is_evenly_spaced(&self) -> bool {
        self.layout.reduced.len() == 1
    }

    /// Whether a column's elements are contiguous, so that
    /// [`column_elements`](Self::column_elements) needs no buffer.
    pub(super) fn is_contiguous(&self) -> bool {
        matches!(self.layout.reduced, [Axis { strides: [1], .. }])
    }

    /// Reads what the outputs now hold, from column `first` on.
    #[inline]
    pub(super) fn read_outputs(&self, first: usize, values: &mut [O]) {
        assert!(first <= self.len() && values.len() <= self.len() - first);
        let stride = self.layout.columns.strides[OUTPUT];
        for (index, value) in values.iter_mut().enumerate() {
            // SAFETY: the column is one of the output's.
            *value = unsafe { *self.output.offset((first + index) as isize * stride) };
        }
    }

    /// Sets the outputs from column `first` on.
    #[inline]
    pub(super) fn write_outputs(&mut self, first: usize, values: &[O]) {
        assert!(first <= self.len() && values.len() <= self.len() - first);
        let stride = self.layout.columns.strides[OUTPUT];
        if stride == 1 {
            // SAFETY: the columns are the output's, which is borrowed mutably, and are contiguous.
            unsafe {
                self.output.add(first).copy_from_nonoverlapping(values.as_ptr(), values.len())
            };
            return;
        }
        for (index, &value) in values.iter().enumerate() {
            // SAFETY: the column is one of the output's, which is borrowed mutably.
            unsafe { *self.output.offset((first + index) as isize * stride) = value };
        }
    }

    /// Some elements of one column: in place if they are contiguous, and otherwise in `buffer`.
    #[inline]
    pub(super) fn column_elements<'b>(
        &'b self,
        column: usize,
        elements: Range<usize>,
        buffer: &'b mut [T],
    ) -> &'b [T] {
        if elements.is_empty() {
            return &[];
        }
        let columns = column..column + 1;
        let location = self.layout.locate(&columns, &elements);
        if location.stride != Some(1) {
            return self.gather(columns, elements, buffer);
        }
        // SAFETY: these are contiguous elements of the input.
        unsafe { std::slice::from_raw_parts(self.input.offset(location.offset), elements.len()) }
    }

    /// A block of shape `[1, elements, columns]`: in place if the elements are evenly spaced, and
    /// otherwise in `buffer`.
    pub(super) fn block<'b>(
        &'b self,
        columns: Range<usize>,
        elements: Range<usize>,
        buffer: &'b mut [T],
    ) -> Block<'b, T> {
        let shape = [1, elements.len(), columns.len()];
        let location = self.layout.locate(&columns, &elements);
        let Some(element_stride) = location.stride else {
            let gathered = self.gather(columns, elements, buffer);
            return BlockMut::dense(gathered, shape, ROW_MAJOR).into_block();
        };
        let strides = [0, element_stride, self.layout.columns.strides[INPUT]];
        // SAFETY: these are elements of the input.
        unsafe { Block::from_raw_parts(self.input.offset(location.offset), shape, strides) }
    }

    /// Copies a row-major matrix of shape `[elements, columns]` to `buffer`, and returns it.
    pub(super) fn gather<'b>(
        &self,
        columns: Range<usize>,
        elements: Range<usize>,
        buffer: &'b mut [T],
    ) -> &'b mut [T] {
        let matrix = &mut buffer[..elements.len() * columns.len()];
        let target = matrix.as_mut_ptr().cast();
        // SAFETY: these are the line's own layout and start, and the target is just large enough.
        unsafe { self.layout.gather(size_of::<T>(), columns, elements, target, self.input.cast()) };
        matrix
    }
}

/// Where some elements of some columns lie in the input.
struct Location {
    /// The offset of the first column's first element from the start of the line.
    offset: isize,
    /// The step from each element to the next, if they all lie in one run of the innermost loop.
    stride: Option<isize>,
}

/// Consecutive elements that loops can walk: some steps of one reduced loop, each with the whole of
/// the loops inside it.
struct Subnest {
    /// The index of that loop among the reduced ones.
    outermost: usize,
    steps: usize,
    elements_per_step: usize,
}

impl LineLayout<'_> {
    /// Finds some elements of some columns. Neither range may be empty.
    #[inline]
    fn locate(&self, columns: &Range<usize>, elements: &Range<usize>) -> Location {
        assert!(columns.start < columns.end && columns.end <= self.columns.len);
        assert!(elements.start < elements.end && elements.end <= self.count);

        let mut offset = columns.start as isize * self.columns.strides[INPUT];
        let mut stride = None;
        let mut rest = elements.start;
        // Split the first element's number into an index for each loop, from the innermost outward.
        for (loops_inside, axis) in self.reduced.iter().rev().enumerate() {
            // Most elements lie in the first run of the loop, which spares a division.
            let (outer_runs, index) =
                if rest < axis.len { (0, rest) } else { (rest / axis.len, rest % axis.len) };
            rest = outer_runs;
            offset += index as isize * axis.strides[INPUT];
            let is_innermost = loops_inside == 0;
            if is_innermost && index + elements.len() <= axis.len {
                stride = Some(axis.strides[INPUT]);
            }
        }
        Location { offset, stride }
    }

    /// The largest subnest with which `elements` begins.
    fn leading_subnest(&self, elements: &Range<usize>) -> Subnest {
        // Move outward for as long as the elements begin with a whole run of the loop.
        let mut outermost = self.reduced.len() - 1;
        let mut elements_per_step = 1;
        while outermost > 0 {
            let whole_run = elements_per_step * self.reduced[outermost].len;
            if !elements.start.is_multiple_of(whole_run) || elements.len() < whole_run {
                break;
            }
            outermost -= 1;
            elements_per_step = whole_run;
        }

        let loop_len = self.reduced[outermost].len;
        let first_step = elements.start / elements_per_step % loop_len;
        let steps_left_in_loop = loop_len - first_step;
        let steps = steps_left_in_loop.min(elements.len() / elements_per_step);
        Subnest { outermost, steps, elements_per_step }
    }

    /// Copies a matrix of shape `[elements, columns]` to `target`, one subnest at a time.
    ///
    /// # Safety
    /// `line` must be the start of an input with this layout and size of element, and `target` must
    /// have space for the matrix.
    #[inline(never)]
    unsafe fn gather(
        &self,
        element_size: usize,
        columns: Range<usize>,
        mut elements: Range<usize>,
        mut target: *mut u8,
        line: *const u8,
    ) {
        let width = columns.len();
        // A copy's loops list the target's stride first, unlike those of a reduction.
        let copy_loop = |len: usize, target_stride: isize, source_stride: isize| Axis {
            len,
            strides: [target_stride, source_stride],
        };
        let across_columns = copy_loop(width, 1, self.columns.strides[INPUT]);
        while !elements.is_empty() {
            let Subnest { outermost, steps, elements_per_step } = self.leading_subnest(&elements);
            let copied = steps * elements_per_step;

            // The target is dense, so each loop's stride there is the size of all that is inside
            // it. `Nest::in_order` draws the loops once each, outermost first, and each divides
            // `target_stride` by its own length as it is drawn.
            let mut target_stride = copied * width;
            let loops =
                self.reduced[outermost..].iter().enumerate().map(|(loops_outside, axis)| {
                    let is_outermost = loops_outside == 0;
                    let len = if is_outermost { steps } else { axis.len };
                    target_stride /= len;
                    copy_loop(len, target_stride as isize, axis.strides[INPUT])
                });
            let nest = Nest::in_order(loops.chain([across_columns]));
            let offset = self.locate(&columns, &elements).offset;
            let source = line.wrapping_offset(offset * element_size as isize);
            // SAFETY: the subnest lies in the input, and its dense copy in the rest of the target.
            unsafe { copy_nest(self.isa, element_size, nest, target, source) };

            elements.start += copied;
            target = target.wrapping_add(copied * width * element_size);
        }
    }
}
