//! The gradients of a graph, as a graph.

use std::collections::HashMap;

use bandwise_graph::{Graph, Op, Options};
use bandwise_storage::ElementType;

use crate::backward::differentiate;
use crate::builder::Builder;
use crate::error::{Error, Result, require};
use crate::forward::{Forward, Mode};
use crate::source::{Node, Source};

/// A graph that gives the output `scalar`, and its gradient with respect to each of `names`, which
/// are inputs or weights. Each gradient is an output with the name of what it is for.
///
/// The graph takes inputs of just these shapes. Make its model with the same options.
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
    let names = Vec::from_iter(names.into_iter().map(|name| name.as_ref().to_owned()));
    let shapes =
        shapes.into_iter().map(|(name, shape)| (name.as_ref().to_owned(), shape.as_ref().to_vec()));
    differentiated(&Source::new(graph), scalar, &names, shapes.collect(), options)
}

fn differentiated(
    source: &Source,
    scalar: &str,
    names: &[String],
    mut shapes: HashMap<String, Vec<usize>>,
    options: &Options,
) -> Result<Graph> {
    let (result, mut b, mut given, mut roots) =
        (source.output(scalar)?, Builder::new(options)?, HashMap::new(), Vec::new());
    for (port, value) in &source.inputs {
        let shape = shapes
            .remove(port.name())
            .ok_or_else(|| Error::Invalid(format!("input {:?} needs a shape", port.name())))?;
        given.insert(*value, b.input(port.name(), port.element_type(), &shape)?);
    }
    require!(
        shapes.is_empty(),
        Invalid,
        "the graph has no input {:?}",
        shapes.keys().min().map_or("", String::as_str)
    );
    for name in names {
        let inputs = source.inputs.iter().map(|(port, value)| (port.name(), *value));
        let found = inputs
            .chain(source.weights.iter().map(|(name, value)| (&name[..], *value)))
            .find(|(own, _)| own == name);
        let found = found.filter(|&(_, value)| source.element_type(value) == ElementType::F32);
        let (_, value) = found.ok_or_else(|| {
            Error::Invalid(format!("the graph has no input or weight of f32 named {name:?}"))
        })?;
        roots.push(
            *given.entry(value).or_insert_with(|| b.constant(source.constants[&value].clone())),
        );
    }
    let momentum = &|node: &Node| {
        if let Op::TrainingBatchNorm(options) = &node.op { Some(options.momentum) } else { None }
    };
    let mut forward = Forward::new(b);
    let result = forward.copy(source, given, &[result], &Mode { has_dropout: true, momentum })?[0];
    let (shape, of) = (forward.builder.size(result), forward.builder.type_of(result));
    require!(
        forward.builder.len(result) == 1 && of == ElementType::F32,
        Invalid,
        "output {scalar:?} is {of} {shape:?}, but must be one f32"
    );
    let gradients = differentiate(&mut forward, result, &roots)?;
    let mut graph = forward.builder.finish();
    graph.output(scalar, result)?;
    names.iter().zip(gradients).try_for_each(|(name, gradient)| graph.output(name, gradient))?;
    Ok(graph)
}
