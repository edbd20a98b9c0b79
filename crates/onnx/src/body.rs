//! The nodes of a graph or a subgraph, translated before any weight is read and added after.

use std::collections::{HashMap, HashSet};

use bandwise_graph::{Op, Value};

use crate::error::{ErrorKind, Result, invalid};
use crate::lacks::Lacks;
use crate::node::Node;
use crate::operators::{self, NEWEST_OPSET};
use crate::proto::{AttributeValue, GraphProto, Naming, NodeProto, TensorProto, ValueInfo};
use crate::site::{Recipe, Site};
use crate::types::{element_type, stored_type, sub_byte};
use crate::{named, order};

/// What is gathered from all of a model's graphs.
#[derive(Default)]
pub(crate) struct Translation {
    pub(crate) lacks: Lacks,
    /// Those that are to be read.
    pub(crate) tensors: Vec<TensorProto>,
    /// The bits of each constant that has under 8.
    pub(crate) sub_bytes: HashMap<String, u32>,
    first_fault: Option<ErrorKind>,
}

impl Translation {
    /// All that the model lacks comes before any other fault.
    pub(crate) fn finish(mut self, body: Body) -> Result<(Vec<TensorProto>, Body)> {
        for tensor in &self.tensors {
            if let Err(lack) = stored_type(tensor.data_type) {
                self.lacks.add(lack, "constant", &tensor.name);
            }
        }
        for (kind, ports) in [("input", &body.inputs), ("output", &body.outputs)] {
            for port in ports {
                if port.is_container {
                    self.lacks.add(
                        "sequences, maps, optionals or sparse values".into(),
                        kind,
                        &port.name,
                    );
                } else if let Err(lack) = element_type(port.data_type)
                    && (kind == "input" || port.data_type != 0)
                {
                    self.lacks.add(lack, kind, &port.name);
                }
            }
        }
        self.lacks.refuse_any()?;
        self.first_fault.map_or(Ok((self.tensors, body)), Err)
    }

    fn node(&mut self, proto: &mut NodeProto, outer_opset: Option<i64>) -> Result<Option<Recipe>> {
        let (domain, name) = (proto.domain.escape_debug(), proto.op_type.escape_debug());
        let lack = match (operators::find(&proto.domain, &proto.op_type), proto.opset.or(outer_opset)) {
            _ if proto.domain == "com.microsoft.nchwc" => {
                "the nchwc operators that ONNX Runtime makes for one machine; have it save the model \
                 at the extended level of optimisation"
                    .to_owned()
            }
            (None, _) if !proto.domain.is_empty() => format!("operator {domain}.{name}"),
            (None, _) => format!("operator {name}"),
            (_, None) if proto.domain.is_empty() => invalid!("the model names no opset, so it may be truncated"),
            (_, Some(opset)) if opset > NEWEST_OPSET => format!("opset {opset}, which is newer than {NEWEST_OPSET}"),
            (Some(&(_, since, _)), Some(opset)) if opset < since => {
                format!("operator {name} at opset {opset}, which is older than {since}")
            }
            (Some(&(_, _, translate)), opset) => {
                let mut node = Node { opset: opset.unwrap_or(NEWEST_OPSET), proto, translation: self };
                // Any other reader could hand them on as a zero point, with their range forgotten.
                let widens = ["QuantizeLinear", "DequantizeLinear", "Cast", "Gather"].contains(&&*node.proto.op_type);
                if !widens && node.proto.inputs.iter().any(|it| node.translation.sub_bytes.contains_key(it)) {
                    node.lack("integers of under 8 bits");
                }
                let recipe = translate(&mut node)?;
                node.report_unread_attributes();
                return Ok(Some(recipe));
            }
        };
        self.lacks.add(lack, "node", &proto.name);
        Ok(None)
    }
}

pub(crate) struct Body {
    pub(crate) inputs: Vec<ValueInfo>,
    pub(crate) outputs: Vec<ValueInfo>,
    /// Each name, and its position among the tensors that are read.
    initializers: Vec<(String, usize)>,
    /// In an order in which they can be added.
    nodes: Vec<(NodeProto, Recipe)>,
    is_in_function: bool,
}

