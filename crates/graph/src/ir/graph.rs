//! The builder of networks.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;

use crate::error::{Error, Fault, Result};
use crate::ir::operators::{self, control};
use crate::ir::weights::Weights;
use crate::ir::{Dim, Op, Port};

/// The most nodes that a graph may have.
const MAX_NODES: usize = 1 << 20;
/// The most subgraphs that may lie inside each other.
const MAX_DEPTH: usize = 32;

/// A tensor in a [`Graph`]: an input, a constant, or the result of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    graph: Identity,
    index: usize,
}

/// A node of a [`Graph`], as [`Graph::node`] was given it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NodeInfo<'a> {
    /// Its name, which need not be unique.
    pub name: &'a str,
    /// What it computes.
    pub op: &'a Op,
    /// Its inputs, with `None` for each that is left out.
    pub inputs: Vec<Option<Value>>,
    /// Its results.
    pub outputs: Vec<Value>,
}

/// A node as it was written, with values as indices.
#[derive(Clone, Debug)]
pub(crate) struct SourceNode {
    pub(crate) name: Arc<str>,
    pub(crate) op: Op,
    pub(crate) inputs: Vec<Option<usize>>,
    pub(crate) outputs: Vec<usize>,
    /// Weights that were packed in advance. The inputs that they came from are then `None`.
    pub(crate) weights: Option<Weights>,
    /// Its position among [`Graph::guards`], if it comes from a branch.
    pub(crate) guard: Option<u32>,
}

/// What must hold for the nodes of an inlined branch to run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Guard {
    pub(crate) condition: usize,
    pub(crate) wanted: bool,
    /// The guard of the branch that it lies in.
    pub(crate) outer: Option<u32>,
}

impl SourceNode {
    pub(crate) fn new(
        name: Arc<str>,
        op: Op,
        inputs: Vec<Option<usize>>,
        outputs: Vec<usize>,
    ) -> Self {
        Self { name, op, inputs, outputs, weights: None, guard: None }
    }

    pub(crate) fn input(&self, position: usize) -> Option<usize> {
        self.inputs.get(position).copied().flatten()
    }

    pub(crate) fn blame(&self, fault: Fault) -> Error {
        fault.at(&self.name, operators::lookup(&self.op).name)
    }
}

/// A network under construction. [`Model::new`](crate::Model::new) makes it runnable.
///
/// A node can only use values that exist already, so a graph has no cycles. Element types are
/// checked as nodes are added, and shapes when the model is compiled for its inputs. A graph holds
/// at most 2²⁰ nodes with its subgraphs, and compiling takes some 1.3 KB of memory for each simple one.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    identity: Identity,
    pub(crate) types: Vec<ElementType>,
    pub(crate) constants: Vec<Option<AnyTensor>>,
    pub(crate) nodes: Vec<SourceNode>,
    pub(crate) inputs: Vec<(Port, usize)>,
    pub(crate) outputs: Vec<(Port, usize)>,
    /// Preparing inlines branches, behind these.
    pub(crate) guards: Vec<Guard>,
    /// Whether preparing has added a last input, for the seed of random numbers.
    pub(crate) is_seeded: bool,
    /// How deep its subgraphs nest, and how many nodes they hold.
    depth: usize,
    nested: usize,
    metadata: BTreeMap<String, String>,
    weights: BTreeMap<String, usize>,
    input_names: HashSet<String>,
    output_names: HashSet<String>,
}

/// Tells one graph's values from another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Identity(u64);

