//! Counts the readers of a graph's values, and drops what nothing reads.

use std::collections::HashSet;

use crate::ir::{Graph, Op, SourceNode};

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

/// For each value, whether it depends on an input of the graph.
pub(super) fn find_variable_values(graph: &Graph) -> Vec<bool> {
    let mut is_variable = vec![false; graph.types.len()];
    for &(_, input) in &graph.inputs {
        is_variable[input] = true;
    }
    for node in &graph.nodes {
        if node.inputs.iter().flatten().any(|&input| is_variable[input]) {
            for &output in &node.outputs {
                is_variable[output] = true;
            }
        }
    }
    is_variable
}

/// The values whose only use is to have their rows looked up, by Gathers along the first axis.
pub(super) fn find_lookup_tables(graph: &Graph) -> HashSet<usize> {
    let mut other_uses = count_uses(graph);
    let mut tables = HashSet::new();
    for node in &graph.nodes {
        if let (Op::Gather { axis: 0 }, Some(table)) = (&node.op, node.input(0)) {
            other_uses[table] -= 1;
            if other_uses[table] == 0 {
                tables.insert(table);
            }
        }
    }
    tables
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
