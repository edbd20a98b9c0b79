//! Finds whether two parts of a graph do the same to different values, as a network's layers do.

use std::collections::{BTreeMap, HashMap};
use std::iter::zip;

use crate::ir::{Graph, SourceNode};
use crate::passes::segment::{Rest, same_bits};

/// The counterpart in one part of a graph of each value in another. The default changes nothing.
#[derive(Debug, Default)]
pub(super) struct Renaming {
    /// The values that have a counterpart, in ascending order.
    values: Vec<usize>,
    counterparts: Vec<usize>,
}

impl Renaming {
    /// The renaming that turns `template` into `part`, or `None` if they do different things.
    pub(super) fn between(graph: &Graph, template: &Rest, part: &Rest) -> Option<Self> {
        if template.nodes.len() != part.nodes.len() || template.wanted.len() != part.wanted.len() {
            return None;
        }
        let mut matcher = Matcher { graph, forward: BTreeMap::new(), backward: HashMap::new() };
        let nodes_match = zip(&template.nodes, &part.nodes)
            .all(|(&left, &right)| matcher.match_nodes(&graph.nodes[left], &graph.nodes[right]));
        let results_match = nodes_match
            && zip(&template.wanted, &part.wanted)
                .all(|(&left, &right)| matcher.match_values(left, right));
        if !results_match {
            return None;
        }
        let (values, counterparts) = matcher.forward.into_iter().unzip();
        Some(Self { values, counterparts })
    }

    pub(super) fn apply(&self, value: usize) -> usize {
        match self.values.binary_search(&value) {
            Ok(index) => self.counterparts[index],
            Err(_) => value,
        }
    }
}

/// Pairs the values of two parts one to one, as it meets them.
struct Matcher<'a> {
    graph: &'a Graph,
    forward: BTreeMap<usize, usize>,
    backward: HashMap<usize, usize>,
}

impl Matcher<'_> {
    fn match_nodes(&mut self, left: &SourceNode, right: &SourceNode) -> bool {
        let graph = self.graph;
        let weights_of = |node: &SourceNode| node.weights.as_ref().map(|weights| weights.address());
        let branches_of = |node| graph.guards_of(node).map(|guard| guard.wanted);
        let is_same_operation = left.op == right.op
            && weights_of(left) == weights_of(right)
            && left.inputs.iter().map(Option::is_some).eq(right.inputs.iter().map(Option::is_some))
            && left.outputs.len() == right.outputs.len()
            && branches_of(left).eq(branches_of(right));

        let inputs = zip(graph.values_read_by(left), graph.values_read_by(right));
        let outputs = zip(left.outputs.iter().copied(), right.outputs.iter().copied());
        is_same_operation
            && inputs.chain(outputs).all(|(left, right)| self.match_values(left, right))
    }

    /// Pairs two values, unless they are unlike or either has another counterpart already.
    fn match_values(&mut self, left: usize, right: usize) -> bool {
        if self.graph.types[left] != self.graph.types[right] {
            return false;
        }
        match (&self.graph.constants[left], &self.graph.constants[right]) {
            (Some(_), Some(_)) if left == right => true,
            (Some(left), Some(right)) => same_bits(left.view(), right.view()),
            (None, None) => {
                *self.forward.entry(left).or_insert(right) == right
                    && *self.backward.entry(right).or_insert(left) == left
            }
            _ => false,
        }
    }
}
