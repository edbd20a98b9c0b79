//! Operators that work on each element alone.

use super::*;

/// These concern only casts to 8-bit floats.
const NARROW_FLOAT_ATTRIBUTES: &[&str] = &["saturate", "round_mode"];

pub(super) fn cast(node: &mut Node) -> Result<Recipe> {
    node.without_effect(NARROW_FLOAT_ATTRIBUTES);
    let code = node.required("to", Node::optional_int)?;
    let to = node.element_type(code);
    with_inputs(move |site, [x]| site.cast(x, to))
}

pub(super) fn cast_like(node: &mut Node) -> Result<Recipe> {
    node.without_effect(NARROW_FLOAT_ATTRIBUTES);
    with_inputs(|site, [x, like]| site.cast(x, site.graph.element_type(like)?))
}

pub(super) fn clip(node: &mut Node) -> Result<Recipe> {
    if node.opset >= 11 {
        return direct(Op::Clip);
    }
    let (min, max) = (node.float("min", f32::MIN)?, node.float("max", f32::MAX)?);
    with_inputs(move |site, [x]| {
        let inputs = [x, site.scalar_like(min, x)?, site.scalar_like(max, x)?];
        site.apply(Op::Clip, &inputs)
    })
}

/// The input itself, so that a constant stays one for the operators that need it at load.
pub(super) fn identity(_: &mut Node) -> Result<Recipe> {
    with_inputs(|_, [x]| Ok(x))
}

pub(super) fn is_inf(node: &mut Node) -> Result<Recipe> {
    let positive = node.flag("detect_positive", true)?;
    direct(Op::IsInf { positive, negative: node.flag("detect_negative", true)? })
}

/// A binary operation over any number of inputs, from the left.
pub(super) fn fold(op: Op) -> Result<Recipe> {
    recipe(move |site| Ok(vec![fold_inputs(site, &op)?]))
}

pub(super) fn mean(_: &mut Node) -> Result<Recipe> {
    let steps = |site: &mut Site| {
        let sum = fold_inputs(site, &Op::Add)?;
        let count = site.scalar_like(site.inputs.len() as f32, sum)?;
        site.apply(Op::Div, &[sum, count])
    };
    recipe(move |site| Ok(vec![site.widened(steps)?]))
}

fn fold_inputs(site: &mut Site, op: &Op) -> Result<Value> {
    let [mut result] = site.leading(site.inputs.len())?;
    for position in 1..site.inputs.len() {
        result = site.apply_optional(op.clone(), &[Some(result), site.input(position)])?[0];
    }
    Ok(result)
}

pub(super) fn bit_cast(node: &mut Node) -> Result<Recipe> {
    direct(Op::BitCast(node.required("to", Node::optional_type)?))
}

pub(super) fn bit_shift(node: &mut Node) -> Result<Recipe> {
    direct(node.choice("direction", &[("LEFT", Op::ShiftLeft), ("RIGHT", Op::ShiftRight)])?)
}

pub(super) fn bit_not(_: &mut Node) -> Result<Recipe> {
    with_inputs(|site, [x]| {
        let ones = site.scalar(-1i64)?;
        let ones = site.cast(ones, site.graph.element_type(x)?)?;
        site.apply(Op::BitXor, &[x, ones])
    })
}
