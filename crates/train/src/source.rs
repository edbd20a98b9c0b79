//! A user's graph, taken apart so that weights can be taken out of it.

mod branches;
mod inference;

use std::collections::{BTreeMap, HashMap, HashSet};

use bandwise_graph::{Dim, Graph, Op, Port, Value};
use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;

pub(crate) use self::inference::with_subgraphs_for_inference;
use crate::error::{Error, Result};
use crate::node::{Node, active_values};
use crate::positions::DATA;
use crate::rules;

/// The parts of the graph that is trained or differentiated.
#[derive(Debug)]
pub(crate) struct Source {
    /// The graph's nodes, with the nodes of both branches in place of each If.
    nodes: Vec<Node>,
    /// The nodes as the graph has them.
    written_nodes: Vec<Node>,
    pub(crate) inputs: Vec<(Port, Value)>,
    pub(crate) outputs: Vec<(Port, Value)>,
    /// The named weights of the graph and of its subgraphs, sorted by name.
    pub(crate) weights: Vec<(String, Value)>,
    /// The shape of each weight, which is still known once a trainer has taken its tensor.
    pub(crate) weight_shapes: HashMap<Value, Vec<usize>>,
    /// The weights that the body of a loop reads.
    pub(crate) read_in_loops: HashSet<Value>,
    /// The names that subgraphs give to different tensors, which are therefore no weights.
    pub(crate) ambiguous_names: BTreeMap<String, ElementType>,
    /// The tensors of all constants and weights, except the weights that a trainer has taken.
    pub(crate) constants: HashMap<Value, AnyTensor>,
    metadata: BTreeMap<String, String>,
    types: HashMap<Value, ElementType>,
}

impl Source {
    pub(crate) fn new(graph: &Graph) -> Self {
        let mut source = Self::as_written(graph);
        branches::inline(&mut source);
        for (_, weight) in &source.weights {
            source.weight_shapes.insert(*weight, source.constants[weight].shape().to_vec());
        }
        source
    }

    /// Takes a graph apart without looking into its subgraphs. The result has only the written
    /// nodes, and only the weights outside subgraphs.
    fn as_written(graph: &Graph) -> Self {
        let mut source = Self {
            nodes: Vec::new(),
            written_nodes: Node::all(graph),
            inputs: graph.inputs().map(|(port, value)| (port.clone(), value)).collect(),
            outputs: graph.outputs().map(|(port, value)| (port.clone(), value)).collect(),
            weights: graph.weights().map(|(name, value)| (name.to_owned(), value)).collect(),
            weight_shapes: HashMap::new(),
            read_in_loops: HashSet::new(),
            ambiguous_names: BTreeMap::new(),
            constants: HashMap::new(),
            metadata: graph.metadata().clone(),
            types: HashMap::new(),
        };
        for value in source.written_values() {
            if let Some(tensor) = graph.constant_value(value) {
                source.constants.insert(value, tensor.clone());
            }
            let element_type = graph.element_type(value).expect("the value is of this graph");
            source.types.insert(value, element_type);
        }
        source
    }

    /// Every value that the written nodes, the ports or the weights refer to.
    fn written_values(&self) -> HashSet<Value> {
        let mut values = HashSet::new();
        for node in &self.written_nodes {
            values.extend(node.inputs.iter().flatten());
            values.extend(&node.outputs);
        }
        values.extend(self.inputs.iter().map(|(_, input)| input));
        values.extend(self.outputs.iter().map(|(_, output)| output));
        values.extend(self.weights.iter().map(|(_, weight)| weight));
        values
    }

    pub(crate) fn element_type(&self, value: Value) -> ElementType {
        self.types[&value]
    }

    /// Refuses a graph whose inputs or outputs include sequences or optional values.
    pub(crate) fn check_ports_are_tensors(&self) -> Result<()> {
        match self.inputs.iter().chain(&self.outputs).find(|(port, _)| port.is_container()) {
            Some((port, _)) => Err(Error::Invalid(format!(
                "training takes only tensors, but the model has {port}"
            ))),
            None => Ok(()),
        }
    }

    /// The batch size that the model's inputs insist on, if any.
    pub(crate) fn fixed_batch_size(&self) -> Option<usize> {
        self.inputs.iter().find_map(|(port, _)| match port.shape() {
            Some(&[Dim::Fixed(size), ..]) if size > 0 => Some(size),
            _ => None,
        })
    }

