//! Checks that rewritten nodes still keep their operators' signatures.
//!
//! Lowering trusts a node's types. If a pass had turned a product's operands into int8 and nothing
//! else, it would compute an integer product, and folding would store that as the node's floats.

use bandwise_storage::ElementType;

use super::WEIGHTS;
use crate::error::{Fault, Result, ensure};
use crate::ir::operators::lookup;
use crate::ir::{Graph, Op, SourceNode};

/// Fails if any node has inputs or outputs that [`Graph::node`] would not have given it.
pub(super) fn verify(graph: &Graph) -> Result<()> {
    for node in &graph.nodes {
        // No signature gives the types of these, and no pass changes them. Subgraphs are verified
        // as they are prepared.
        if matches!(node.op, Op::If(..) | Op::Loop(_) | Op::Custom(_)) {
            continue;
        }
        // Packing has taken all the inputs of this lookup but its indices.
        if matches!(node.op, Op::BlockGather(_)) && node.weights.is_some() {
            continue;
        }
        if let Err(Fault::Invalid(cause)) = check_types(graph, node) {
            let cause = format!("a rewrite left it invalid, which is a bug in Bandwise: {cause}");
            return Err(node.blame(Fault::Invalid(cause)));
        }
    }
    Ok(())
}

fn check_types(graph: &Graph, node: &SourceNode) -> Result<(), Fault> {
    let mut inputs = Vec::new();
    for input in &node.inputs {
        inputs.push(input.map(|value| graph.types[value]));
    }
    if node.op.is_random() {
        // The last input is the seed, which is in no signature.
        inputs.pop();
    }
    if node.weights.is_some() {
        inputs[WEIGHTS] = Some(type_before_packing(&node.op));
    }

    let computed = lookup(&node.op).signature.check(&inputs)?;
    let declared: Vec<_> = node.outputs.iter().map(|&value| graph.types[value]).collect();
    ensure!(computed == declared, "it computes {computed:?}, but its outputs are {declared:?}");
    Ok(())
}

/// A type that an operator's weights can have had before they were packed.
fn type_before_packing(op: &Op) -> ElementType {
    match op {
        Op::ConvInteger(_) | Op::MatMulInteger | Op::IntegerLayer(_) => ElementType::I8,
        _ => ElementType::F32,
    }
}
