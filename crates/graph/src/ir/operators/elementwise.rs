//! Operations on each element, or on each tuple of broadcast elements.

use bandwise_simd::Activation;

use super::*;

pub(crate) use bandwise_ops::{Binary, Comparison, Logic, Unary};

/// Adds a step whose inputs broadcast to its output.
pub(super) fn emit(cx: &mut Lowering, step: Function, inputs: &[Id], of: ElementType) -> Lowered {
    let widest = |shape: Shape, &input: &Id| broadcast(&shape, cx.net.shape(input));
    let shape = inputs.iter().try_fold(Shape::new(), widest)?;
    Ok(cx.emit_typed(step.into(), inputs, &[of], &shape)?[0])
}

pub(super) fn map(cx: &mut Lowering, function: Unary, x: Id) -> Lowered {
    emit(cx, Function::Map(function), &[x], cx.type_of(x))
}

pub(super) fn combine(cx: &mut Lowering, function: Binary, left: Id, right: Id) -> Lowered {
    emit(cx, Function::Combine(function), &[left, right], cx.type_of(left))
}

pub(super) fn scale_and_shift(cx: &mut Lowering, x: Id, scale: Id, shift: Id) -> Lowered {
    emit(cx, Function::ScaleAndShift, &[x, scale, shift], ElementType::F32)
}

pub(super) fn cast(cx: &mut Lowering, x: Id, to: ElementType) -> Lowered {
    if cx.type_of(x) == to { Ok(x) } else { emit(cx, Function::Cast, &[x], to) }
}

/// A constant of the type of `like`.
pub(super) fn number(cx: &mut Lowering, value: f64, like: Id) -> Lowered {
    let value = cx.constant(&[value], &[])?;
    cast(cx, value, cx.type_of(like))
}

fn mask(cx: &mut Lowering, step: Function, left: Id, right: Id) -> Lowered {
    emit(cx, step, &[left, right], ElementType::Bool)
}

pub(super) fn compare(cx: &mut Lowering, comparison: Comparison) -> Lowered {
    mask(cx, Function::Compare(comparison), cx.input(0), cx.input(1))
}

pub(super) fn logic(cx: &mut Lowering, function: Logic) -> Lowered {
    mask(cx, Function::Logic(function), cx.input(0), cx.input(1))
}

pub(super) fn not(cx: &mut Lowering) -> Lowered {
    let truth = cx.constant(&[true], &[])?;
    mask(cx, Function::Logic(Logic::Xor), cx.input(0), truth)
}

pub(super) fn is_nan(cx: &mut Lowering) -> Lowered {
    mask(cx, Function::Compare(Comparison::NotEqual), cx.input(0), cx.input(0))
}

pub(super) fn is_infinite(cx: &mut Lowering, positive: bool, negative: bool) -> Lowered {
    let x = cx.input(0);
    let (x, sought) = match (positive, negative) {
        (true, true) => (map(cx, Unary::Abs, x)?, f64::INFINITY),
        (true, false) => (x, f64::INFINITY),
        (false, true) => (x, f64::NEG_INFINITY),
        (false, false) => (x, f64::NAN),
    };
    let sought = number(cx, sought, x)?;
    mask(cx, Function::Compare(Comparison::Equal), x, sought)
}

pub(super) fn select(cx: &mut Lowering) -> Lowered {
    let inputs = [cx.input(0), cx.input(1), cx.input(2)];
    emit(cx, Function::Select, &inputs, cx.type_of(inputs[1]))
}

pub(super) fn is_known_scalar(cx: &Lowering, value: Id) -> bool {
    cx.net.values[value].constant.as_ref().is_some_and(|tensor| tensor.len() == 1)
}

pub(super) fn clip(cx: &mut Lowering) -> Lowered {
    let (mut x, bounds) = (cx.input(0), [cx.optional(1), cx.optional(2)]);
    for &bound in bounds.iter().flatten() {
        let shape = cx.net.shape(bound);
        let is_scalar = cx.net.values[bound].len() == 1;
        ensure!(is_scalar, "a bound has shape {shape:?}, but must be a scalar");
    }
    let are_known = bounds.iter().flatten().all(|&bound| is_known_scalar(cx, bound));
    if are_known && cx.type_of(x) == ElementType::F32 {
        let min = cx.scalar(1)?.unwrap_or(f32::NEG_INFINITY);
        let max = cx.scalar(2)?.unwrap_or(f32::INFINITY);
        return map(cx, Activation::Clamp { min, max }.into(), x);
    }
    for (bound, function) in bounds.into_iter().zip([Binary::Max, Binary::Min]) {
        if let Some(bound) = bound {
            let bound = cx.reshape(bound, &[])?;
            x = combine(cx, function, x, bound)?;
        }
    }
    Ok(x)
}

pub(super) fn bit_cast(cx: &mut Lowering, to: ElementType) -> Lowered {
    let (x, shape) = (cx.input(0), cx.shape(0));
    let of = cx.type_of(x);
    ensure!(of.size() == to.size() && to != ElementType::Bool, "{of} cannot be seen as {to}");
    let x = if of == ElementType::Bool { cast(cx, x, ElementType::U8)? } else { x };
    let stage = Simple::new("BitCast", 1.0, |mut call| {
        Ok(bandwise_ops::raw::convert(
            call.isa(),
            call.any_input(0)?.bits(),
            call.any_output()?.bits(),
        )?)
    });
    let step = Traits::local("BitCast", Order::LikeFirst).of(stage);
    Ok(cx.emit_typed(step.into(), &[x], &[to], &shape)?[0])
}
