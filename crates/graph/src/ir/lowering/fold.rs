//! Constant folding: computes a node of a net whose inputs are all known.

use bandwise_tensor::AnyTensor;
use bandwise_tensor::stages::Function;
use bandwise_view::{DynViewMut, Layout};

use crate::error::Fault;
use crate::ir::net::{Alias, FOLDED_LEN, FoldBudget, Info, Kind, Net, Node, Operation};
use crate::options::Target;

/// Results of up to this many elements are always folded, since shapes follow from them.
const ALWAYS_FOLDED_LEN: usize = 1 << 10;
/// Views of up to this many elements are copied into row-major order.
const COPIED_VIEW_LEN: usize = 1 << 12;

/// The number of elements that a tensor keeps in memory. A broadcast tensor has more than it keeps.
pub(crate) fn stored_len(tensor: &AnyTensor) -> usize {
    tensor.len().min(tensor.layout().span().len())
}

/// Turns a node's outputs into constants if it can, and says whether it did.
pub(super) fn try_fold(net: &mut Net, target: &Target, node: &Node) -> Result<bool, Fault> {
    let Some(inputs) = constant_inputs(net, node) else {
        return Ok(false);
    };
    let result = &net.values[node.outputs[0]];
    let result_len = result.len();

    // A view takes no new memory, so it is folded whatever the budget.
    if let Kind::Alias(alias) = &node.kind
        && let Some(layout) = alias.apply(inputs[0].layout(), &result.shape)?
    {
        fold_view(net, node, alias, &inputs[0], layout)?;
        return Ok(true);
    }

    if !is_affordable(net.fold_budget, result_len, &inputs) {
        return Ok(false);
    }
    let outputs = match &node.kind {
        // Only a reshape can need a copy.
        Kind::Alias(_) => vec![inputs[0].reshape(&result.shape)?],
        Kind::Concat { axis } => vec![concat(target, &inputs, *axis, result)?],
        Kind::Step(operation) => compute(net, target, operation, node, inputs)?,
        Kind::Chain(_) => return Ok(false),
    };
    for (&output, tensor) in node.outputs.iter().zip(outputs) {
        net.record_held_bytes(output, net.values[output].bytes());
        net.values[output].constant = Some(tensor);
    }
    if result_len > ALWAYS_FOLDED_LEN
        && let FoldBudget::Elements(remaining) = &mut net.fold_budget
    {
        *remaining -= result_len;
    }
    Ok(true)
}

/// The tensors of a node's inputs, or `None` unless all are constants.
fn constant_inputs(net: &Net, node: &Node) -> Option<Vec<AnyTensor>> {
    let constants = node.inputs.iter().map(|&input| &net.values[input].constant);
    if constants.clone().any(Option::is_none) {
        return None;
    }
    Some(constants.flatten().cloned().collect())
}

/// Whether a result of `len` elements may become a constant. It must fit the budget, and must not
/// blow a few small constants up into a large one.
fn is_affordable(budget: FoldBudget, len: usize, inputs: &[AnyTensor]) -> bool {
    let FoldBudget::Elements(remaining) = budget else {
        return true;
    };
    let input_len = inputs.iter().map(stored_len).fold(0, usize::saturating_add);
    let is_proportionate = len <= input_len.saturating_add(FOLDED_LEN);
    len <= ALWAYS_FOLDED_LEN || (len <= remaining && is_proportionate)
}

/// Makes the output of an alias a constant: its source, seen through `layout`.
///
/// A small constant is copied into row-major order, where rewrites can read it. A large one stays a
/// view, so that transposed weights are never held twice.
fn fold_view(
    net: &mut Net,
    node: &Node,
    alias: &Alias,
    source: &AnyTensor,
    layout: Layout,
) -> Result<(), Fault> {
    let mut view = source.with_layout(layout)?;
    if view.len() <= COPIED_VIEW_LEN && *alias != Alias::Stretch && !view.layout().is_row_major() {
        view = view.to_row_major()?;
    }

    // The view keeps alive whatever was held for its source.
    let output = node.outputs[0];
    if let Some(&bytes) = net.held.get(&node.inputs[0]) {
        net.record_held_bytes(output, bytes);
    }
    net.values[output].constant = Some(view);
    Ok(())
}

/// Joins `parts` along `axis`, into a tensor that `result` describes.
fn concat(
    target: &Target,
    parts: &[AnyTensor],
    axis: usize,
    result: &Info,
) -> Result<AnyTensor, Fault> {
    let mut whole = AnyTensor::zeros(result.element_type, &result.shape)?;
    let mut start = 0;
    for part in parts {
        let end = start + part.shape()[axis];
        let slot = DynViewMut::from(whole.view_mut())
            .crop(|cropped_axis, len| if cropped_axis == axis { start..end } else { 0..len });
        // A cast to the same type is a copy.
        target.executor.run(&Function::Cast, &mut [Some(part.view().into())], &mut [slot])?;
        start = end;
    }
    Ok(whole)
}

/// A copy of a tensor, with zeros after it on each axis up to `shape`.
fn extended(target: &Target, tensor: &AnyTensor, shape: &[usize]) -> Result<AnyTensor, Fault> {
    let mut whole = AnyTensor::zeros(tensor.element_type(), shape)?;
    let start = DynViewMut::from(whole.view_mut()).crop(|axis, _| 0..tensor.shape()[axis]);
    target.executor.run(&Function::Cast, &mut [Some(tensor.view().into())], &mut [start])?;
    Ok(whole)
}

/// Runs a node's stage on these inputs, and returns its outputs.
fn compute(
    net: &Net,
    target: &Target,
    operation: &Operation,
    node: &Node,
    mut inputs: Vec<AnyTensor>,
) -> Result<Vec<AnyTensor>, Fault> {
    let traits = operation.traits();
    let mut outputs = Vec::with_capacity(node.outputs.len());
    if traits.updates_first_input {
        outputs.push(extended(target, &inputs.remove(0), net.shape(node.outputs[0]))?);
    }
    for input in &mut inputs {
        if !traits.order.admits(input.layout()) {
            *input = input.to_row_major()?;
        }
    }
    for &output in &node.outputs[outputs.len()..] {
        let info = &net.values[output];
        outputs.push(AnyTensor::zeros(info.element_type, &info.shape)?);
    }

    let mut input_views: Vec<_> = inputs.iter().map(|input| Some(input.view().into())).collect();
    let mut output_views: Vec<_> =
        outputs.iter_mut().map(|output| output.view_mut().into()).collect();
    target.executor.run(&*operation.stage(), &mut input_views, &mut output_views)?;
    Ok(outputs)
}
