//! Inlining: replaces each call of a function that the model defines by the function's body.

use std::collections::HashMap;

use crate::error::{Result, invalid};
use crate::proto::{
    self, Attribute, AttributeValue, FunctionProto, GraphProto, MAX_NESTING, NodeProto,
    TensorProto, ValueInfo,
};
use crate::wire::MAX_DESCRIPTION_BYTES;

/// The most calls that may lie inside each other. A recursive function reaches this limit.
const MAX_CALL_DEPTH: usize = 64;

/// The most characters of a function's name that go into the prefix of its values' names.
const MAX_FUNCTION_NAME_CHARS: usize = 64;

/// The most characters of a calling node's name that go into the names of the inlined nodes.
const MAX_CALLER_NAME_CHARS: usize = 200;

/// Inlines every call in a graph and in its subgraphs.
pub(crate) fn inline(graph: &mut GraphProto, functions: &[FunctionProto]) -> Result<()> {
    if functions.is_empty() {
        return Ok(());
    }
    let mut inliner =
        Inliner { functions: HashMap::new(), copied_bytes: 0, calls: 0, graph_depth: 0 };
    for function in functions {
        inliner.functions.insert(FunctionId::of_function(function), function);
    }
    inliner.inline_graph(graph, 0)
}

/// What identifies a function, and the function that a node calls.
#[derive(PartialEq, Eq, Hash)]
struct FunctionId {
    domain: String,
    name: String,
    overload: String,
}

impl FunctionId {
    fn of_function(function: &FunctionProto) -> Self {
        Self {
            domain: function.domain.clone(),
            name: function.name.clone(),
            overload: function.overload.clone(),
        }
    }

    fn of_node(node: &NodeProto) -> Self {
        Self {
            domain: node.domain.clone(),
            name: node.op_type.clone(),
            overload: node.overload.clone(),
        }
    }
}

struct Inliner<'a> {
    functions: HashMap<FunctionId, &'a FunctionProto>,
    /// An estimate of the memory that inlining has taken so far. It is limited, because nested
    /// calls can grow a model exponentially.
    copied_bytes: usize,
    /// The number of calls that have been inlined so far.
    calls: usize,
    /// The number of graphs that enclose the node which is being inlined.
    graph_depth: usize,
}

/// One call of a function, with what the names in the function's body stand for.
struct Call<'a> {
    caller: &'a NodeProto,
    function: &'a FunctionProto,
    /// The caller's name for each of the function's inputs and outputs.
    actual_names: HashMap<&'a str, &'a str>,
    /// The prefix that makes the function's other names unique to this call.
    prefix: String,
}

