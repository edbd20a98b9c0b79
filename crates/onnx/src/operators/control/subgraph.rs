//! Builds the graphs inside If and Loop.
//!
//! An ONNX subgraph reads outer values by name, but a graph inside a node reads only its own inputs
//! and constants. So each captured value becomes a further input. A captured constant is added to
//! the subgraph instead, so that it can be folded and packed there. A weight keeps its name, by
//! which training knows it for the same weight.

use bandwise_graph::{Container, Dim, Graph, Port, Value};
use bandwise_storage::ElementType;

use crate::body::Body;
use crate::context::ImportContext;
use crate::error::{Result, invalid};
use crate::node::Node;
use crate::operators::translate_graph;
use crate::order::GraphKind;
use crate::proto::ValueKind;
use crate::scope::Scope;

/// Takes an attribute that holds a subgraph, and translates that.
pub(super) fn translate_body(node: &mut Node, name: &str) -> Result<Body> {
    let graph = node.required(name, Node::graph)?;
    Ok(translate_graph(*graph, GraphKind::Subgraph, Some(node.opset), node.translation))
}

/// The values that a subgraph returns.
pub(super) struct SubgraphOutputs {
    pub(super) values: Vec<Value>,
    /// The declared shapes of the last values, which are those that a loop stacks.
    pub(super) stacked_shapes: Vec<Option<Vec<Dim>>>,
}

impl SubgraphOutputs {
    pub(super) fn without_shapes(values: Vec<Value>) -> Self {
        Self { values, stacked_shapes: Vec::new() }
    }
}

/// Adds a loop's body, whose outputs from position `first_stacked` on are to be stacked.
pub(super) fn add_loop_body(
    context: &mut ImportContext,
    body: Body,
    inputs: &[Value],
    first_stacked: usize,
) -> Result<SubgraphOutputs> {
    let stacked_outputs = body.outputs.iter().skip(first_stacked);
    let stacked_shapes = stacked_outputs.map(|output| output.shape.clone()).collect();
    let values = body.add_to(context.scope, context.tensors, inputs)?;
    Ok(SubgraphOutputs { values, stacked_shapes })
}

pub(super) struct BuiltSubgraph {
    pub(super) graph: Graph,
    /// The outer values to pass for the inputs after the scalars, with containers unpacked.
    pub(super) arguments: Vec<Value>,
    /// The kind of each value that the subgraph returns, before containers are unpacked.
    pub(super) output_kinds: Vec<ValueKind>,
}

/// Builds a subgraph. Its inputs are scalars of the types `scalar_types`, then one for each of the
/// outer values `given`, and then the captured values.
///
/// `add_nodes` gets the subgraph's context, and the inputs for the scalars and for `given`.
pub(super) fn build_subgraph(
    outer: &ImportContext,
    scalar_types: &[ElementType],
    given: &[Value],
    add_nodes: impl FnOnce(&mut ImportContext, Vec<Value>) -> Result<SubgraphOutputs>,
) -> Result<BuiltSubgraph> {
    let mut scope = Scope::default();
    let mut inputs = Vec::new();
    for &element_type in scalar_types {
        inputs.push(add_input(&mut scope, element_type)?);
    }
    for &value in given {
        inputs.push(add_input_for(&mut scope, outer.scope, value)?);
    }
    let captured = capture(&mut scope, outer.scope, outer.captures)?;
    let arguments = outer.scope.unpack_containers(&[given, &captured].concat());

    let mut inner = ImportContext {
        scope: &mut scope,
        tensors: outer.tensors,
        node_name: outer.node_name,
        inputs: Vec::new(),
        captures: outer.captures,
    };
    let outputs = add_nodes(&mut inner, inputs)?;

    let output_kinds = outputs.values.iter().map(|&value| scope.kind(value)).collect();
    add_outputs(&mut scope, outputs)?;
    Ok(BuiltSubgraph { graph: scope.graph, arguments, output_kinds })
}

/// Adds an input to a subgraph. Its name, which plays no part, is its position.
fn add_input(inner: &mut Scope, element_type: ElementType) -> Result<Value> {
    let name = inner.graph.inputs().len().to_string();
    Ok(inner.graph.input(Port::new(name, element_type))?)
}

/// Adds the input through which a subgraph gets an outer value, or the two inputs for a container.
fn add_input_for(inner: &mut Scope, outer: &Scope, value: Value) -> Result<Value> {
    let input = add_input(inner, outer.graph.element_type(value)?)?;
    if let Some(outer_table) = outer.table(value) {
        let table = add_input(inner, outer.graph.element_type(outer_table)?)?;
        inner.define_container(Container { elements: input, table }, outer.kind(value));
    }
    Ok(input)
}

/// Defines outer names in a subgraph. Returns the outer values that have become inputs.
fn capture(inner: &mut Scope, outer: &Scope, names: &[String]) -> Result<Vec<Value>> {
    let mut passed = Vec::new();
    for name in names {
        let Some(outer_value) = outer.lookup(name) else {
            invalid!("it reads {name:?}, which nothing defines");
        };
        if let Some(tensor) = outer.deferred(outer_value) {
            let inner_value = inner.add_deferred(name, tensor.clone())?;
            inner.define(name.clone(), inner_value);
            continue;
        }
        let inner_value = match share_constant(inner, outer, outer_value) {
            Some(constant) => constant,
            None => {
                passed.push(outer_value);
                add_input_for(inner, outer, outer_value)?
            }
        };
        inner.define(name.clone(), inner_value);
    }
    Ok(passed)
}

/// Adds an outer value to a subgraph if it is a constant tensor. The two share their elements.
fn share_constant(inner: &mut Scope, outer: &Scope, value: Value) -> Option<Value> {
    if outer.kind(value) != ValueKind::TENSOR {
        return None;
    }
    let tensor = outer.graph.constant_value(value)?;
    let Some(weight_name) = outer.weight_name(value) else {
        return Some(inner.graph.constant(tensor.clone()));
    };
    // The subgraph may have captured the same weight under another name already.
    match inner.graph.find_weight(weight_name) {
        Ok(weight) => Some(weight),
        Err(_) => Some(inner.add_weight(weight_name, tensor.clone())),
    }
}

/// Declares a subgraph's outputs, which are named by their positions.
fn add_outputs(inner: &mut Scope, outputs: SubgraphOutputs) -> Result<()> {
    let values = inner.unpack_containers(&outputs.values);
    let first_stacked = values.len().saturating_sub(outputs.stacked_shapes.len());
    let mut shapes = vec![None; first_stacked];
    shapes.extend(outputs.stacked_shapes);

    for (position, (value, shape)) in values.into_iter().zip(shapes).enumerate() {
        let name = position.to_string();
        match shape {
            Some(shape) => inner.graph.output_with_shape(&name, value, &shape)?,
            None => inner.graph.output(&name, value)?,
        }
    }
    Ok(())
}
