//! A graph or subgraph whose nodes are translated, and how those nodes are then added to a scope.

use bandwise_graph::{Op, Value};

use crate::context::ImportContext;
use crate::error::{Result, invalid};
use crate::node_weights;
use crate::proto::{NodeProto, ValueInfo, ValueKind, WeightKind};
use crate::recipe::Recipe;
use crate::scope::Scope;
use crate::weights::FileTensor;

/// A translated graph or subgraph, which waits for the file's tensors to be read.
pub(crate) struct Body {
    pub(crate) inputs: Vec<ValueInfo>,
    pub(crate) outputs: Vec<ValueInfo>,
    pub(crate) initializers: Vec<Initializer>,
    /// The nodes, each after those whose results it reads.
    pub(crate) nodes: Vec<TranslatedNode>,
    /// Whether this is a subgraph of a node that was inlined from a function. Its initializers are
    /// then plain constants, not weights.
    pub(crate) is_in_function: bool,
}

pub(crate) struct Initializer {
    pub(crate) name: String,
    /// The initializer's position among the tensors that are read.
    pub(crate) position: usize,
}

pub(crate) struct TranslatedNode {
    /// The node's names. Translation has taken its attributes.
    pub(crate) proto: NodeProto,
    pub(crate) recipe: Recipe,
}

impl Body {
    /// Adds the initializers and nodes to a scope, with these values for the body's inputs, and
    /// returns the body's outputs. `tensors` are those that were read from the file.
    pub(crate) fn add_to(
        self,
        scope: &mut Scope,
        tensors: &[FileTensor],
        inputs: &[Value],
    ) -> Result<Vec<Value>> {
        if inputs.len() != self.inputs.len() {
            let declared = self.inputs.len();
            invalid!("its subgraph has {declared} inputs, but is given {}", inputs.len());
        }

        for Initializer { name, position } in self.initializers {
            let value = match tensors[position].clone() {
                FileTensor::Loaded(tensor) if self.is_in_function => scope.graph.constant(tensor),
                FileTensor::Loaded(tensor) => scope.add_weight(&name, tensor),
                FileTensor::Deferred(tensor) => scope.add_deferred(&name, tensor)?,
            };
            scope.define(name, value);
        }
        for (input, &value) in self.inputs.into_iter().zip(inputs) {
            scope.define(input.name, value);
        }
        for TranslatedNode { proto, recipe } in self.nodes {
            add_node(scope, tensors, &proto, recipe)
                .map_err(|cause| cause.within(proto.label()))?;
        }

        let mut outputs = Vec::new();
        for output in &self.outputs {
            let Some(value) = scope.lookup(&output.name) else {
                invalid!("nothing defines the output {:?}", output.name);
            };
            outputs.push(value);
        }
        Ok(outputs)
    }
}

/// Runs a node's recipe, and gives its results their names.
fn add_node(
    scope: &mut Scope,
    tensors: &[FileTensor],
    node: &NodeProto,
    recipe: Recipe,
) -> Result<()> {
    let inputs = look_up_inputs(scope, node)?;
    let mut context =
        ImportContext { scope, tensors, node_name: &node.name, inputs, captures: &node.captures };
    let results = recipe(&mut context)?;

    if node.outputs.iter().skip(results.len()).any(|name| !name.is_empty()) {
        invalid!("it names {} outputs, but has {}", node.outputs.len(), results.len());
    }
    for (name, result) in node.outputs.iter().zip(results) {
        scope.define(name.clone(), result);
    }
    if let Some(kind) = node.weight_kind {
        make_weight(scope, &node.outputs[0], kind)?;
    }
    Ok(())
}

/// The values of a node's inputs, up to the last one that is not left out.
fn look_up_inputs(scope: &Scope, node: &NodeProto) -> Result<Vec<Option<Value>>> {
    let mut inputs: Vec<_> = node.inputs.iter().map(|name| scope.lookup(name)).collect();
    while inputs.last() == Some(&None) {
        inputs.pop();
    }
    for &input in inputs.iter().flatten() {
        let kind = scope.kind(input);
        if kind != ValueKind::TENSOR && !takes_containers(&node.op_type) {
            invalid!("it is given {}, but takes tensors", kind.label());
        }
    }
    Ok(inputs)
}

fn takes_containers(op_type: &str) -> bool {
    matches!(op_type, "Identity" | "Loop" | "ConcatFromSequence")
        || op_type.starts_with("Sequence")
        || op_type.starts_with("Optional")
}

/// Makes the constant result of a node a weight of its own. The constant and the weight share their
/// elements.
fn make_weight(scope: &mut Scope, name: &str, kind: WeightKind) -> Result<()> {
    let Some(result) = scope.lookup(name) else { return Ok(()) };
    let Some(tensor) = scope.graph.constant_value(result).cloned() else { return Ok(()) };
    if kind == WeightKind::ConstantIfVaried && !node_weights::is_varied(&tensor) {
        return Ok(());
    }
    if kind == WeightKind::Copy {
        // Nothing reads this node. It tells a trainer which weights the file has merged, since
        // checkpoints of version 1 hold merged weights as one tensor.
        scope.graph.node(name, Op::Identity, &[Some(result)])?;
    }
    let weight = scope.add_weight(name, tensor);
    scope.define(name.to_owned(), weight);
    Ok(())
}
