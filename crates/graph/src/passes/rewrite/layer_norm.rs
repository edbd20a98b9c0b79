//! Recognises layer normalisation that is spelled out as means and arithmetic.

use super::*;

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
    let norm = LayerNorm { axes: axis..axis + 1, epsilon, scale: false, bias: false };
    matches.then(|| node.replaced(Operation::LayerNorm(norm.into()), &[x]))
}

/// The `x` and the axis of `value = x - mean(x)`.
fn centring(editor: &Editor, value: Id) -> Option<(Id, usize)> {
    let [x, subtracted] = editor.binary(value, Binary::Sub)?;
    mean(editor, subtracted).filter(|&(of, _)| of == x)
}

/// The `x` and the axis of `value = mean(x)`, with that axis kept.
fn mean(editor: &Editor, value: Id) -> Option<(Id, usize)> {
    let node = editor.producer(value)?;
    let Operation::Reduce(reduce) = node.operation()? else { return None };
    let is_mean = reduce.fold == Fold::Values(Reduction::Mean) && reduce.axes.len() == 1;
    is_mean.then(|| (node.inputs[0], reduce.axes[0]))
}

/// Moves a product and then a sum with a constant vector into the layer norm before them.
pub(super) fn absorb_affine(editor: &mut Editor, node: &Node) -> Option<Node> {
    let scales = operands(node, Binary::Mul).is_some();
    let pair = operands(node, Binary::Mul).or(operands(node, Binary::Add))?;
    both_ways(pair).find_map(|(normalised, vector)| {
        let before = editor.private(normalised)?;
        let Operation::LayerNorm(norm) = before.operation()? else { return None };
        let (shape, axis) = (editor.shape(normalised), norm.axes.start);
        let is_open = !(norm.bias || scales && norm.scale);
        let vector = editor.vector_along(vector, shape, axis).filter(|_| is_open)?;
        let along: Vec<_> =
            (axis..shape.len()).map(|at| if at == axis { shape[at] } else { 1 }).collect();
        let vector = vector.reshape(&along).ok()?;
        let norm =
            LayerNorm { scale: norm.scale || scales, bias: !scales, ..LayerNorm::clone(norm) };
        let mut inputs = before.inputs.clone();
        inputs.push(editor.add_constant(vector));
        Some(node.replaced(Operation::LayerNorm(norm.into()), &inputs))
    })
}
