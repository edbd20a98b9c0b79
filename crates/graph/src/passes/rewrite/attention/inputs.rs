//! Lets an attention stage read less: shared heads once, and large masks from what they are made of.
//!
//! Neither changes a bit of the result.

use bandwise_tensor::stages::{AdjustmentOperand, Attention, Term, Value};

use super::MAIN_INPUTS;
use crate::ir::{Alias, Id, Ids, Node, Operation, axis_last};
use crate::passes::rewrite::editor::Editor;

// The positions of the stage's inputs.
const KEYS: usize = 1;
const VALUES: usize = 2;

/// A mask of up to this many elements is made whole, once for all the heads and layers that read
/// it. The stage computes a larger one a block at a time.
const MAX_WHOLE_MASK_LEN: usize = 1 << 20;
/// The most operations and views that are followed upstream of one mask.
const MAX_MASK_NODES: usize = 32;

/// The rule that gives an attention stage smaller inputs.
pub(in crate::passes::rewrite) fn shrink(editor: &mut Editor, node: &Node) -> Option<Node> {
    let Operation::Attention(stage) = node.operation()? else { return None };
    let mut stage = Attention::clone(stage);
    let mut inputs = node.inputs.clone();

    share_heads(editor, editor.shape(node.outputs[0]), &mut stage, &mut inputs);
    if inputs[MAIN_INPUTS..].iter().any(|&input| is_large(editor, input)) {
        inputs = compute_masks_in_blocks(editor, &mut stage, &inputs);
    }
    Some(node.replaced(Operation::Attention(stage.into()), &inputs))
}

/// Has the stage read each head of keys and values once, if the graph repeats them for its queries.
fn share_heads(editor: &Editor, output_shape: &[usize], stage: &mut Attention, inputs: &mut Ids) {
    let &[.., query_heads, _, _] = output_shape else { return };
    let mut keys = inputs[KEYS];
    let mut keys_are_rows = stage.keys_are_rows;
    if let Some(untransposed) = match_transposed(editor, keys) {
        keys = untransposed;
        keys_are_rows = !keys_are_rows;
    }
    let keys = match_repeated_heads(editor, keys).unwrap_or(keys);
    let values = match_repeated_heads(editor, inputs[VALUES]).unwrap_or(inputs[VALUES]);

    let key_heads = head_count(editor.shape(keys));
    if key_heads < query_heads && key_heads == head_count(editor.shape(values)) {
        inputs[KEYS] = keys;
        inputs[VALUES] = values;
        stage.keys_are_rows = keys_are_rows;
        stage.heads_per_group = query_heads / key_heads;
    }
}

fn head_count(shape: &[usize]) -> usize {
    match *shape {
        [.., heads, _, _] => heads,
        _ => 1,
    }
}

/// The source of `value`, if that is this kind of view.
fn match_alias(editor: &Editor, value: Id, alias: &Alias) -> Option<Id> {
    let node = editor.producer(value)?;
    (node.alias()? == alias).then(|| node.inputs[0])
}

/// Matches `value = x` with its last two axes swapped, and returns `x`.
fn match_transposed(editor: &Editor, value: Id) -> Option<Id> {
    let rank = editor.shape(value).len();
    match_alias(editor, value, &Alias::Permute(axis_last(rank, rank.checked_sub(2)?)))
}

/// A value, and then the source of each reshape that leads to it.
fn before_reshapes<'a>(editor: &'a Editor, value: Id) -> impl Iterator<Item = Id> + 'a {
    std::iter::successors(Some(value), |&value| match_alias(editor, value, &Alias::Reshape))
}

