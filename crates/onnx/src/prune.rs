//! Drops what no output depends on, so that it needs no support and its weights are not read.

use std::collections::{HashMap, HashSet};

use bandwise_view::sort_indices;

use crate::proto::GraphProto;

/// Drops the nodes that no output needs, and the names of outputs that no remaining node reads. It
/// also finds what each node's subgraphs capture.
pub(crate) fn prune(graph: &mut GraphProto) {
    for node in &mut graph.nodes {
        let mut names = Vec::new();
        node.subgraphs().for_each(|subgraph| names.append(&mut captures(subgraph)));
        let mut order: Vec<_> = (0..names.len()).collect();
        sort_indices(&mut order, |at| &names[at]);
        node.captures = order.into_iter().map(|at| names[at].clone()).collect();
        node.captures.dedup();
    }
    // A name with two definitions keeps both, for the ordering to refuse.
    let mut producers: HashMap<&str, Vec<[usize; 2]>> = HashMap::new();
    for (position, node) in graph.nodes.iter().enumerate() {
        for (output, name) in node.outputs.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            producers.entry(name).or_default().push([position, output]);
        }
    }
    let mut needed = vec![false; graph.nodes.len()];
    let mut wanted: Vec<_> = graph.outputs.iter().map(|output| &output.name).collect();
    while let Some(name) = wanted.pop() {
        for [position, _] in producers.remove(name.as_str()).unwrap_or_default() {
            if !std::mem::replace(&mut needed[position], true) {
                wanted.extend(graph.nodes[position].reads());
            }
        }
    }
    let unread: Vec<_> = producers.into_values().flatten().collect();
    for [position, output] in unread {
        let node = &mut graph.nodes[position];
        // Before opset 14, naming its further outputs is what puts a batch norm in training mode.
        if node.op_type != "BatchNormalization" {
            node.outputs[output].clear();
        }
    }
    let mut needed = needed.into_iter();
    graph.nodes.retain(|_| needed.next() == Some(true));
    graph.nodes.shrink_to_fit();
}

/// Prunes a subgraph, and lists what it reads but does not define.
fn captures(graph: &mut GraphProto) -> Vec<String> {
    prune(graph);
    let given =
        graph.inputs.iter().map(|it| &it.name).chain(graph.initializers.iter().map(|it| &it.name));
    let own: HashSet<_> = graph.nodes.iter().flat_map(|node| &node.outputs).chain(given).collect();
    graph.reads().filter(|name| !name.is_empty() && !own.contains(name)).cloned().collect()
}
