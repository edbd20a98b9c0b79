//! The checked operands of a reduction, and their division into lines of outputs.
#![allow(unsafe_code)]

use bandwise_simd::Isa;
use bandwise_storage::{Element, ElementType};

use super::line::{Line, LineLayout};
use crate::checks::check_axis;
use crate::erased::{Input, Output};
use crate::error::{Result, refuse};
use crate::nest::{Axis, Nest};

/// How the elements that fold into one output are numbered.
#[derive(Clone, Copy)]
pub(super) enum ElementOrder {
    /// In row-major order, for a result that depends on the order.
    RowMajor,
    /// In whatever order suits their memory.
    Any,
}

/// An input, the axes to reduce, and an output whose shape fits them.
pub(super) struct Job<'a> {
    isa: Isa,
    input: Input<'a>,
    axes: &'a [usize],
    output: Output<'a>,
    count: usize,
}

impl<'a> Job<'a> {
    pub(super) fn new(
        operation: &'static str,
        isa: Isa,
        input: Input<'a>,
        axes: &'a [usize],
        output: Output<'a>,
    ) -> Result<Self> {
        check_axes(operation, input.shape(), axes)?;
        check_output_shape(operation, input.shape(), axes, output.shape())?;
        let count = axes.iter().map(|&axis| input.shape()[axis]).product();
        Ok(Self { isa, input, axes, output, count })
    }

    /// Views signed integers as unsigned, in both the input and the output.
    pub(super) fn unsigned(self) -> Self {
        Self { input: self.input.unsigned(), output: self.output.unsigned(), ..self }
    }

    pub(super) fn isa(&self) -> Isa {
        self.isa
    }

    /// The type of the input's elements.
    pub(super) fn element_type(&self) -> ElementType {
        self.input.element_type()
    }

    /// The number of elements that fold into each output.
    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// Covers the output with lines. Panics unless the input holds `T` and the output `O`.
    pub(super) fn for_each_line<T: Element, O: Element>(
        self,
        order: ElementOrder,
        visit: &mut dyn FnMut(&mut Line<'_, T, O>),
    ) {
        let input = self.input.first::<T>();
        let output = self.output.as_input().first::<O>().cast_mut();
        if self.output.shape().contains(&0) {
            return;
        }

        let mut kept = self.kept_loops();
        let reduced = self.reduced_loops(order);
        let layout = LineLayout {
            isa: self.isa,
            columns: kept.pop(),
            reduced: if reduced.axes().is_empty() { &[Axis::ONCE] } else { reduced.axes() },
            count: self.count,
        };
        kept.for_each(|[input_offset, output_offset]| {
            let input = input.wrapping_offset(input_offset);
            let output = output.wrapping_offset(output_offset);
            // SAFETY: the loops were made from the views' own shapes and strides, and the output is
            // borrowed mutably.
            visit(&mut unsafe { Line::new(input, output, layout) });
        });
    }

    /// The loops over the outputs, with the strides of the input and the output.
    fn kept_loops(&self) -> Nest<2> {
        let shape = self.input.shape();
        let output = self.output.as_input();
        let keeps_rank = output.shape().len() == shape.len();
        let kept_axes = (0..shape.len()).filter(|axis| !self.axes.contains(axis));
        Nest::in_memory_order(kept_axes.enumerate().map(|(kept_index, axis)| {
            // An empty input has no elements to point at, so its pointer must not move.
            let input_stride = if self.count == 0 { 0 } else { self.input.strides()[axis] };
            let output_axis = if keeps_rank { axis } else { kept_index };
            Axis { len: shape[axis], strides: [input_stride, output.strides()[output_axis]] }
        }))
    }

    /// The loops over one output's elements. There are none if it has no elements.
    fn reduced_loops(&self, order: ElementOrder) -> Nest<1> {
        let shape = self.input.shape();
        let loops = (0..shape.len())
            .filter(|axis| self.count != 0 && self.axes.contains(axis))
            .map(|axis| Axis { len: shape[axis], strides: [self.input.strides()[axis]] });
        match order {
            ElementOrder::RowMajor => Nest::in_order(loops),
            ElementOrder::Any => Nest::in_memory_order(loops),
        }
    }
}

/// Checks that `axes` are different axes of `shape`.
fn check_axes(operation: &'static str, shape: &[usize], axes: &[usize]) -> Result<()> {
    for (index, &axis) in axes.iter().enumerate() {
        check_axis(operation, shape, axis)?;
        if axes[..index].contains(&axis) {
            refuse!(operation, "axes {axes:?} name axis {axis} twice");
        }
    }
    Ok(())
}

/// Checks that the output has the input's shape, either without `axes` or with ones along them.
fn check_output_shape(
    operation: &'static str,
    input: &[usize],
    axes: &[usize],
    output: &[usize],
) -> Result<()> {
    let all_axes = 0..input.len();
    let without_axes = all_axes.clone().filter(|axis| !axes.contains(axis)).map(|axis| input[axis]);
    let with_ones = all_axes.map(|axis| if axes.contains(&axis) { 1 } else { input[axis] });
    if without_axes.clone().eq(output.iter().copied()) || with_ones.eq(output.iter().copied()) {
        return Ok(());
    }
    let expected: Vec<usize> = without_axes.collect();
    refuse!(
        operation,
        "input {input:?} over axes {axes:?} gives {expected:?}, but the output is {output:?}"
    )
}
