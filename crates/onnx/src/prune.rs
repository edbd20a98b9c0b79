//! Drops what no output depends on, so that it needs no support and its weights are not read.

use std::collections::{HashMap, HashSet};

use crate::proto::{GraphProto, NodeProto};

/// The position of one output of one node.
struct OutputPosition {
    node: usize,
    output: usize,
}

/// What a graph's outputs depend on.
struct Liveness {
    /// Whether each node is needed.
    is_needed: Vec<bool>,
    /// The outputs of nodes that neither a needed node nor the graph's outputs read.
    unread_outputs: Vec<OutputPosition>,
}

/// Drops the nodes that no output needs, and clears the names of the results that are then unread,
/// also in subgraphs. It fills in each node's `captures` on the way.
pub(crate) fn prune(graph: &mut GraphProto) {
    for node in &mut graph.nodes {
        prune_subgraphs(node);
    }

    let liveness = find_liveness(graph);
    for position in liveness.unread_outputs {
        let node = &mut graph.nodes[position.node];
        // Before opset 14, naming its further outputs is what puts a batch norm in training mode.
        if node.op_type != "BatchNormalization" {
            node.outputs[position.output].clear();
        }
    }

    let mut is_needed = liveness.is_needed.into_iter();
    graph.nodes.retain(|_| is_needed.next().expect("each node has a flag"));
    graph.nodes.shrink_to_fit();
}

/// Prunes a node's subgraphs, and records the outer names that they still read.
fn prune_subgraphs(node: &mut NodeProto) {
    let mut captures = Vec::new();
    for subgraph in node.subgraphs_mut() {
        prune(subgraph);
        captures.extend(outer_names_read(subgraph));
    }
    captures.sort();
    captures.dedup();
    node.captures = captures;
}

/// The names that a subgraph reads but does not define.
fn outer_names_read(subgraph: &GraphProto) -> Vec<String> {
    let results = subgraph.nodes.iter().flat_map(|node| &node.outputs);
    let defined: HashSet<_> = results.chain(subgraph.names_given()).collect();
    let outer = subgraph.names_read().filter(|name| !name.is_empty() && !defined.contains(name));
    outer.cloned().collect()
}

/// Walks back from the graph's outputs. Each name that is reached is removed from the map of
/// definitions, so the definitions that remain at the end are the unread ones.
fn find_liveness(graph: &GraphProto) -> Liveness {
    // A name with two definitions keeps both, so that sorting the nodes can refuse it.
    let mut definitions: HashMap<&String, Vec<OutputPosition>> = HashMap::new();
    for (node, proto) in graph.nodes.iter().enumerate() {
        for (output, name) in proto.outputs.iter().enumerate() {
            if !name.is_empty() {
                definitions.entry(name).or_default().push(OutputPosition { node, output });
            }
        }
    }

    let mut is_needed = vec![false; graph.nodes.len()];
    let mut wanted: Vec<_> = graph.outputs.iter().map(|output| &output.name).collect();
    while let Some(name) = wanted.pop() {
        let Some(positions) = definitions.remove(name) else { continue };
        for position in positions {
            if !is_needed[position.node] {
                is_needed[position.node] = true;
                wanted.extend(graph.nodes[position.node].names_read());
            }
        }
    }
    Liveness { is_needed, unread_outputs: definitions.into_values().flatten().collect() }
}
