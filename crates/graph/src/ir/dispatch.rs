//! Hands a graph's node to its operator, to be lowered into a net or to be computed at once.

use bandwise_tensor::AnyTensor;

use super::graph::SourceNode;
use super::lowering::{Lowering, NodeInputs};
use super::net::{FoldBudget, Ids, Info, Net};
use super::operators;
use crate::error::{Error, Fault, Result};
use crate::options::Target;

/// Adds a node's steps to a net, and returns the values that hold its outputs there.
pub(crate) fn lower(
    net: &mut Net,
    target: &Target,
    node: &SourceNode,
    inputs: NodeInputs,
) -> Result<Ids, Fault> {
    let operator = operators::lookup(&node.op);
    operator.lower(&mut Lowering::new(net, target, node, operator.name, inputs))
}

/// Computes a node's outputs from the tensors that `known` gives for its inputs.
///
/// The node is lowered into a net of its own. All its inputs are constants there, so lowering folds
/// every step. The result is `None` if an input is not known, or if `budget` does not cover a step.
pub(crate) fn evaluate(
    target: &Target,
    node: &SourceNode,
    budget: FoldBudget,
    known: impl Fn(usize) -> Option<AnyTensor>,
) -> Result<Option<Vec<AnyTensor>>> {
    let mut net = Net::new(budget);
    let mut inputs = NodeInputs::new();
    for &input in &node.inputs {
        let Some(value) = input else {
            inputs.push(None);
            continue;
        };
        let Some(tensor) = known(value) else {
            return Ok(None);
        };
        inputs.push(Some(net.push_value(Info::of(tensor))));
    }

    match lower(&mut net, target, node, inputs) {
        Ok(outputs) => Ok(outputs.iter().map(|&id| net.values[id].constant.clone()).collect()),
        Err(Fault::NeedsValues(_) | Fault::NeedsData) => Ok(None),
        Err(fault) => Err(node.blame(fault)),
    }
}

impl SourceNode {
    /// Turns a fault into an error that names this node and its operator.
    pub(crate) fn blame(&self, fault: Fault) -> Error {
        fault.at(&self.name, operators::lookup(&self.op).name)
    }
}
