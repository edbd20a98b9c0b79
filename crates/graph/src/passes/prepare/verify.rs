//! Checks that rewritten nodes still keep their operators' signatures.
//!
//! Lowering trusts a node's types. It would compute a product whose operands a pass had turned into
//! bytes as a product of bytes, and the folder would store that as the node's floats.

use bandwise_storage::ElementType;

use crate::error::{Fault, Result, ensure};
use crate::ir::operators::lookup;
use crate::ir::{Graph, Op, SourceNode};

/// Fails if any node has inputs or outputs that [`Graph::node`] would not have given it.
pub(super) fn verify(graph: &Graph) -> Result<()> {
    for node in &graph.nodes {
        // Control flow is never folded, and its subgraphs are verified as they are prepared.
        if matches!(node.op, Op::If(..) | Op::Loop(_)) {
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
        // The seed, which is in no signature.
        inputs.pop();
    }
    if node.weights.is_some() {
        inputs[1] = Some(packed_type(&node.op));
    }
    let computed = lookup(&node.op).signature.check(&inputs)?;
    let declared = Vec::from_iter(node.outputs.iter().map(|&value| graph.types[value]));
    ensure!(computed == declared, "it computes {computed:?}, but its outputs are {declared:?}");
    Ok(())
}

/// A type that an operator's weights can have had before they were packed.
fn packed_type(op: &Op) -> ElementType {
    match op {
        Op::ConvInteger(_) | Op::MatMulInteger | Op::IntegerLayer(_) => ElementType::I8,
        _ => ElementType::F32,
    }
}

#[cfg(test)]
mod tests {
    use bandwise_tensor::Tensor;

    use crate::ir::{Graph, Op};
    use crate::options::{Options, Target};

    #[test]
    fn the_folder_refuses_a_product_whose_operands_alone_became_bytes() {
        let mut graph = Graph::new();
        let floats = graph.constant(Tensor::from([[200.0f32]]));
        let bytes = graph.constant(Tensor::from([[200u8]]));
        let product = graph.apply(Op::MatMul, &[floats, floats]).unwrap();
        graph.output("y", product).unwrap();
        graph.nodes[0].inputs = vec![graph.index(bytes).ok(); 2];

        let target = Target::new(Options::new()).unwrap();
        let error = super::super::fold_constants(&mut graph, &target, false, |_| true).unwrap_err();
        assert!(error.to_string().contains("computes [U8], but its outputs are [F32]"), "{error}");
    }
}
