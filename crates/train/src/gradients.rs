//! The gradients of a graph, as a graph.

use std::collections::HashMap;

use bandwise_graph::{Graph, Op, Options, Value};
use bandwise_storage::ElementType;

use crate::backward::differentiate;
use crate::builder::Builder;
use crate::error::{Error, Result, require};
use crate::forward::{Mode, add_forward_pass};
use crate::node::Node;
use crate::source::Source;

/// Builds a graph that gives the output `scalar`, and its gradient with respect to each of `names`,
/// which are inputs or weights. Each gradient is an output with the name of its input or weight.
///
/// The new graph takes inputs of just the given `shapes`. Make its model with the same options.
///
/// ```
/// use bandwise_graph::{Graph, Model, Op, Options, Port};
/// use bandwise_storage::ElementType;
/// use bandwise_tensor::Tensor;
///
/// let mut graph = Graph::new();
/// let x = graph.input(Port::new("x", ElementType::F32))?;
/// let square = graph.apply(Op::MatMul, &[x, x])?;
/// graph.output("square", square)?;
///
/// let slopes = bandwise_train::gradients(&graph, "square", ["x"], [("x", [2])], &Options::new())?;
/// let outputs = Model::new(slopes, Options::new())?.run([("x", &Tensor::from([3.0f32, -1.0]))])?;
/// assert_eq!(outputs.tensor::<f32>("x")?.to_vec(), [6.0, -2.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// If a name is unknown or not of `f32`, the output has more than one element, an input has no
/// shape, a node does not suit those shapes or has a shape that depends on data, or a node on the
/// way has no rule.
pub fn gradients(
    graph: &Graph,
    scalar: &str,
    names: impl IntoIterator<Item = impl AsRef<str>>,
    shapes: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[usize]>)>,
    options: &Options,
) -> Result<Graph, Error> {
    let names: Vec<String> = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
    let mut input_shapes = HashMap::new();
    for (name, shape) in shapes {
        input_shapes.insert(name.as_ref().to_owned(), shape.as_ref().to_vec());
    }
    let source = Source::new(graph);
    source.check_ports_are_tensors()?;
    gradient_graph(&source, scalar, &names, input_shapes, options)
}

fn gradient_graph(
    source: &Source,
    scalar: &str,
    names: &[String],
    input_shapes: HashMap<String, Vec<usize>>,
    options: &Options,
) -> Result<Graph> {
    let output = source.output(scalar)?;
    let mut builder = Builder::new(options)?;
    let mut given = add_inputs(&mut builder, source, input_shapes)?;

    let mut roots = Vec::new();
    for name in names {
        let value = find_f32_input_or_weight(source, name)?;
        // The inputs are given already, and a weight becomes a constant.
        let root = given
            .entry(value)
            .or_insert_with(|| builder.constant(source.constants[&value].clone()));
        roots.push(*root);
    }

    let mode = Mode { has_dropout: true, momentum_of: &momentum_as_written };
    let forward = add_forward_pass(&mut builder, source, given, output, mode)?;
    let result_type = builder.type_of(forward.result);
    require!(
        builder.element_count(forward.result) == 1 && result_type == ElementType::F32,
        Invalid,
        "output {scalar:?} is {result_type} {:?}, but must be one f32",
        builder.shape(forward.result)
    );
    let gradients = differentiate(&mut builder, &forward.norms, forward.result, &roots)?;

    let mut graph = builder.finish();
    graph.output(scalar, forward.result)?;
    for (name, gradient) in names.iter().zip(gradients) {
        graph.output(name, gradient)?;
    }
    Ok(graph)
}

/// Adds each of the source's inputs with its shape, and returns the builder's value for each.
fn add_inputs(
    builder: &mut Builder,
    source: &Source,
    mut shapes: HashMap<String, Vec<usize>>,
) -> Result<HashMap<Value, Value>> {
    let mut inputs = HashMap::new();
    for (port, input) in &source.inputs {
        let Some(shape) = shapes.remove(port.name()) else {
            return Err(Error::Invalid(format!("input {:?} needs a shape", port.name())));
        };
        inputs.insert(*input, builder.input(port.name(), port.element_type(), &shape)?);
    }
    if let Some(unknown_name) = shapes.keys().min() {
        return Err(Error::Invalid(format!("the graph has no input {unknown_name:?}")));
    }
    Ok(inputs)
}

fn find_f32_input_or_weight(source: &Source, name: &str) -> Result<Value> {
    match source.input_or_weight(name) {
        Some(value) if source.element_type(value) == ElementType::F32 => Ok(value),
        _ => Err(Error::Invalid(format!("the graph has no input or weight of f32 named {name:?}"))),
    }
}

/// The momentum of a batch norm that the graph itself has in training mode.
fn momentum_as_written(node: &Node) -> Option<f32> {
    match &node.op {
        Op::TrainingBatchNorm(options) => Some(options.momentum),
        _ => None,
    }
}
