//! The graph again for inference: with tuned weights, running averages and no dropout.

use std::collections::HashMap;

use bandwise_graph::op::{Norm, Subgraph};
use bandwise_graph::{Graph, Op, Value};
use bandwise_tensor::{AnyTensor, Tensor};

use super::{Node, Source};
use crate::error::Result;

/// Tensors by the names of the weights that they replace.
type Tuned<'a> = HashMap<&'a str, &'a AnyTensor>;

impl Source {
    /// `weights` are in the order of its own.
    pub(crate) fn for_inference(&self, weights: &[(String, AnyTensor)]) -> Result<Graph> {
        let all: Tuned = weights.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
        let mut shared = all.clone();
        shared.retain(|name, _| !self.ambiguous_names.contains_key(*name));
        self.rebuild(&all, &shared)
    }

    fn rebuild(&self, own_weights: &Tuned, inner_weights: &Tuned) -> Result<Graph> {
        let mut graph = Graph::new();
        let mut values = HashMap::new();
        for (port, input) in &self.inputs {
            values.insert(*input, graph.input(port.clone())?);
        }
        for (name, weight) in &self.weights {
            let tuned = own_weights.get(name.as_str()).copied();
            let tensor = tuned.unwrap_or_else(|| &self.constants[weight]);
            values.insert(*weight, graph.weight(name, tensor.clone())?);
        }
        let copy = |graph: &mut Graph, values: &mut HashMap<Value, Value>, value: Value| {
            *values.entry(value).or_insert_with(|| graph.constant(self.constants[&value].clone()))
        };
        for node in &self.written_nodes {
            let mut inputs = Vec::new();
            for input in &node.inputs {
                inputs.push(input.map(|input| copy(&mut graph, &mut values, input)));
            }
            let outputs = add_node(&mut graph, node, &inputs, inner_weights)?;
            values.extend(node.outputs.iter().copied().zip(outputs));
        }
        for (port, output) in &self.outputs {
            let output = copy(&mut graph, &mut values, *output);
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
}

fn add_node(
    graph: &mut Graph,
    node: &Node,
    inputs: &[Option<Value>],
    tuned: &Tuned,
) -> Result<Vec<Value>> {
    match &node.op {
        Op::TrainingBatchNorm(options) => {
            let norm = Op::BatchNorm(Norm::new().epsilon(options.epsilon));
            let mut outputs = graph.node(&node.name, norm, inputs)?;
            outputs.extend(inputs[3..].iter().flatten());
            Ok(outputs)
        }
        Op::Dropout { .. } => {
            let all_axes = Op::Shape { start: 0, end: isize::MAX };
            let shape = graph.node(&node.name, all_axes, &inputs[..1])?[0];
            let is_kept = graph.constant(Tensor::scalar(true));
            let mask = graph.apply(Op::Expand, &[is_kept, shape])?;
            Ok(inputs[0].into_iter().chain([mask]).collect())
        }
        op => Ok(graph.node(&node.name, with_subgraphs_for_inference(op, tuned)?, inputs)?),
    }
}

pub(crate) fn with_subgraphs_for_inference(op: &Op, tuned: &Tuned) -> Result<Op> {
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
