//! From a parsed model to a graph: translate every node, read the weights, then connect them.

use std::collections::{HashMap, HashSet};

use bandwise_graph::{Graph, Port, Value};

use crate::error::{ErrorKind, Result, invalid};
use crate::external::Folder;
use crate::lacks::Lacks;
use crate::node::Node;
use crate::operators::{self, NEWEST_OPSET};
use crate::proto::{self, GraphProto, NodeProto, TensorProto, ValueInfo};
use crate::site::{Recipe, Site};
use crate::source::Source;
use crate::types::element_type;
use crate::{functions, order, prune, weights};

pub(crate) fn import(source: &Source, folder: Option<&Folder>) -> Result<Graph> {
    refuse_other_formats(source)?;
    let model = proto::model(source)?;
    let opset = functions::standard_opset(&model.opsets);
    let Some(mut proto) = model.graph else {
        invalid!("not an ONNX model, or a truncated one: it has no graph");
    };
    proto.nodes = functions::inline(proto.nodes, &model.functions)?;
    if proto.outputs.is_empty() {
        invalid!("the graph has no outputs");
    }
    prune::prune(&mut proto);
    let order = order::sorted(&proto);

    let mut tensors = take_used_initializers(&mut proto);
    let initializer_count = tensors.len();
    // What is lacking comes first: a value may be defined inside a subgraph, which is not read.
    let mut recipes = translate(&mut proto, opset, &mut tensors)?;
    let order = order?;

    let mut builder = Builder::default();
    let weights = weights::read_all(source, folder, &tensors)?;
    let mut stored = Vec::new();
    for (at, (tensor, weight)) in tensors.iter().zip(weights).enumerate() {
        if at < initializer_count {
            stored.push(builder.graph.weight(&tensor.name, weight)?);
            builder.bind(&tensor.name, stored[at]);
        } else {
            stored.push(builder.graph.constant(weight));
        }
    }
    proto.inputs.iter().try_for_each(|input| builder.add_input(input))?;
    for position in order {
        let node = &proto.nodes[position];
        if let Some(recipe) = recipes[position].take() {
            builder.add_node(node, recipe, &stored).map_err(|cause| cause.within(label(node)))?;
        }
    }
    proto.outputs.iter().try_for_each(|output| builder.add_output(output))?;
    Ok(builder.graph)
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
    } else if start.starts_with(b"<") {
        invalid!("not an ONNX model but a web page or other markup; download the raw file");
    }
    Ok(())
}

/// An initializer that is listed as an input too is a constant.
fn take_used_initializers(proto: &mut GraphProto) -> Vec<TensorProto> {
    let mut tensors = std::mem::take(&mut proto.initializers);
    let names: HashSet<_> = tensors.iter().map(|tensor| &tensor.name).collect();
    proto.inputs.retain(|input| !names.contains(&input.name));
    let read = proto.nodes.iter().flat_map(|node| &node.inputs);
    let mut used: HashSet<_> =
        read.chain(proto.outputs.iter().map(|output| &output.name)).collect();
    // Of two with one name, the last counts.
    tensors.reverse();
    tensors.retain(|tensor| used.remove(&tensor.name));
    tensors.reverse();
    tensors
}

/// Each node's recipe, or all that the model lacks.
fn translate(
    proto: &mut GraphProto,
    model_opset: Option<i64>,
    tensors: &mut Vec<TensorProto>,
) -> Result<Vec<Option<Recipe>>> {
    let mut lacks = Lacks::default();
    let mut first_fault = None;
    let mut recipes = Vec::with_capacity(proto.nodes.len());
    for node in &mut proto.nodes {
        let recipe = translate_node(node, model_opset, &mut lacks, tensors);
        recipes.push(recipe.unwrap_or_else(|cause| {
            first_fault.get_or_insert_with(|| cause.within(label(node)));
            None
        }));
    }
    for tensor in tensors {
        if let Err(lack) = element_type(tensor.data_type) {
            lacks.add(lack, "constant", &tensor.name);
        }
    }
    for (kind, ports) in [("input", &proto.inputs), ("output", &proto.outputs)] {
        for port in ports {
            if port.is_container {
                lacks.add("sequences, maps, optionals or sparse values".into(), kind, &port.name);
            } else if let Err(lack) = element_type(port.data_type)
                && (kind == "input" || port.data_type != 0)
            {
                lacks.add(lack, kind, &port.name);
            }
        }
    }
    lacks.refuse_any()?;
    first_fault.map_or(Ok(recipes), Err)
}

