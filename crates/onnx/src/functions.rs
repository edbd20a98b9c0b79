//! Replaces each call of a function that the model defines by the function's body.

use std::collections::HashMap;

use crate::error::{Result, invalid};
use crate::proto::{
    AttributeValue, FunctionProto, GraphProto, MAX_NESTING, NodeProto, Opset, TensorProto,
};
use crate::wire::MAX_DESCRIPTION_BYTES;

const MAX_DEPTH: usize = 64;

/// The version of the standard operators among these imports.
pub(crate) fn standard_opset(opsets: &[Opset]) -> Option<i64> {
    opsets.iter().filter(|opset| opset.domain.is_empty()).map(|opset| opset.version).max()
}

pub(crate) fn inline(graph: &mut GraphProto, functions: &[FunctionProto]) -> Result<()> {
    if functions.is_empty() {
        return Ok(());
    }
    let by_name =
        functions.iter().map(|f| ([&f.domain, &f.name, &f.overload].map(String::clone), f));
    Inliner { functions: by_name.collect(), nodes: Vec::new(), spent: 0, nesting: 0 }
        .graph(graph, 0)
}

struct Inliner<'a> {
    functions: HashMap<[String; 3], &'a FunctionProto>,
    nodes: Vec<NodeProto>,
    /// Roughly the bytes copied so far: nested calls can grow a model exponentially.
    spent: usize,
    /// How many graphs it is inside.
    nesting: usize,
}

/// What the names and attributes in a function's body stand for in one call.
struct Call<'a> {
    node: &'a NodeProto,
    function: &'a FunctionProto,
    names: HashMap<&'a str, &'a str>,
    scope: String,
}

impl Inliner<'_> {
    fn graph(&mut self, graph: &mut GraphProto, depth: usize) -> Result<()> {
        if self.nesting > MAX_NESTING {
            invalid!("its subgraphs nest more than {MAX_NESTING} deep");
        }
        let outer = std::mem::take(&mut self.nodes);
        self.nesting += 1;
        graph.nodes.drain(..).try_for_each(|node| self.add(node, depth))?;
        self.nesting -= 1;
        graph.nodes = std::mem::replace(&mut self.nodes, outer);
        Ok(())
    }

    fn add(&mut self, mut call: NodeProto, depth: usize) -> Result<()> {
        let key = [&call.domain, &call.op_type, &call.overload].map(String::clone);
        let Some(&function) = self.functions.get(&key) else {
            call.subgraphs().try_for_each(|graph| self.graph(graph, depth))?;
            self.nodes.push(call);
            return Ok(());
        };
        let name = &function.name;
        if depth == MAX_DEPTH {
            invalid!("function {name:?} is in a cycle, or nested past {MAX_DEPTH} levels");
        }
        if call.inputs.len() > function.inputs.len() || call.outputs.len() > function.outputs.len()
        {
            invalid!("node {:?} has more inputs or outputs than {name:?}", call.name);
        }
        self.spend(function.inputs.iter().chain(&function.outputs).map(text_size).sum())?;
        self.spend(size_of::<NodeProto>() + size_of_val(&function.opsets[..]))?;

        // No two calls have spent the same, which makes this unique.
        let scope = format!("{name:.64}@{}", self.spent);
        let mut names: HashMap<&str, &str> = HashMap::from([("", "")]);
        let arguments = call.inputs.iter().map(String::as_str).chain(std::iter::repeat(""));
        names.extend(function.inputs.iter().map(String::as_str).zip(arguments));
        let results = function.outputs.iter().zip(&call.outputs).filter(|(_, to)| !to.is_empty());
        for (formal, actual) in results {
            match names.get(formal.as_str()) {
                Some(&known) => self.nodes.push(identity(known, actual, call.opset)),
                None => _ = names.insert(formal, actual),
            }
        }

        let call = Call { node: &call, function, names, scope };
        for mut node in function.nodes.iter().cloned() {
            self.instantiate(&mut node, &call)?;
            self.add(node, depth + 1)?;
        }
        Ok(())
    }

    /// Makes a copy of one of a function's nodes into that of one call.
    fn instantiate(&mut self, node: &mut NodeProto, call: &Call) -> Result<()> {
        node.opset = standard_opset(&call.function.opsets).or(call.node.opset);
        node.name = format!("{:.200}/{}", call.node.name, node.name);
        self.spend(node_size(node))?;
        node.inputs
            .iter_mut()
            .chain(&mut node.outputs)
            .try_for_each(|name| self.rename(name, call))?;
        for graph in node.subgraphs() {
            let ports =
                graph.inputs.iter_mut().chain(&mut graph.outputs).map(|port| &mut port.name);
            let mut names =
                ports.chain(graph.initializers.iter_mut().map(|tensor| &mut tensor.name));
            names.try_for_each(|name| self.rename(name, call))?;
            graph.nodes.iter_mut().try_for_each(|inner| self.instantiate(inner, call))?;
        }
        for mut attribute in std::mem::take(&mut node.attributes) {
            if let AttributeValue::Reference(outer) = &attribute.value {
                self.spend(call.node.attributes.len() + call.function.defaults.len())?;
                let mut given = call.node.attributes.iter().chain(&call.function.defaults);
                let Some(given) = given.find(|given| given.name == *outer) else { continue };
                self.spend(value_size(&given.value))?;
                attribute.value = given.value.clone();
            }
            node.attributes.push(attribute);
        }
        Ok(())
    }

    fn rename(&mut self, name: &mut String, Call { names, scope, .. }: &Call) -> Result<()> {
        *name = names.get(name.as_str()).map_or(format!("{scope}/{name}"), |&it| it.into());
        self.spend(text_size(name))
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.spent += bytes;
        if self.spent > MAX_DESCRIPTION_BYTES {
            let limit = MAX_DESCRIPTION_BYTES >> 20;
            invalid!("the model's functions expand past the limit of {limit} MiB of nodes");
        }
        Ok(())
    }
}

