//! Graphs: networks as users write them, with element types but without shapes.
//!
//! A graph holds operations, and the operations of control flow hold graphs. The methods that add a
//! node are in [`super::builder`], since they need the table of operators.

mod containers;
mod edit;
mod node;
pub mod op;
mod port;
mod provenance;

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};

use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;

pub use self::containers::Container;
pub(crate) use self::node::{Guard, SourceNode};
use self::op::Op;
pub use self::port::{Dim, Port};
pub use self::provenance::Provenance;
use crate::error::{Error, Result};

/// The most nodes that a graph may have.
const MAX_NODES: usize = 1 << 20;
/// The most subgraphs that may lie inside each other.
const MAX_DEPTH: usize = 32;

/// A tensor in a [`Graph`]: an input, a constant, or the result of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    graph: GraphId,
    index: usize,
}

/// A node of a [`Graph`], as [`Graph::node`] was given it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NodeInfo<'a> {
    /// The node's name, which need not be unique.
    pub name: &'a str,
    /// What the node computes.
    pub op: &'a Op,
    /// The node's inputs, with `None` for each that is left out.
    pub inputs: Vec<Option<Value>>,
    /// The node's results.
    pub outputs: Vec<Value>,
}

/// A network under construction. [`Model::new`](crate::Model::new) makes it runnable.
///
/// A node can only use values that exist already, so a graph has no cycles. Element types are
/// checked as nodes are added, and shapes when the model is compiled for its inputs. A graph holds
/// at most 2²⁰ nodes with its subgraphs, and compiling takes some 1.3 KB of memory for each simple one.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    id: GraphId,
    /// The element type of each value, by its index.
    pub(crate) types: Vec<ElementType>,
    /// The tensor of each value that is a constant, by its index.
    pub(crate) constants: Vec<Option<AnyTensor>>,
    pub(crate) nodes: Vec<SourceNode>,
    /// Each input, with the index of its value.
    pub(crate) inputs: Vec<(Port, usize)>,
    /// Each output, with the index of its value.
    pub(crate) outputs: Vec<(Port, usize)>,
    /// The index of the table of each input that is a container, until the model is made.
    input_tables: Vec<usize>,
    /// The index of the table of each output that is a container, until the model is made.
    output_tables: Vec<usize>,
    /// The conditions of the branches that preparing has inlined.
    pub(crate) guards: Vec<Guard>,
    /// Whether preparing has added a last input, for the seed of random numbers.
    pub(crate) is_seeded: bool,
    /// How deep the subgraphs nest.
    subgraph_depth: usize,
    /// The number of nodes and outputs in all subgraphs, at any depth.
    subgraph_nodes: usize,
    metadata: BTreeMap<String, String>,
    provenance: Provenance,
    overridable_weights: Vec<Port>,
    /// The index of each named constant.
    weights: BTreeMap<String, usize>,
    input_names: HashSet<String>,
    output_names: HashSet<String>,
}

/// Tells one graph's values from another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct GraphId(u64);

impl Default for GraphId {
    /// An identifier that no graph has had yet.
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares an input.
    ///
    /// # Errors
    /// If another input has the same name, or the port is one for
    /// [`container_input`](Self::container_input).
    pub fn input(&mut self, port: Port) -> Result<Value> {
        if port.is_container() {
            return Err(Error::Graph(format!("{port} must be declared with `container_input`")));
        }
        self.push_input(port)
    }

    /// Adds a constant, such as a layer's weights.
    pub fn constant(&mut self, tensor: impl Into<AnyTensor>) -> Value {
        let tensor = tensor.into();
        let index = self.push_value(tensor.element_type(), Some(tensor));
        self.value(index)
    }

