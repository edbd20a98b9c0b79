//! Finds the sequences of a net's nodes that may run as band chains.

use bandwise_band::Chain;
use bandwise_storage::ElementType;

use super::analysis::Analysis;
use crate::ir::{Id, Net, Node, Operation};

/// A node that may be a stage of a chain.
#[derive(Clone)]
pub(super) struct Member<'a> {
    /// The node's position in the net.
    pub(super) position: usize,
    pub(super) node: &'a Node,
    pub(super) operation: &'a Operation,
}

impl Member<'_> {
    pub(super) fn result(&self) -> Id {
        self.node.outputs[0]
    }
}

/// Whether a net has a convolution that may be chained. Without one it has no sequences.
pub(super) fn has_convolution(net: &Net) -> bool {
    let mut operations = net.nodes.iter().filter_map(Node::operation);
    operations.any(|operation| is_convolution(operation) && operation.traits().is_local)
}

/// The longest sequences of nodes that may be chained and that follow each other in the net, with
/// nothing but channel views between them. No sequence is empty.
pub(super) fn find<'a>(analysis: &Analysis<'a>) -> Vec<Vec<Member<'a>>> {
    let net = analysis.net;
    let producers = net.producers(&net.nodes);
    let operations = chainable_operations(analysis);

    let mut sequences: Vec<Vec<Member<'a>>> = Vec::new();
    let mut follows_member = false;
    for (position, node) in net.nodes.iter().enumerate() {
        if analysis.is_channel_view(node) {
            continue;
        }
        let Some(operation) = operations[position] else {
            follows_member = false;
            continue;
        };
        let member = Member { position, node, operation };
        match sequences.last_mut() {
            Some(sequence) if follows_member && may_extend(net, &producers, sequence, &member) => {
                sequence.push(member);
            }
            _ => sequences.push(vec![member]),
        }
        follows_member = true;
    }
    sequences
}

/// Whether `next` may join the end of a sequence.
fn may_extend(
    net: &Net,
    producers: &[Option<usize>],
    sequence: &[Member<'_>],
    next: &Member<'_>,
) -> bool {
    let first = &sequence[0];
    let shape = net.shape(next.result());
    let batch_size = |member: &Member<'_>| net.shape(member.result())[0];
    let has_same_batch = batch_size(first) == batch_size(next);
    if sequence.len() >= Chain::MAX_STAGES || !has_same_batch {
        return false;
    }

    // An operand that is broadcast must be whole before the chain starts.
    let is_made_before =
        |input: Id| producers[input].is_none_or(|producer| producer < first.position);
    let inputs = &next.node.inputs;
    match next.operation {
        Operation::Elementwise(_) | Operation::Fused(_) => {
            inputs.iter().all(|&input| is_made_before(input) || net.shape(input) == shape)
        }
        Operation::GatedConv(_) => inputs.last().is_some_and(|&gates| is_made_before(gates)),
        _ => true,
    }
}

/// For each node, its operation if that should run in a chain.
///
/// A chain makes its images channels-last. That pays for convolutions, and for the local operations
/// that are connected to one. The rest, such as a transformer's, keep the layouts that they have.
fn chainable_operations<'a>(analysis: &Analysis<'a>) -> Vec<Option<&'a Operation>> {
    let net = analysis.net;
    let mut operations: Vec<_> =
        net.nodes.iter().map(|node| local_operation(analysis, node)).collect();

    let is_connected = connected_to_convolutions(analysis, &operations);
    for (operation, node) in operations.iter_mut().zip(&net.nodes) {
        if !is_connected[node.outputs[0]] {
            *operation = None;
        }
    }
    operations
}

/// A node's operation, if it is local and works on images that a chain can hold.
fn local_operation<'a>(analysis: &Analysis<'_>, node: &'a Node) -> Option<&'a Operation> {
    let operation = node.operation()?;
    let is_over_images = analysis.is_image(node.outputs[0])
        && node.inputs.iter().all(|&input| fits_as_input(analysis.net.shape(input)));
    (is_over_images && operation.traits().is_local).then_some(operation)
}

/// Whether a chain can read an input of this shape, which is an image's or broadcasts to one.
fn fits_as_input(shape: &[usize]) -> bool {
    // Only the shape is in question, so `U8` stands in for the input's element type.
    shape.iter().all(|len| (1..=Chain::MAX_SIDE).contains(len))
        || Chain::admits(ElementType::U8, shape)
}

/// For each value, whether local operations and channel views connect it to a convolution.
///
/// A convolution marks its operands, and any other such node marks its operands if one of them is
/// marked already. A sweep forwards carries the marks downstream, and a sweep backwards carries
/// them upstream. Constants are never marked, since unrelated nodes may share one.
fn connected_to_convolutions(
    analysis: &Analysis<'_>,
    local_operations: &[Option<&Operation>],
) -> Vec<bool> {
    let net = analysis.net;
    let mut is_connected = vec![false; net.values.len()];
    let forwards = 0..net.nodes.len();
    let backwards = forwards.clone().rev();
    for position in forwards.chain(backwards) {
        let node = &net.nodes[position];
        let operation = local_operations[position];
        let operands = || node.inputs.iter().chain(&node.outputs).copied();

        let passes_marks_on = operation.is_some() || analysis.is_channel_view(node);
        let is_reached = passes_marks_on && operands().any(|value| is_connected[value]);
        if is_reached || operation.is_some_and(is_convolution) {
            for value in operands().filter(|&value| net.values[value].constant.is_none()) {
                is_connected[value] = true;
            }
        }
    }
    is_connected
}

/// Whether a local operation is a convolution. Low-precision matrix products are not local.
fn is_convolution(local_operation: &Operation) -> bool {
    matches!(
        local_operation,
        Operation::Conv(_)
            | Operation::GatedConv(_)
            | Operation::ConvWithRowMeans(_)
            | Operation::Volume(_)
            | Operation::LowPrecision(_)
    )
}
