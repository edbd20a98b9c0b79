//! Turns subnormal parameters into zeros. Arithmetic on them can be a hundred times slower.
//!
//! They arise in channels that training has switched off, and there the bias and the norm's
//! parameters fade with the weights. Left alone, those would feed subnormal values to the next layer.

use std::collections::{HashMap, HashSet};

use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;

use super::pack::elements;
use crate::Op;
use crate::error::{Fault, Result};
use crate::graph::Graph;

/// Flushes the constant parameters of layers, but for packed weights, which were flushed on the way.
/// Other readers of such a constant keep its values, since a tiny number may guard a division.
pub(super) fn parameters(graph: &mut Graph) -> Result<()> {
    let (mut products, mut replacements) = (HashSet::new(), HashMap::new());
    for position in 0..graph.nodes.len() {
        let node = &graph.nodes[position];
        let follows_product = node.inputs.iter().flatten().any(|value| products.contains(value));
        let (inputs, least_len) = match node.op {
            Op::MatMul => (0..2, 1),
            Op::Conv(_) | Op::ConvTranspose(_) | Op::PRelu => (1..3, 1),
            Op::LayerNorm(_) | Op::GroupNorm(_) | Op::InstanceNorm(_) => (1..3, 1),
            Op::BatchNorm(_) => (1..4, 1),
            // A bias, which a scalar is not.
            Op::Add if follows_product => (0..2, 2),
            _ => continue,
        };
        if node.op == Op::MatMul {
            products.insert(node.outputs[0]);
        }
        for input in inputs {
            let Some(value) = graph.nodes[position].input(input) else { continue };
            let constant = graph.constants[value].as_ref().and_then(|tensor| tensor.typed().ok());
            let Some(tensor) = constant.filter(|tensor| tensor.len() >= least_len) else {
                continue;
            };
            let replacement = match replacements.get(&value) {
                Some(&known) => known,
                None if !has_subnormal(tensor) => value,
                None => {
                    let tensor = flushed(tensor.clone());
                    let tensor = tensor.map_err(|fault| graph.nodes[position].blame(fault))?;
                    graph.push_value(ElementType::F32, Some(tensor.into()))
                }
            };
            replacements.insert(value, replacement);
            graph.nodes[position].inputs[input] = Some(replacement);
        }
    }
    super::prune_constants(graph);
    Ok(())
}

/// The tensor with zeros in place of subnormal numbers.
pub(crate) fn flushed(mut tensor: Tensor<f32>) -> Result<Tensor<f32>, Fault> {
    if has_subnormal(&tensor) {
        let subnormals = elements(&mut tensor)?.iter_mut().filter(|value| is_subnormal(**value));
        subnormals.for_each(|value| *value = 0.0);
    }
    Ok(tensor)
}

fn has_subnormal(tensor: &Tensor<f32>) -> bool {
    let in_memory_order = tensor.view().permute(&tensor.layout().memory_order());
    match in_memory_order.ok().and_then(|view| view.as_slice()) {
        // With no early exit, so that it vectorises.
        Some(values) => values.iter().fold(false, |any, &value| any | is_subnormal(value)),
        None => tensor.iter().any(|&value| is_subnormal(value)),
    }
}

/// On the bits, so that it never meets a slow operand.
fn is_subnormal(value: f32) -> bool {
    (value.to_bits() & 0x7fff_ffff).wrapping_sub(1) < 0x007f_ffff
}
