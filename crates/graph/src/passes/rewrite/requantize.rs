//! Moves the nodes that lead from an integer layer's sums back to int8 into the layer's epilogue.
//!
//! The layer absorbs them one at a time, in the order in which they follow it:
//!
//! | Nodes | The layer then gives |
//! |---|---|
//! | A cast to `f32` and a product with a scale | Floats, which may take a bias and an activation |
//! | A Quantize | Int8 |
//! | A table lookup | Int8, mapped through the table |
//! | A Dequantize, a sum with other dequantised values, and a Quantize | The int8 sum |

use std::sync::Arc;

use bandwise_matmul::low_precision::{Int8Addend, Int8Sum, Requantize};
use bandwise_ops::Binary;
use bandwise_simd::Activation;
use bandwise_simd::int8::{Levels, Origin};
use bandwise_storage::ElementType;
use bandwise_tensor::stages::{Epilogue, Function, Held, Layer, Lookup, LowPrecision, Scale};

use super::editor::{Editor, merged};
use super::terms::{activation_of, both_orders, operands};
use crate::ir::{Id, Node, Operation};

/// A bound on the distance between an int8 value and its zero point.
const INT8_SPAN: f32 = 256.0;

/// The rule that merges a node into the integer layer before it.
pub(super) fn recognise(editor: &mut Editor, node: &Node) -> Option<Node> {
    match node.operation()? {
        Operation::Elementwise(Function::Combine(Binary::Mul)) => {
            both_orders(operands(node, Binary::Mul)?)
                .find_map(|(floats, scale)| absorb_scale(editor, node, floats, scale))
        }
        &Operation::Elementwise(Function::Quantize { low, high }) => {
            let Quantization { scale, origin } = constant_quantization(editor, node)?;
            let levels = Levels { zero: origin.zero, low: low.into(), high: high.into() };
            let rounding = Rounding { scale, levels };
            absorb_rounding(editor, node, rounding).or_else(|| absorb_sum(editor, node, rounding))
        }
        Operation::Lookup(lookup) => absorb_lookup(editor, node, lookup),
        _ => None,
    }
}

/// The meaning of int8 values: each stands for `(value - origin.zero) * scale`.
struct Quantization {
    scale: f32,
    origin: Origin,
}

/// The parameters of a node that quantises or dequantises, if they are constant and keep the order
/// of values.
fn constant_quantization(editor: &Editor, node: &Node) -> Option<Quantization> {
    const SCALE_INPUT: usize = 1;
    const ZERO_POINT_INPUT: usize = 2;

    let scale = editor.scalar(node.inputs[SCALE_INPUT])?;
    let zero_point = editor.constant(node.inputs[ZERO_POINT_INPUT])?;
    let is_signed = zero_point.element_type() == ElementType::I8;
    let bits = zero_point.as_bytes()?[0];
    let zero = if is_signed { i32::from(bits as i8) } else { i32::from(bits) };
    let origin = Origin { zero, is_signed };
    (scale > 0.0 && scale.is_finite()).then_some(Quantization { scale, origin })
}

/// What a Quantize node does: it divides by `scale`, and rounds to one of `levels`.
#[derive(Clone, Copy)]
struct Rounding {
    scale: f32,
    levels: Levels,
}

impl Rounding {
    /// The rounding that does the work of `activation` as well as its own, by having fewer levels.
    /// It is `None` unless the activation is a clamp.
    fn including(self, activation: Activation) -> Option<Self> {
        let (min, max) = activation.bounds().filter(|(min, max)| min <= max)?;
        let levels = Levels { low: self.level_of(min), high: self.level_of(max), ..self.levels };
        Some(Self { levels, ..self })
    }

    fn level_of(self, value: f32) -> i32 {
        let Levels { zero, low, high } = self.levels;
        let level = (value / self.scale).round_ties_even() + zero as f32;
        level.clamp(low as f32, high as f32) as i32
    }
}

/// The low-precision layer that writes `value` for a single reader, and a copy of its stage to
/// edit.
fn unshared_layer<'a>(editor: &'a Editor, value: Id) -> Option<(&'a Node, LowPrecision)> {
    let layer = editor.unshared_producer(value)?;
    let Operation::LowPrecision(stage) = layer.operation()? else { return None };
    Some((layer, LowPrecision::clone(stage)))
}

/// Absorbs `product = floats * scale`, where `floats` are a layer's integer sums cast to `f32`, and
/// `scale` is one number, or one for each channel.
fn absorb_scale(editor: &Editor, product: &Node, floats: Id, scale: Id) -> Option<Node> {
    let cast = editor.unshared_producer(floats)?;
    let Function::Cast = cast.function()? else { return None };
    let sums = cast.inputs[0];
    let (layer, mut stage) = unshared_layer(editor, sums)?;

    let shape = editor.shape(floats);
    let channel_axis = stage.channel_axis();
    if editor.element_type(sums) != ElementType::I32
        || editor.element_type(floats) != ElementType::F32
        || !varies_only_along(editor.shape(scale), shape, channel_axis)
    {
        return None;
    }

    if let Some(known) = editor.floats(scale) {
        let per_channel = known.iter().copied().cycle().take(shape[channel_axis]);
        stage.scale = Scale::Known(per_channel.collect());
        return Some(merged(layer, product, Operation::LowPrecision(stage.into())));
    }

    // The layer needs its scale whole. A scale with four axes counts as an image, of which a chain
    // might keep only some rows in a rolling buffer.
    let scale_is_image = editor.shape(scale).len() == 4;
    if scale_is_image && matches!(stage.layer, Layer::Conv(_)) {
        return None;
    }
    stage.scale = Scale::Input;
    let mut fused = merged(layer, product, Operation::LowPrecision(stage.into()));
    fused.inputs.push(scale);
    Some(fused)
}

