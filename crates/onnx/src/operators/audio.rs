//! Fourier transforms, windows and mel weights.

use std::f64::consts::TAU;

use super::*;

pub(super) fn dft(node: &mut Node) -> Result<Recipe> {
    let op = Op::Dft(
        Dft::new().inverse(node.flag("inverse", false)?).one_sided(node.flag("onesided", false)?),
    );
    if node.opset >= 20 {
        return direct(op);
    }
    let axis = node.optional_int("axis")?.unwrap_or(1);
    recipe(move |site| {
        let ([x], axis) = (site.leading(1)?, site.scalar(axis)?);
        site.apply_optional(op, &[Some(x), site.input(1), Some(axis)])
    })
}

fn output_type(node: &mut Node) -> Result<ElementType> {
    Ok(node.optional_type("output_datatype")?.unwrap_or(ElementType::F32))
}

pub(super) fn mel_weights(node: &mut Node) -> Result<Recipe> {
    let of = output_type(node)?;
    with_inputs(move |site, inputs: [_; 5]| {
        site.apply(Op::MelWeights, &inputs).and_then(|it| site.cast(it, of))
    })
}

/// A window that is a sum of cosines, with these weights from the constant term on.
pub(super) fn window<const N: usize>(node: &mut Node, weights: [f64; N]) -> Result<Recipe> {
    let (of, is_periodic) = (output_type(node)?, node.flag("periodic", true)?);
    with_inputs(move |site, [size]| {
        let (positions, size) = (site.range(0, size)?, site.cast(size, ElementType::F64)?);
        let sides = [
            site.cast(positions, ElementType::F64)?,
            site.by(Op::Sub, size, f32::from(!is_periodic))?,
        ];
        let (turns, mut sum) = (site.apply(Op::Div, &sides)?, site.scalar(weights[0])?);
        for (harmonic, &weight) in weights.iter().enumerate().skip(1) {
            let (frequency, weight) = (site.scalar(TAU * harmonic as f64)?, site.scalar(weight)?);
            let angles = site.apply(Op::Mul, &[turns, frequency])?;
            let cosines = site.apply(Op::Cos, &[angles])?;
            let term = site.apply(Op::Mul, &[cosines, weight])?;
            sum = site.apply(Op::Add, &[sum, term])?;
        }
        site.cast(sum, of)
    })
}

pub(super) fn hamming(node: &mut Node) -> Result<Recipe> {
    if node.opset < 29 {
        return window(node, [25.0 / 46.0, -21.0 / 46.0]);
    }
    let weights = [node.float("alpha", 0.54)?, -node.float("beta", 0.46)?];
    window(node, weights.map(f64::from))
}
