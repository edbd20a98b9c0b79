//! Recognises layer norms and RMS norms that are spelled out as means and arithmetic.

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

/// The rule that replaces `y / sqrt(mean(y²) + epsilon)` by a norm. If `y` is `x - mean(x)` along
/// the same axis, that is a layer norm of `x`, and otherwise an RMS norm of `y`.
pub(super) fn recognise(editor: &mut Editor, node: &Node) -> Option<Node> {
    let [dividend, deviation] = match_quotient(editor, node)?;
    let radicand = editor.match_unary(deviation, Unary::Sqrt)?;
    let variance_plus_epsilon = editor.match_shifted(radicand)?;
    let squared = match_mean_square(editor, variance_plus_epsilon.value)?;

    // An exporter may compute `x - mean(x)` twice, for the dividend and for the variance.
    let uncentred = match_centred(editor, dividend).filter(|input| {
        input.axis == squared.axis && match_centred(editor, squared.value) == Some(*input)
    });
    let input = match uncentred {
        Some(uncentred) => uncentred.value,
        None if squared.value == dividend => dividend,
        None => return None,
    };

    let norm = LayerNorm {
        axes: squared.axis..squared.axis + 1,
        is_centred: uncentred.is_some(),
        epsilon: variance_plus_epsilon.shift,
        scale: false,
        bias: false,
    };
    let keeps_shape = editor.shape(input) == editor.shape(node.outputs[0]);
    keeps_shape.then(|| node.replaced(Operation::LayerNorm(norm.into()), &[input]))
}

/// Matches `value = mean(x²)` along one axis, and returns `x` and that axis.
fn match_mean_square(editor: &Editor, value: Id) -> Option<Averaged> {
    let squares = match_mean(editor, value)?;
    let [x, other_factor] = editor.match_binary(squares.value, Binary::Mul)?;
    (x == other_factor).then_some(Averaged { value: x, axis: squares.axis })
}

/// Matches a division, or a product with a reciprocal, and returns the dividend and the divisor.
fn match_quotient(editor: &Editor, node: &Node) -> Option<[Id; 2]> {
    if let Some(dividend_and_divisor) = operands(node, Binary::Div) {
        return Some(dividend_and_divisor);
    }
    both_orders(operands(node, Binary::Mul)?)
        .find_map(|(dividend, reciprocal)| Some([dividend, match_reciprocal(editor, reciprocal)?]))
}

/// Matches `value = 1 / x`, as one operation or as a division, and returns `x`.
fn match_reciprocal(editor: &Editor, value: Id) -> Option<Id> {
    if let Some([dividend, x]) = editor.match_binary(value, Binary::Div) {
        return (editor.scalar(dividend) == Some(1.0)).then_some(x);
    }
    editor.match_unary(value, Unary::Reciprocal)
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
