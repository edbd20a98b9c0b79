//! A user's graph, taken apart so that weights can be taken out of it.

use std::collections::{BTreeMap, HashMap, HashSet};

use bandwise_graph::{Graph, Op, Port, Value, raw};
use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;

use crate::error::{Error, Result};
use crate::rules;

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) op: Op,
    pub(crate) inputs: Vec<Option<Value>>,
    pub(crate) outputs: Vec<Value>,
}

impl Node {
    pub(crate) fn all(graph: &Graph) -> Vec<Self> {
        let owned = |node: bandwise_graph::NodeInfo| Self {
            name: node.name.to_owned(),
            op: node.op.clone(),
            inputs: node.inputs,
            outputs: node.outputs,
        };
        graph.nodes().map(owned).collect()
    }

    pub(crate) fn input(&self, position: usize) -> Option<Value> {
        self.inputs.get(position).copied().flatten()
    }

    /// The inputs that a gradient can flow to, with their positions.
    pub(crate) fn carriers(&self) -> impl Iterator<Item = (usize, Value)> {
        (0..self.inputs.len())
            .filter(|&at| rules::carries(&self.op, at))
            .filter_map(|at| Some((at, self.input(at)?)))
    }

    pub(crate) fn refusal(&self, cause: impl Into<String>) -> Error {
        Error::NoGradient { name: self.name.clone(), cause: cause.into() }
    }

    pub(crate) fn rule(&self) -> Result<rules::Rule> {
        rules::lookup(&self.op)
            .ok_or_else(|| self.refusal(format!("there is no rule for {}", raw::name(&self.op))))
    }
}

/// The floats that vary smoothly with any of `roots`, and those.
pub(crate) fn active(
    nodes: &[Node],
    roots: impl IntoIterator<Item = Value>,
    is_float: impl Fn(Value) -> bool,
) -> HashSet<Value> {
    let mut active = HashSet::from_iter(roots);
    for node in nodes {
        if node.carriers().any(|(_, input)| active.contains(&input)) {
            let count =
                if matches!(node.op, Op::TrainingBatchNorm(_)) { 1 } else { node.outputs.len() };
            active.extend(node.outputs[..count].iter().copied().filter(|&output| is_float(output)));
        }
    }
    active
}

#[derive(Debug)]
pub(crate) struct Source {
    pub(crate) nodes: Vec<Node>,
    pub(crate) inputs: Vec<(Port, Value)>,
    pub(crate) outputs: Vec<(Port, Value)>,
    /// Sorted by name.
    pub(crate) weights: Vec<(String, Value)>,
    /// With the weights, but for those that a trainer has taken.
    pub(crate) constants: HashMap<Value, AnyTensor>,
    pub(crate) metadata: BTreeMap<String, String>,
    types: HashMap<Value, ElementType>,
}

impl Source {
    pub(crate) fn new(graph: &Graph) -> Self {
        let owned = |(port, value): (&Port, Value)| (port.clone(), value);
        let (nodes, inputs, outputs) = (
            Node::all(graph),
            Vec::from_iter(graph.inputs().map(owned)),
            Vec::from_iter(graph.outputs().map(owned)),
        );
        let weights = Vec::from_iter(graph.weights().map(|(name, value)| (name.to_owned(), value)));
        let used = nodes.iter().flat_map(|node| node.inputs.iter().flatten().chain(&node.outputs));
        let values = used
            .chain(inputs.iter().chain(&outputs).map(|(_, value)| value))
            .chain(weights.iter().map(|(_, value)| value));
        let constants = values
            .clone()
            .filter_map(|&it| Some((it, graph.constant_value(it)?.clone())))
            .collect();
        let types = values.filter_map(|&it| Some((it, graph.element_type(it).ok()?))).collect();
        Self {
            nodes,
            inputs,
            outputs,
            weights,
            constants,
            metadata: graph.metadata().clone(),
            types,
        }
    }

    pub(crate) fn element_type(&self, value: Value) -> ElementType {
        self.types[&value]
    }

    pub(crate) fn output(&self, name: &str) -> Result<Value> {
        let names = || Vec::from_iter(self.outputs.iter().map(|(port, _)| port.name()));
        let found = self.outputs.iter().find(|(port, _)| port.name() == name);
        Ok(found
            .ok_or_else(|| {
                Error::Invalid(format!(
                    "the model has no output {name:?}; its outputs are {:?}",
                    names()
                ))
            })?
            .1)
    }

