//! Turns subnormal parameters into zeros. Arithmetic on them can be a hundred times slower.
//!
//! They arise in channels that training has switched off, and there the bias and the norm's
//! parameters fade with the weights. Left alone, those would feed subnormal values to the next
//! layer.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;

use super::liveness::prune_constants;
use crate::error::{Fault, Result};
use crate::ir::weights::{flushed, has_subnormal};
use crate::ir::{Graph, Op, SourceNode};

/// Flushes the constant parameters of layers. Packed weights were flushed as they were packed.
///
/// The layer gets a flushed copy. Other readers of the constant keep its values, since a tiny
/// number may guard a division.
pub(super) fn flush_parameters(graph: &mut Graph) -> Result<()> {
    let mut matmul_results = HashSet::new();
    // For each parameter that has been looked at, the value that layers read in its place.
    let mut replacements: HashMap<usize, usize> = HashMap::new();

    for position in 0..graph.nodes.len() {
        let node = &graph.nodes[position];
        let Some(parameters) = Parameters::of(node, &matmul_results) else { continue };
        if *node.op.layer() == Op::MatMul {
            matmul_results.insert(node.outputs[0]);
        }

        for index in parameters.inputs {
            let Some(value) = graph.nodes[position].input(index) else { continue };
            let Some(tensor) = &graph.constants[value] else { continue };
            let Ok(tensor) = tensor.typed::<f32>() else { continue };
            if tensor.len() < parameters.min_len {
                continue;
            }
            let replacement = match replacements.get(&value) {
                Some(&replacement) => replacement,
                None if has_subnormal(tensor) => {
                    let tensor = tensor.clone();
                    add_flushed(graph, tensor)
                        .map_err(|fault| graph.nodes[position].blame(fault))?
                }
                None => value,
            };
            replacements.insert(value, replacement);
            graph.nodes[position].inputs[index] = Some(replacement);
        }
    }
    prune_constants(graph);
    Ok(())
}

/// Which inputs of a node count as a layer's parameters, if they are constants.
struct Parameters {
    inputs: Range<usize>,
    /// The fewest elements that a parameter has.
    min_len: usize,
}

impl Parameters {
    fn of(node: &SourceNode, matmul_results: &HashSet<usize>) -> Option<Self> {
        let inputs = match node.op.layer() {
            // Either factor may be the weights.
            Op::MatMul => 0..2,
            // The weights, slopes or scales follow the data, and any bias follows them.
            Op::Conv(_) | Op::ConvTranspose(_) | Op::PRelu => 1..3,
            Op::LayerNorm(_) | Op::GroupNorm(_) | Op::InstanceNorm(_) => 1..3,
            // The scale, the bias and the mean are flushed. The variance is left as it is.
            Op::BatchNorm(_) => 1..4,
            // What is added to a matrix product is its bias, unless it is a scalar.
            Op::Add if node.inputs.iter().flatten().any(|input| matmul_results.contains(input)) => {
                return Some(Self { inputs: 0..2, min_len: 2 });
            }
            _ => return None,
        };
        Some(Self { inputs, min_len: 1 })
    }
}

/// Adds a flushed copy of a tensor to the graph's constants.
fn add_flushed(graph: &mut Graph, tensor: Tensor<f32>) -> Result<usize, Fault> {
    Ok(graph.push_value(ElementType::F32, Some(flushed(tensor)?.into())))
}
