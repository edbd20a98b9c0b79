//! Decides when each [deferred](Deferred) constant is read.
//!
//! | The constant | It is read |
//! |---|---|
//! | The weights of a matrix product | By the job that packs them |
//! | A table whose rows are looked up | Last, unless it is tied to a product's weights by then |
//! | Any other | First, before any pass looks at the graph |

use std::collections::{HashMap, HashSet};

use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;
use rayon::iter::{IndexedParallelIterator, IntoParallelRefIterator, ParallelIterator};

use super::WEIGHTS;
use super::liveness::{count_uses, find_lookup_tables, find_variable_values};
use crate::error::Result;
use crate::ir::op::Deferred;
use crate::ir::{Graph, Op, SourceNode};

/// Reads the constants whose elements the passes may need, in a model and all its subgraphs.
pub(super) fn read_all_but_weights(model: &mut Graph) -> Result<()> {
    read_where(model, &find_needed_values)
}

/// Reads the constants that were left for packing but were not packed. Only lookup tables still wait.
pub(super) fn read_all_but_tables(graph: &mut Graph) -> Result<()> {
    read_where(graph, &|graph| {
        let tables = find_lookup_tables(graph);
        (0..graph.types.len()).map(|value| !tables.contains(&value)).collect()
    })
}

/// Reads all that is still deferred and has a reader.
pub(super) fn read_rest(model: &mut Graph) -> Result<()> {
    read_where(model, &|graph| vec![true; graph.types.len()])
}

/// For each value, whether anything reads it other than as a product's weights or as a lookup table.
/// Those may be transposed and widened on their way.
fn find_needed_values(graph: &Graph) -> Vec<bool> {
    let is_variable = find_variable_values(graph);
    let mut is_needed = vec![false; graph.types.len()];
    for &(_, output) in &graph.outputs {
        is_needed[output] = true;
    }

    // Going backwards visits all the readers of a value before the node that writes it.
    for node in graph.nodes.iter().rev() {
        let result = node.outputs[0];
        for (position, &input) in node.inputs.iter().enumerate() {
            let Some(input) = input else { continue };
            let can_wait = match node.op {
                Op::MatrixTranspose | Op::Transpose(_) | Op::Cast(ElementType::F32) => {
                    !is_needed[result]
                }
                // A node that reads only constants is folded.
                _ if !is_variable[result] => false,
                Op::MatMul | Op::MatMulInteger => position == WEIGHTS,
                Op::BlockMatMul(_) => position >= WEIGHTS,
                Op::Gather { axis: 0 } => position == 0,
                _ => false,
            };
            is_needed[input] |= !can_wait;
        }
    }
    is_needed
}

/// Says of each value of a graph whether it is to be read now, if it is deferred.
type Selection<'a> = dyn Fn(&Graph) -> Vec<bool> + 'a;

/// Reads the selected constants of a graph and its subgraphs, in parallel. A tensor that several of
/// them hold is read once, if any selects it.
fn read_where(graph: &mut Graph, select: &Selection<'_>) -> Result<()> {
    drop_unread(graph);
    let mut wanted = Vec::new();
    list_selected(graph, select, &mut wanted);
    if wanted.is_empty() {
        return Ok(());
    }
    let mut seen = HashSet::new();
    wanted.retain(|(_, tensor)| seen.insert(tensor.address()));

    // Tensors differ greatly in size, so each is a task of its own.
    let outcomes: Vec<_> =
        wanted.par_iter().with_max_len(1).map(|(_, tensor)| tensor.read()).collect();
    let mut tensors = HashMap::new();
    for ((node, deferred), outcome) in wanted.into_iter().zip(outcomes) {
        tensors.insert(deferred.address(), outcome.map_err(|fault| node.blame(fault))?);
    }
    replace_by_constants(graph, &tensors);
    Ok(())
}

/// Appends each selected node of a graph and its subgraphs to `list`, with its tensor.
fn list_selected<'a>(
    graph: &'a Graph,
    select: &Selection<'_>,
    list: &mut Vec<(&'a SourceNode, &'a Deferred)>,
) {
    let mut is_selected = None;
    for node in &graph.nodes {
        if let Op::Deferred(tensor) = &node.op
            && is_selected.get_or_insert_with(|| select(graph))[node.outputs[0]]
        {
            list.push((node, tensor));
        }
        for subgraph in node.op.subgraphs() {
            list_selected(subgraph, select, list);
        }
    }
}

/// Replaces each deferred tensor whose address is in `tensors` by a constant, in subgraphs too.
fn replace_by_constants(graph: &mut Graph, tensors: &HashMap<usize, AnyTensor>) {
    for mut node in std::mem::take(&mut graph.nodes) {
        if let Op::Deferred(deferred) = &node.op
            && let Some(tensor) = tensors.get(&deferred.address())
        {
            graph.constants[node.outputs[0]] = Some(tensor.clone());
            continue;
        }
        for subgraph in node.op.subgraphs_mut() {
            replace_by_constants(subgraph, tensors);
        }
        graph.nodes.push(node);
    }
}

/// Drops the deferred tensors that nothing reads, in subgraphs too. Unlike pruning, it suits a graph
/// whose branches have been inlined.
fn drop_unread(graph: &mut Graph) {
    let uses = count_uses(graph);
    graph.nodes.retain(|node| !matches!(node.op, Op::Deferred(_)) || uses[node.outputs[0]] > 0);
    for node in &mut graph.nodes {
        for subgraph in node.op.subgraphs_mut() {
            drop_unread(subgraph);
        }
    }
}
