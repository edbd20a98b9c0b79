//! Finds the weights that a file holds in nodes, rather than as initializers of their own.
//!
//! PyTorch stores equal weights once, and writes each of the others as an Identity of that
//! initializer. Paddle2ONNX writes every weight as a Constant node.

use std::collections::{HashMap, HashSet};

use bandwise_tensor::AnyTensor;

use crate::proto::{AttributeValue, GraphProto, Naming, NodeProto, TensorProto};
use crate::types::element_type;

/// The operators whose inputs after the first are a layer's parameters.
const LAYERS: [&str; 9] = [
    "BatchNormalization",
    "Conv",
    "ConvTranspose",
    "Gemm",
    "GroupNormalization",
    "InstanceNormalization",
    "LayerNormalization",
    "MatMul",
    "PRelu",
];

fn is_float(tensor: &TensorProto) -> bool {
    element_type(tensor.data_type).is_ok_and(|of| of.is_float())
}

/// A node that was inlined from a function has no place of its own in the file, so no tuned value
/// could be written back to it.
fn is_inlined(node: &NodeProto) -> bool {
    node.opset.is_some()
}

/// The name and the tensor of a Constant node.
pub(crate) fn constant(node: &NodeProto) -> Option<(&String, &TensorProto)> {
    if !node.is("Constant") {
        return None;
    }
    let attribute = node.attributes.iter().find(|attribute| attribute.name == "value")?;
    let AttributeValue::Tensor(tensor) = &attribute.value else { return None };
    Some((node.outputs.first()?, tensor))
}

/// Calls `visit` with a graph and with each of its subgraphs.
pub(crate) fn each_graph(graph: &mut GraphProto, visit: &mut dyn FnMut(&mut GraphProto)) {
    visit(graph);
    for node in &mut graph.nodes {
        let is_in_function = is_inlined(node);
        for subgraph in node.subgraphs() {
            subgraph.is_in_function = is_in_function;
            each_graph(subgraph, visit);
        }
    }
}

/// Marks each Identity of a float initializer as a weight of its own. Those that `detach` chooses
/// become initializers instead. It returns whether there were any of those.
pub(crate) fn separate_copies(graph: &mut GraphProto, detach: &dyn Fn(&str) -> bool) -> bool {
    let mut has_detached = false;
    each_graph(graph, &mut |graph| {
        let mut originals = HashMap::new();
        for (position, tensor) in graph.initializers.iter().enumerate() {
            if is_float(tensor) {
                originals.insert(tensor.name.clone(), position);
            }
        }
        for mut node in std::mem::take(&mut graph.nodes) {
            if let ([input], [output]) = (&node.inputs[..], &node.outputs[..])
                && node.is("Identity")
                && node.attributes.is_empty()
                && !is_inlined(&node)
                && !output.is_empty()
                && !originals.contains_key(output)
                && let Some(&original) = originals.get(input)
            {
                originals.insert(output.clone(), original);
                if detach(output) {
                    let tensor = graph.initializers[original].clone();
                    graph.initializers.push(TensorProto { name: output.clone(), ..tensor });
                    has_detached = true;
                    continue;
                }
                node.naming = Naming::Copy;
            }
            graph.nodes.push(node);
        }
    });
    has_detached
}

/// Marks the float Constant nodes that are weights.
///
/// If a file has matrices or filters in Constant nodes and none among its initializers, its
/// exporter keeps all weights that way. In any other file Constant nodes are the literals of the
/// model's code, but for those that are replaced, and those that a layer takes as its parameters.
pub(crate) fn mark_constants(graph: &mut GraphProto, replacements: &HashMap<String, AnyTensor>) {
    let is_matrix = |tensor: &TensorProto| is_float(tensor) && tensor.shape.len() >= 2;
    let mut initializers_hold_matrices = false;
    let mut constants_hold_matrices = false;
    let mut constants = HashSet::new();
    let mut parameters = HashSet::new();
    each_graph(graph, &mut |graph| {
        initializers_hold_matrices |= graph.initializers.iter().any(is_matrix);
        for (name, tensor) in graph.nodes.iter().filter_map(constant) {
            constants_hold_matrices |= is_matrix(tensor);
            constants.insert(name.clone());
        }
        collect_parameters(&graph.nodes, &constants, &mut parameters);
    });
    let are_all_weights = constants_hold_matrices && !initializers_hold_matrices;

    each_graph(graph, &mut |graph| {
        for node in &mut graph.nodes {
            let Some((name, tensor)) = constant(node) else { continue };
            if !is_float(tensor) || is_inlined(node) {
                continue;
            }
            if are_all_weights || replacements.contains_key(name) {
                node.naming = Naming::Constant;
            } else if parameters.contains(name) {
                node.naming = Naming::ConstantIfVaried;
            }
        }
    });
}

/// Finds the constants that layers take, and what is added to the results of those layers.
fn collect_parameters(
    nodes: &[NodeProto],
    constants: &HashSet<String>,
    parameters: &mut HashSet<String>,
) {
    let mut layer_results = HashSet::new();
    for node in nodes {
        if LAYERS.iter().any(|layer| node.is(layer)) {
            for input in node.inputs.iter().skip(1).filter(|input| constants.contains(*input)) {
                parameters.insert(input.clone());
                layer_results.extend(node.outputs.first());
            }
        } else if node.is("Add") && node.inputs.iter().any(|input| layer_results.contains(input)) {
            parameters.extend(node.inputs.iter().cloned());
        }
    }
}

/// Whether most elements differ, as learned ones do. Those of a blur, or of the ones and zeros
/// that an exporter gives to a norm without parameters, repeat.
pub(crate) fn is_varied(tensor: &AnyTensor) -> bool {
    const SAMPLE_LEN: usize = 256;
    let Some(bytes) = tensor.as_bytes() else { return true };
    let sample = bytes.chunks_exact(tensor.element_type().size()).take(SAMPLE_LEN);
    let sample_len = sample.len();
    let distinct: HashSet<&[u8]> = sample.collect();
    distinct.len() > 1 && 2 * distinct.len() > sample_len
}