    /// Finds an output by its name.
    pub(crate) fn output(&self, name: &str) -> Result<Value> {
        if let Some((_, output)) = self.outputs.iter().find(|(port, _)| port.name() == name) {
            return Ok(*output);
        }
        let names: Vec<&str> = self.outputs.iter().map(|(port, _)| port.name()).collect();
        Err(Error::Invalid(format!("the model has no output {name:?}; its outputs are {names:?}")))
    }

    /// Finds the first input with this name, or else the weight.
    pub(crate) fn input_or_weight(&self, name: &str) -> Option<Value> {
        if let Some((_, input)) = self.inputs.iter().find(|(port, _)| port.name() == name) {
            return Some(*input);
        }
        let (_, weight) = self.weights.iter().find(|(weight_name, _)| weight_name == name)?;
        Some(*weight)
    }

    /// The nodes that `result` depends on, in the graph's order.
    pub(crate) fn nodes_for(&self, result: Value) -> Vec<&Node> {
        let mut needed = HashSet::from([result]);
        let mut nodes = Vec::new();
        for node in self.nodes.iter().rev() {
            if node.outputs.iter().any(|output| needed.contains(output)) {
                needed.extend(node.inputs.iter().flatten());
                needed.extend(node.guards.iter().map(|guard| guard.condition));
                nodes.push(node);
            }
        }
        nodes.reverse();
        nodes
    }

    /// Finds the `roots` that the gradient of `result` reaches, and refuses any node on the way
    /// that the gradient cannot pass.
    pub(crate) fn roots_with_gradient(
        &self,
        result: Value,
        roots: &HashSet<Value>,
    ) -> Result<HashSet<Value>> {
        let is_float = |value| self.element_type(value).is_float();
        let active = active_values(&self.nodes, roots.iter().copied(), is_float);

        let mut reached = HashSet::from([result]);
        for node in self.nodes.iter().rev() {
            let has_gradient = |output| reached.contains(output) && active.contains(output);
            if !node.outputs.iter().any(has_gradient) {
                continue;
            }
            for (_, input) in node.differentiable_inputs() {
                if active.contains(&input) {
                    self.check_gradient_passes(node, input, roots)?;
                    reached.insert(input);
                }
            }
        }
        Ok(reached.intersection(roots).copied().collect())
    }

    /// Checks that a gradient can pass through a node to one of its inputs.
    fn check_gradient_passes(
        &self,
        node: &Node,
        input: Value,
        roots: &HashSet<Value>,
    ) -> Result<()> {
        // A node in a branch needs no rule as yet, since the branch may never be taken.
        if node.guards.is_empty() {
            rules::rule_for(node)?;
        }
        // A weight that is only stored in another type is trained in `f32`.
        let widens_weight = matches!(node.op, Op::Cast(_)) && roots.contains(&input);
        if !widens_weight {
            self.check_floats_are_f32(node, input)?;
        }
        self.check_floats_are_f32(node, node.outputs[0])
    }

    fn check_floats_are_f32(&self, node: &Node, operand: Value) -> Result<()> {
        let element_type = self.element_type(operand);
        if element_type.is_float() && element_type != ElementType::F32 {
            let cause = format!("it works on {element_type}, and gradients are of f32");
            return Err(node.refusal(cause));
        }
        Ok(())
    }

    /// Maps each weight that its file stores as a copy of another to the weight that is stored.
    ///
    /// An importer marks a copy with an Identity node that reads the stored weight and is named
    /// after the copy.
    pub(crate) fn merged_weights(&self) -> HashMap<Value, Value> {
        let by_name: HashMap<&str, Value> =
            self.weights.iter().map(|(name, weight)| (name.as_str(), *weight)).collect();
        let mut originals = HashMap::new();
        for node in &self.written_nodes {
            if node.op == Op::Identity
                && let Some(&copy) = by_name.get(node.name.as_str())
                && let Some(input) = node.input(DATA)
                && self.weight_shapes.contains_key(&input)
                && copy != input
            {
                // The input may be a copy itself.
                let original = originals.get(&input).copied().unwrap_or(input);
                originals.insert(copy, original);
            }
        }
        originals
    }
}
