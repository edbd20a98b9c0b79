//! Operators that work on each element alone.

use bandwise_graph::{Op, Value};
use bandwise_simd::Activation;

use crate::error::{Result, invalid};
use crate::node::Node;
use crate::site::{Recipe, Site, direct, recipe, with_inputs};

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

/// Outside training it keeps every element.
pub(super) fn dropout(node: &mut Node) -> Result<Recipe> {
    node.without_effect(&["ratio", "seed"]);
    let (has_mask, mask_is_bool) = (node.has_extra_outputs(), node.opset >= 10);
    recipe(move |site| {
        let [x] = site.leading(2)?;
        if site.input(2).is_some_and(|mode| site.constant(mode) != Some(vec![false])) {
            invalid!("training is not supported: training_mode must be the constant false");
        }
        if !has_mask {
            return Ok(vec![x]);
        }
        let kept = if mask_is_bool { site.scalar(true)? } else { site.scalar_like(1.0, x)? };
        let shape = site.shape_of(x)?;
        Ok(vec![x, site.apply(Op::Expand, &[kept, shape])?])
    })
}

pub(super) fn gelu(node: &mut Node) -> Result<Recipe> {
    let forms = [("none", Activation::Gelu), ("tanh", Activation::GeluTanh)];
    direct(node.choice("approximate", &forms)?)
}

pub(super) fn hard_sigmoid(node: &mut Node) -> Result<Recipe> {
    let (alpha, beta) = (node.float("alpha", 0.2)?, node.float("beta", 0.5)?);
    direct(Activation::HardSigmoid { alpha, beta })
}

pub(super) fn is_inf(node: &mut Node) -> Result<Recipe> {
    let positive = node.flag("detect_positive", true)?;
    direct(Op::IsInf { positive, negative: node.flag("detect_negative", true)? })
}

pub(super) fn relu(_: &mut Node) -> Result<Recipe> {
    with_inputs(|site, [x]| {
        if !site.graph.element_type(x)?.is_integer() {
            return site.apply(Activation::Relu.into(), &[x]);
        }
        let zero = site.scalar_like(0.0, x)?;
        site.apply(Op::Max, &[x, zero])
    })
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
