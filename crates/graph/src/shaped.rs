//! Graphs for inputs of fixed shapes, for code that derives one graph from another.
//!
//! A [`Graph`] learns its shapes only when a model is compiled. Code such as automatic
//! differentiation needs them while it adds nodes, and builds a [`ShapedGraph`].
//!
//! ```
//! use bandwise_graph::shaped::ShapedGraph;
//! use bandwise_graph::{Op, Options};
//! use bandwise_storage::ElementType;
//!
//! let mut graph = ShapedGraph::new(&Options::new())?;
//! let x = graph.input("x", ElementType::F32, &[2, 3, 4])?;
//! let rows = graph.node("rows", Op::Flatten { axis: 1 }, &[Some(x)])?[0];
//! assert_eq!(graph.shape(rows), [2, 12]);
//! # Ok::<(), bandwise_graph::Error>(())
//! ```

use std::collections::HashMap;

use bandwise_ops::Unary;
use bandwise_simd::Activation;
use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;
use bandwise_tensor::stages::{Function, VolumeFrame, VolumeGeometry};
use bandwise_view::Window;

use crate::error::{Fault, Result, ensure};
use crate::ir::operators::{Input, conv, lookup, window};
use crate::ir::{
    Graph, Id, Info, Net, NodeInputs, Op, Port, Shape, SourceNode, Value, checked_len, lower, op,
};
use crate::options::{Options, Target};
use crate::passes::rewrite::recognise_activations;

/// A graph for inputs of fixed shapes, which knows each value's shape as soon as it is added.
#[derive(Debug)]
pub struct ShapedGraph {
    graph: Graph,
    target: Target,
    /// The graph, lowered as it grows. Only its elementwise nodes are kept, to find activations in.
    /// The inputs of the other nodes become outputs of the net, so that they still count as needed.
    net: Net,
    /// The net's value for each value of the graph, by that value's index.
    ids: Vec<Id>,
    /// The net's value that stands for the seed of random operators.
    seed: Id,
}

/// How a value is an activation of another, from [`ShapedGraph::activations`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Activated {
    /// The function.
    pub activation: Activation,
    /// The value that the function is applied to.
    pub input: Value,
}

impl ShapedGraph {
    /// An empty graph, for a model that will have these options.
    ///
    /// # Errors
    /// If the options are not valid.
    pub fn new(options: &Options) -> Result<Self> {
        let mut net = Net::with_capacity(0);
        let seed = net.push_value(Info {
            element_type: ElementType::U64,
            shape: Shape::new(),
            constant: None,
        });
        let target = Target::new(options.clone())?;
        Ok(Self { graph: Graph::new(), target, net, ids: Vec::new(), seed })
    }

    /// The graph so far.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The finished graph.
    pub fn into_graph(self) -> Graph {
        self.graph
    }

    /// Declares an input of a fixed shape.
    ///
    /// # Errors
    /// If the shape is too large, or another input has the same name.
    pub fn input(
        &mut self,
        name: &str,
        element_type: ElementType,
        shape: &[usize],
    ) -> Result<Value> {
        checked_len(shape).map_err(|fault| fault.at(name, "Input"))?;
        let port = Port::new(name, element_type).with_shape(shape.iter().copied());
        let value = self.graph.input(port)?;
        let id = self.net.push_value(Info { element_type, shape: shape.into(), constant: None });
        self.ids.push(id);
        Ok(value)
    }

    /// Adds a constant.
    pub fn constant(&mut self, tensor: AnyTensor) -> Value {
        let id = self.net.push_value(Info::of(tensor.clone()));
        self.ids.push(id);
        self.graph.constant(tensor)
    }

    /// Adds a node as [`Graph::node`] does, and works out the shapes of its outputs.
    ///
    /// # Errors
    /// As [`Graph::node`], and if the shapes of the inputs do not suit the operation, or those of the
    /// outputs depend on data. The graph is then left as it was.
    pub fn node(&mut self, name: &str, op: Op, inputs: &[Option<Value>]) -> Result<Vec<Value>> {
        let outputs = self.graph.node(name, op, inputs)?;
        self.lower_newest_node()?;
        Ok(outputs)
    }

    /// Makes a value an output.
    ///
    /// # Errors
    /// As [`Graph::output`].
    pub fn output(&mut self, name: &str, value: Value) -> Result<()> {
        self.graph.output(name, value)
    }

    /// The shape of a value.
    ///
    /// # Panics
    /// If the value belongs to another graph.
    pub fn shape(&self, value: Value) -> &[usize] {
        self.net.shape(self.id(value))
    }

    /// The elements of a value, if they follow from constants and shapes.
    ///
    /// # Panics
    /// If the value belongs to another graph.
    pub fn known(&self, value: Value) -> Option<&AnyTensor> {
        self.net.values[self.id(value)].constant.as_ref()
    }

