//! The small formulas that many operators are built from.
//!
//! Shapes are not known at load time, so a shape, a size or a rank is itself a value in the graph.
//! Compiling folds the arithmetic on such values.

use bandwise_graph::op::{Reduce, Reduction};
use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;

use super::ImportContext;
use crate::error::Result;
use crate::proto::MAX_RANK;

/// Arithmetic.
impl ImportContext<'_> {
    /// `op(x, number)`, where the number has the element type of `x`.
    pub(crate) fn apply_with_scalar(&mut self, op: Op, x: Value, number: f32) -> Result<Value> {
        let scalar = self.scalar_like(number, x)?;
        self.apply(op, &[x, scalar])
    }

    /// `op(x, list)`, where the list is a constant such as axes or a shape.
    pub(crate) fn apply_with_list(&mut self, op: Op, x: Value, list: &[i64]) -> Result<Value> {
        let list = self.list(list)?;
        self.apply(op, &[x, list])
    }

    /// `x + addend`, or `x` itself if there is no addend.
    pub(crate) fn add_optional(&mut self, x: Value, addend: Option<Value>) -> Result<Value> {
        match addend {
            Some(addend) => self.apply(Op::Add, &[x, addend]),
            None => Ok(x),
        }
    }

    /// `x * factor`, or `x` itself if the factor is 1.
    pub(crate) fn scale(&mut self, x: Value, factor: f32) -> Result<Value> {
        if factor == 1.0 {
            return Ok(x);
        }
        let element_type = self.element_type(x)?;
        let factor = if element_type.is_integer() && factor.fract() == 0.0 {
            // An integer product wraps, so only the factor's low bits matter. A cast from a float
            // would saturate instead.
            let low_bits = self.scalar(factor as i128 as i64)?;
            self.cast(low_bits, element_type)?
        } else {
            self.scalar_like(factor, x)?
        };
        self.apply(Op::Mul, &[x, factor])
    }

    /// `x` where the mask holds, and the number `otherwise` elsewhere.
    pub(crate) fn where_or(&mut self, mask: Value, x: Value, otherwise: f32) -> Result<Value> {
        let otherwise = self.scalar_like(otherwise, x)?;
        self.apply(Op::Where, &[mask, x, otherwise])
    }

    /// Reduces `x` over some axes, which stay with size 1. An empty list of axes reduces nothing.
    pub(crate) fn reduce(&mut self, reduction: Reduction, x: Value, axes: Value) -> Result<Value> {
        let options = Reduce::new().empty_means_none(true);
        self.apply(Op::Reduce(reduction, options), &[x, axes])
    }

    /// Sums `x` along one axis, which is dropped.
    pub(crate) fn sum_along(&mut self, x: Value, axis: i64) -> Result<Value> {
        let options = Reduce::new().keep_axes(false);
        self.apply_with_list(Op::Reduce(Reduction::Sum, options), x, &[axis])
    }

    /// A tensor of the given shape, filled with one number, in the element type of `like`.
    pub(crate) fn full(&mut self, shape: Value, number: f32, like: Value) -> Result<Value> {
        let scalar = self.scalar_like(number, like)?;
        self.apply(Op::Expand, &[scalar, shape])
    }

    /// The integers in the half-open range `start..end`.
    pub(crate) fn range(&mut self, start: i64, end: Value) -> Result<Value> {
        let start = self.scalar(start)?;
        let end = self.cast(end, ElementType::I64)?;
        let step = self.scalar(1i64)?;
        self.apply(Op::Range, &[start, end, step])
    }
}

/// Shapes.
impl ImportContext<'_> {
    pub(crate) fn shape_of(&mut self, x: Value) -> Result<Value> {
        self.apply(Op::Shape { start: 0, end: isize::MAX }, &[x])
    }

    pub(crate) fn rank_of(&mut self, x: Value) -> Result<Value> {
        let shape = self.shape_of(x)?;
        self.apply(Op::Size, &[shape])
    }

    /// The size of one axis of `x`, as a vector of one element.
    pub(crate) fn axis_size(&mut self, x: Value, axis: i64) -> Result<Value> {
        let shape = self.shape_of(x)?;
        self.apply_with_list(Op::Gather { axis: 0 }, shape, &[axis])
    }

    /// The list of the axes of `x` from `first` to the last.
    pub(crate) fn axes_from(&mut self, x: Value, first: i64) -> Result<Value> {
        // This axis is out of range for every tensor. Limiting `first` to it keeps an invalid axis
        // invalid, without making a huge list.
        const LOWEST_AXIS: i64 = -(MAX_RANK as i64) - 1;

        let end = if first < 0 { self.scalar(0i64)? } else { self.rank_of(x)? };
        self.range(first.max(LOWEST_AXIS), end)
    }

    /// Joins vectors, such as the sizes that make up a shape.
    pub(crate) fn concat_lists(&mut self, lists: &[Value]) -> Result<Value> {
        self.apply(Op::Concat { axis: 0 }, lists)
    }

    /// Reshapes `x` to a shape that is a value in the graph.
    pub(crate) fn reshape(&mut self, x: Value, shape: Value) -> Result<Value> {
        // With `zero_copies`, a size of 0 would copy the input's size. Here it means an empty axis.
        self.apply(Op::Reshape { zero_copies: false }, &[x, shape])
    }

    /// Reshapes `x` to a constant shape, in which one size may be -1.
    pub(crate) fn reshape_to(&mut self, x: Value, shape: &[i64]) -> Result<Value> {
        let shape = self.list(shape)?;
        self.reshape(x, shape)
    }

    /// The elements of `x` as a vector.
    pub(crate) fn flatten(&mut self, x: Value) -> Result<Value> {
        self.reshape_to(x, &[-1])
    }
}
