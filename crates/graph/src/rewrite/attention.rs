//! Recognises `softmax(scale * queries × keys + mask) × values`.

use bandwise_storage::ElementType;

use super::editor::Editor;
use super::terms::both_ways;
use crate::attention::Attention;
use crate::net::{Id, Ids, Node};
use crate::operators::elementwise::{Binary, Compare, Comparison, Select};
use crate::operators::matmul::MatMul;
use crate::operators::norm::Softmax;

/// The largest scale, and the reciprocal of the least, that moves from a factor to the scores.
const MAX_SCALE: f32 = 1024.0;

pub(super) fn recognise(editor: &mut Editor, node: &Node) -> Option<Node> {
    let [weights, values] = factors(editor, node)?;
    let guarded = nan_guard(editor, weights);
    let softmax = editor.producer(guarded.unwrap_or(weights))?;
    let last_axis = editor.shape(weights).len() - 1;
    softmax.step::<Softmax>().filter(|softmax| !softmax.log && softmax.axis == last_axis)?;
    let masked = softmax.inputs[0];
    if editor.uses(weights) != 1 || editor.uses(masked) != 1 {
        return None;
    }

    let with_mask = editor.binary(masked, Binary::Add).into_iter().flat_map(both_ways);
    let mut readings = with_mask.map(|(scores, mask)| (scores, Some(mask))).chain([(masked, None)]);
    let ((scale, queries, keys), mask) = readings.find_map(|(scores, mask)| {
        let fills_result = editor.shape(scores) == editor.shape(masked) && editor.uses(scores) == 1;
        Some((scaled_product(editor, scores).filter(|_| fills_result)?, mask))
    })?;
    let (&[.., rows, depth], &[.., len, width]) = (editor.shape(queries), editor.shape(values))
    else {
        return None;
    };
    if editor.shape(queries).len() != editor.shape(node.outputs[0]).len() || len == 0 {
        return None;
    }

    let mut inputs = Ids::from_slice(&[queries, keys, values]);
    let hides_nothing =
        |mask: Id| editor.floats(mask).is_some_and(|all| all.iter().all(|&x| x == 0.0));
    inputs.extend(mask.filter(|&mask| !hides_nothing(mask)).map(|mask| in_rows(editor, mask)));
    let (zero_if_undefined, workers) = (guarded.is_some(), rayon::current_num_threads());
    Some(node.replaced(
        Attention { scale, zero_if_undefined, rows, depth, len, width, workers },
        &inputs,
    ))
}

/// A constant mask with contiguous rows, where that takes no more room than the one given.
fn in_rows(editor: &mut Editor, mask: Id) -> Id {
    let constant = editor.net.values[mask].constant.as_ref();
    let scattered = constant.filter(|it| !it.layout().is_row_major() && !it.layout().may_overlap());
    let copy = scattered.and_then(|it| it.to_row_major().ok()?.into_typed().ok());
    copy.map_or(mask, |copy| editor.add_constant(copy))
}

/// The operands of a plain product of `f32` matrices.
fn factors(editor: &Editor, node: &Node) -> Option<[Id; 2]> {
    node.step::<MatMul>()?;
    let factors: [Id; 2] = node.inputs[..].try_into().ok()?;
    let suits = |&factor: &Id| {
        editor.shape(factor).len() >= 2
            && editor.net.values[factor].element_type == ElementType::F32
    };
    factors.iter().all(suits).then_some(factors)
}

/// The `x` of `value = where(is_nan(x), 0, x)`, if nothing else reads it.
fn nan_guard(editor: &Editor, value: Id) -> Option<Id> {
    let (_, &[condition, zero, x]) = editor.step::<Select>(value)? else { return None };
    let test = editor.private(condition)?;
    let is_guard = test.step::<Compare>()?.0 == Comparison::NotEqual && test.inputs[..] == [x, x];
    let is_guard = is_guard && editor.shape(x) == editor.shape(value);
    (is_guard && editor.scalar(zero)? == 0.0 && editor.uses(x) == 3).then_some(x)
}

/// `scores` as a constant times queries times keys. The constant may be on any of the three.
fn scaled_product(editor: &Editor, scores: Id) -> Option<(f32, Id, Id)> {
    let (outer, product) = editor.scaled(scores);
    let [queries, keys] = factors(editor, editor.private(product)?)?;
    // The step scales after the product, so an extreme scale stays where it keeps that in range.
    let [(query_scale, queries), (key_scale, keys)] = [queries, keys].map(|factor| {
        let moves = |(scale, _): &(f32, Id)| (1.0 / MAX_SCALE..=MAX_SCALE).contains(&scale.abs());
        Some(editor.scaled(factor)).filter(moves).unwrap_or((1.0, factor))
    });
    let scale = outer * query_scale * key_scale;
    scale.is_normal().then_some((scale, queries, keys))
}
