//! Signal processing: Fourier transforms, window functions and mel weights.

use std::f64::consts::TAU;

use bandwise_graph::op::Dft;
use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;

use crate::error::Result;
use crate::node::Node;
use crate::recipe::{Recipe, direct, recipe, with_inputs};

/// DFT, from opset 17. Its axis is an attribute before opset 20, and an input from then on.
pub(super) fn dft(node: &mut Node) -> Result<Recipe> {
    let options = Dft::new()
        .inverse(node.flag_or("inverse", false)?)
        .one_sided(node.flag_or("onesided", false)?);
    if node.opset >= 20 {
        return direct(Op::Dft(options));
    }
    let axis = node.int_or("axis", 1)?;
    recipe(move |context| {
        let ([x], [length]) = context.required_and_optional_inputs()?;
        let axis = context.scalar(axis)?;
        context.add_node(Op::Dft(options), &[Some(x), length, Some(axis)])
    })
}

/// STFT, from opset 17.
pub(super) fn stft(node: &mut Node) -> Result<Recipe> {
    direct(Op::Stft { one_sided: node.flag_or("onesided", true)? })
}

/// MelWeightMatrix, from opset 17.
pub(super) fn mel_weight_matrix(node: &mut Node) -> Result<Recipe> {
    let output_type = output_type(node)?;
    with_inputs(move |context, inputs: [Value; 5]| {
        let weights = context.apply(Op::MelWeights, &inputs)?;
        context.cast(weights, output_type)
    })
}

/// HannWindow, from opset 17.
pub(super) fn hann_window(node: &mut Node) -> Result<Recipe> {
    cosine_sum_window(node, vec![0.5, -0.5])
}

/// HammingWindow, from opset 17. Its coefficients are attributes from opset 29.
pub(super) fn hamming_window(node: &mut Node) -> Result<Recipe> {
    if node.opset < 29 {
        return cosine_sum_window(node, vec![25.0 / 46.0, -21.0 / 46.0]);
    }
    let alpha = node.float_or("alpha", 0.54)?;
    let beta = node.float_or("beta", 0.46)?;
    cosine_sum_window(node, vec![f64::from(alpha), f64::from(-beta)])
}

/// BlackmanWindow, from opset 17.
pub(super) fn blackman_window(node: &mut Node) -> Result<Recipe> {
    cosine_sum_window(node, vec![0.42, -0.5, 0.08])
}

/// A window whose element `n` is the sum over `k` of `coefficients[k] * cos(2π k n / period)`,
/// computed in `f64`. The period is the window's size, or one less if the window is symmetric.
fn cosine_sum_window(node: &mut Node, coefficients: Vec<f64>) -> Result<Recipe> {
    let output_type = output_type(node)?;
    let is_periodic = node.flag_or("periodic", true)?;
    with_inputs(move |context, [size]| {
        let positions = context.range(0, size)?;
        let size = context.cast(size, ElementType::F64)?;
        let positions = context.cast(positions, ElementType::F64)?;
        let shortening = if is_periodic { 0.0 } else { 1.0 };
        let period = context.apply_with_scalar(Op::Sub, size, shortening)?;
        let phases = context.apply(Op::Div, &[positions, period])?;

        let mut sum = context.scalar(coefficients[0])?;
        for (harmonic, &coefficient) in coefficients.iter().enumerate().skip(1) {
            let frequency = context.scalar(TAU * harmonic as f64)?;
            let coefficient = context.scalar(coefficient)?;
            let angles = context.apply(Op::Mul, &[phases, frequency])?;
            let cosines = context.apply(Op::Cos, &[angles])?;
            let term = context.apply(Op::Mul, &[cosines, coefficient])?;
            sum = context.apply(Op::Add, &[sum, term])?;
        }
        context.cast(sum, output_type)
    })
}

fn output_type(node: &mut Node) -> Result<ElementType> {
    Ok(node.element_type("output_datatype")?.unwrap_or(ElementType::F32))
}
