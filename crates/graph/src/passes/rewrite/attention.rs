//! Recognises `softmax(queries × keys) × values`, with any scales, biases and masks on the scores.

use bandwise_ops::raw::Undefined;

use super::*;

/// The largest scale, and the reciprocal of the least, that moves from a factor to the scores.
const MAX_SCALE: f32 = 1024.0;

/// The most elementwise operations between the product and the last mask.
const MAX_ADJUSTMENTS: usize = 8;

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
    let readings = with_mask.map(|(scores, mask)| (scores, Some(mask))).chain([(masked, None)]);
    let mut readings = readings.filter(|&(scores, _)| is_link(editor, scores, masked));
    let (mut inputs, mut adjustments) = (Ids::from_elem(values, 3), Vec::new());
    let ((scale, queries, keys), mask) = readings.find_map(|(scores, mask)| {
        Some((
            adjusted_product(editor, scores, &mut inputs, &mut adjustments, MAX_ADJUSTMENTS)?,
            mask,
        ))
    })?;
    let (&[.., depth], &[.., len, width]) = (editor.shape(queries), editor.shape(values)) else {
        return None;
    };
    if editor.shape(queries).len() != editor.shape(node.outputs[0]).len() || len == 0 {
        return None;
    }

    (inputs[0], inputs[1]) = (queries, keys);
    let hides_nothing =
        |mask: Id| editor.floats(mask).is_some_and(|all| all.iter().all(|&x| x == 0.0));
    let mask = mask.filter(|&mask| !hides_nothing(mask)).map(|mask| {
        inputs.push(in_rows(editor, mask));
        inputs.len() - 1
    });
    let undefined = if guarded.is_some() { Undefined::Zero } else { Undefined::Stays };
    let rank = editor.shape(queries).len();
    let attention = Attention { adjustments, scale, mask, undefined, rank, depth, len, width };
    Some(node.replaced(Operation::Attention(attention.into()), &inputs))
}

/// Whether `value` may be the scores on their way to becoming `later`.
fn is_link(editor: &Editor, value: Id, later: Id) -> bool {
    editor.shape(value) == editor.shape(later) && editor.uses(value) == 1
}

/// As [`scaled_product`], through up to `room` elementwise operations, which become adjustments
/// and leave a scale of 1.
fn adjusted_product(
    editor: &Editor,
    scores: Id,
    inputs: &mut Ids,
    adjustments: &mut Vec<Adjustment>,
    room: usize,
) -> Option<(f32, Id, Id)> {
    if room == MAX_ADJUSTMENTS
        && let Some(found) = scaled_product(editor, scores)
    {
        return Some(found);
    }
    let node = editor.producer(scores)?;
    if let Some([queries, keys]) = factors(node) {
        return Some((1.0, queries, keys));
    }
    // These work in place on the operands in the range.
    let (function, mut carriers) = match node.function().filter(|_| room > 0)? {
        function @ Function::Map(_) => (function, 0..1),
        function @ Function::Combine(_) => (function, 0..2),
        function @ Function::Select => (function, 1..3),
        _ => return None,
    };
    let (carrier, found) = carriers.find_map(|at| {
        let earlier = Some(node.inputs[at]).filter(|&it| is_link(editor, it, scores))?;
        Some((at, adjusted_product(editor, earlier, inputs, adjustments, room - 1)?))
    })?;
    let operands = [0, 1, 2].map(|at| {
        inputs.push(*node.inputs.get(at).filter(|_| at != carrier)?);
        Some(inputs.len() - 1)
    });
    adjustments.push(Adjustment::Apply(function, operands));
    Some(found)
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
