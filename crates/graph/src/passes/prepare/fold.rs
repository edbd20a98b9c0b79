//! Constant folding: computes the nodes that read only constants.

use bandwise_tensor::AnyTensor;

use super::Scope;
use super::liveness::count_uses;
use super::verify::verify;
use crate::error::Result;
use crate::ir::{FOLDED_LEN, FoldBudget, Graph, Op, SourceNode, evaluate, stored_len};
use crate::options::Target;

/// Replaces each node that reads only constants by its results, if `may_fold` allows it. Deferred
/// constants stay as they are.
///
/// A constant is freed as soon as its last reader is folded. The constants may grow to twice their
/// size, plus [`FOLDED_LEN`] elements. A node that would make more stays in the graph.
pub(super) fn fold(
    graph: &mut Graph,
    target: &Target,
    scope: Scope,
    may_fold: impl Fn(&SourceNode) -> bool,
) -> Result<()> {
    verify(graph)?;
    let mut uses = count_uses(graph);
    let original_len: usize = graph.constants.iter().flatten().map(stored_len).sum();
    let mut spare_len = FOLDED_LEN + original_len;

    for node in std::mem::take(&mut graph.nodes) {
        let results = if may_fold(&node) && !matches!(node.op, Op::Deferred(_)) {
            try_evaluate(graph, target, scope, &node, spare_len)?
        } else {
            None
        };
        let Some(results) = results else {
            graph.nodes.push(node);
            continue;
        };

        for &input in node.inputs.iter().flatten() {
            uses[input] -= 1;
            if uses[input] == 0
                && let Some(freed) = graph.constants[input].take()
            {
                spare_len += stored_len(&freed);
            }
        }
        for (&output, tensor) in node.outputs.iter().zip(results) {
            if uses[output] > 0 {
                spare_len = spare_len.saturating_sub(stored_len(&tensor));
                graph.constants[output] = Some(tensor);
            }
        }
    }
    Ok(())
}

/// A node's results, or `None` if it reads more than constants or would make too many elements.
fn try_evaluate(
    graph: &Graph,
    target: &Target,
    scope: Scope,
    node: &SourceNode,
    max_len: usize,
) -> Result<Option<Vec<AnyTensor>>> {
    let constant = |value: usize| graph.constants[value].clone();
    match evaluate(target, node, FoldBudget::Elements(max_len), constant) {
        // A node in a subgraph may never run, so its error is left for a run that reaches it.
        Err(_) if scope == Scope::Subgraph => Ok(None),
        outcome => outcome,
    }
}

#[cfg(test)]
mod tests {
    use bandwise_tensor::Tensor;

    use super::{Scope, fold};
    use crate::ir::{Graph, Op};
    use crate::options::{Options, Target};

    #[test]
    fn the_folder_refuses_a_product_whose_operands_alone_became_int8() {
        let mut graph = Graph::new();
        let floats = graph.constant(Tensor::from([[200.0f32]]));
        let integers = graph.constant(Tensor::from([[200u8]]));
        let product = graph.apply(Op::MatMul, &[floats, floats]).unwrap();
        graph.output("y", product).unwrap();
        graph.nodes[0].inputs = vec![graph.index(integers).ok(); 2];

        let target = Target::new(Options::new()).unwrap();
        let error = fold(&mut graph, &target, Scope::Model, |_| true).unwrap_err();
        assert!(error.to_string().contains("computes [U8], but its outputs are [F32]"), "{error}");
    }
}
