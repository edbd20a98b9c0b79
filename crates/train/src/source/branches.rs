//! Lays the nodes of every branch out among those of the outer graph, each under its guards.
//!
//! A weight of a subgraph is the same weight as any other of its name, inside or outside, as long
//! as their tensors are equal. That is how an ONNX branch reads an outer initializer.

use std::collections::{BTreeMap, HashMap};

use bandwise_graph::{Graph, Op, Value};
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};

use super::Source;
use crate::node::{Guard, Node};

/// Fills in a source's nodes from its written nodes, and adds the weights of their subgraphs.
pub(super) fn inline(source: &mut Source) {
    let nodes = source.written_nodes.clone();
    let mut inliner =
        Inliner { source, value_factory: Graph::new(), hoisted_weights: HashMap::new() };
    inliner.hoist_weights(&nodes);
    for node in nodes {
        inliner.add_node(node);
    }
}

/// The names and tensors of the weights in an operator's subgraphs, however deeply they are nested.
fn inner_weights(op: &Op) -> Vec<(&str, &AnyTensor)> {
    let subgraphs = match op {
        Op::If(then, otherwise) => vec![then.graph(), otherwise.graph()],
        Op::Loop(options) => vec![options.body.graph()],
        _ => Vec::new(),
    };
    let mut weights = Vec::new();
    for graph in subgraphs {
        for (name, weight) in graph.weights() {
            weights.push((name, graph.constant_value(weight).expect("a weight is a constant")));
        }
        for node in graph.nodes() {
            weights.extend(inner_weights(node.op));
        }
    }
    weights
}

/// Compares two tensors, by their bytes where it can, since NaN equals nothing.
fn are_equal(one: &AnyTensor, other: &AnyTensor) -> bool {
    let (Some(bytes), Some(other_bytes)) = (one.as_bytes(), other.as_bytes()) else {
        return one == other;
    };
    one.element_type() == other.element_type()
        && one.shape() == other.shape()
        && (std::ptr::eq(bytes, other_bytes) || bytes == other_bytes)
}

struct Inliner<'a> {
    source: &'a mut Source,
    /// A graph that serves only to make new values. A subgraph's own values will not do, since two
    /// nodes may hold the same subgraph.
    value_factory: Graph,
    /// The source's weights that subgraphs read, by their names.
    hoisted_weights: HashMap<String, Value>,
}

impl Inliner<'_> {
    fn new_value(&mut self, element_type: ElementType) -> Value {
        // Only the value's identity is wanted, so its tensor is a placeholder.
        let value = self.value_factory.constant(Tensor::scalar(false));
        self.source.types.insert(value, element_type);
        value
    }

    fn new_constant(&mut self, tensor: &AnyTensor) -> Value {
        let value = self.new_value(tensor.element_type());
        self.source.constants.insert(value, tensor.clone());
        value
    }

    /// Makes the weights in the subgraphs of `nodes` weights of the source.
    fn hoist_weights(&mut self, nodes: &[Node]) {
        let mut weights: BTreeMap<String, Value> = self.source.weights.drain(..).collect();

        // A name means the outer weight's tensor if there is one, and otherwise the first inner one.
        let mut meanings: BTreeMap<&str, AnyTensor> = BTreeMap::new();
        for (name, tensor) in nodes.iter().flat_map(|node| inner_weights(&node.op)) {
            let meaning = meanings.entry(name).or_insert_with(|| match weights.get(name) {
                Some(outer) => self.source.constants[outer].clone(),
                None => tensor.clone(),
            });
            if !are_equal(meaning, tensor) {
                self.source.ambiguous_names.insert(name.to_owned(), tensor.element_type());
            }
        }

        for (name, tensor) in meanings {
            if self.source.ambiguous_names.contains_key(name) {
                continue;
            }
            let weight =
                weights.entry(name.to_owned()).or_insert_with(|| self.new_constant(&tensor));
            self.hoisted_weights.insert(name.to_owned(), *weight);
        }
        self.source.weights = weights.into_iter().collect();
    }

    /// Adds a node to the source, or the nodes of both branches if it is an If.
    fn add_node(&mut self, node: Node) {
        if let Op::If(then, otherwise) = &node.op {
            self.add_branch(&node, then.graph(), true);
            self.add_branch(&node, otherwise.graph(), false);
            return;
        }
        // Any other node with a subgraph is a loop.
        for (name, _) in inner_weights(&node.op) {
            if let Some(&weight) = self.hoisted_weights.get(name) {
                self.source.read_in_loops.insert(weight);
            }
        }
        self.source.nodes.push(node);
    }

    /// Adds the nodes of the branch that an If takes when its condition is `wanted`.
    fn add_branch(&mut self, if_node: &Node, branch: &Graph, wanted: bool) {
        let inputs: Vec<Value> = if_node.inputs.iter().flatten().copied().collect();
        let (&condition, arguments) = inputs.split_first().expect("an If has a condition");
        let mut guards = if_node.guards.clone();
        guards.push(Guard { node_name: if_node.name.as_str().into(), condition, wanted });

        let mut translations = HashMap::new();
        for ((_, input), &argument) in branch.inputs().zip(arguments) {
            translations.insert(input, argument);
        }
        for (name, weight) in branch.weights() {
            if let Some(&hoisted) = self.hoisted_weights.get(name) {
                translations.insert(weight, hoisted);
            }
        }

        for mut node in Node::all(branch) {
            for value in node.inputs.iter_mut().flatten().chain(&mut node.outputs) {
                *value = self.translate(branch, &mut translations, *value);
            }
            self.add_node(Node { guards: guards.clone(), ..node });
        }

        // Both branches write the If's outputs, and only one of them runs.
        for ((_, result), &output) in branch.outputs().zip(&if_node.outputs) {
            let result = self.translate(branch, &mut translations, result);
            self.source.nodes.push(Node {
                name: if_node.name.clone(),
                op: Op::Identity,
                inputs: vec![Some(result)],
                outputs: vec![output],
                guards: guards.clone(),
            });
        }
    }

    /// The source's value for a value of a branch. It is made when it is first asked for.
    fn translate(
        &mut self,
        branch: &Graph,
        translations: &mut HashMap<Value, Value>,
        value: Value,
    ) -> Value {
        *translations.entry(value).or_insert_with(|| match branch.constant_value(value) {
            Some(tensor) => self.new_constant(tensor),
            None => self.new_value(branch.element_type(value).expect("the value is of the branch")),
        })
    }
}
