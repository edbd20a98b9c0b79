//! Recognises `softmax(scale * queries × keys + mask) × values`.

use super::*;

/// The largest scale, and the reciprocal of the least, that moves from a factor to the scores.
const MAX_SCALE: f32 = 1024.0;

pub(super) fn recognise(editor: &mut Editor, node: &Node) -> Option<Node> {
    let [weights, values] = factors(node)?;
    let guarded = nan_guard(editor, weights);
    let softmax = editor.producer(guarded.unwrap_or(weights))?;
    let last_axis = editor.shape(weights).len() - 1;
    let Operation::Softmax(stage) = softmax.operation()? else { return None };
    let masked = softmax.inputs[0];
    let is_private = editor.uses(weights) == 1 && editor.uses(masked) == 1;
    if stage.log || stage.axis != last_axis || !is_private {
        return None;
    }

    let with_mask = editor.binary(masked, Binary::Add).into_iter().flat_map(both_ways);
    let mut readings = with_mask.map(|(scores, mask)| (scores, Some(mask))).chain([(masked, None)]);
    let ((scale, queries, keys), mask) = readings.find_map(|(scores, mask)| {
        let fills_result = editor.shape(scores) == editor.shape(masked) && editor.uses(scores) == 1;
        Some((scaled_product(editor, scores).filter(|_| fills_result)?, mask))
    })?;
    let (&[.., depth], &[.., len, width]) = (editor.shape(queries), editor.shape(values)) else {
        return None;
    };
    if editor.shape(queries).len() != editor.shape(node.outputs[0]).len() || len == 0 {
        return None;
    }

    let mut inputs = Ids::from_slice(&[queries, keys, values]);
    let hides_nothing =
        |mask: Id| editor.floats(mask).is_some_and(|all| all.iter().all(|&x| x == 0.0));
    inputs.extend(mask.filter(|&mask| !hides_nothing(mask)).map(|mask| in_rows(editor, mask)));
    let (zero_if_undefined, rank) = (guarded.is_some(), editor.shape(queries).len());
    let attention = Attention { scale, zero_if_undefined, rank, depth, len, width };
    Some(node.replaced(Operation::Attention(attention.into()), &inputs))
}

/// A constant mask with contiguous rows, where that takes no more room than the one given.
fn in_rows(editor: &mut Editor, mask: Id) -> Id {
    let constant = editor.net.values[mask].constant.as_ref();
    let scattered = constant.filter(|it| !it.layout().is_row_major() && !it.layout().may_overlap());
    let copy = scattered.and_then(|it| it.to_row_major().ok()?.into_typed().ok());
    copy.map_or(mask, |copy| editor.add_constant(copy))
}

/// The operands of a plain product of `f32` matrices.
fn factors(node: &Node) -> Option<[Id; 2]> {
    let Operation::MatMul(_) = node.operation()? else { return None };
    node.inputs[..].try_into().ok()
}

/// The `x` of `value = where(is_nan(x), 0, x)`, if nothing else reads it.
fn nan_guard(editor: &Editor, value: Id) -> Option<Id> {
    let select = editor.producer(value).filter(|it| it.function() == Some(Function::Select))?;
    let [condition, zero, x] = select.inputs[..].try_into().ok()?;
    let test = editor.private(condition)?;
    let is_guard =
        test.function()? == Function::Compare(Comparison::NotEqual) && test.inputs[..] == [x, x];
    let is_guard = is_guard && editor.shape(x) == editor.shape(value);
    (is_guard && editor.scalar(zero)? == 0.0 && editor.uses(x) == 3).then_some(x)
}

/// `scores` as a constant times queries times keys. The constant may be on any of the three.
fn scaled_product(editor: &Editor, scores: Id) -> Option<(f32, Id, Id)> {
    let (outer, product) = editor.scaled(scores);
    let [queries, keys] = factors(editor.private(product)?)?;
    // The step scales after the product, so an extreme scale stays where it keeps that in range.
    let [(query_scale, queries), (key_scale, keys)] = [queries, keys].map(|factor| {
        let moves = |(scale, _): &(f32, Id)| (1.0 / MAX_SCALE..=MAX_SCALE).contains(&scale.abs());
        Some(editor.scaled(factor)).filter(moves).unwrap_or((1.0, factor))
    });
    let scale = outer * query_scale * key_scale;
    scale.is_normal().then_some((scale, queries, keys))
}
