//! Operators on quantised tensors, spelled as float ones between Dequantize and Quantize. Preparing
//! finds the integer arithmetic in both spellings at once.

use super::*;

/// The floats of `bytes`, whose scale and zero point are at these inputs.
pub(super) fn real(
    site: &mut Site,
    bytes: Value,
    [scale, zero]: [usize; 2],
    axis: isize,
) -> Result<Value> {
    let inputs = [Some(bytes), site.input(scale), site.input(zero)];
    Ok(site.apply_optional(Op::Dequantize(Quantization::new().axis(axis)), &inputs)?[0])
}

/// The floats of an input, which its scale and zero point follow.
fn operand(site: &mut Site, position: usize, axis: isize) -> Result<Value> {
    let Some(bytes) = site.input(position) else { invalid!("input {position} is missing") };
    real(site, bytes, [position + 1, position + 2], axis)
}

/// Gives `inner` these floats, and quantises its result by the scale at an input and the zero point
/// after it. Without one, the result has the type of the first input.
fn requantized(
    site: &mut Site,
    inner: Recipe,
    floats: Vec<Value>,
    scale: usize,
) -> Result<Vec<Value>> {
    let zero = match (site.input(scale + 1), site.input(0)) {
        (None, Some(first)) => Some(site.scalar_like(0.0, first)?),
        (zero, _) => zero,
    };
    let scale = site.input(scale);
    site.inputs = floats.into_iter().map(Some).collect();
    let result = inner(site)?[0];
    site.apply_optional(Op::Quantize(Quantization::new()), &[Some(result), scale, zero])
}

/// An operator of so many operands, each with its scale and zero point, and then the result's.
pub(super) fn operator(operands: usize, inner: Recipe) -> Result<Recipe> {
    recipe(move |site| {
        let floats = (0..operands).map(|at| operand(site, 3 * at, 1)).collect::<Result<_>>()?;
        requantized(site, inner, floats, 3 * operands)
    })
}

/// `inner`, for a first input and a result whose channels may be their last axis.
pub(super) fn channels_last(are_last: bool, inner: Recipe) -> Result<Recipe> {
    recipe(move |site| {
        let Some(x) = site.input(0).filter(|_| are_last) else { return inner(site) };
        site.inputs[0] = Some(site.apply(Op::MoveAxis { from: -1, to: 1 }, &[x])?);
        let result = inner(site)?[0];
        Ok(vec![site.apply(Op::MoveAxis { from: 1, to: -1 }, &[result])?])
    })
}

pub(super) fn of_images(inner: Recipe, node: &mut Node) -> Result<Recipe> {
    channels_last(node.flag("channels_last", false)?, operator(1, inner)?)
}

/// The floats of an `i32` bias at an input, whose scale is that of the two operands together.
fn bias(site: &mut Site, position: usize) -> Result<Option<Value>> {
    let Some(bias) = site.input(position) else { return Ok(None) };
    let scale = site.apply_optional(Op::Mul, &[site.input(1), site.input(4)])?[0];
    let factors = [site.cast(bias, ElementType::F32)?, site.cast(scale, ElementType::F32)?];
    site.apply(Op::Mul, &factors).map(Some)
}

pub(super) fn conv(node: &mut Node) -> Result<Recipe> {
    let inner = image::conv(node)?;
    let conv = recipe(|site| {
        let floats = [operand(site, 0, 1)?, operand(site, 3, 0)?].into_iter().chain(bias(site, 8)?);
        requantized(site, inner, floats.collect(), 6)
    });
    channels_last(node.flag("channels_last", false)?, conv?)
}

pub(super) fn matmul(_: &mut Node) -> Result<Recipe> {
    recipe(|site| {
        let floats = vec![operand(site, 0, -2)?, operand(site, 3, -1)?];
        requantized(site, direct(Op::MatMul)?, floats, 6)
    })
}

/// Its result stays in floats unless it has a zero point. As in ONNX Runtime, a scale alone still
/// divides it, and a zero point alone has a scale of 1.
pub(super) fn gemm(node: &mut Node) -> Result<Recipe> {
    let (alpha, turned) =
        (node.float("alpha", 1.0)?, [node.flag("transA", false)?, node.flag("transB", false)?]);
    let inner = linear::product([1.0; 2], turned)?;
    recipe(move |site| {
        let [_, scale] = site.leading(7)?;
        let is_single = site.graph.constant_value(scale).is_some_and(|scale| scale.len() == 1);
        let scale = linear::scaled(site, scale, alpha)?;
        site.inputs[1] = Some(scale);
        let left = operand(site, 0, isize::from(turned[0]))?;
        let right = operand(site, 3, isize::from(!turned[1]))?;
        if !is_single {
            // In the bias, the scales of the rows meet those of the columns.
            site.inputs[1] =
                Some(site.along(Op::Reshape { zero_copies: false }, scale, &[-1, 1])?);
        }
        let floats = Vec::from_iter([left, right].into_iter().chain(bias(site, 6)?));
        let result_scale = site.input(7);
        if site.input(8).is_some() {
            if result_scale.is_none() {
                site.inputs[7] = Some(site.scalar(1.0f32)?);
            }
            return requantized(site, inner, floats, 7);
        }
        site.inputs = floats.into_iter().map(Some).collect();
        let product = inner(site)?[0];
        match result_scale {
            Some(scale) => Ok(vec![site.apply(Op::Div, &[product, scale])?]),
            None => Ok(vec![product]),
        }
    })
}

/// The result's scale and zero point come first.
pub(super) fn concat(node: &mut Node) -> Result<Recipe> {
    let inner = shape::concat(node)?;
    recipe(|site| {
        let floats = (2..site.inputs.len())
            .step_by(3)
            .map(|at| operand(site, at, 1))
            .collect::<Result<_>>()?;
        requantized(site, inner, floats, 0)
    })
}

pub(super) fn softmax(node: &mut Node) -> Result<Recipe> {
    let (opset, axis) = (node.required("opset", Node::optional_int)?, node.axis("axis", -1)?);
    operator(
        1,
        reduce::softmax_at(opset, axis, |site, x, axis| site.apply(Op::Softmax { axis }, &[x]))?,
    )
}

pub(super) fn select(_: &mut Node) -> Result<Recipe> {
    recipe(|site| {
        let floats = vec![site.leading::<1>(8)?[0], operand(site, 1, 1)?, operand(site, 4, 1)?];
        requantized(site, direct(Op::Where)?, floats, 7)
    })
}
