//! From a file to a graph: translate every node, read the weights, then connect them.

use std::collections::{HashMap, HashSet};

use bandwise_graph::{Graph, Port, Value};
use bandwise_tensor::AnyTensor;

use crate::body::{Body, Translation};
use crate::error::{ErrorKind, Result, invalid};
use crate::external::Folder;
use crate::proto::{self, GraphProto, ModelProto, ValueInfo};
use crate::site::{Scope, Site};
use crate::source::Source;
use crate::types::element_type;
use crate::{ReadOptions, evaluation, functions, named, prune, weights};

pub(crate) fn import(
    source: &Source,
    folder: Option<&Folder>,
    options: &ReadOptions,
) -> Result<Graph> {
    let (model, mut proto) = parse(source)?;
    functions::inline(&mut proto, &model.functions)?;
    named::separate_copies(&mut proto, &|name| options.weights.contains_key(name));
    named::mark_constants(&mut proto, &options.weights);
    check_replacements(&mut proto, &options.weights)?;
    if options.is_evaluation_mode() {
        let declared = proto.outputs.iter().map(|output| &output.name);
        evaluation::switch(&mut proto.nodes, declared.chain(options.outputs.iter().flatten()));
    }
    choose_outputs(&mut proto, options.outputs.as_deref())?;
    // An initializer that is listed as an input too is a constant.
    let initializers: HashSet<_> = proto.initializers.iter().map(|tensor| &tensor.name).collect();
    proto.inputs.retain(|input| !initializers.contains(&input.name));

    let mut translation = Translation::default();
    let body = Body::new(proto, functions::standard_opset(&model.opsets), false, &mut translation);
    let (tensors, body) = translation.finish(body)?;
    let stored = weights::read_all(source, folder, &tensors, &options.weights)?;

    let mut scope = Scope::default();
    let site = &mut scope.site("", &stored, &[]);
    let inputs =
        body.inputs.iter().map(|input| add_input(site, input)).collect::<Result<Vec<_>>>()?;
    let outputs = body.outputs.clone();
    for (info, value) in outputs.iter().zip(body.add(site, &inputs)?) {
        add_output(site, info, value)?;
    }
    model.metadata.into_iter().for_each(|(key, text)| scope.graph.set_metadata(key, text));
    Ok(scope.graph)
}

/// The model, and its graph, which is taken out of it.
pub(crate) fn parse(source: &Source) -> Result<(ModelProto, GraphProto)> {
    refuse_other_formats(source)?;
    let mut model = proto::model(source)?;
    let Some(graph) = model.graph.take() else {
        invalid!("not an ONNX model, or a truncated one: it has no graph");
    };
    Ok((model, graph))
}

/// Names the files that are commonly mistaken for a model.
fn refuse_other_formats(source: &Source) -> Result<()> {
    let mut start = vec![0; source.len().min(32) as usize];
    source.read_at(0, &mut start)?;
    if start.is_empty() {
        invalid!("not an ONNX model: it is empty");
    } else if start.starts_with(b"version https://git-lfs") {
        invalid!("this is a Git LFS pointer, not the model; fetch the model with `git lfs pull`");
    } else if start.starts_with(b"PK\x03\x04") {
        invalid!("not an ONNX model but a zip archive; export a PyTorch model with torch.onnx");
    } else if start.get(4..8) == Some(b"ORTM") {
        invalid!(
            "not an ONNX model but ONNX Runtime's own .ort format; use the .onnx file that it was \
             converted from"
        );
    } else if start.starts_with(b"<") {
        invalid!("not an ONNX model but a web page or other markup; download the raw file");
    }
    Ok(())
}

/// Prunes the graph to its own outputs or to chosen ones. With those, unread inputs go too.
fn choose_outputs(proto: &mut GraphProto, chosen: Option<&[String]>) -> Result<()> {
    if let Some(names) = chosen {
        let declared = |name: &String| proto.outputs.iter().find(|it| it.name == *name).cloned();
        let info = |name: &String| {
            declared(name).unwrap_or(ValueInfo { name: name.clone(), ..ValueInfo::default() })
        };
        proto.outputs = names.iter().map(info).collect();
    }
    if proto.outputs.is_empty() {
        invalid!("the graph has no outputs");
    }
    prune::prune(proto);
    if chosen.is_some() {
        let read: HashSet<_> = proto.reads().cloned().collect();
        proto.inputs.retain(|input| read.contains(&input.name));
    }
    Ok(())
}

/// A name that the model lacks is likely a mistake, even if the outputs do not need the weight.
pub(crate) fn check_replacements(
    proto: &mut GraphProto,
    replacements: &HashMap<String, AnyTensor>,
) -> Result<()> {
    let mut unknown: HashSet<&String> = replacements.keys().collect();
    named::each_graph(proto, &mut |graph| {
        for (name, _) in graph.nodes.iter().filter_map(named::constant) {
            unknown.remove(name);
        }
        for tensor in &graph.initializers {
            unknown.remove(&tensor.name);
        }
    });
    unknown.iter().min().map_or(Ok(()), |name| invalid!("the model has no weight named {name:?}"))
}

fn add_input(site: &mut Site, info: &ValueInfo) -> Result<Value> {
    let mut port = Port::new(&info.name, element_type(info.data_type).map_err(ErrorKind::Invalid)?);
    if let Some(shape) = &info.shape {
        port = port.with_shape(shape.iter().cloned());
    }
    Ok(site.graph.input(port)?)
}

fn add_output(site: &mut Site, info: &ValueInfo, value: Value) -> Result<()> {
    let actual = site.graph.element_type(value)?;
    if site.sequences.contains_key(&value) {
        invalid!("the output {:?} is a sequence, but must be a tensor", info.name);
    } else if let Some(declared) = element_type(info.data_type).ok().filter(|&of| of != actual) {
        invalid!("the output {:?} is declared as {declared}, but is {actual}", info.name);
    }
    Ok(match &info.shape {
        Some(shape) => site.graph.output_with_shape(&info.name, value, shape),
        None => site.graph.output(&info.name, value),
    }?)
}