    /// The nodes that a value depends on.
    pub(crate) fn nodes_for(&self, results: &[Value]) -> Vec<&Node> {
        let (mut live, mut nodes) =
            (HashSet::<Value>::from_iter(results.iter().copied()), Vec::new());
        for node in self.nodes.iter().rev() {
            if node.outputs.iter().any(|output| live.contains(output)) {
                live.extend(node.inputs.iter().flatten());
                nodes.push(node);
            }
        }
        nodes.reverse();
        nodes
    }

    /// Those of `roots` that the gradient of `result` reaches. It refuses a node without a rule on
    /// the way. A root that a node reads as a [setting](rules::is_setting) is not reached by that.
    pub(crate) fn reached(&self, result: Value, roots: &HashSet<Value>) -> Result<HashSet<Value>> {
        let active =
            active(&self.nodes, roots.iter().copied(), |value| self.types[&value].is_float());
        let mut reached = HashSet::from([result]);
        for node in self.nodes.iter().rev() {
            if !node
                .outputs
                .iter()
                .any(|output| reached.contains(output) && active.contains(output))
            {
                continue;
            }
            for (at, input) in node.carriers().filter(|(_, input)| active.contains(input)) {
                if rules::is_setting(&node.op, at) && roots.contains(&input) {
                    continue;
                } else if !matches!(node.op, Op::If(..)) {
                    node.rule()?;
                }
                if let Some(of) = [input, node.outputs[0]]
                    .map(|it| self.types[&it])
                    .into_iter()
                    .find(|&of| of.is_float() && of != ElementType::F32)
                {
                    return Err(node.refusal(format!("it works on {of}, and gradients are of f32")));
                }
                reached.insert(input);
            }
        }
        Ok(reached.intersection(roots).copied().collect())
    }

    /// The graph again with these weights, and with its norms and dropouts as inference has them.
    pub(crate) fn for_inference(&self, weights: Vec<(String, AnyTensor)>) -> Result<Graph> {
        let (mut graph, mut values) = (Graph::new(), HashMap::new());
        for (port, value) in &self.inputs {
            values.insert(*value, graph.input(port.clone())?);
        }
        for ((name, tensor), (_, value)) in weights.into_iter().zip(&self.weights) {
            values.insert(*value, graph.weight(&name, tensor)?);
        }
        let copy = |graph: &mut Graph, values: &mut HashMap<Value, Value>, value: Value| {
            *values.entry(value).or_insert_with(|| graph.constant(self.constants[&value].clone()))
        };
        for node in &self.nodes {
            let inputs = Vec::from_iter(
                node.inputs.iter().map(|input| input.map(|it| copy(&mut graph, &mut values, it))),
            );
            let outputs = match &node.op {
                Op::TrainingBatchNorm(options) => {
                    let norm =
                        Op::BatchNorm(bandwise_graph::op::Norm::new().epsilon(options.epsilon));
                    graph
                        .node(&node.name, norm, &inputs)?
                        .into_iter()
                        .chain(inputs[3..].iter().flatten().copied())
                        .collect()
                }
                Op::Dropout { .. } => {
                    let shape = graph.node(
                        &node.name,
                        Op::Shape { start: 0, end: isize::MAX },
                        &inputs[..1],
                    )?[0];
                    let kept = graph.constant(bandwise_tensor::Tensor::scalar(true));
                    inputs[0]
                        .into_iter()
                        .chain([graph.apply(Op::Expand, &[kept, shape])?])
                        .collect()
                }
                op => graph.node(&node.name, op.clone(), &inputs)?,
            };
            values.extend(node.outputs.iter().copied().zip(outputs));
        }
        for (port, value) in &self.outputs {
            let value = copy(&mut graph, &mut values, *value);
            match port.shape() {
                Some(shape) => graph.output_with_shape(port.name(), value, shape),
                None => graph.output(port.name(), value),
            }?;
        }
        self.metadata.iter().for_each(|(key, text)| graph.set_metadata(key, text));
        Ok(graph)
    }
}