impl Default for Identity {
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
    /// If another input has the same name.
    pub fn input(&mut self, port: Port) -> Result<Value> {
        if !self.input_names.insert(port.name().to_owned()) {
            return Err(Error::Graph(format!("two inputs are named {:?}", port.name())));
        }
        let index = self.push_value(port.element_type(), None);
        self.inputs.push((port, index));
        Ok(self.value(index))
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

    /// Adds a node named after its operation and position, and returns its first output.
    ///
    /// # Errors
    /// As [`Graph::node`].
    pub fn apply(&mut self, op: impl Into<Op>, inputs: &[Value]) -> Result<Value> {
        let op = op.into();
        let name = format!("{}_{}", operators::lookup(&op).name, self.nodes.len());
        let inputs: Vec<_> = inputs.iter().copied().map(Some).collect();
        Ok(self.node(&name, op, &inputs)?[0])
    }

    /// Adds a node, with `None` for each optional input that is left out, and returns all its
    /// outputs. The name appears in errors and profiles, and need not be unique.
    ///
    /// # Errors
    /// If the number or the types of the inputs do not suit the operation, an option is invalid,
    /// an input belongs to another graph, or the graph is full.
    pub fn node(&mut self, name: &str, op: Op, inputs: &[Option<Value>]) -> Result<Vec<Value>> {
        let index = |input: &Option<Value>| input.map(|value| self.index(value)).transpose();
        let inputs = inputs.iter().map(index).collect::<Result<Vec<_>>>()?;
        let types: Vec<_> = inputs.iter().map(|input| input.map(|at| self.types[at])).collect();
        let results = control::check(&op, &types);
        let results = results.map_err(|fault| fault.at(name, operators::lookup(&op).name))?;
        let inner = || control::subgraphs(&op);
        let depth = inner().map(|graph| graph.depth + 1).fold(self.depth, usize::max);
        let nested = inner().map(|graph| graph.nodes.len() + graph.nested + graph.outputs.len());
        let nested = self.nested + nested.sum::<usize>();
        if self.nodes.len() + nested >= MAX_NODES {
            return Err(Error::Graph(format!("it has more than {MAX_NODES} nodes")));
        } else if depth > MAX_DEPTH {
            return Err(Error::Graph(format!("its subgraphs nest more than {MAX_DEPTH} deep")));
        }
        (self.depth, self.nested) = (depth, nested);
        let outputs: Vec<_> = results.into_iter().map(|of| self.push_value(of, None)).collect();
        let values = outputs.iter().map(|&index| self.value(index)).collect();
        self.nodes.push(SourceNode::new(name.into(), op, inputs, outputs));
        Ok(values)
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
        self.constants[self.index(value).ok()?].as_ref()
    }

    /// The inputs, in the order in which they were declared.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (&Port, Value)> {
        self.inputs.iter().map(|(port, index)| (port, self.value(*index)))
    }

    /// The outputs, in the order in which they were declared.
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
        let index = self
            .weights
            .get(name)
            .ok_or_else(|| Error::Graph(format!("it has no weight {name:?}")))?;
        Ok(self.value(*index))
    }

    /// Attaches a text, such as a model's class names, in place of any with the same key.
    pub fn set_metadata(&mut self, key: impl Into<String>, text: impl Into<String>) {
        self.metadata.insert(key.into(), text.into());
    }

    /// The attached texts, by their keys.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// The nodes, each after those whose results it reads.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = NodeInfo<'_>> + ExactSizeIterator {
        self.nodes.iter().map(|node| NodeInfo {
            name: &node.name,
            op: &node.op,
            inputs: node.inputs.iter().map(|input| input.map(|at| self.value(at))).collect(),
            outputs: node.outputs.iter().map(|&at| self.value(at)).collect(),
        })
    }

    /// The guards of a node, from the innermost.
    pub(crate) fn guards_of(&self, node: &SourceNode) -> impl Iterator<Item = Guard> {
        let guard = |at: Option<u32>| Some(self.guards[at? as usize]);
        std::iter::successors(guard(node.guard), move |inner| guard(inner.outer))
    }

    fn push_output(&mut self, port: Port, value: Value) -> Result<()> {
        if !self.output_names.insert(port.name().to_owned()) {
            return Err(Error::Graph(format!("two outputs are named {:?}", port.name())));
        }
        self.outputs.push((port, value.index));
        Ok(())
    }

    pub(crate) fn push_value(&mut self, of: ElementType, constant: Option<AnyTensor>) -> usize {
        self.types.push(of);
        self.constants.push(constant);
        self.types.len() - 1
    }

    pub(crate) fn value(&self, index: usize) -> Value {
        Value { graph: self.identity, index }
    }

    pub(crate) fn index(&self, value: Value) -> Result<usize> {
        if value.graph == self.identity && value.index < self.types.len() {
            Ok(value.index)
        } else {
            Err(Error::Graph("a value from another graph was used in this one".to_owned()))
        }
    }
}