impl Body {
    /// The graph has been pruned. Its faults go to `translation`.
    pub(crate) fn new(
        mut graph: GraphProto,
        opset: Option<i64>,
        is_subgraph: bool,
        translation: &mut Translation,
    ) -> Self {
        let order = order::sorted(&graph, is_subgraph);
        let (mut initializers, tensors) = (Vec::new(), std::mem::take(&mut graph.initializers));
        let mut used: HashSet<_> = graph.reads().collect();
        // Of two with one name, the last counts.
        let tensors: Vec<_> =
            tensors.into_iter().rev().filter(|it| used.remove(&it.name)).collect();
        let constants =
            graph.nodes.iter().filter_map(|node| match &node.attributes.first()?.value {
                AttributeValue::Tensor(tensor) => Some((node.outputs.first()?, tensor.data_type)),
                _ => None,
            });
        for (name, code) in tensors.iter().map(|it| (&it.name, it.data_type)).chain(constants) {
            translation.sub_bytes.extend(sub_byte(code).map(|(bits, _)| (name.clone(), bits)));
        }
        for tensor in tensors.into_iter().rev() {
            initializers.push((tensor.name.clone(), translation.tensors.len()));
            translation.tensors.push(tensor);
        }
        let nodes =
            graph.nodes.into_iter().map(|mut node| match translation.node(&mut node, opset) {
                Ok(recipe) => Some(node).zip(recipe),
                Err(cause) => {
                    translation.first_fault.get_or_insert(cause.within(label(&node)));
                    None
                }
            });
        let mut nodes: Vec<_> = nodes.collect();
        let order = order.map_err(|cause| _ = translation.first_fault.get_or_insert(cause));
        let nodes = order.into_iter().flatten().filter_map(|at| nodes[at].take()).collect();
        Self {
            inputs: graph.inputs,
            outputs: graph.outputs,
            initializers,
            nodes,
            is_in_function: graph.is_in_function,
        }
    }

    /// Adds the nodes to the site's graph, with these values for the inputs, and gives the outputs.
    pub(crate) fn add(self, site: &mut Site, inputs: &[Value]) -> Result<Vec<Value>> {
        if inputs.len() != self.inputs.len() {
            invalid!(
                "its subgraph has {} inputs, but is given {}",
                self.inputs.len(),
                inputs.len()
            );
        }
        for (name, position) in self.initializers {
            let tensor = site.stored[position].clone();
            let value = if self.is_in_function {
                site.graph.constant(tensor)
            } else {
                site.weight(&name, tensor)
            };
            site.names.insert(name, value);
        }
        site.names
            .extend(self.inputs.into_iter().map(|input| input.name).zip(inputs.iter().copied()));
        for (node, recipe) in self.nodes {
            add_node(site, &node, recipe).map_err(|cause| cause.within(label(&node)))?;
        }
        let output = |ValueInfo { name, .. }: &ValueInfo| {
            site.named(name).map_or_else(|| invalid!("nothing defines the output {name:?}"), Ok)
        };
        self.outputs.iter().map(output).collect()
    }
}

fn label(node: &NodeProto) -> String {
    format!("node {:?} ({})", node.name, node.op_type)
}

fn add_node(site: &mut Site, node: &NodeProto, recipe: Recipe) -> Result<()> {
    let mut inputs: Vec<_> = node.inputs.iter().map(|name| site.named(name)).collect();
    while inputs.pop_if(|input| input.is_none()).is_some() {}
    let takes_sequences = ["Identity", "Loop", "ConcatFromSequence"].contains(&&*node.op_type)
        || node.op_type.starts_with("Sequence");
    if !takes_sequences && inputs.iter().flatten().any(|input| site.sequences.contains_key(input)) {
        invalid!("it is given a sequence, but takes tensors");
    }
    let (graph, names, sequences) = (&mut *site.graph, &mut *site.names, &mut *site.sequences);
    let (name, captures, stored) = (&node.name, &node.captures, site.stored);
    let weight_names = &mut *site.weight_names;
    let results = recipe(&mut Site {
        graph,
        names,
        sequences,
        weight_names,
        stored,
        name,
        inputs,
        captures,
    })?;
    if node.outputs.iter().skip(results.len()).any(|name| !name.is_empty()) {
        invalid!("it names {} outputs, but has {}", node.outputs.len(), results.len());
    }
    site.names.extend(node.outputs.iter().cloned().zip(results));
    if node.naming != Naming::None {
        name_result(site, node)?;
    }
    Ok(())
}

/// Makes the constant result of a node a weight of its own. The two share their elements.
fn name_result(site: &mut Site, node: &NodeProto) -> Result<()> {
    let name = &node.outputs[0];
    let Some(result) = site.named(name) else { return Ok(()) };
    let Some(tensor) = site.graph.constant_value(result).cloned() else { return Ok(()) };
    match node.naming {
        Naming::ConstantIfVaried if !named::is_varied(&tensor) => return Ok(()),
        // Nothing reads this node. It tells a trainer which weights the file has merged, since
        // checkpoints of version 1 hold those as one.
        Naming::Copy => _ = site.graph.node(name, Op::Identity, &[Some(result)])?,
        _ => {}
    }
    let weight = site.weight(name, tensor);
    site.names.insert(name.clone(), weight);
    Ok(())
}