/// Whether an operand broadcasts to `shape`, and has a length of 1 on every axis but `axis`.
fn varies_only_along(operand: &[usize], shape: &[usize], axis: usize) -> bool {
    let Some(first_axis) = shape.len().checked_sub(operand.len()) else { return false };
    let mut axes = (first_axis..).zip(operand);
    axes.all(|(other_axis, &len)| len == 1 || (other_axis == axis && len == shape[axis]))
}

/// Absorbs the quantisation of a layer's floats. The division by the output's scale folds into the
/// layer's own scale and bias, and the layer's activation into the levels.
fn absorb_rounding(editor: &mut Editor, quantize: &Node, rounding: Rounding) -> Option<Node> {
    let (layer, mut stage) = unshared_layer(editor, editor.behind_views(quantize.inputs[0]))?;
    let Scale::Known(layer_scale) = &stage.scale else { return None };
    let epilogue = &stage.epilogue;
    if epilogue.residual || epilogue.residual_after || !stage.gives_floats() {
        return None;
    }

    let levels = match epilogue.activation {
        Some(activation) => rounding.including(activation)?.levels,
        None => rounding.levels,
    };
    let bias = match epilogue.bias.as_deref() {
        Some(bias) => Some(Held::Shared(finite_quotients(bias, rounding.scale)?)),
        None => None,
    };
    stage.scale = Scale::Known(finite_quotients(layer_scale, rounding.scale)?);
    stage.epilogue = Epilogue { bias, ..Epilogue::default() };
    stage.requantize = Some(Requantize { levels, table: None, sum: None });

    let fused = layer.replaced(Operation::LowPrecision(stage.into()), &layer.inputs);
    editor.fuse_behind_views(quantize, fused)
}

/// Divides each value by `divisor`, or returns `None` if any quotient is not finite.
fn finite_quotients(values: &[f32], divisor: f32) -> Option<Arc<[f32]>> {
    let quotients: Arc<[f32]> = values.iter().map(|value| value / divisor).collect();
    quotients.iter().all(|quotient| quotient.is_finite()).then_some(quotients)
}

/// Absorbs a table lookup of a layer's int8 results.
fn absorb_lookup(editor: &mut Editor, node: &Node, lookup: &Lookup) -> Option<Node> {
    let (layer, mut stage) = unshared_layer(editor, editor.behind_views(node.inputs[0]))?;
    let requantize = stage.requantize.as_mut()?;
    if requantize.table.is_some() || requantize.sum.is_some() {
        return None;
    }
    requantize.table = Some(lookup.0);

    let fused = layer.replaced(Operation::LowPrecision(stage.into()), &layer.inputs);
    editor.fuse_behind_views(node, fused)
}

/// Absorbs `quantize(clamp(dequantize(a) + dequantize(b)))` into the layer that gives `a` or `b`.
/// The clamp is optional.
fn absorb_sum(editor: &Editor, quantize: &Node, mut rounding: Rounding) -> Option<Node> {
    let mut sum = editor.unshared_producer(quantize.inputs[0])?;
    if let Some(activation) = activation_of(sum) {
        rounding = rounding.including(activation)?;
        sum = editor.unshared_producer(sum.inputs[0])?;
    }

    let [left, right] = operands(sum, Binary::Add)?;
    let shape = editor.shape(quantize.outputs[0]);
    let left = dequantized_side(editor, left, shape, rounding.scale)?;
    let right = dequantized_side(editor, right, shape, rounding.scale)?;

    // The later producer is tried first, since it has the other side at hand.
    let is_right_later = editor.producer_position(left.int8) < editor.producer_position(right.int8);
    let mut sides = [left, right];
    if is_right_later {
        sides.reverse();
    }
    let [later, earlier] = sides;
    absorb_residual(editor, quantize, &later, &earlier, rounding.levels)
        .or_else(|| absorb_residual(editor, quantize, &earlier, &later, rounding.levels))
}

/// One side of a sum of dequantised values.
struct Side {
    /// The int8 value before it is dequantised.
    int8: Id,
    /// The value that the sum reads.
    dequantized: Id,
    addend: Int8Addend,
}

/// Matches `value = dequantize(int8)` as a side of a sum with this shape and this output scale.
fn dequantized_side(editor: &Editor, value: Id, shape: &[usize], sum_scale: f32) -> Option<Side> {
    let dequantize = editor.producer(value)?;
    if dequantize.function()? != Function::Dequantize || editor.shape(value) != shape {
        return None;
    }
    let Quantization { scale, origin } = constant_quantization(editor, dequantize)?;
    let factor = scale / sum_scale;
    if !(factor * INT8_SPAN).is_finite() {
        return None;
    }
    let addend = Int8Addend { origin, factor };
    Some(Side { int8: dequantize.inputs[0], dequantized: value, addend })
}

/// Merges the sum with `residual` into the layer that gives `product`. The layer then writes the
/// result of `quantize`.
fn absorb_residual(
    editor: &Editor,
    quantize: &Node,
    product: &Side,
    residual: &Side,
    levels: Levels,
) -> Option<Node> {
    if editor.uses(product.dequantized) != 1 {
        return None;
    }
    let (layer, mut stage) = unshared_layer(editor, product.int8)?;
    let requantize = stage.requantize.as_mut()?;
    if requantize.sum.is_some() {
        return None;
    }
    requantize.sum = Some(Int8Sum { product: product.addend, residual: residual.addend, levels });
    stage.epilogue.residual = true;

    let mut fused = merged(layer, quantize, Operation::LowPrecision(stage.into()));
    fused.inputs.push(residual.int8);
    Some(fused)
}
