//! Recognises attention that is spelled out as products and a softmax.
//!
//! The pattern is matched from its last node upstream:
//!
//! ```text
//! scores  = queries × keys, with any scales, biases and masks
//! masked  = scores + mask                             (optional)
//! weights = softmax(masked), over the last axis
//! guarded = where(is_nan(weights), 0, weights)        (optional)
//! result  = guarded × values
//! ```
//!
//! The attention stage computes the scores a block at a time and never stores them whole, so
//! nothing outside the pattern may read them or the weights.

pub(super) mod inputs;

use bandwise_ops::attention::Undefined;
use bandwise_ops::{Binary, Comparison};
use bandwise_tensor::Tensor;
use bandwise_tensor::stages::{Adjustment, AdjustmentOperand, Attention, Function, Value};
use smallvec::{SmallVec, smallvec};

use super::editor::Editor;
use super::terms::{Scaled, both_orders};
use crate::ir::{Id, Ids, Node, Operation};

/// A scale moves from a factor to the scores only if its magnitude is from `1 / MAX_SCALE` to
/// `MAX_SCALE`.
const MAX_SCALE: f32 = 1024.0;
/// The most elementwise operations between the product and the last mask.
const MAX_ADJUSTMENTS: usize = 8;
/// The number of inputs that every attention stage has: the queries, the keys and the values.
const MAIN_INPUTS: usize = 3;

/// The rule that replaces the product of the weights and the values by an attention stage.
pub(super) fn recognise(editor: &mut Editor, node: &Node) -> Option<Node> {
    let [weights, values] = matmul_factors(node)?;
    let unguarded_weights = match_nan_guard(editor, weights);
    let softmax_input = match_softmax(editor, unguarded_weights.unwrap_or(weights))?;
    if editor.uses(weights) != 1 || editor.uses(softmax_input) != 1 {
        return None;
    }
    let (scores, mask) = match_masked_scores(editor, softmax_input)?;

    let rank = editor.shape(scores.queries).len();
    let &[.., depth] = editor.shape(scores.queries) else { return None };
    let &[.., len, width] = editor.shape(values) else { return None };
    if rank != editor.shape(node.outputs[0]).len() || len == 0 {
        return None;
    }

    let mut inputs: Ids = smallvec![scores.queries, scores.keys, values];
    inputs.extend(scores.adjustment_inputs);
    let mut mask_input = None;
    if let Some(mask) = mask
        && !is_all_zeros(editor, mask)
    {
        mask_input = Some(Value::Input(inputs.len()));
        inputs.push(with_contiguous_rows(editor, mask));
    }

    let attention = Attention {
        terms: Vec::new(),
        adjustments: scores.adjustments,
        scale: scores.scale,
        mask: mask_input,
        key_ranges: None,
        sinks: None,
        undefined: if unguarded_weights.is_some() { Undefined::Zero } else { Undefined::Stays },
        heads_per_group: 1,
        keys_are_rows: false,
        rank,
        depth,
        len,
        width,
    };
    Some(node.replaced(Operation::Attention(attention.into()), &inputs))
}

/// Scores of the form `scale * adjustments(queries × keys)`.
struct Scores {
    queries: Id,
    keys: Id,
    scale: f32,
    /// The elementwise operations on the product, in order.
    adjustments: Vec<Adjustment>,
    /// The other values that the adjustments read. They follow the stage's [`MAIN_INPUTS`].
    adjustment_inputs: Ids,
}

impl Scores {
    fn new(queries: Id, keys: Id, scale: f32) -> Self {
        Self { queries, keys, scale, adjustments: Vec::new(), adjustment_inputs: Ids::new() }
    }

    /// Appends an adjustment that applies `function` to `inputs`, of which the one at
    /// `scores_index` is the scores so far.
    fn adjust(&mut self, function: Function, inputs: &[Id], scores_index: usize) {
        let mut operands = SmallVec::new();
        for (index, &input) in inputs.iter().enumerate() {
            if index == scores_index {
                operands.push(AdjustmentOperand::Scores);
            } else {
                let position = MAIN_INPUTS + self.adjustment_inputs.len();
                operands.push(AdjustmentOperand::Other(Value::Input(position)));
                self.adjustment_inputs.push(input);
            }
        }
        self.adjustments.push(Adjustment { function, operands });
    }
}

/// The operands of a product of `f32` matrices, if it has no other inputs.
fn matmul_factors(node: &Node) -> Option<[Id; 2]> {
    let Operation::MatMul(_) = node.operation()? else { return None };
    node.inputs[..].try_into().ok()
}

