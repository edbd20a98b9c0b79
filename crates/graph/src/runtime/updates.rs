//! Finds what is still known of an input after a run has overwritten it, and has then stopped.

use crate::ir::{Graph, Op, SourceNode};

/// The input of a scatter that holds the tensor to change.
const SCATTER_DATA: usize = 0;
/// The inputs of `Op::GroupQueryAttention` that hold the past keys and values.
const GROUP_QUERY_PASTS: [usize; 2] = [3, 4];

/// How a graph changes one of its inputs in place, from the most harmful way to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Update {
    /// A second run on the changed tensor might give other results: the update combines with the old
    /// elements, or something else reads them.
    Irreversible,
    /// Some elements are replaced. The same run can start again from the changed tensor.
    Repeatable,
    /// Only the padding after each sequence of a KV cache is replaced, so no token is lost.
    FillsPadding,
}

/// A node that reads the elements of an input, and what it would do to them in place.
struct Reader<'a> {
    node: &'a SourceNode,
    update: Update,
}

/// The update of each of a graph's inputs, whichever branches a run takes.
pub(super) fn of_inputs(graph: &Graph) -> Vec<Update> {
    let input_position =
        |value| graph.inputs.binary_search_by_key(&value, |(_, input)| *input).ok();

    let mut readers: Vec<Vec<Reader>> = graph.inputs.iter().map(|_| Vec::new()).collect();
    for node in &graph.nodes {
        if matches!(node.op, Op::Shape { .. } | Op::Size) {
            continue;
        }
        for (operand, value) in node.inputs.iter().enumerate() {
            if let Some(position) = value.and_then(input_position) {
                readers[position].push(Reader { node, update: update_by(&node.op, operand) });
            }
        }
    }

    let mut updates: Vec<Update> =
        readers.iter().map(|readers| joint_update(graph, readers)).collect();
    for &(_, value) in &graph.outputs {
        if let Some(position) = input_position(value) {
            updates[position] = Update::Irreversible;
        }
    }
    updates
}

/// What an operator does to its input at position `operand`, if it works in place.
fn update_by(op: &Op, operand: usize) -> Update {
    match op {
        Op::GroupQueryAttention(_) if GROUP_QUERY_PASTS.contains(&operand) => Update::FillsPadding,
        Op::TensorScatter { .. }
        | Op::ScatterNd(None)
        | Op::ScatterElements { reduction: None, .. }
            if operand == SCATTER_DATA =>
        {
            Update::Repeatable
        }
        _ => Update::Irreversible,
    }
}

/// The most harmful update by any of an input's readers. It is irreversible if two of them can run.
fn joint_update(graph: &Graph, readers: &[Reader<'_>]) -> Update {
    let mut update = Update::FillsPadding;
    for (index, reader) in readers.iter().enumerate() {
        let excludes = |earlier: &Reader<'_>| exclude_each_other(graph, earlier.node, reader.node);
        if !readers[..index].iter().all(excludes) {
            return Update::Irreversible;
        }
        update = update.min(reader.update);
    }
    update
}

/// Whether two nodes lie in opposite branches of one condition.
fn exclude_each_other(graph: &Graph, first: &SourceNode, second: &SourceNode) -> bool {
    graph.guards_of(first).any(|guard| {
        graph
            .guards_of(second)
            .any(|other| other.condition == guard.condition && other.wanted != guard.wanted)
    })
}
