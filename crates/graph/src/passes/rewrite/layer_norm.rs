//! Recognises layer normalisation that is spelled out as means and arithmetic.

use bandwise_ops::{Binary, Reduction, Unary};
use bandwise_tensor::stages::{Fold, LayerNorm};

use super::editor::Editor;
use super::terms::{both_orders, operands};
use crate::ir::{Id, Node, Operation};

/// A value that a mean is taken of, and the axis that it is taken along.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Averaged {
    value: Id,
    axis: usize,
}

/// The rule that replaces `(x - mean(x)) / sqrt(mean((x - mean(x))²) + epsilon)`, with all means
/// along one axis, by a layer norm.
pub(super) fn recognise(editor: &mut Editor, node: &Node) -> Option<Node> {
    let [centred, deviation] = match_quotient(editor, node)?;
    let input = match_centred(editor, centred)?;

    let radicand = editor.match_unary(deviation, Unary::Sqrt)?;
    let variance_plus_epsilon = editor.match_shifted(radicand)?;
    if match_variance(editor, variance_plus_epsilon.value)? != input {
        return None;
    }

    let axes = input.axis..input.axis + 1;
    let epsilon = variance_plus_epsilon.shift;
    let norm = LayerNorm { axes, epsilon, scale: false, bias: false };
    Some(node.replaced(Operation::LayerNorm(norm.into()), &[input.value]))
}

/// Matches `value = mean((x - mean(x))²)` with both means along one axis, and returns `x` and that
/// axis.
fn match_variance(editor: &Editor, value: Id) -> Option<Averaged> {
    let squares = match_mean(editor, value)?;
    let [centred, other_factor] = editor.match_binary(squares.value, Binary::Mul)?;
    if centred != other_factor {
        return None;
    }
    match_centred(editor, centred).filter(|input| input.axis == squares.axis)
}

/// Matches a division, or a product with a reciprocal, and returns the dividend and the divisor.
fn match_quotient(editor: &Editor, node: &Node) -> Option<[Id; 2]> {
    if let Some(dividend_and_divisor) = operands(node, Binary::Div) {
        return Some(dividend_and_divisor);
    }
    both_orders(operands(node, Binary::Mul)?).find_map(|(dividend, reciprocal)| {
        Some([dividend, editor.match_unary(reciprocal, Unary::Reciprocal)?])
    })
}

/// Matches `value = x - mean(x)`, and returns `x` and the axis of the mean.
fn match_centred(editor: &Editor, value: Id) -> Option<Averaged> {
    let [x, mean] = editor.match_binary(value, Binary::Sub)?;
    match_mean(editor, mean).filter(|averaged| averaged.value == x)
}

/// Matches `value = mean(x)` along one axis, which is kept with a length of 1.
fn match_mean(editor: &Editor, value: Id) -> Option<Averaged> {
    let node = editor.producer(value)?;
    let Operation::Reduce(reduce) = node.operation()? else { return None };
    let &[axis] = &reduce.axes[..] else { return None };
    let is_mean = reduce.fold == Fold::Values(Reduction::Mean);
    is_mean.then_some(Averaged { value: node.inputs[0], axis })
}

/// A parameter that a layer norm applies to its normalised values: first the scale, then the bias.
#[derive(Clone, Copy)]
enum Parameter {
    Scale,
    Bias,
}

/// The rule that moves a product or a sum with a constant vector into the layer norm before it.
pub(super) fn absorb_affine(editor: &mut Editor, node: &Node) -> Option<Node> {
    let (parameter, sides) = match operands(node, Binary::Mul) {
        Some(factors) => (Parameter::Scale, factors),
        None => (Parameter::Bias, operands(node, Binary::Add)?),
    };
    both_orders(sides).find_map(|(normalised, constant)| {
        absorb_parameter(editor, node, parameter, normalised, constant)
    })
}

/// Merges `node` into the layer norm that gives `normalised`, with `constant` as a parameter.
fn absorb_parameter(
    editor: &mut Editor,
    node: &Node,
    parameter: Parameter,
    normalised: Id,
    constant: Id,
) -> Option<Node> {
    let producer = editor.unshared_producer(normalised)?;
    let Operation::LayerNorm(norm) = producer.operation()? else { return None };
    let mut norm = LayerNorm::clone(norm);
    match parameter {
        Parameter::Scale if !norm.scale && !norm.bias => norm.scale = true,
        Parameter::Bias if !norm.bias => norm.bias = true,
        _ => return None,
    }

    // The parameter has an axis of length 1 for each axis after its own, so that it broadcasts.
    let shape = editor.shape(normalised);
    let axis = norm.axes.start;
    let vector = editor.vector_along(constant, shape, axis)?;
    let mut parameter_shape = vec![1; shape.len() - axis];
    parameter_shape[0] = shape[axis];
    let tensor = vector.reshape(&parameter_shape).ok()?;

    let mut inputs = producer.inputs.clone();
    inputs.push(editor.add_constant(tensor));
    Some(node.replaced(Operation::LayerNorm(norm.into()), &inputs))
}