    /// The values that are an activation of another, among those that `result` may need. This finds
    /// activations that are spelled out as arithmetic too, as GELU often is.
    ///
    /// # Panics
    /// If `result` belongs to another graph.
    pub fn activations(&self, result: Value) -> HashMap<Value, Activated> {
        let mut net = self.net.clone();
        net.outputs.push(self.id(result));
        recognise_activations(&mut net);

        // Several of the graph's values may share one value of the net, which maps back to the
        // first.
        let mut values: HashMap<Id, Value> = HashMap::new();
        for (index, &id) in self.ids.iter().enumerate() {
            values.entry(id).or_insert_with(|| self.graph.value(index));
        }

        let mut activations = HashMap::new();
        for node in &net.nodes {
            if let Some(Function::Map(Unary::Activation(activation))) = node.function()
                && let Some(&output) = values.get(&node.outputs[0])
                && let Some(&input) = values.get(&node.inputs[0])
            {
                activations.insert(output, Activated { activation, input });
            }
        }
        activations
    }

    /// Whether the options let convolutions use Winograd's method.
    pub fn allows_winograd(&self) -> bool {
        self.target.options.winograd
    }

    fn id(&self, value: Value) -> Id {
        let index = self.graph.index(value).expect("the value must belong to this graph");
        self.ids[index]
    }

    /// Lowers the graph's newest node. If that fails, the node is taken out of the graph again.
    fn lower_newest_node(&mut self) -> Result<()> {
        let node = self.graph.nodes.pop().expect("a node has just been added");
        if let Err(fault) = self.lower_node(&node) {
            self.graph.truncate_values(self.ids.len());
            return Err(node.blame(fault));
        }
        self.graph.nodes.push(node);
        Ok(())
    }

    /// Lowers a node into the net, and notes the net's values for its outputs.
    fn lower_node(&mut self, node: &SourceNode) -> Result<(), Fault> {
        let inputs = self.lowered_inputs(node);
        let earlier_nodes = self.net.nodes.len();
        let results = lower(&mut self.net, &self.target, node, inputs);
        let new_nodes = self.net.nodes.split_off(earlier_nodes);

        for (id, &output) in results?.into_iter().zip(&node.outputs) {
            let id = self.retyped(id, self.graph.types[output]);
            self.ids.push(id);
        }
        for new_node in new_nodes {
            if new_node.function().is_some() {
                self.net.nodes.push(new_node);
            } else {
                self.net.outputs.extend(new_node.inputs);
            }
        }
        Ok(())
    }

    /// The net's values for a node's inputs, as preparing a model would leave them: data of a type
    /// without kernels is widened, and a random operator also takes the seed.
    fn lowered_inputs(&mut self, node: &SourceNode) -> NodeInputs {
        let signature = lookup(&node.op).signature;
        let mut inputs = NodeInputs::new();
        for (position, &input) in node.inputs.iter().enumerate() {
            let Some(index) = input else {
                inputs.push(None);
                continue;
            };
            let mut element_type = self.graph.types[index];
            if signature.input(position) == Input::Data
                && let Some(wider) = signature.domain.widened(element_type)
            {
                element_type = wider;
            }
            inputs.push(Some(self.retyped(self.ids[index], element_type)));
        }
        if node.op.is_random() {
            inputs.push(Some(self.seed));
        }
        inputs
    }

    /// A value of the net with the shape of `id`, and with this element type. The net never runs, so
    /// no step converts one to the other; only a constant is converted.
    fn retyped(&mut self, id: Id, element_type: ElementType) -> Id {
        let info = &self.net.values[id];
        if info.element_type == element_type {
            return id;
        }
        let shape = info.shape.clone();
        let constant = info.constant.as_ref().and_then(|tensor| tensor.cast(element_type).ok());
        self.net.push_value(Info { element_type, shape, constant })
    }
}

/// How a convolution lies over an input of a known shape, from [`convolution`].
#[derive(Clone, Debug)]
pub struct Convolution {
    /// The strides, dilations and groups.
    pub geometry: VolumeGeometry,
    /// The padding of each spatial axis.
    pub frame: VolumeFrame,
}

/// Resolves the options of a convolution or a transposed one, given the shapes of its operands.
///
/// # Errors
/// If `op` is not a convolution, or its options do not suit these shapes.
pub fn convolution(op: &Op, input: &[usize], weights: &[usize]) -> Result<Convolution> {
    resolve_convolution(op, input, weights).map_err(|fault| fault.at("", op.name()))
}

fn resolve_convolution(op: &Op, input: &[usize], weights: &[usize]) -> Result<Convolution, Fault> {
    let geometry = conv::geometry(op, weights)?;
    ensure!(
        input.len() == weights.len(),
        "its input {input:?} and its weights {weights:?} differ in rank"
    );
    let kernel = &weights[2..];
    let input_size = &input[2..];
    let winograd = false;
    let frame = conv::frame(op, kernel, input_size, winograd)?.frame;
    Ok(Convolution { geometry, frame })
}

/// A pool's window on each spatial axis, with its padding, for an input of these spatial sizes.
///
/// # Errors
/// If the options are invalid, or do not suit these sizes.
pub fn pool_windows(options: &op::Pool, input_size: &[usize]) -> Result<Vec<Window>> {
    window::pool_windows(options, input_size).map_err(|fault| fault.at("", "Pool"))
}
