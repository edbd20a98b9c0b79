//! Finds the weights that a file holds in nodes, rather than as initializers of their own.
//!
//! PyTorch stores equal weights once, and writes each of the others as an Identity of that
//! initializer. Paddle2ONNX writes every weight as a Constant node.
//!
//! A node that was inlined from a function is never a weight. It has no place of its own in the
//! file, so no tuned value could be written back to it.

use std::collections::{HashMap, HashSet};

use bandwise_tensor::AnyTensor;

use crate::error::{Result, invalid};
use crate::proto::{AttributeValue, GraphProto, NodeProto, TensorProto, WeightKind};
use crate::types;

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

/// A Constant node whose value is a tensor.
pub(crate) struct ConstantNode<'a> {
    /// The name of the node's result.
    pub(crate) name: &'a String,
    tensor: &'a TensorProto,
}

pub(crate) fn as_constant(node: &NodeProto) -> Option<ConstantNode<'_>> {
    if !node.is("Constant") {
        return None;
    }
    let attribute = node.attributes.iter().find(|attribute| attribute.name == "value")?;
    let AttributeValue::Tensor(tensor) = &attribute.value else { return None };
    Some(ConstantNode { name: node.outputs.first()?, tensor })
}

fn is_float(tensor: &TensorProto) -> bool {
    types::element_type(tensor.data_type).is_ok_and(|element_type| element_type.is_float())
}

fn is_matrix_or_filter(tensor: &TensorProto) -> bool {
    is_float(tensor) && tensor.shape.len() >= 2
}

/// Marks each Identity of a float initializer as a weight of its own. The copies whose names
/// `should_detach` accepts become initializers instead. Returns whether any copy became an
/// initializer.
pub(crate) fn separate_copies(
    graph: &mut GraphProto,
    should_detach: impl Fn(&str) -> bool,
) -> bool {
    let mut has_new_initializers = false;
    graph.edit_all_graphs(&mut |graph| {
        let initializer_count = graph.initializers.len();
        separate_copies_in(graph, &should_detach);
        has_new_initializers |= graph.initializers.len() > initializer_count;
    });
    has_new_initializers
}

fn separate_copies_in(graph: &mut GraphProto, should_detach: &impl Fn(&str) -> bool) {
    // The position of the initializer behind each name. The names of copies are added to the map as
    // they are found, since a copy may itself be copied.
    let mut originals = HashMap::new();
    for (position, tensor) in graph.initializers.iter().enumerate() {
        if is_float(tensor) {
            originals.insert(tensor.name.clone(), position);
        }
    }

    for mut node in std::mem::take(&mut graph.nodes) {
        if let Some(original) = copied_initializer(&node, &originals) {
            let name = &node.outputs[0];
            originals.insert(name.clone(), original);
            if should_detach(name) {
                let tensor = graph.initializers[original].clone();
                graph.initializers.push(TensorProto { name: name.clone(), ..tensor });
                continue;
            }
            node.weight_kind = Some(WeightKind::Copy);
        }
        graph.nodes.push(node);
    }
}

/// The position of the initializer that a node copies, if it is a well-formed Identity of one.
fn copied_initializer(node: &NodeProto, originals: &HashMap<String, usize>) -> Option<usize> {
    if !node.is("Identity") || !node.attributes.is_empty() || node.is_inlined() {
        return None;
    }
    let [input] = node.inputs.as_slice() else { return None };
    let [output] = node.outputs.as_slice() else { return None };
    if output.is_empty() || originals.contains_key(output) {
        return None;
    }
    originals.get(input).copied()
}

/// Marks the float Constant nodes that are weights.
///
/// If a file has matrices or filters in Constant nodes and none among its initializers, its
/// exporter keeps all weights that way. In any other file, Constant nodes are the literals of the
/// model's code, except those that are replaced and those that a layer takes as its parameters.
pub(crate) fn mark_constants(graph: &mut GraphProto, replacements: &HashMap<String, AnyTensor>) {
    let mut initializers_hold_matrices = false;
    let mut constants_hold_matrices = false;
    let mut constant_names = HashSet::new();
    let mut parameter_names = HashSet::new();
    for graph in graph.all_graphs() {
        initializers_hold_matrices |= graph.initializers.iter().any(is_matrix_or_filter);
        for constant in graph.nodes.iter().filter_map(as_constant) {
            constants_hold_matrices |= is_matrix_or_filter(constant.tensor);
            constant_names.insert(constant.name);
        }
        collect_parameters(&graph.nodes, &constant_names, &mut parameter_names);
    }
    let are_all_weights = constants_hold_matrices && !initializers_hold_matrices;

    graph.edit_all_graphs(&mut |graph| {
        for node in &mut graph.nodes {
            let Some(constant) = as_constant(node) else { continue };
            if !is_float(constant.tensor) || node.is_inlined() {
                continue;
            }
            if are_all_weights || replacements.contains_key(constant.name) {
                node.weight_kind = Some(WeightKind::Constant);
            } else if parameter_names.contains(constant.name) {
                node.weight_kind = Some(WeightKind::ConstantIfVaried);
            }
        }
    });
}

/// Collects the constants that layers take, and the biases that are added to those layers' results.
fn collect_parameters(
    nodes: &[NodeProto],
    constant_names: &HashSet<&String>,
    parameter_names: &mut HashSet<String>,
) {
    let mut layer_results = HashSet::new();
    for node in nodes {
        if LAYERS.iter().any(|layer| node.is(layer)) {
            for input in node.inputs.iter().skip(1).filter(|input| constant_names.contains(input)) {
                parameter_names.insert(input.clone());
                if let Some(result) = node.outputs.first() {
                    layer_results.insert(result);
                }
            }
        } else if node.is("Add") && node.inputs.iter().any(|input| layer_results.contains(input)) {
            parameter_names.extend(node.inputs.iter().cloned());
        }
    }
}

/// Whether most of a tensor's elements differ, as learned ones do. Elements repeat in a blur
/// filter, and in the ones and zeros that an exporter gives to a norm without parameters.
pub(crate) fn is_varied(tensor: &AnyTensor) -> bool {
    const MAX_SAMPLE_LEN: usize = 256;

    let Some(bytes) = tensor.as_bytes() else { return true };
    let sample = bytes.chunks_exact(tensor.element_type().size()).take(MAX_SAMPLE_LEN);
    let sample_len = sample.len();
    let distinct: HashSet<&[u8]> = sample.collect();
    distinct.len() > 1 && 2 * distinct.len() > sample_len
}

/// Refuses a replacement whose name is not that of an initializer or a Constant node. Such a name
/// is likely a mistake, even if the outputs do not need the weight.
pub(crate) fn check_replacements(
    graph: &GraphProto,
    replacements: &HashMap<String, AnyTensor>,
) -> Result<()> {
    let mut unknown_names: HashSet<&String> = replacements.keys().collect();
    for graph in graph.all_graphs() {
        for constant in graph.nodes.iter().filter_map(as_constant) {
            unknown_names.remove(constant.name);
        }
        for tensor in &graph.initializers {
            unknown_names.remove(&tensor.name);
        }
    }
    if let Some(name) = unknown_names.iter().min() {
        invalid!("the model has no weight named {name:?}");
    }
    Ok(())
}
