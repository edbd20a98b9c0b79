//! Lays the nodes of every branch out among those of the outer graph, each under its guards.
//!
//! A weight of a subgraph is the same weight as any other of its name, inside or outside, as long
//! as their tensors are equal. That is how an ONNX branch reads an outer initializer.

use std::collections::{BTreeMap, HashMap};

use bandwise_graph::{Graph, Op, Value};
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};

use super::{Guard, Node, Source};

pub(super) fn inline(source: &mut Source) {
    let mut inliner = Inliner { source, mint: Graph::new(), weights: HashMap::new() };
    inliner.hoist_weights();
    for node in std::mem::take(&mut inliner.source.nodes) {
        inliner.add(node);
    }
}

/// Calls `visit` with each weight of a node's subgraphs, however deep.
fn each_inner_weight(op: &Op, visit: &mut dyn FnMut(&str, &AnyTensor)) {
    let subgraphs = match op {
        Op::If(then, otherwise) => vec![then.graph(), otherwise.graph()],
        Op::Loop(options) => vec![options.body.graph()],
        _ => return,
    };
    for graph in subgraphs {
        for (name, weight) in graph.weights() {
            visit(name, graph.constant_value(weight).expect("a weight is a constant"));
        }
        for node in graph.nodes() {
            each_inner_weight(node.op, visit);
        }
    }
}

/// Bytes are compared where they can be, since NaN equals nothing.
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
    /// Makes new values. A subgraph's own will not do, since two nodes may hold the same subgraph.
    mint: Graph,
    /// The weights that subgraphs read, by their names.
    weights: HashMap<String, Value>,
}

impl Inliner<'_> {
    fn new_value(&mut self, of: ElementType) -> Value {
        let value = self.mint.constant(Tensor::scalar(false));
        self.source.types.insert(value, of);
        value
    }

    fn new_constant(&mut self, tensor: &AnyTensor) -> Value {
        let value = self.new_value(tensor.element_type());
        self.source.constants.insert(value, tensor.clone());
        value
    }

    /// Makes the weights of subgraphs weights of the source.
    fn hoist_weights(&mut self) {
        let Source { nodes, weights, constants, ambiguous_names, .. } = &mut *self.source;
        let mut all: BTreeMap<String, Value> = weights.drain(..).collect();
        let mut inner: BTreeMap<String, AnyTensor> = BTreeMap::new();
        for node in nodes.iter() {
            each_inner_weight(&node.op, &mut |name, tensor| {
                let first = all.get(name).map_or(tensor, |outer| &constants[outer]);
                if !are_equal(inner.entry(name.to_owned()).or_insert_with(|| first.clone()), tensor)
                {
                    ambiguous_names.insert(name.to_owned(), tensor.element_type());
                }
            });
        }
        for (name, tensor) in inner {
            if !self.source.ambiguous_names.contains_key(&name) {
                let weight = *all.entry(name.clone()).or_insert_with(|| self.new_constant(&tensor));
                self.weights.insert(name, weight);
            }
        }
        self.source.weights = all.into_iter().collect();
    }

    fn add(&mut self, node: Node) {
        if let Op::If(then, otherwise) = &node.op {
            self.add_branch(&node, then.graph(), true);
            self.add_branch(&node, otherwise.graph(), false);
            return;
        }
        each_inner_weight(&node.op, &mut |name, _| {
            self.source.read_in_loops.extend(self.weights.get(name));
        });
        self.source.nodes.push(node);
    }

    /// Both branches write the node's outputs, and only one of them runs.
    fn add_branch(&mut self, node: &Node, branch: &Graph, wanted: bool) {
        let given: Vec<Value> = node.inputs.iter().flatten().copied().collect();
        let mut guards = node.guards.clone();
        guards.push(Guard { node_name: node.name.as_str().into(), condition: given[0], wanted });

        let mut values = HashMap::new();
        for ((_, input), &outer) in branch.inputs().zip(&given[1..]) {
            values.insert(input, outer);
        }
        for (name, weight) in branch.weights() {
            values.extend(self.weights.get(name).map(|&hoisted| (weight, hoisted)));
        }
        for mut inner in Node::all(branch) {
            for value in inner.inputs.iter_mut().flatten().chain(&mut inner.outputs) {
                *value = self.translate(branch, &mut values, *value);
            }
            self.add(Node { guards: guards.clone(), ..inner });
        }
        for ((_, result), &output) in branch.outputs().zip(&node.outputs) {
            let result = self.translate(branch, &mut values, result);
            self.source.nodes.push(Node {
                name: node.name.clone(),
                op: Op::Identity,
                inputs: vec![Some(result)],
                outputs: vec![output],
                guards: guards.clone(),
            });
        }
    }

    /// The source's value for one of a branch.
    fn translate(
        &mut self,
        branch: &Graph,
        values: &mut HashMap<Value, Value>,
        own: Value,
    ) -> Value {
        *values.entry(own).or_insert_with(|| match branch.constant_value(own) {
            Some(tensor) => self.new_constant(tensor),
            None => self.new_value(branch.element_type(own).expect("the value is of this graph")),
        })
    }
}
