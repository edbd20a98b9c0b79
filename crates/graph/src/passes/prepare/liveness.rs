//! Counts the readers of a graph's values, and drops what nothing reads.

use crate::ir::{Graph, SourceNode};

/// For each value, how many times it is an input of a node or an output of the graph.
pub(super) fn count_uses(graph: &Graph) -> Vec<usize> {
    let mut uses = vec![0; graph.types.len()];
    for node in &graph.nodes {
        for &input in node.inputs.iter().flatten() {
            uses[input] += 1;
        }
    }
    for &(_, output) in &graph.outputs {
        uses[output] += 1;
    }
    uses
}

/// Drops the nodes and the constants that no output depends on.
pub(super) fn prune(graph: &mut Graph) {
    let mut is_live = vec![false; graph.types.len()];
    for &(_, output) in &graph.outputs {
        is_live[output] = true;
    }
    // Going backwards visits all the readers of a value before the node that writes it.
    for node in graph.nodes.iter().rev() {
        if has_live_output(node, &is_live) {
            for &input in node.inputs.iter().flatten() {
                is_live[input] = true;
            }
        }
    }
    graph.nodes.retain(|node| has_live_output(node, &is_live));
    prune_constants(graph);
}

/// Drops the constants that nothing reads.
pub(super) fn prune_constants(graph: &mut Graph) {
    for (uses, constant) in count_uses(graph).into_iter().zip(&mut graph.constants) {
        if uses == 0 {
            *constant = None;
        }
    }
}

fn has_live_output(node: &SourceNode, is_live: &[bool]) -> bool {
    node.outputs.iter().any(|&output| is_live[output])
}
