//! Turns subnormal parameters into zeros. Arithmetic on them can be a hundred times slower.
//!
//! They arise in channels that training has switched off, and there the bias and the norm's
//! parameters fade with the weights. Left alone, those would feed subnormal values to the next layer.

use std::collections::{HashMap, HashSet};

use bandwise_storage::ElementType;

use crate::error::Result;
use crate::ir::weights::{flushed, has_subnormal};
use crate::ir::{Graph, Op};

/// Flushes the constant parameters of layers, but for packed weights, which were flushed on the way.
/// Other readers of such a constant keep its values, since a tiny number may guard a division.
pub(super) fn parameters(graph: &mut Graph) -> Result<()> {
    let (mut products, mut replacements) = (HashSet::new(), HashMap::new());
    for position in 0..graph.nodes.len() {
        let node = &graph.nodes[position];
        let follows_product = node.inputs.iter().flatten().any(|value| products.contains(value));
        let (inputs, least_len) = match node.op.layer() {
            Op::MatMul => (0..2, 1),
            Op::Conv(_) | Op::ConvTranspose(_) | Op::PRelu => (1..3, 1),
            Op::LayerNorm(_) | Op::GroupNorm(_) | Op::InstanceNorm(_) => (1..3, 1),
            Op::BatchNorm(_) => (1..4, 1),
            // A bias, which a scalar is not.
            Op::Add if follows_product => (0..2, 2),
            _ => continue,
        };
        if *node.op.layer() == Op::MatMul {
            products.insert(node.outputs[0]);
        }
        for input in inputs {
            let Some(value) = graph.nodes[position].input(input) else { continue };
            let constant = graph.constants[value].as_ref().and_then(|tensor| tensor.typed().ok());
            let Some(tensor) = constant.filter(|it| it.len() >= least_len) else { continue };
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