fn identity(input: &str, output: &str, opset: Option<i64>) -> NodeProto {
    let (name, op_type) = (output.into(), "Identity".into());
    let (inputs, outputs) = (vec![input.into()], vec![output.into()]);
    NodeProto { name, op_type, inputs, outputs, opset, ..NodeProto::default() }
}

fn text_size(text: &String) -> usize {
    size_of_val(text) + text.len()
}

fn node_size(node: &NodeProto) -> usize {
    let labels = [&node.name, &node.op_type, &node.domain, &node.overload];
    let texts = labels.into_iter().chain(&node.inputs).chain(&node.outputs).map(text_size);
    let attributes = node.attributes.iter().map(|it| text_size(&it.name) + value_size(&it.value));
    size_of_val(node) + texts.chain(attributes).sum::<usize>()
}

/// Each copy of a constant is read again.
fn tensor_size(tensor: &TensorProto) -> usize {
    let elements = tensor.shape.iter().fold(1, |n: usize, &size| n.saturating_mul(size));
    1024 + tensor.name.len() + elements.min(MAX_DESCRIPTION_BYTES)
}

fn value_size(value: &AttributeValue) -> usize {
    let content = match value {
        AttributeValue::Text(text) | AttributeValue::Reference(text) => text.len(),
        AttributeValue::Texts(texts) => texts.iter().map(text_size).sum(),
        AttributeValue::Floats(floats) => size_of_val(&floats[..]),
        AttributeValue::Ints(ints) => size_of_val(&ints[..]),
        AttributeValue::Tensor(tensor) => tensor_size(tensor),
        AttributeValue::Graph(graph) => {
            let ports = graph.inputs.iter().chain(&graph.outputs);
            let ports =
                ports.map(|port| 128 * (1 + port.shape.iter().flatten().count()) + port.name.len());
            let parts =
                graph.nodes.iter().map(node_size).chain(graph.initializers.iter().map(tensor_size));
            size_of::<GraphProto>() + parts.chain(ports).sum::<usize>()
        }
        _ => 0,
    };
    size_of_val(value) + content
}