fn translate_node(
    proto: &mut NodeProto,
    model_opset: Option<i64>,
    lacks: &mut Lacks,
    tensors: &mut Vec<TensorProto>,
) -> Result<Option<Recipe>> {
    let name = proto.op_type.escape_debug();
    let lack = match (operators::find(&proto.op_type), proto.opset.or(model_opset)) {
        _ if !proto.domain.is_empty() => format!("operator {}.{name}", proto.domain.escape_debug()),
        (None, _) => format!("operator {name}"),
        (_, None) => invalid!("the model names no opset, so it may be truncated"),
        (_, Some(opset)) if opset > NEWEST_OPSET => {
            format!("opset {opset}, which is newer than {NEWEST_OPSET}")
        }
        (Some(&(_, since, _)), Some(opset)) if opset < since => {
            format!("operator {name} at opset {opset}, which is older than {since}")
        }
        (Some(&(_, _, translate)), Some(opset)) => {
            let mut node = Node { opset, proto, lacks, tensors };
            let recipe = translate(&mut node)?;
            node.report_unread_attributes();
            return Ok(Some(recipe));
        }
    };
    lacks.add(lack, "node", &proto.name);
    Ok(None)
}

fn label(node: &NodeProto) -> String {
    format!("node {:?} ({})", node.name, node.op_type)
}

#[derive(Default)]
struct Builder<'a> {
    graph: Graph,
    values: HashMap<&'a str, Value>,
}

impl<'a> Builder<'a> {
    /// The empty name stands for what is left out, so it never has a value.
    fn bind(&mut self, name: &'a str, value: Value) {
        if !name.is_empty() {
            self.values.insert(name, value);
        }
    }

    fn add_input(&mut self, info: &'a ValueInfo) -> Result<()> {
        let of = element_type(info.data_type).map_err(ErrorKind::Invalid)?;
        let mut port = Port::new(&info.name, of);
        if let Some(shape) = &info.shape {
            port = port.with_shape(shape.iter().cloned());
        }
        let value = self.graph.input(port)?;
        self.bind(&info.name, value);
        Ok(())
    }

    fn add_node(&mut self, node: &'a NodeProto, recipe: Recipe, stored: &[Value]) -> Result<()> {
        let value = |name: &String| self.values.get(name.as_str()).copied();
        let mut inputs: Vec<_> = node.inputs.iter().map(value).collect();
        while inputs.pop_if(|input| input.is_none()).is_some() {}
        let results =
            recipe(&mut Site { graph: &mut self.graph, name: &node.name, inputs, stored })?;
        if node.outputs.iter().skip(results.len()).any(|name| !name.is_empty()) {
            invalid!("it names {} outputs, but has {}", node.outputs.len(), results.len());
        }
        node.outputs.iter().zip(results).for_each(|(name, value)| self.bind(name, value));
        Ok(())
    }

    fn add_output(&mut self, info: &ValueInfo) -> Result<()> {
        let Some(&value) = self.values.get(info.name.as_str()) else {
            invalid!("nothing defines the output {:?}", info.name);
        };
        let actual = self.graph.element_type(value)?;
        if let Some(declared) = element_type(info.data_type).ok().filter(|&of| of != actual) {
            invalid!("the output {:?} is declared as {declared}, but is {actual}", info.name);
        }
        Ok(match &info.shape {
            Some(shape) => self.graph.output_with_shape(&info.name, value, shape),
            None => self.graph.output(&info.name, value),
        }?)
    }
}
