//! Sorts a graph's nodes topologically, so that each follows those whose results it reads.

use std::collections::{HashMap, HashSet};

use crate::error::{Result, invalid};
use crate::proto::GraphProto;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum GraphKind {
    /// The model's own graph, which must define every name that it reads.
    Main,
    /// A graph inside a node, which may read the names of the graphs around it.
    Subgraph,
}

/// How far the search has come with a node.
#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Unvisited,
    /// The node waits on the stack for the producers of its inputs.
    Waiting,
    Placed,
}

/// A node on the stack of the search.
struct Visit {
    position: usize,
    /// The position, among the names that the node reads, of the next name whose producer is to be
    /// visited.
    next_input: usize,
}

/// The positions of the nodes in topological order. A file that is in order already keeps its
/// order.
///
/// This is a depth-first search that places a node once the producers of all its inputs are placed.
/// It keeps its own stack rather than recursing, since a chain of nodes can have any length.
pub(crate) fn topological_order(graph: &GraphProto, kind: GraphKind) -> Result<Vec<usize>> {
    let given: HashSet<_> = graph.names_given().collect();
    let producers = find_producers(graph, &given)?;

    let mut progress = vec![Progress::Unvisited; graph.nodes.len()];
    let mut order = Vec::with_capacity(graph.nodes.len());
    let mut stack = Vec::new();
    for root in 0..graph.nodes.len() {
        if progress[root] == Progress::Unvisited {
            stack.push(Visit { position: root, next_input: 0 });
        }
        while let Some(Visit { position, next_input }) = stack.pop() {
            let node = &graph.nodes[position];
            let Some(name) = node.names_read().nth(next_input) else {
                progress[position] = Progress::Placed;
                order.push(position);
                continue;
            };
            progress[position] = Progress::Waiting;
            stack.push(Visit { position, next_input: next_input + 1 });

            if let Some(&producer) = producers.get(name) {
                match progress[producer] {
                    Progress::Unvisited => stack.push(Visit { position: producer, next_input: 0 }),
                    Progress::Waiting => {
                        invalid!("the graph has a cycle through node {:?} and {name:?}", node.name);
                    }
                    Progress::Placed => {}
                }
            } else if kind == GraphKind::Main && !name.is_empty() && !given.contains(name) {
                invalid!("node {:?} reads {name:?}, which nothing defines", node.name);
            }
        }
    }
    Ok(order)
}

/// Maps each name to the position of the node that defines it, and refuses a second definition.
fn find_producers<'a>(
    graph: &'a GraphProto,
    given: &HashSet<&String>,
) -> Result<HashMap<&'a String, usize>> {
    let mut producers = HashMap::new();
    for (position, node) in graph.nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            let earlier_producer = producers.insert(name, position);
            if earlier_producer.is_some() || given.contains(name) {
                invalid!("node {:?} defines {name:?}, which is defined elsewhere too", node.name);
            }
        }
    }
    Ok(producers)
}