/// Matches `value = x` with each head repeated, as PyTorch's `repeat_interleave` does, and returns
/// `x`. That is spelled as a new axis after the heads, which is stretched and then merged with them.
fn match_repeated_heads(editor: &Editor, value: Id) -> Option<Id> {
    let (batch, &[_, rows, columns]) = editor.shape(value).split_last_chunk()?;
    let stretched = before_reshapes(editor, value).last()?;
    let unstretched = match_alias(editor, stretched, &Alias::Stretch)?;

    let stretched_shape = editor.shape(stretched);
    let unstretched_shape = editor.shape(unstretched);
    if stretched_shape.len() != unstretched_shape.len() {
        return None;
    }
    let axis = stretched_shape.iter().zip(unstretched_shape).position(|(new, old)| new != old)?;
    let repeated_shape = &stretched_shape[axis + 1..];
    let repeats_matrices = *repeated_shape == unstretched_shape[axis + 1..]
        && repeated_shape.iter().product::<usize>() == rows * columns;
    if !repeats_matrices {
        return None;
    }

    before_reshapes(editor, unstretched).find(|&source| {
        matches!(
            editor.shape(source).split_last_chunk(),
            Some((source_batch, &[_, source_rows, source_columns]))
                if source_batch == batch && source_rows == rows && source_columns == columns
        )
    })
}

fn is_large(editor: &Editor, value: Id) -> bool {
    editor.shape(value).iter().product::<usize>() > MAX_WHOLE_MASK_LEN
}

/// Turns the operations that make the stage's large masks into its terms. Returns its new inputs.
fn compute_masks_in_blocks(editor: &Editor, stage: &mut Attention, inputs: &[Id]) -> Ids {
    let mut formulas = Formulas { inputs: inputs[..MAIN_INPUTS].into(), terms: Vec::new() };
    let mut renew = |operand: &mut Value| {
        if let Value::Input(position) = *operand {
            *operand = formulas.add_operand(editor, inputs[position]);
        }
    };
    for operand in stage.adjustments.iter_mut().flat_map(|adjustment| &mut adjustment.operands) {
        if let AdjustmentOperand::Other(value) = operand {
            renew(value);
        }
    }
    if let Some(mask) = &mut stage.mask {
        renew(mask);
    }
    for position in [&mut stage.key_ranges, &mut stage.sinks].into_iter().flatten() {
        *position = formulas.add_input(inputs[*position]);
    }
    stage.terms = formulas.terms;
    formulas.inputs
}

/// The inputs and the terms of an attention stage, while they are being collected.
#[derive(Clone)]
struct Formulas {
    inputs: Ids,
    terms: Vec<Term>,
}

impl Formulas {
    /// Adds a value as terms, if it is made from small values alone, and otherwise as an input.
    fn add_operand(&mut self, editor: &Editor, value: Id) -> Value {
        let mut attempt = self.clone();
        let mut nodes_left = MAX_MASK_NODES;
        match attempt.add_formula(editor, value, &mut nodes_left) {
            Some(operand) => {
                *self = attempt;
                operand
            }
            None => Value::Input(self.add_input(value)),
        }
    }

    /// Adds the terms that compute a value from small ones, or returns `None` if there are none.
    fn add_formula(&mut self, editor: &Editor, value: Id, nodes_left: &mut usize) -> Option<Value> {
        let is_broadcast_constant =
            editor.constant(value).is_some_and(|tensor| tensor.layout().may_overlap());
        if !is_large(editor, value) || is_broadcast_constant {
            return Some(Value::Input(self.add_input(value)));
        }
        *nodes_left = nodes_left.checked_sub(1)?;
        let node = editor.producer(value)?;

        // The stage broadcasts its operands, so it needs no view that only does that.
        if let Some(alias) = node.alias() {
            let source = node.inputs[0];
            let adds_leading_axes =
                *alias == Alias::Reshape && editor.shape(value).ends_with(editor.shape(source));
            if *alias == Alias::Stretch || adds_leading_axes {
                return self.add_formula(editor, source, nodes_left);
            }
            return None;
        }

        let function = node.function()?;
        let operands = node.inputs.iter().map(|&input| self.add_formula(editor, input, nodes_left));
        let operands = operands.collect::<Option<_>>()?;
        self.terms.push(Term { function, operands, result: editor.element_type(value) });
        Some(Value::Term(self.terms.len() - 1))
    }

    fn add_input(&mut self, value: Id) -> usize {
        self.inputs.push(value);
        self.inputs.len() - 1
    }
}