impl Inliner<'_> {
    fn inline_graph(&mut self, graph: &mut GraphProto, call_depth: usize) -> Result<()> {
        if self.graph_depth > MAX_NESTING {
            invalid!("its subgraphs nest more than {MAX_NESTING} deep");
        }
        self.graph_depth += 1;
        for node in std::mem::take(&mut graph.nodes) {
            self.inline_node(node, call_depth, &mut graph.nodes)?;
        }
        self.graph_depth -= 1;
        Ok(())
    }

    /// Adds a node to `nodes`, or the function's body if the node is a call.
    fn inline_node(
        &mut self,
        mut node: NodeProto,
        call_depth: usize,
        nodes: &mut Vec<NodeProto>,
    ) -> Result<()> {
        if let Some(&function) = self.functions.get(&FunctionId::of_node(&node)) {
            return self.inline_call(&node, function, call_depth, nodes);
        }
        let is_inlined = node.is_inlined();
        for subgraph in node.subgraphs_mut() {
            subgraph.is_in_function = is_inlined;
            self.inline_graph(subgraph, call_depth)?;
        }
        nodes.push(node);
        Ok(())
    }

    fn inline_call(
        &mut self,
        caller: &NodeProto,
        function: &FunctionProto,
        call_depth: usize,
        nodes: &mut Vec<NodeProto>,
    ) -> Result<()> {
        let name = &function.name;
        if call_depth == MAX_CALL_DEPTH {
            invalid!("function {name:?} is in a cycle, or nested past {MAX_CALL_DEPTH} levels");
        }
        if caller.inputs.len() > function.inputs.len()
            || caller.outputs.len() > function.outputs.len()
        {
            invalid!("node {:?} has more inputs or outputs than {name:?}", caller.name);
        }
        self.charge(texts_bytes(&function.inputs) + texts_bytes(&function.outputs))?;
        self.charge(size_of::<NodeProto>() + size_of_val(function.opsets.as_slice()))?;

        // The call's number makes the prefix unique. A random operator without a seed takes its
        // stream from its result's name, so the prefix must be the same on every machine.
        self.calls += 1;
        let prefix = format!("{name:.MAX_FUNCTION_NAME_CHARS$}@{}", self.calls);
        let actual_names = bind_names(caller, function, nodes);
        let call = Call { caller, function, actual_names, prefix };
        for template in &function.nodes {
            let mut node = template.clone();
            self.instantiate(&mut node, &call)?;
            self.inline_node(node, call_depth + 1, nodes)?;
        }
        Ok(())
    }

    /// Gives a copy of one of a function's nodes the names and the attributes of one call.
    fn instantiate(&mut self, node: &mut NodeProto, call: &Call) -> Result<()> {
        node.opset = proto::standard_opset(&call.function.opsets).or(call.caller.opset);
        // The caller's name is cut short, so that names do not grow with the depth of the calls.
        node.name = format!("{:.MAX_CALLER_NAME_CHARS$}/{}", call.caller.name, node.name);
        self.charge(node_bytes(node))?;

        for name in node.inputs.iter_mut().chain(&mut node.outputs) {
            self.rename(name, call)?;
        }
        for subgraph in node.subgraphs_mut() {
            self.instantiate_subgraph(subgraph, call)?;
        }
        self.resolve_references(node, call)
    }

    fn instantiate_subgraph(&mut self, subgraph: &mut GraphProto, call: &Call) -> Result<()> {
        for port in subgraph.inputs.iter_mut().chain(&mut subgraph.outputs) {
            self.rename(&mut port.name, call)?;
        }
        for tensor in &mut subgraph.initializers {
            self.rename(&mut tensor.name, call)?;
        }
        for node in &mut subgraph.nodes {
            self.instantiate(node, call)?;
        }
        Ok(())
    }

    /// Replaces each reference to one of the function's attributes by the caller's value, or else
    /// by the function's default. If there is neither, the attribute is dropped.
    fn resolve_references(&mut self, node: &mut NodeProto, call: &Call) -> Result<()> {
        for mut attribute in std::mem::take(&mut node.attributes) {
            if let AttributeValue::Reference(name) = &attribute.value {
                // The search is charged a byte for each candidate, so the limit bounds its time
                // too.
                self.charge(call.caller.attributes.len() + call.function.defaults.len())?;
                let mut candidates = call.caller.attributes.iter().chain(&call.function.defaults);
                let Some(given) = candidates.find(|candidate| candidate.name == *name) else {
                    continue;
                };
                self.charge(value_bytes(&given.value))?;
                attribute.value = given.value.clone();
            }
            node.attributes.push(attribute);
        }
        Ok(())
    }

    fn rename(&mut self, name: &mut String, call: &Call) -> Result<()> {
        *name = match call.actual_names.get(name.as_str()) {
            Some(&actual) => actual.to_owned(),
            None => format!("{}/{name}", call.prefix),
        };
        self.charge(text_bytes(name))
    }

    /// Counts `bytes` more of copied memory, and fails once the total passes the limit.
    fn charge(&mut self, bytes: usize) -> Result<()> {
        self.copied_bytes += bytes;
        if self.copied_bytes > MAX_DESCRIPTION_BYTES {
            let limit = MAX_DESCRIPTION_BYTES >> 20;
            invalid!("the model's functions expand past the limit of {limit} MiB of nodes");
        }
        Ok(())
    }
}

