//! Recognises a rotary position embedding that is spelled out as slices and arithmetic.

use bandwise_band::{Call, Error};
use bandwise_ops::{Binary, Unary, rotate_halves};
use bandwise_storage::ElementType;
use bandwise_tensor::stages::Simple;

use super::editor::Editor;
use super::terms::{both_orders, operands};
use crate::ir::{Alias, Id, Kind, Node, Order, Traits};

const KIND: &str = "Rotary";
/// The cost of one element of the result, in simple operations.
const OPERATIONS: f64 = 3.0;

// The positions of the step's inputs.
const FEATURES: usize = 0;
const COSINES: usize = 1;
const SINES: usize = 2;

/// The rule that makes one step of `x * cosines + concat(-upper, lower) * sines`, where `lower` and
/// `upper` are the halves of `x` along its last axis. No bit changes.
pub(super) fn recognise(editor: &mut Editor, node: &Node) -> Option<Node> {
    let [x, cosines, sines] = both_orders(operands(node, Binary::Add)?)
        .find_map(|(kept, crossed)| match_terms(editor, kept, crossed))?;

    let shape = editor.shape(node.outputs[0]);
    let has_whole_rows = |value: Id| editor.shape(value).last() == shape.last();
    let suits = editor.element_type(x) == ElementType::F32
        && shape.len() >= 2
        && editor.shape(x) == shape
        && has_whole_rows(cosines)
        && has_whole_rows(sines);
    if !suits {
        return None;
    }

    let stage = Simple::new(KIND, OPERATIONS, rotate).uncut(shape.len() - 1..);
    Some(node.replaced(Traits::whole(KIND, Order::OnlyRows).of(stage), &[x, cosines, sines]))
}

fn rotate(mut call: Call<'_>) -> Result<(), Error> {
    let output = call.output()?;
    let x = call.input(FEATURES)?;
    Ok(rotate_halves(call.isa(), x, call.input(COSINES)?, call.input(SINES)?, output)?)
}

/// Matches `kept = x * cosines` and `crossed = concat(-upper, lower) * sines`, and returns `x`, the
/// cosines and the sines.
fn match_terms(editor: &Editor, kept: Id, crossed: Id) -> Option<[Id; 3]> {
    let (x, sines) = both_orders(editor.match_binary(crossed, Binary::Mul)?)
        .find_map(|(swapped, sines)| Some((match_swapped_halves(editor, swapped)?, sines)))?;
    let (_, cosines) =
        both_orders(editor.match_binary(kept, Binary::Mul)?).find(|&(factor, _)| factor == x)?;
    Some([x, cosines, sines])
}

/// Matches `value = concat(-upper, lower)`, and returns the `x` that has those halves.
fn match_swapped_halves(editor: &Editor, value: Id) -> Option<Id> {
    let concat = editor.producer(value)?;
    let Kind::Concat { axis } = concat.kind else { return None };
    let &[negated, lower] = &concat.inputs[..] else { return None };
    let upper = editor.match_unary(negated, Unary::Neg)?;

    let shape = editor.shape(value);
    let half = editor.shape(lower)[axis];
    let x = match_slice(editor, lower, axis, 0)?;
    let are_halves = axis + 1 == shape.len()
        && shape[axis] == 2 * half
        && editor.shape(x) == shape
        && match_slice(editor, upper, axis, half) == Some(x);
    are_halves.then_some(x)
}

/// Matches a slice with no gaps from `start` on along `axis`, and returns its source.
fn match_slice(editor: &Editor, value: Id, axis: usize, start: usize) -> Option<Id> {
    let node = editor.producer(value)?;
    let &Alias::Slice { axis: sliced_axis, start: first, step: 1 } = node.alias()? else {
        return None;
    };
    (sliced_axis == axis && first == start).then_some(node.inputs[0])
}
