//! Operators that work on each element alone.

use bandwise_graph::{Op, Value};

use crate::context::ImportContext;
use crate::error::Result;
use crate::node::Node;
use crate::recipe::{Recipe, direct, single_output, with_inputs};

/// The attributes that matter only in a cast to 8-bit floats, which are not supported.
const FLOAT8_ATTRIBUTES: &[&str] = &["saturate", "round_mode"];

/// Cast, from opset 6.
pub(super) fn cast(node: &mut Node) -> Result<Recipe> {
    node.ignore(FLOAT8_ATTRIBUTES);
    let to = node.required("to", Node::element_type)?;
    with_inputs(move |context, [x]| context.cast(x, to))
}

/// CastLike, from opset 15.
pub(super) fn cast_like(node: &mut Node) -> Result<Recipe> {
    node.ignore(FLOAT8_ATTRIBUTES);
    with_inputs(|context, [x, like]| context.cast_like(x, like))
}

/// Clip, from opset 6. Its bounds are attributes before opset 11, and inputs from then on.
pub(super) fn clip(node: &mut Node) -> Result<Recipe> {
    if node.opset >= 11 {
        return direct(Op::Clip);
    }
    let min = node.float_or("min", f32::MIN)?;
    let max = node.float_or("max", f32::MAX)?;
    with_inputs(move |context, [x]| {
        let min = context.scalar_like(min, x)?;
        let max = context.scalar_like(max, x)?;
        context.apply(Op::Clip, &[x, min, max])
    })
}

/// Identity, in every opset. It adds no operation, so that a constant stays one for the operators
/// that need it at load time.
pub(super) fn identity(_: &mut Node) -> Result<Recipe> {
    with_inputs(|_, [x]| Ok(x))
}

/// IsInf, from opset 10.
pub(super) fn is_inf(node: &mut Node) -> Result<Recipe> {
    let positive = node.flag_or("detect_positive", true)?;
    let negative = node.flag_or("detect_negative", true)?;
    direct(Op::IsInf { positive, negative })
}

/// Mod, from opset 10. The result has the divisor's sign, or with `fmod` the dividend's.
pub(super) fn modulo(node: &mut Node) -> Result<Recipe> {
    let is_fmod = node.flag_or("fmod", false)?;
    direct(if is_fmod { Op::Rem } else { Op::Mod })
}

/// Max, Min and Sum, from opset 6: a binary operation over any number of inputs, from the left.
pub(super) fn variadic(op: Op) -> Result<Recipe> {
    single_output(move |context| combine_inputs(context, &op))
}

/// Mean, from opset 6: the sum of any number of inputs, divided by their number.
pub(super) fn mean(_: &mut Node) -> Result<Recipe> {
    single_output(|context| {
        context.with_halves_widened(|context| {
            let sum = combine_inputs(context, &Op::Add)?;
            context.apply_with_scalar(Op::Div, sum, context.inputs.len() as f32)
        })
    })
}

fn combine_inputs(context: &mut ImportContext, op: &Op) -> Result<Value> {
    let mut result = context.required_input(0)?;
    for position in 1..context.inputs.len() {
        result = context.apply_optional(op.clone(), &[Some(result), context.input(position)])?;
    }
    Ok(result)
}

/// BitCast, from opset 26.
pub(super) fn bit_cast(node: &mut Node) -> Result<Recipe> {
    direct(Op::BitCast(node.required("to", Node::element_type)?))
}

/// BitShift, from opset 11.
pub(super) fn bit_shift(node: &mut Node) -> Result<Recipe> {
    direct(node.choice("direction", &[("LEFT", Op::ShiftLeft), ("RIGHT", Op::ShiftRight)])?)
}

/// BitwiseNot, from opset 18: `x ^ -1`, since -1 has all bits set in every integer type.
pub(super) fn bit_not(_: &mut Node) -> Result<Recipe> {
    with_inputs(|context, [x]| {
        let minus_one = context.scalar(-1i64)?;
        let all_bits = context.cast_like(minus_one, x)?;
        context.apply(Op::BitXor, &[x, all_bits])
    })
}
