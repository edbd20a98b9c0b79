//! Activations. Those without a kernel are spelled out, and compiling makes one pass of each.

use super::*;

pub(super) fn gelu(node: &mut Node) -> Result<Activation> {
    node.choice("approximate", &[("none", Activation::Gelu), ("tanh", Activation::GeluTanh)])
}

pub(super) fn hard_sigmoid(node: &mut Node) -> Result<Recipe> {
    let (alpha, beta) = (node.float("alpha", 0.2)?, node.float("beta", 0.5)?);
    direct(Activation::HardSigmoid { alpha, beta })
}

pub(super) fn relu(_: &mut Node) -> Result<Recipe> {
    with_inputs(|site, [x]| {
        if !site.graph.element_type(x)?.is_integer() {
            return site.apply(Activation::Relu, &[x]);
        }
        let zero = site.scalar_like(0.0, x)?;
        site.apply(Op::Max, &[x, zero])
    })
}

/// `outer * activation(inner * x)`.
fn scaled(activation: Activation, [outer, inner]: [f32; 2]) -> Result<Recipe> {
    formula(move |site, [x]| {
        let x = linear::scaled(site, x, inner)?;
        let y = site.apply(activation, &[x])?;
        linear::scaled(site, y, outer)
    })
}

pub(super) fn selu(node: &mut Node) -> Result<Recipe> {
    scaled(
        Activation::Elu(node.float("alpha", 1.673_263_2)?),
        [node.float("gamma", 1.050_701)?, 1.0],
    )
}

/// The experimental ScaledTanh and ParametricSoftplus.
pub(super) fn parametric(node: &mut Node, activation: Activation) -> Result<Recipe> {
    scaled(activation, [node.float("alpha", 1.0)?, node.float("beta", 1.0)?])
}

pub(super) fn celu(node: &mut Node) -> Result<Recipe> {
    let alpha = node.float("alpha", 1.0)?;
    formula(move |site, [x]| {
        let below = site.by(Op::Div, x, alpha)?;
        let below = site.apply(Op::Elementary(Elementary::Expm1), &[below])?;
        let choices = [site.by(Op::Greater, x, 0.0)?, x, site.by(Op::Mul, below, alpha)?];
        site.apply(Op::Where, &choices)
    })
}

pub(super) fn softsign(_: &mut Node) -> Result<Recipe> {
    formula(|site, [x]| {
        let size = site.apply(Op::Abs, &[x])?;
        let divisor = site.by(Op::Add, size, 1.0)?;
        site.apply(Op::Div, &[x, divisor])
    })
}

pub(super) fn thresholded_relu(node: &mut Node) -> Result<Recipe> {
    let alpha = node.float("alpha", 1.0)?;
    formula(move |site, [x]| {
        site.by(Op::Greater, x, alpha).and_then(|above| site.keep(above, x, 0.0))
    })
}

pub(super) fn shrink(node: &mut Node) -> Result<Recipe> {
    let (bias, bound) = (node.float("bias", 0.0)?, node.float("lambd", 0.5)?);
    formula(move |site, [x]| {
        let of = site.graph.element_type(x)?;
        let x = site.cast(x, if of.is_float() { of } else { ElementType::F64 })?;
        let (is_above, lowered) = (site.by(Op::Greater, x, bound)?, site.by(Op::Sub, x, bias)?);
        let choices = [
            site.by(Op::Less, x, -bound)?,
            site.by(Op::Add, x, bias)?,
            site.keep(is_above, lowered, 0.0)?,
        ];
        let result = site.apply(Op::Where, &choices)?;
        site.cast(result, of)
    })
}

/// `x * sigmoid(alpha * x)`.
fn swished(site: &mut Site, x: Value, alpha: f32) -> Result<Value> {
    let gate = linear::scaled(site, x, alpha)?;
    let gate = site.apply(Activation::Sigmoid, &[gate])?;
    site.apply(Op::Mul, &[x, gate])
}

pub(super) fn swish(node: &mut Node, usual: f32) -> Result<Recipe> {
    let alpha = node.float("alpha", usual)?;
    formula(move |site, [x]| swished(site, x, alpha))
}

pub(super) fn swiglu(node: &mut Node) -> Result<Recipe> {
    let alpha = node.float("alpha", 1.0)?;
    formula(move |site, [a, b]| {
        swished(site, a, alpha).and_then(|gate| site.apply(Op::Mul, &[gate, b]))
    })
}

pub(super) fn geglu(node: &mut Node) -> Result<Recipe> {
    let gelu = gelu(node)?;
    with_inputs(move |site, [a, b]| {
        site.apply(gelu, &[a]).and_then(|gate| site.apply(Op::Mul, &[gate, b]))
    })
}
