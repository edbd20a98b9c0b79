//! Puts nodes in an order in which each follows those that it reads from.

use std::collections::{HashMap, HashSet};

use crate::error::{Result, invalid};
use crate::proto::GraphProto;

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Waiting,
    Open,
    Placed,
}

/// The positions of the nodes. A file that is in order already keeps its order. A subgraph may
/// read what it does not define.
pub(crate) fn sorted(graph: &GraphProto, is_subgraph: bool) -> Result<Vec<usize>> {
    let initializers = graph.initializers.iter().map(|tensor| tensor.name.as_str());
    let given: HashSet<_> =
        initializers.chain(graph.inputs.iter().map(|it| it.name.as_str())).collect();

    let mut producers = HashMap::new();
    for (position, node) in graph.nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            if given.contains(name.as_str()) || producers.insert(name, position).is_some() {
                invalid!("node {:?} defines {name:?}, which is defined elsewhere too", node.name);
            }
        }
    }

    let mut progress = vec![Progress::Waiting; graph.nodes.len()];
    let mut order = Vec::with_capacity(graph.nodes.len());
    // Each open node, with its next input. A stack of our own, since a chain can be any length.
    let mut open = Vec::new();
    for root in 0..graph.nodes.len() {
        if progress[root] == Progress::Waiting {
            open.push((root, 0));
        }
        while let Some((position, input)) = open.pop() {
            let node = &graph.nodes[position];
            let Some(name) = node.reads().nth(input) else {
                progress[position] = Progress::Placed;
                order.push(position);
                continue;
            };
            progress[position] = Progress::Open;
            open.push((position, input + 1));
            match producers.get(name).map(|&producer| (producer, progress[producer])) {
                Some((producer, Progress::Waiting)) => open.push((producer, 0)),
                Some((_, Progress::Open)) => {
                    invalid!("the graph has a cycle through node {:?} and {name:?}", node.name)
                }
                None if !is_subgraph && !name.is_empty() && !given.contains(name.as_str()) => {
                    invalid!("node {:?} reads {name:?}, which nothing defines", node.name)
                }
                _ => {}
            }
        }
    }
    Ok(order)
}
