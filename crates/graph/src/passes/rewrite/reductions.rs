//! Splits long reductions with few outputs, so that workers can share them. No bit changes.
//!
//! A step is divided among workers by its outputs, so a reduction to one number would run on one
//! worker. It becomes two steps instead: one reduces each part of the input to a partial result,
//! and the other merges those.

use bandwise_tensor::stages::ReductionSplit;
use smallvec::smallvec;

use crate::ir::{Net, Node, Operation, Order, Traits};

/// Splits each reduction of a net that is worth splitting.
pub(super) fn split(net: &mut Net) {
    let capacity = net.nodes.len();
    for node in std::mem::replace(&mut net.nodes, Vec::with_capacity(capacity)) {
        let result = &net.values[node.outputs[0]];
        if let Some(Operation::Reduce(reduce)) = node.operation()
            && let Some(split) = reduce.split(result.element_type, result.len())
        {
            push_split(net, &node, reduce.name, split);
        } else {
            net.nodes.push(node);
        }
    }
}

/// Adds the two steps that replace a reduction. Profiles show both as `kind`.
fn push_split(net: &mut Net, reduction: &Node, kind: &'static str, split: ReductionSplit) {
    // The partial results lie along a new first axis.
    let mut info = net.values[reduction.outputs[0]].clone();
    info.shape.insert(0, split.parts);
    let partials = net.push_value(info);

    let traits = Traits::whole(kind, Order::RowMajor);
    let mut reduce_parts = reduction.replaced(traits.of(split.partial), &reduction.inputs);
    reduce_parts.outputs = smallvec![partials];
    net.nodes.push(reduce_parts);
    net.nodes.push(reduction.replaced(traits.of(split.merge), &[partials]));
}
