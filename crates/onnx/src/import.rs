//! The steps from an ONNX file to a graph.
//!
//! 1. Parse the file, but leave the elements of its tensors where they are (`proto`).
//! 2. Edit the parsed graph: inline its functions, find its weights, and prune it.
//! 3. Translate each node into a recipe (`operators`). An unsupported model is refused here.
//! 4. Read the tensors that are needed (`weights`), or note where they lie (`deferred`).
//! 5. Run the recipes, which add the nodes to a [`Graph`] (`body`).

use std::collections::{HashMap, HashSet};

use bandwise_graph::{Container, Graph, Port, Value};
use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;

use crate::body::Body;
use crate::context::ImportContext;
use crate::error::{ErrorKind, Result, invalid};
use crate::external::ModelFolder;
use crate::order::GraphKind;
use crate::proto::{self, FunctionProto, GraphProto, ValueInfo, ValueKind};
use crate::scope::Scope;
use crate::source::Source;
use crate::translation::Translation;
use crate::weights::FileTensor;
use crate::{evaluation, functions, node_weights, operators, overrides, prune, types, weights};

/// The changes that a caller wants made to a model as it is read.
pub(crate) struct Edits<'a> {
    /// The values to compute in place of the model's own outputs.
    pub(crate) outputs: Option<&'a [String]>,
    /// The tensors that replace weights, by name.
    pub(crate) replacements: &'a HashMap<String, AnyTensor>,
    /// The names of the overridable weights that become inputs.
    pub(crate) weights_as_inputs: &'a [String],
    pub(crate) evaluation_mode: bool,
    /// Whether large tensors stay in their files until the model is prepared.
    pub(crate) defers_weights: bool,
}

/// Reads a model. Its external data, if it has any, must be in `folder`.
pub(crate) fn import(
    source: &Source,
    folder: Option<&ModelFolder>,
    edits: &Edits,
) -> Result<Graph> {
    let mut model = proto::parse_model(source)?;
    let overridable = overrides::overridable_inputs(&model);
    edit_graph(&mut model.graph, &model.functions, &overridable, edits)?;

    let opset = proto::standard_opset(&model.opsets);
    let mut translation = Translation::default();
    let body = operators::translate_graph(model.graph, GraphKind::Main, opset, &mut translation);
    let requested = translation.finish(&body.inputs, &body.outputs)?;

    let tensors =
        weights::read_all(source, folder, &requested, edits.replacements, edits.defers_weights)?;

    let mut graph = build_graph(body, &tensors)?;
    for entry in model.metadata {
        graph.set_metadata(entry.key, entry.value);
    }
    graph.set_provenance(model.provenance);
    graph.set_overridable_weights(overridable.iter().filter_map(describe_overridable).collect());
    Ok(graph)
}

fn edit_graph(
    graph: &mut GraphProto,
    functions: &[FunctionProto],
    overridable: &[ValueInfo],
    edits: &Edits,
) -> Result<()> {
    functions::inline(graph, functions)?;

    node_weights::separate_copies(graph, |name| edits.replacements.contains_key(name));
    node_weights::mark_constants(graph, edits.replacements);
    node_weights::check_replacements(graph, edits.replacements)?;
    overrides::drop_defaults(graph, edits.weights_as_inputs, overridable)?;

    if edits.evaluation_mode {
        let declared_outputs = graph.outputs.iter().map(|output| &output.name);
        let chosen_outputs = edits.outputs.unwrap_or(&[]);
        evaluation::switch_to_evaluation(&mut graph.nodes, declared_outputs.chain(chosen_outputs));
    }

    if let Some(names) = edits.outputs {
        graph.outputs = names.iter().map(|name| chosen_output(graph, name)).collect();
    }
    if graph.outputs.is_empty() {
        invalid!("the graph has no outputs");
    }
    prune::prune(graph);
    if edits.outputs.is_some() {
        drop_unread_inputs(graph);
    }
    overrides::drop_initialized_inputs(graph);
    Ok(())
}

/// Describes a chosen output. It has a type and a shape only if the graph declares it as an output.
fn chosen_output(graph: &GraphProto, name: &str) -> ValueInfo {
    match graph.outputs.iter().find(|output| output.name == name) {
        Some(declared) => declared.clone(),
        None => ValueInfo { name: name.to_owned(), ..ValueInfo::default() },
    }
}

fn drop_unread_inputs(graph: &mut GraphProto) {
    let names_read: HashSet<_> = graph.names_read().cloned().collect();
    graph.inputs.retain(|input| names_read.contains(&input.name));
}

fn build_graph(body: Body, tensors: &[FileTensor]) -> Result<Graph> {
    let mut scope = Scope::default();
    let mut inputs = Vec::new();
    for input in &body.inputs {
        inputs.push(add_input(&mut scope, input)?);
    }

    let outputs = body.outputs.clone();
    let results = body.add_to(&mut scope, tensors, &inputs)?;
    for (output, result) in outputs.iter().zip(results) {
        add_output(&mut scope, output, result)?;
    }
    Ok(scope.graph)
}

fn add_input(scope: &mut Scope, input: &ValueInfo) -> Result<Value> {
    let element_type = types::element_type(input.data_type).map_err(ErrorKind::Invalid)?;
    let port = describe_port(input, element_type, input.kind);
    if !port.is_container() {
        return Ok(scope.graph.input(port)?);
    }
    let container = scope.graph.container_input(port)?;
    Ok(scope.define_container(container, input.kind))
}

fn add_output(scope: &mut Scope, output: &ValueInfo, value: Value) -> Result<()> {
    let name = &output.name;
    let value = conform_to_declaration(scope, output, value)?;
    if let Some(table) = scope.table(value) {
        let port = describe_port(output, scope.graph.element_type(value)?, scope.kind(value));
        return Ok(scope.graph.container_output(port, Container { elements: value, table })?);
    }
    match &output.shape {
        Some(shape) => scope.graph.output_with_shape(name, value, shape)?,
        None => scope.graph.output(name, value)?,
    }
    Ok(())
}

/// Checks a value against the type of its output, if that is declared, and makes it optional or plain
/// as the output is.
fn conform_to_declaration(scope: &mut Scope, output: &ValueInfo, value: Value) -> Result<Value> {
    let Ok(declared) = types::element_type(output.data_type) else { return Ok(value) };
    let name = &output.name;
    let actual = scope.graph.element_type(value)?;
    if declared != actual {
        invalid!("the output {name:?} is declared as {declared}, but is {actual}");
    }
    let kind = scope.kind(value);
    if kind.is_sequence != output.kind.is_sequence {
        invalid!("the output {name:?} is {}, but must be {}", kind.label(), output.kind.label());
    }
    let mut context =
        ImportContext { scope, tensors: &[], node_name: name, inputs: Vec::new(), captures: &[] };
    operators::with_optionality(&mut context, value, output.kind.is_optional)
}

/// The port of an overridable weight, unless no input can have its type.
fn describe_overridable(input: &ValueInfo) -> Option<Port> {
    let element_type = types::element_type(input.data_type).ok()?;
    Some(describe_port(input, element_type, input.kind))
}

fn describe_port(info: &ValueInfo, element_type: ElementType, kind: ValueKind) -> Port {
    let port =
        Port::new(&info.name, element_type).sequence(kind.is_sequence).optional(kind.is_optional);
    match &info.shape {
        Some(shape) => port.with_shape(shape.iter().cloned()),
        None => port,
    }
}
