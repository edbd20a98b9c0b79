//! What is done to a graph once, before any shape is known.
//!
//! Each pass leaves a graph that means what it did, in nodes that can be lowered as they stand. A node
//! that is to be computed another way gets another operator. [`verify`] holds the passes to the
//! operators' signatures before anything is computed from their nodes.

mod affine;
mod control;
mod flush;
mod pack;
mod quantized;
mod tables;
mod verify;
mod widen;

use std::collections::HashSet;

use self::verify::verify;
use crate::error::Result;
use crate::ir::operators::control::subgraphs;
use crate::ir::operators::family::QUANTIZED;
use crate::ir::{FOLDED_LEN, Graph, Op, evaluate, stored};
use crate::options::Target;

/// In a subgraph, a node that fails on constants is left alone, since it may never run.
pub(crate) fn prepare(graph: &mut Graph, target: &Target, is_subgraph: bool) -> Result<()> {
    prune(graph);
    control::prepare_subgraphs(graph, target)?;
    widen::widen(graph);
    prune(graph);
    if QUANTIZED && graph.nodes.iter().any(|node| matches!(node.op, Op::Dequantize(_))) {
        fold_constants(graph, target, is_subgraph, |op| !matches!(op, Op::Dequantize(_)))?;
        quantized::recognise_layers(graph);
        quantized::quantize_early(graph);
        verify(graph)?;
        tables::tabulate(graph, target);
        prune(graph);
    }
    fold_constants(graph, target, is_subgraph, |_| true)?;
    pack::pack(graph, &target.options)?;
    flush::parameters(graph)?;
    verify(graph)?;
    control::inline_branches(graph);
    graph.nodes.shrink_to_fit();
    graph.constants.shrink_to_fit();
    Ok(())
}

/// For each value, how many times it is a node's input or the graph's output.
fn uses(graph: &Graph) -> Vec<usize> {
    let mut uses = vec![0; graph.types.len()];
    let read = graph.nodes.iter().flat_map(|node| node.inputs.iter().flatten());
    read.chain(graph.outputs.iter().map(|(_, value)| value)).for_each(|&value| uses[value] += 1);
    uses
}

/// Drops the nodes and constants that no output depends on.
fn prune(graph: &mut Graph) {
    let mut live = vec![false; graph.types.len()];
    graph.outputs.iter().for_each(|&(_, value)| live[value] = true);
    for node in graph.nodes.iter().rev() {
        if node.outputs.iter().any(|&output| live[output]) {
            node.inputs.iter().flatten().for_each(|&input| live[input] = true);
        }
    }
    graph.nodes.retain(|node| node.outputs.iter().any(|&output| live[output]));
    prune_constants(graph);
}

fn prune_constants(graph: &mut Graph) {
    for (uses, constant) in uses(graph).into_iter().zip(&mut graph.constants) {
        constant.take_if(|_| uses == 0);
    }
}

/// Computes the nodes that read only constants, freeing each constant after its last reader.
fn fold_constants(
    graph: &mut Graph,
    target: &Target,
    is_subgraph: bool,
    may_fold: fn(&Op) -> bool,
) -> Result<()> {
    verify(graph)?;
    let mut uses = uses(graph);
    // The constants may double, and no more.
    let mut room = FOLDED_LEN + graph.constants.iter().flatten().map(stored).sum::<usize>();
    for node in std::mem::take(&mut graph.nodes) {
        let known = |value: usize| graph.constants[value].as_ref().cloned();
        let results =
            if may_fold(&node.op) { evaluate(target, &node, room, known) } else { Ok(None) };
        let Some(results) =
            results.or_else(|error| if is_subgraph { Ok(None) } else { Err(error) })?
        else {
            graph.nodes.push(node);
            continue;
        };
        for &input in node.inputs.iter().flatten() {
            uses[input] -= 1;
            room +=
                graph.constants[input].take_if(|_| uses[input] == 0).map_or(0, |it| stored(&it));
        }
        for (&output, tensor) in node.outputs.iter().zip(results).filter(|&(&it, _)| uses[it] > 0) {
            room = room.saturating_sub(stored(&tensor));
            graph.constants[output] = Some(tensor);
        }
    }
    Ok(())
}

pub(crate) fn weight_bytes(graph: &Graph) -> usize {
    let constants = graph.constants.iter().flatten();
    let loose = constants.map(|tensor| tensor.layout().span().len() * tensor.element_type().size());
    let mut counted = HashSet::new();
    let packed = graph.nodes.iter().filter_map(|node| node.weights.as_ref());
    let packed = packed.filter(|weights| counted.insert(weights.address()));
    let packed = packed.map(|weights| weights.bytes());
    let bodies = graph.nodes.iter().flat_map(|node| subgraphs(&node.op)).map(weight_bytes);
    loose.chain(packed).chain(bodies).sum()
}