/// Maps the names of a function's inputs and outputs to the caller's.
///
/// An output may have a name already, because it is also an input or an earlier output. An Identity
/// node, which this adds to `nodes`, then defines the caller's name for it.
fn bind_names<'a>(
    caller: &'a NodeProto,
    function: &'a FunctionProto,
    nodes: &mut Vec<NodeProto>,
) -> HashMap<&'a str, &'a str> {
    // The empty name leaves an input or output out, and must stay empty.
    let mut actual_names = HashMap::from([("", "")]);
    for (position, formal) in function.inputs.iter().enumerate() {
        let actual = caller.inputs.get(position).map_or("", String::as_str);
        actual_names.insert(formal, actual);
    }
    for (formal, actual) in function.outputs.iter().zip(&caller.outputs) {
        if actual.is_empty() {
            continue;
        }
        if let Some(earlier) = actual_names.get(formal.as_str()) {
            nodes.push(NodeProto::identity(earlier, actual, caller.opset));
        } else {
            actual_names.insert(formal, actual);
        }
    }
    actual_names
}

// The functions below estimate the memory that a copy takes.

fn text_bytes(text: &str) -> usize {
    size_of::<String>() + text.len()
}

fn texts_bytes(texts: &[String]) -> usize {
    texts.iter().map(|text| text_bytes(text)).sum()
}

fn node_bytes(node: &NodeProto) -> usize {
    let labels = text_bytes(&node.name)
        + text_bytes(&node.op_type)
        + text_bytes(&node.domain)
        + text_bytes(&node.overload);
    let value_names = texts_bytes(&node.inputs) + texts_bytes(&node.outputs);
    let attributes: usize = node.attributes.iter().map(attribute_bytes).sum();
    size_of::<NodeProto>() + labels + value_names + attributes
}

fn attribute_bytes(attribute: &Attribute) -> usize {
    text_bytes(&attribute.name) + value_bytes(&attribute.value)
}

fn value_bytes(value: &AttributeValue) -> usize {
    let content = match value {
        AttributeValue::Text(text) | AttributeValue::Reference(text) => text.len(),
        AttributeValue::Texts(texts) => texts_bytes(texts),
        AttributeValue::Floats(floats) => size_of_val(floats.as_slice()),
        AttributeValue::Ints(ints) => size_of_val(ints.as_slice()),
        AttributeValue::Tensor(tensor) => tensor_bytes(tensor),
        AttributeValue::Graph(graph) => graph_bytes(graph),
        AttributeValue::Type(info) => port_bytes(info),
        AttributeValue::Float(_) | AttributeValue::Int(_) | AttributeValue::Other => 0,
    };
    size_of::<AttributeValue>() + content
}

/// The estimated memory of a copy of a tensor. Its elements count too, at a byte each, because each
/// copy is read from the file again.
fn tensor_bytes(tensor: &TensorProto) -> usize {
    // This much is counted for the tensor's description, apart from its name.
    const OVERHEAD_BYTES: usize = 1024;

    let elements = tensor.element_count().min(MAX_DESCRIPTION_BYTES as u64) as usize;
    OVERHEAD_BYTES + tensor.name.len() + elements
}

fn graph_bytes(graph: &GraphProto) -> usize {
    let nodes: usize = graph.nodes.iter().map(node_bytes).sum();
    let initializers: usize = graph.initializers.iter().map(tensor_bytes).sum();
    let ports: usize = graph.inputs.iter().chain(&graph.outputs).map(port_bytes).sum();
    size_of::<GraphProto>() + nodes + initializers + ports
}

fn port_bytes(port: &ValueInfo) -> usize {
    // This much is counted for the port itself, and again for each of its axes.
    const OVERHEAD_BYTES: usize = 128;

    let rank = port.shape.as_ref().map_or(0, Vec::len);
    OVERHEAD_BYTES * (1 + rank) + port.name.len()
}
