//! The experimental operators that ONNX has dropped, and that old files of any opset still use.

use bandwise_graph::Op;
use bandwise_simd::Activation;

use crate::error::{Result, invalid};
use crate::node::Node;
use crate::recipe::{Recipe, direct_with_lists, with_widened_inputs};

/// Affine: `x * alpha + beta`.
pub(super) fn affine(node: &mut Node) -> Result<Recipe> {
    let alpha = node.float_or("alpha", 1.0)?;
    let beta = node.float_or("beta", 0.0)?;
    with_widened_inputs(move |context, [x]| {
        let scaled = context.apply_with_scalar(Op::Mul, x, alpha)?;
        context.apply_with_scalar(Op::Add, scaled, beta)
    })
}

/// Scale: `x * scale`.
pub(super) fn scale(node: &mut Node) -> Result<Recipe> {
    let scale = node.float_or("scale", 1.0)?;
    with_widened_inputs(move |context, [x]| context.apply_with_scalar(Op::Mul, x, scale))
}

/// ImageScaler: `x * scale + bias`, with a bias for each channel.
pub(super) fn image_scaler(node: &mut Node) -> Result<Recipe> {
    let scale = node.float_or("scale", 1.0)?;
    let bias = node.floats("bias")?.unwrap_or(vec![0.0]);
    with_widened_inputs(move |context, [x]| {
        let scaled = context.apply_with_scalar(Op::Mul, x, scale)?;
        let bias = context.list(&bias)?;
        let bias = context.cast_like(bias, x)?;
        // The shape `[channels, 1, 1]` broadcasts over the rows and columns.
        let bias = context.apply_with_list(Op::Unsqueeze, bias, &[1, 2])?;
        context.apply(Op::Add, &[scaled, bias])
    })
}

/// ScaledTanh: `alpha * tanh(beta * x)`.
pub(super) fn scaled_tanh(node: &mut Node) -> Result<Recipe> {
    scaled_activation(node, Activation::Tanh)
}

/// ParametricSoftplus: `alpha * softplus(beta * x)`.
pub(super) fn parametric_softplus(node: &mut Node) -> Result<Recipe> {
    scaled_activation(node, Activation::Softplus)
}

fn scaled_activation(node: &mut Node, activation: Activation) -> Result<Recipe> {
    let alpha = node.float_or("alpha", 1.0)?;
    let beta = node.float_or("beta", 1.0)?;
    with_widened_inputs(move |context, [x]| {
        let scaled = context.scale(x, beta)?;
        let activated = context.apply(activation, &[scaled])?;
        context.scale(activated, alpha)
    })
}

/// Crop: a slice that cuts a border off an image's rows and columns. The attribute `scale`, if
/// given, is the size that remains.
pub(super) fn crop(node: &mut Node) -> Result<Recipe> {
    let border = node.required("border", Node::ints)?;
    let [left, top, right, bottom] = border[..] else {
        invalid!("its border must have four numbers");
    };
    let remaining_size = node.ints("scale")?.unwrap_or_default();

    let starts = vec![top, left];
    let ends = match remaining_size[..] {
        [] => vec![end_before_border(bottom), end_before_border(right)],
        [rows, columns] => vec![top.saturating_add(rows), left.saturating_add(columns)],
        _ => invalid!("its scale must have two numbers"),
    };
    let rows_and_columns = vec![2, 3];
    direct_with_lists(Op::Slice, vec![Some(starts), Some(ends), Some(rows_and_columns)])
}

/// The end of a slice that leaves out the last `border` elements of an axis.
fn end_before_border(border: i64) -> i64 {
    // A negative end counts from the end of the axis, and an end past the axis is clamped to it.
    if border > 0 { -border } else { i64::MAX }
}
