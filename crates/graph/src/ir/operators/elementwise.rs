//! Elementwise steps, whose inputs broadcast against each other.
//!
//! The first half of the file holds helpers that each emit one step, which other operators use too.
//! The second half lowers the elementwise operators that need more than one call of a helper.

use bandwise_ops::{Binary, Comparison, Logic, Unary, dynamic, map_with};
use bandwise_simd::Activation;
use bandwise_storage::{Element, ElementType};
use bandwise_tensor::stages::{Function, Simple};

use super::axes::broadcast;
use super::steps::emit_as;
use crate::error::ensure;
use crate::ir::{Id, Lowered, Lowering, Operation, Order, Shape, Traits};

/// The cost of copying one element, in simple operations.
const COPY_OPERATIONS: f64 = 1.0;

/// Emits any elementwise function of `inputs`.
pub(super) fn apply(
    cx: &mut Lowering,
    function: Function,
    inputs: &[Id],
    output_type: ElementType,
) -> Lowered {
    let mut shape = Shape::new();
    for &input in inputs {
        shape = broadcast(&shape, cx.net.shape(input))?;
    }
    emit_as(cx, function, inputs, output_type, &shape)
}

/// Emits a function of each element of `input`.
pub(super) fn map(cx: &mut Lowering, function: Unary, input: Id) -> Lowered {
    apply(cx, Function::Map(function), &[input], cx.type_of(input))
}

/// Emits a function of each pair of elements, such as their sum.
pub(super) fn combine(cx: &mut Lowering, function: Binary, left: Id, right: Id) -> Lowered {
    apply(cx, Function::Combine(function), &[left, right], cx.type_of(left))
}

/// Emits a comparison of each pair of elements.
pub(super) fn compare(cx: &mut Lowering, comparison: Comparison, left: Id, right: Id) -> Lowered {
    apply(cx, Function::Compare(comparison), &[left, right], ElementType::Bool)
}

/// Emits a logical function of two masks.
pub(super) fn logic(cx: &mut Lowering, function: Logic, left: Id, right: Id) -> Lowered {
    apply(cx, Function::Logic(function), &[left, right], ElementType::Bool)
}

/// Emits a choice of `if_true` where `condition` holds, and of `if_false` elsewhere.
pub(super) fn select(cx: &mut Lowering, condition: Id, if_true: Id, if_false: Id) -> Lowered {
    apply(cx, Function::Select, &[condition, if_true, if_false], cx.type_of(if_true))
}

/// Emits `input * scale + shift`, in `f32`.
pub(super) fn scale_and_shift(cx: &mut Lowering, input: Id, scale: Id, shift: Id) -> Lowered {
    apply(cx, Function::ScaleAndShift, &[input, scale, shift], ElementType::F32)
}

/// Converts `input` to another element type, unless it has that type already.
pub(super) fn cast(cx: &mut Lowering, input: Id, to: ElementType) -> Lowered {
    if cx.type_of(input) == to {
        return Ok(input);
    }
    apply(cx, Function::Cast, &[input], to)
}

/// A scalar constant that holds `number` in the element type of `like`.
pub(super) fn scalar_like(cx: &mut Lowering, number: f64, like: Id) -> Lowered {
    let scalar = cx.constant(&[number], &[])?;
    cast(cx, scalar, cx.type_of(like))
}

/// Whether `value` is a constant with one element.
pub(super) fn is_known_scalar(cx: &Lowering, value: Id) -> bool {
    cx.net.values[value].constant.as_ref().is_some_and(|tensor| tensor.len() == 1)
}

/// Lowers `Op::Not`.
pub(super) fn not(cx: &mut Lowering) -> Lowered {
    let truth = cx.constant(&[true], &[])?;
    logic(cx, Logic::Xor, cx.input(0), truth)
}

/// Lowers `Op::IsNan`. Only NaN differs from itself.
pub(super) fn is_nan(cx: &mut Lowering) -> Lowered {
    let input = cx.input(0);
    compare(cx, Comparison::NotEqual, input, input)
}

/// Lowers `Op::IsInf`, which seeks the infinities of either sign, of both, or of neither.
pub(super) fn is_infinite(cx: &mut Lowering, positive: bool, negative: bool) -> Lowered {
    // Nothing is equal to NaN, which therefore stands for an infinity that is not sought.
    let above = if positive { f32::INFINITY } else { f32::NAN };
    let below = if negative { f32::NEG_INFINITY } else { f32::NAN };

    let mut input = cx.input(0);
    let step = if cx.type_of(input) == ElementType::F64 {
        is_either_step(f64::from(above), f64::from(below))
    } else {
        input = cast(cx, input, ElementType::F32)?;
        is_either_step(above, below)
    };
    emit_as(cx, step, &[input], ElementType::Bool, &cx.shape(0))
}

/// A step that finds, in one pass, the elements that are equal to either of two numbers.
fn is_either_step<T: Element>(one: T, other: T) -> Operation {
    let stage = Simple::new("IsInf", COPY_OPERATIONS, move |mut call| {
        let is_either = move |x: T| (x == one) | (x == other);
        Ok(map_with(call.isa(), call.input::<T>(0)?, call.output()?, is_either)?)
    });
    Traits::local("IsInf", Order::LikeFirst).of(stage)
}

/// Lowers `Op::Clip`.
pub(super) fn clip(cx: &mut Lowering) -> Lowered {
    let input = cx.input(0);
    let min = cx.optional(1);
    let max = cx.optional(2);
    let mut are_bounds_known = true;
    for bound in [min, max].into_iter().flatten() {
        let shape = cx.net.shape(bound);
        let is_scalar = cx.net.values[bound].len() == 1;
        ensure!(is_scalar, "a bound has shape {shape:?}, but must be a scalar");
        are_bounds_known &= is_known_scalar(cx, bound);
    }

    // As an activation, the clip can be fused into the layer before it.
    if are_bounds_known && cx.type_of(input) == ElementType::F32 {
        let min = cx.scalar(1)?.unwrap_or(f32::NEG_INFINITY);
        let max = cx.scalar(2)?.unwrap_or(f32::INFINITY);
        return map(cx, Activation::Clamp { min, max }.into(), input);
    }

    let mut result = input;
    if let Some(min) = min {
        let min = cx.reshape(min, &[])?;
        result = combine(cx, Binary::Max, result, min)?;
    }
    if let Some(max) = max {
        let max = cx.reshape(max, &[])?;
        result = combine(cx, Binary::Min, result, max)?;
    }
    Ok(result)
}

/// Lowers `Op::BitCast`, to a copy of the bits.
pub(super) fn bit_cast(cx: &mut Lowering, to: ElementType) -> Lowered {
    let mut input = cx.input(0);
    let from = cx.type_of(input);
    ensure!(from.size() == to.size() && to != ElementType::Bool, "{from} cannot be seen as {to}");
    if from == ElementType::Bool {
        input = cast(cx, input, ElementType::U8)?;
    }

    let stage = Simple::new("BitCast", COPY_OPERATIONS, |mut call| {
        let source = call.any_input(0)?.bits();
        let target = call.any_output()?.bits();
        Ok(dynamic::cast(call.isa(), source, target)?)
    });
    let step = Traits::local("BitCast", Order::LikeFirst).of(stage);
    emit_as(cx, step, &[input], to, &cx.shape(0))
}