    /// Adds a constant with a name, by which [`weights`](Self::weights) lists it.
    ///
    /// # Errors
    /// If another weight has the same name.
    pub fn weight(&mut self, name: &str, tensor: impl Into<AnyTensor>) -> Result<Value> {
        if self.weights.contains_key(name) {
            return Err(Error::Graph(format!("two weights are named {name:?}")));
        }
        let value = self.constant(tensor);
        self.weights.insert(name.to_owned(), value.index);
        Ok(value)
    }

    /// Makes a value an output.
    ///
    /// # Errors
    /// If another output has the same name, or the value belongs to another graph.
    pub fn output(&mut self, name: &str, value: Value) -> Result<()> {
        self.push_output(Port::new(name, self.element_type(value)?), value)
    }

    /// Makes a value an output, with a shape for [`Model::outputs`](crate::Model::outputs) to
    /// report. The shape is a description only, and is not enforced.
    ///
    /// # Errors
    /// As [`Graph::output`].
    pub fn output_with_shape(&mut self, name: &str, value: Value, shape: &[Dim]) -> Result<()> {
        let port = Port::new(name, self.element_type(value)?).with_shape(shape.iter().cloned());
        self.push_output(port, value)
    }

    /// The type of a value's elements.
    ///
    /// # Errors
    /// If the value belongs to another graph.
    pub fn element_type(&self, value: Value) -> Result<ElementType> {
        Ok(self.types[self.index(value)?])
    }

    /// The tensor behind a value that [`Graph::constant`] returned, or `None` for any other.
    pub fn constant_value(&self, value: Value) -> Option<&AnyTensor> {
        let index = self.index(value).ok()?;
        self.constants[index].as_ref()
    }

