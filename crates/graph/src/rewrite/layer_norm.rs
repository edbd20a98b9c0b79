//! Recognises layer normalisation that is spelled out as means and arithmetic.

use super::editor::Editor;
use super::terms::{both_ways, operands};
use crate::net::{Id, Node};
use crate::op::Reduction;
use crate::operators::elementwise::{Binary, Unary};
use crate::operators::norm::LayerNorm;
use crate::operators::reduce::Reduce;

/// `(x - mean(x)) / sqrt(mean((x - mean(x))²) + epsilon)`, over one axis.
pub(super) fn recognise(editor: &mut Editor, node: &Node) -> Option<Node> {
    let (centred, deviation) = match operands(node, Binary::Div) {
        Some([dividend, divisor]) => (dividend, divisor),
        None => both_ways(operands(node, Binary::Mul)?).find_map(|(centred, other)| {
            Some((centred, editor.argument(other, Unary::Reciprocal)?))
        })?,
    };
    let (x, axis) = centring(editor, centred)?;
    let (variance, epsilon) = editor.offset(editor.argument(deviation, Unary::Sqrt)?)?;
    let (squares, variance_axis) = mean(editor, variance)?;
    let [left, right] = editor.binary(squares, Binary::Mul)?;
    let matches = variance_axis == axis && left == right && centring(editor, left)? == (x, axis);
    matches.then(|| node.replaced(LayerNorm { axis, epsilon, scale: false, bias: false }, &[x]))
}

/// The `x` and the axis of `value = x - mean(x)`.
fn centring(editor: &Editor, value: Id) -> Option<(Id, usize)> {
    let [x, subtracted] = editor.binary(value, Binary::Sub)?;
    mean(editor, subtracted).filter(|&(of, _)| of == x)
}

/// The `x` and the axis of `value = mean(x)`, with that axis kept.
fn mean(editor: &Editor, value: Id) -> Option<(Id, usize)> {
    match editor.step::<Reduce>(value)? {
        (Reduce { reduction: Reduction::Mean, axes }, &[x]) if axes.len() == 1 => {
            Some((x, axes[0]))
        }
        _ => None,
    }
}

/// Moves a product and then a sum with a constant vector into the layer norm before them.
pub(super) fn absorb_affine(editor: &mut Editor, node: &Node) -> Option<Node> {
    let scales = operands(node, Binary::Mul).is_some();
    let pair = operands(node, Binary::Mul).or(operands(node, Binary::Add))?;
    both_ways(pair).find_map(|(normalised, vector)| {
        let before = editor.private(normalised)?;
        let norm =
            before.step::<LayerNorm>().filter(|norm| !(norm.bias || scales && norm.scale))?;
        let vector = editor.vector_along(vector, editor.shape(normalised), norm.axis)?;
        let norm = LayerNorm { scale: norm.scale || scales, bias: !scales, ..*norm };
        let mut inputs = before.inputs.clone();
        inputs.push(editor.add_constant(vector));
        Some(node.replaced(norm, &inputs))
    })
}
