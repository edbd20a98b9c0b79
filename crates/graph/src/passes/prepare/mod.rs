//! What is done to a graph once, before any shape is known.

mod affine;
mod flush;
mod pack;
mod widen;

use std::collections::HashSet;

use crate::error::Result;
use crate::ir::weights::Weights;
use crate::ir::{Graph, evaluate};
use crate::options::Target;

pub(crate) fn prepare(graph: &mut Graph, target: &Target) -> Result<()> {
    prune(graph);
    widen::widen(graph);
    prune(graph);
    fold_constants(graph, target)?;
    let affines = affine::absorb(graph);
    pack::pack(graph, affines)?;
    flush::parameters(graph)?;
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
fn fold_constants(graph: &mut Graph, target: &Target) -> Result<()> {
    let mut uses = uses(graph);
    for node in std::mem::take(&mut graph.nodes) {
        let known = |value: usize| graph.constants[value].as_deref().cloned();
        let Some(results) = evaluate(target, &node, known)? else {
            graph.nodes.push(node);
            continue;
        };
        for (&output, tensor) in node.outputs.iter().zip(results) {
            graph.constants[output] = (uses[output] > 0).then(|| Box::new(tensor));
        }
        for &input in node.inputs.iter().flatten() {
            uses[input] -= 1;
            graph.constants[input].take_if(|_| uses[input] == 0);
        }
    }
    Ok(())
}

pub(crate) fn weight_bytes(graph: &Graph) -> usize {
    let constants = graph.constants.iter().flatten();
    let loose = constants.map(|tensor| tensor.layout().span().len() * tensor.element_type().size());
    let mut counted = HashSet::new();
    let packed = graph.nodes.iter().filter_map(|node| node.weights.as_ref());
    loose
        .chain(packed.filter(|weights| counted.insert(weights.address())).map(Weights::bytes))
        .sum()
}