    /// The inputs, in the order in which they were declared. A [`Container`] is listed by its elements.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (&Port, Value)> {
        self.inputs.iter().map(|(port, index)| (port, self.value(*index)))
    }

    /// The outputs, in the order in which they were declared. A [`Container`] is listed by its elements.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&Port, Value)> {
        self.outputs.iter().map(|(port, index)| (port, self.value(*index)))
    }

    /// The constants that have names, such as an ONNX file's initializers, sorted by name.
    pub fn weights(&self) -> impl ExactSizeIterator<Item = (&str, Value)> {
        self.weights.iter().map(|(name, index)| (name.as_str(), self.value(*index)))
    }

    /// The weight with this name.
    ///
    /// # Errors
    /// If there is none.
    pub fn find_weight(&self, name: &str) -> Result<Value> {
        match self.weights.get(name) {
            Some(&index) => Ok(self.value(index)),
            None => Err(Error::Graph(format!("it has no weight {name:?}"))),
        }
    }

    /// Attaches a text, such as a model's class names, in place of any with the same key.
    pub fn set_metadata(&mut self, key: impl Into<String>, text: impl Into<String>) {
        self.metadata.insert(key.into(), text.into());
    }

    /// The attached texts, by their keys.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// Says where the model comes from.
    pub fn set_provenance(&mut self, provenance: Provenance) {
        self.provenance = provenance;
    }

    /// Where the model comes from.
    pub fn provenance(&self) -> &Provenance {
        &self.provenance
    }

    /// Says which weights the model's file lets a run override.
    pub fn set_overridable_weights(&mut self, ports: Vec<Port>) {
        self.overridable_weights = ports;
    }

    /// The weights that the model's file lets a run override, as the inputs that they would be.
    pub fn overridable_weights(&self) -> &[Port] {
        &self.overridable_weights
    }

    /// The nodes, each after those whose results it reads.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = NodeInfo<'_>> + ExactSizeIterator {
        self.nodes.iter().map(|node| self.node_info(node))
    }

    fn node_info<'a>(&self, node: &'a SourceNode) -> NodeInfo<'a> {
        let value = |index| self.value(index);
        NodeInfo {
            name: &node.name,
            op: &node.op,
            inputs: node.inputs.iter().map(|input| input.map(value)).collect(),
            outputs: node.outputs.iter().copied().map(value).collect(),
        }
    }

    /// The guards of a node, from the innermost branch to the outermost.
    pub(crate) fn guards_of(&self, node: &SourceNode) -> impl Iterator<Item = Guard> {
        let guard_at = |position: u32| self.guards[position as usize];
        std::iter::successors(node.guard.map(guard_at), move |inner| inner.outer.map(guard_at))
    }

    /// The inputs of a node, and then the conditions of its guards.
    pub(crate) fn values_read_by(&self, node: &SourceNode) -> impl Iterator<Item = usize> {
        let conditions = self.guards_of(node).map(|guard| guard.condition);
        node.inputs.iter().flatten().copied().chain(conditions)
    }

    /// Appends a node whose inputs have been checked, and returns its outputs. It fails if the graph
    /// would grow past its limits.
    pub(super) fn push_node(
        &mut self,
        name: &str,
        op: Op,
        inputs: Vec<Option<usize>>,
        output_types: &[ElementType],
    ) -> Result<Vec<Value>> {
        let mut subgraph_depth = self.subgraph_depth;
        let mut subgraph_nodes = self.subgraph_nodes;
        for subgraph in op.subgraphs() {
            if subgraph.has_container_ports() {
                return Err(Error::Graph("the ports of a subgraph must be tensors".to_owned()));
            }
            subgraph_depth = subgraph_depth.max(subgraph.subgraph_depth + 1);
            subgraph_nodes +=
                subgraph.nodes.len() + subgraph.subgraph_nodes + subgraph.outputs.len();
        }
        if self.nodes.len() + subgraph_nodes >= MAX_NODES {
            return Err(Error::Graph(format!("it has more than {MAX_NODES} nodes")));
        }
        if subgraph_depth > MAX_DEPTH {
            return Err(Error::Graph(format!("its subgraphs nest more than {MAX_DEPTH} deep")));
        }
        self.subgraph_depth = subgraph_depth;
        self.subgraph_nodes = subgraph_nodes;

        let mut outputs = Vec::with_capacity(output_types.len());
        for &element_type in output_types {
            outputs.push(self.push_value(element_type, None));
        }
        let values = outputs.iter().map(|&index| self.value(index)).collect();
        self.nodes.push(SourceNode::new(name.into(), op, inputs, outputs));
        Ok(values)
    }

    fn push_input(&mut self, port: Port) -> Result<Value> {
        if !self.input_names.insert(port.name().to_owned()) {
            return Err(Error::Graph(format!("two inputs are named {:?}", port.name())));
        }
        let index = self.push_value(port.element_type(), None);
        self.inputs.push((port, index));
        Ok(self.value(index))
    }

    fn push_output(&mut self, port: Port, value: Value) -> Result<()> {
        if !self.output_names.insert(port.name().to_owned()) {
            return Err(Error::Graph(format!("two outputs are named {:?}", port.name())));
        }
        self.outputs.push((port, value.index));
        Ok(())
    }

    /// Appends a value, and returns its index.
    pub(crate) fn push_value(
        &mut self,
        element_type: ElementType,
        constant: Option<AnyTensor>,
    ) -> usize {
        self.types.push(element_type);
        self.constants.push(constant);
        self.types.len() - 1
    }

    /// Forgets all values but the first `count`. Nothing may refer to the others.
    pub(crate) fn truncate_values(&mut self, count: usize) {
        self.types.truncate(count);
        self.constants.truncate(count);
    }

    /// The handle by which users know the value at an index.
    pub(crate) fn value(&self, index: usize) -> Value {
        Value { graph: self.id, index }
    }

    /// The index of a value, or an error if it belongs to another graph.
    pub(crate) fn index(&self, value: Value) -> Result<usize> {
        if value.graph == self.id && value.index < self.types.len() {
            Ok(value.index)
        } else {
            Err(Error::Graph("a value from another graph was used in this one".to_owned()))
        }
    }
}
