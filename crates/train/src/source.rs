//! A user's graph, taken apart so that weights can be taken out of it.

mod branches;
mod inference;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use bandwise_graph::{Dim, Graph, Op, Port, Value, raw};
use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;

pub(crate) use self::inference::with_subgraphs_for_inference;
use crate::error::{Error, Result};
use crate::rules;

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) op: Op,
    pub(crate) inputs: Vec<Option<Value>>,
    pub(crate) outputs: Vec<Value>,
    /// What must hold for it to run, if it lies in a branch. The outermost comes first.
    pub(crate) guards: Vec<Guard>,
}

/// The condition of an If, and the value that it has in one of the branches.
#[derive(Clone, Debug)]
pub(crate) struct Guard {
    pub(crate) node_name: Arc<str>,
    pub(crate) condition: Value,
    pub(crate) wanted: bool,
}

impl Node {
    pub(crate) fn all(graph: &Graph) -> Vec<Self> {
        let owned = |node: bandwise_graph::NodeInfo| Self {
            name: node.name.to_owned(),
            op: node.op.clone(),
            inputs: node.inputs,
            outputs: node.outputs,
            guards: Vec::new(),
        };
        graph.nodes().map(owned).collect()
    }

    pub(crate) fn input(&self, position: usize) -> Option<Value> {
        self.inputs.get(position).copied().flatten()
    }

    pub(crate) fn is_batch_norm(&self) -> bool {
        matches!(self.op, Op::BatchNorm(_) | Op::TrainingBatchNorm(_))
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
    /// With the nodes of both branches in place of each If.
    pub(crate) nodes: Vec<Node>,
    /// As the graph has them.
    written_nodes: Vec<Node>,
    pub(crate) inputs: Vec<(Port, Value)>,
    pub(crate) outputs: Vec<(Port, Value)>,
    /// Sorted by name, and with those of subgraphs.
    pub(crate) weights: Vec<(String, Value)>,
    pub(crate) weight_shapes: HashMap<Value, Vec<usize>>,
    pub(crate) read_in_loops: HashSet<Value>,
    /// The names that subgraphs give to different tensors, which are therefore no weights.
    pub(crate) ambiguous_names: BTreeMap<String, ElementType>,
    /// With the weights, but for those that a trainer has taken.
    pub(crate) constants: HashMap<Value, AnyTensor>,
    pub(crate) metadata: BTreeMap<String, String>,
    types: HashMap<Value, ElementType>,
}

impl Source {
    pub(crate) fn new(graph: &Graph) -> Self {
        let mut source = Self::as_written(graph);
        source.nodes = source.written_nodes.clone();
        branches::inline(&mut source);
        for (_, weight) in &source.weights {
            source.weight_shapes.insert(*weight, source.constants[weight].shape().to_vec());
        }
        source
    }

    /// With only the written nodes, and the weights outside subgraphs.
    fn as_written(graph: &Graph) -> Self {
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
            nodes: Vec::new(),
            written_nodes: nodes,
            weight_shapes: HashMap::new(),
            read_in_loops: HashSet::new(),
            ambiguous_names: BTreeMap::new(),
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

    /// The size of batch that the model insists on, if any.
    pub(crate) fn fixed_batch(&self) -> Option<usize> {
        self.inputs.iter().find_map(|(port, _)| {
            if let [Dim::Fixed(size @ 1..), ..] = port.shape()? { Some(*size) } else { None }
        })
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
                live.extend(node.guards.iter().map(|guard| guard.condition));
                nodes.push(node);
            }
        }
        nodes.reverse();
        nodes
    }

    /// Those of `roots` that the gradient of `result` reaches. It refuses a node without a rule on
    /// the way, unless that lies in a branch, which may never be taken.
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
            for (_, input) in node.carriers().filter(|(_, input)| active.contains(input)) {
                if node.guards.is_empty() {
                    node.rule()?;
                }
                // A weight that is only stored in another type is trained in `f32`.
                let is_widened = matches!(node.op, Op::Cast(_)) && roots.contains(&input);
                if let Some(of) =
                    [if is_widened { node.outputs[0] } else { input }, node.outputs[0]]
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

    /// For each weight that its file stores as a copy of another, the one that is stored. An
    /// importer marks a copy by an Identity of that weight, which has the copy's name.
    pub(crate) fn merged_weights(&self) -> HashMap<Value, Value> {
        let by_name: HashMap<&str, Value> =
            self.weights.iter().map(|(name, weight)| (name.as_str(), *weight)).collect();
        let mut originals = HashMap::new();
        for node in self.written_nodes.iter().filter(|node| node.op == Op::Identity) {
            if let (Some(&copy), Some(input)) = (by_name.get(node.name.as_str()), node.input(0))
                && self.weight_shapes.contains_key(&input)
                && copy != input
            {
                let original = *originals.get(&input).unwrap_or(&input);
                originals.insert(copy, original);
            }
        }
        originals
    }
}
