//! Runs one operator on tensors, without building a model.

use bandwise_storage::Element;
use bandwise_tensor::{AnyTensor, Error, Executor, Tensor};

use crate::error::Fault;
use crate::ir::operators::control;
use crate::ir::{FoldBudget, Op, SourceNode, evaluate};
use crate::options::{Options, Target};

/// Runs `op` and returns its first output. An error names the eager `method` that was called.
pub(super) fn run_operator<T: Element>(
    method: &'static str,
    executor: &Executor,
    op: Op,
    inputs: &[AnyTensor],
) -> Result<Tensor<T>, Error> {
    match first_output(method, executor, op, inputs) {
        Ok(output) => Ok(output.into_typed()?.with_executor(executor)),
        Err(crate::error::Error::Node { cause, .. }) => Err(invalid(method, cause)),
        Err(other) => Err(invalid(method, other.to_string())),
    }
}

/// Evaluates `op` as a node whose inputs are all constants.
fn first_output(
    name: &str,
    executor: &Executor,
    op: Op,
    inputs: &[AnyTensor],
) -> Result<AnyTensor, crate::error::Error> {
    // The inputs are the values numbered from 0, and the output is the next. Since the node lists
    // only its first output, an operator may skip the work of any others.
    let input_values = (0..inputs.len()).map(Some).collect();
    let node = SourceNode::new(name.into(), op, input_values, vec![inputs.len()]);

    let input_types: Vec<_> = inputs.iter().map(|input| Some(input.element_type())).collect();
    control::check(&node.op, &input_types).map_err(|fault| node.blame(fault))?;

    let options = Options::new().isa(executor.isa());
    let target = Target { options, executor: executor.clone(), weight_bytes: 0 };
    match evaluate(&target, &node, FoldBudget::Unlimited, |value| Some(inputs[value].clone()))? {
        Some(mut outputs) => Ok(outputs.swap_remove(0)),
        None => Err(node.blame(Fault::NeedsData)),
    }
}

/// The error of an eager `method` that was given something wrong.
pub(super) fn invalid(method: &'static str, reason: String) -> Error {
    Error::Invalid { operation: method, reason }
}