/// Matches `value = where(is_nan(x), 0, x)`, and returns `x` if nothing else reads it.
fn match_nan_guard(editor: &Editor, value: Id) -> Option<Id> {
    let select = editor.producer(value)?;
    let Function::Select = select.function()? else { return None };
    let &[condition, replacement, x] = &select.inputs[..] else { return None };

    // A test for NaN is lowered as `x != x`, so the guard reads `x` three times in all.
    const READS_BY_GUARD: usize = 3;
    let test = editor.unshared_producer(condition)?;
    let tests_for_nan =
        test.function()? == Function::Compare(Comparison::NotEqual) && test.inputs[..] == [x, x];
    let is_guard = tests_for_nan
        && editor.shape(x) == editor.shape(value)
        && editor.scalar(replacement) == Some(0.0)
        && editor.uses(x) == READS_BY_GUARD;
    is_guard.then_some(x)
}

/// Matches `value = softmax(x)` over the last axis, and returns `x`.
fn match_softmax(editor: &Editor, value: Id) -> Option<Id> {
    let node = editor.producer(value)?;
    let Operation::Softmax(softmax) = node.operation()? else { return None };
    let is_over_last_axis = softmax.axis + 1 == editor.shape(value).len();
    (is_over_last_axis && !softmax.log).then_some(node.inputs[0])
}

/// Matches `value = scores + mask`, or else `value = scores`, and returns the scores and the mask.
fn match_masked_scores(editor: &Editor, value: Id) -> Option<(Scores, Option<Id>)> {
    if let Some(addends) = editor.match_binary(value, Binary::Add) {
        for (unmasked, mask) in both_orders(addends) {
            if may_carry_scores(editor, unmasked, value)
                && let Some(scores) = match_scores(editor, unmasked)
            {
                return Some((scores, Some(mask)));
            }
        }
    }
    Some((match_scores(editor, value)?, None))
}

/// Whether `operand` may be the scores on their way to becoming `result`.
fn may_carry_scores(editor: &Editor, operand: Id, result: Id) -> bool {
    editor.shape(operand) == editor.shape(result) && editor.uses(operand) == 1
}

/// Matches a product of queries and keys that is only scaled, which is the cheapest form for the
/// stage. Failing that, it matches a product that is followed by elementwise adjustments.
fn match_scores(editor: &Editor, value: Id) -> Option<Scores> {
    match_scaled_product(editor, value)
        .or_else(|| match_adjusted_product(editor, value, MAX_ADJUSTMENTS))
}

/// Matches `value = queries × keys`, with a constant scale on the product or on either factor.
fn match_scaled_product(editor: &Editor, value: Id) -> Option<Scores> {
    let product = editor.as_scaled(value);
    let [queries, keys] = matmul_factors(editor.unshared_producer(product.value)?)?;
    let queries = split_off_moderate_scale(editor, queries);
    let keys = split_off_moderate_scale(editor, keys);
    let scale = product.scale * queries.scale * keys.scale;
    scale.is_normal().then(|| Scores::new(queries.value, keys.value, scale))
}

/// Reads a factor as a scale times a value. The stage scales after the product, so an extreme scale
/// stays on the factor, where it may be what keeps the product in range.
fn split_off_moderate_scale(editor: &Editor, factor: Id) -> Scaled {
    let scaled = editor.as_scaled(factor);
    if (1.0 / MAX_SCALE..=MAX_SCALE).contains(&scaled.scale.abs()) {
        scaled
    } else {
        Scaled { scale: 1.0, value: factor }
    }
}

/// Matches `queries × keys` followed by at most `max_adjustments` elementwise operations.
fn match_adjusted_product(editor: &Editor, value: Id, max_adjustments: usize) -> Option<Scores> {
    let node = editor.producer(value)?;
    if let Some([queries, keys]) = matmul_factors(node) {
        return Some(Scores::new(queries, keys, 1.0));
    }
    if max_adjustments == 0 {
        return None;
    }

    // The stage adjusts the scores in place, which each function can do only for some operands.
    let function = node.function()?;
    let in_place_operands = match function {
        Function::Map(_) => 0..1,
        Function::Combine(_) => 0..2,
        // The scores may be either choice, but not the condition.
        Function::Select => 1..3,
        _ => return None,
    };
    for index in in_place_operands {
        let operand = node.inputs[index];
        if may_carry_scores(editor, operand, value)
            && let Some(mut scores) = match_adjusted_product(editor, operand, max_adjustments - 1)
        {
            scores.adjust(function, &node.inputs, index);
            return Some(scores);
        }
    }
    None
}

fn is_all_zeros(editor: &Editor, mask: Id) -> bool {
    editor.floats(mask).is_some_and(|elements| elements.iter().all(|&element| element == 0.0))
}

/// A row-major copy of a constant mask whose rows are not contiguous, or else the mask itself.
fn with_contiguous_rows(editor: &mut Editor, mask: Id) -> Id {
    match row_major_copy(editor, mask) {
        Some(copy) => editor.add_constant(copy),
        None => mask,
    }
}

/// Copies a constant that is not row-major. A broadcast one is not copied, since it would grow.
fn row_major_copy(editor: &Editor, value: Id) -> Option<Tensor<f32>> {
    let tensor = editor.constant(value)?;
    if tensor.layout().is_row_major() || tensor.layout().may_overlap() {
        return None;
    }
    tensor.to_row_major().ok()?.into_typed().ok()
}
