//! Builds the graph again for inference: with tuned weights, running averages and no dropout.

use std::collections::HashMap;

use bandwise_graph::op::{Norm, Subgraph};
use bandwise_graph::{Graph, Op, Value};
use bandwise_tensor::{AnyTensor, Tensor};

use super::Source;
use crate::error::Result;
use crate::node::Node;
use crate::positions::{DATA, FIRST_RUNNING_AVERAGE};

/// Tensors by the names of the weights that they replace.
type TunedWeights<'a> = HashMap<&'a str, &'a AnyTensor>;

impl Source {
    /// The graph for inference, with `weights` in place of its weights of the same names.
    pub(crate) fn for_inference(&self, weights: &[(String, AnyTensor)]) -> Result<Graph> {
        let outer_weights: TunedWeights =
            weights.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
        // A subgraph keeps its own tensor for an ambiguous name.
        let mut inner_weights = outer_weights.clone();
        inner_weights.retain(|name, _| !self.ambiguous_names.contains_key(*name));
        self.rebuild(&outer_weights, &inner_weights)
    }

    /// Builds a graph from the written nodes. Its own weights are replaced by `outer_weights`, and
    /// the weights of its subgraphs by `inner_weights`.
    fn rebuild(&self, outer_weights: &TunedWeights, inner_weights: &TunedWeights) -> Result<Graph> {
        let mut graph = Graph::new();
        let mut copies = HashMap::new();
        for (port, input) in &self.inputs {
            copies.insert(*input, graph.input(port.clone())?);
        }
        for (name, weight) in &self.weights {
            let tensor = match outer_weights.get(name.as_str()) {
                Some(&tuned) => tuned,
                None => &self.constants[weight],
            };
            copies.insert(*weight, graph.weight(name, tensor.clone())?);
        }

        for node in &self.written_nodes {
            let mut inputs = Vec::new();
            for input in &node.inputs {
                inputs.push(input.map(|input| self.copy_of(input, &mut graph, &mut copies)));
            }
            let outputs = add_inference_node(&mut graph, node, &inputs, inner_weights)?;
            copies.extend(node.outputs.iter().copied().zip(outputs));
        }

        for (port, output) in &self.outputs {
            let output = self.copy_of(*output, &mut graph, &mut copies);
            match port.shape() {
                Some(shape) => graph.output_with_shape(port.name(), output, shape)?,
                None => graph.output(port.name(), output)?,
            }
        }
        for (key, text) in &self.metadata {
            graph.set_metadata(key, text);
        }
        Ok(graph)
    }

    /// The new graph's copy of a value. One that has no copy yet is a constant, and is added now.
    fn copy_of(
        &self,
        value: Value,
        graph: &mut Graph,
        copies: &mut HashMap<Value, Value>,
    ) -> Value {
        *copies.entry(value).or_insert_with(|| graph.constant(self.constants[&value].clone()))
    }
}

/// Adds what a node does in inference, and returns a value for each of the node's outputs.
fn add_inference_node(
    graph: &mut Graph,
    node: &Node,
    inputs: &[Option<Value>],
    tuned: &TunedWeights,
) -> Result<Vec<Value>> {
    match &node.op {
        Op::TrainingBatchNorm(options) => {
            let norm = Op::BatchNorm(Norm::new().epsilon(options.epsilon));
            let mut outputs = graph.node(&node.name, norm, inputs)?;
            // The running averages come out as they went in.
            outputs.extend(inputs[FIRST_RUNNING_AVERAGE..].iter().flatten());
            Ok(outputs)
        }
        Op::Dropout { .. } => {
            let data = inputs[DATA].expect("a dropout has its data");
            let all_axes = Op::Shape { start: 0, end: isize::MAX };
            let shape = graph.node(&node.name, all_axes, &[Some(data)])?[0];
            let is_kept = graph.constant(Tensor::scalar(true));
            let mask = graph.apply(Op::Expand, &[is_kept, shape])?;
            Ok(vec![data, mask])
        }
        op => Ok(graph.node(&node.name, with_subgraphs_for_inference(op, tuned)?, inputs)?),
    }
}

/// A copy of an operator whose subgraphs, if it has any, are rebuilt for inference.
pub(crate) fn with_subgraphs_for_inference(op: &Op, tuned: &TunedWeights) -> Result<Op> {
    let mut op = op.clone();
    let subgraphs: Vec<&mut Subgraph> = match &mut op {
        Op::If(then, otherwise) => vec![then, otherwise],
        Op::Loop(options) => vec![&mut options.body],
        _ => Vec::new(),
    };
    for subgraph in subgraphs {
        *subgraph = Source::as_written(subgraph.graph()).rebuild(tuned, tuned)?.into();
    }
    Ok(op)
}
