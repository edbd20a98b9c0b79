//! Computes only the part of a value that is read.
//!
//! A classifier that keeps one token of its last layer then runs that layer on one row. Each
//! element is computed as before, so no bit changes.

use super::*;

/// A range of one axis.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Part {
    axis: usize,
    start: usize,
    len: usize,
}

/// For each input of a node, its axis that runs along an axis of the output, if it has one.
type Axes = SmallVec<[Option<usize>; 4]>;

pub(super) fn narrow(net: &mut Net) {
    let mut parts = demands(net);
    if parts.iter().all(Option::is_none) {
        return;
    }
    for mut node in std::mem::take(&mut net.nodes) {
        if let Some((part, axes)) = parts[node.outputs[0]].take() {
            for (at, (input, axis)) in node.inputs.clone().into_iter().zip(axes).enumerate() {
                if let Some(axis) = axis.filter(|&axis| net.shape(input)[axis] != part.len) {
                    node.inputs[at] = sliced(net, &node, input, Part { axis, ..part });
                }
            }
            net.values[node.outputs[0]].shape[part.axis] = part.len;
        } else if selected(net, &node).is_some()
            && net.shape(node.inputs[0]) == net.shape(node.outputs[0])
        {
            node.kind = Kind::Alias(Alias::Reshape);
        }
        net.nodes.push(node);
    }
}

/// For each value whose readers all want the same part, and whose node can compute that alone, the
/// part and the node's axes.
fn demands(net: &Net) -> Vec<Option<(Part, Axes)>> {
    // `None` until a reader is met, and `Some(None)` if the whole is needed.
    let mut wanted: Vec<Option<Option<Part>>> = vec![None; net.values.len()];
    net.outputs.iter().for_each(|&output| wanted[output] = Some(None));
    let mut parts = vec![None; net.values.len()];
    for node in net.nodes.iter().rev() {
        let result = node.outputs[0];
        parts[result] =
            wanted[result].flatten().and_then(|part| Some((part, axes(net, node, part.axis)?)));
        for (position, &input) in node.inputs.iter().enumerate() {
            let part = match &parts[result] {
                Some((part, axes)) => axes[position].map(|axis| Part { axis, ..*part }),
                None => selected(net, node),
            };
            wanted[input] = Some(part.filter(|_| wanted[input].is_none_or(|other| other == part)));
        }
    }
    parts
}

/// The part that a node selects, if it is a slice with no gaps.
fn selected(net: &Net, node: &Node) -> Option<Part> {
    let &Alias::Slice { axis, start, step: 1 } = node.alias()? else { return None };
    Some(Part { axis, start, len: net.shape(node.outputs[0])[axis] })
}

/// `None` if the node cannot compute a part of `axis` alone.
fn axes(net: &Net, node: &Node, axis: usize) -> Option<Axes> {
    let (shape, first) = (net.shape(node.outputs[0]), net.shape(node.inputs[0]));
    let broadcast = |&input: &Id| {
        let own = (axis + net.shape(input).len()).checked_sub(shape.len())?;
        (net.shape(input)[own] == shape[axis]).then_some(own)
    };
    let mut axes: Axes = node.inputs.iter().map(broadcast).collect();
    let is_row = axis + 2 == shape.len();
    match node.alias() {
        Some(Alias::Permute(order)) => return Some(smallvec![Some(order[axis])]),
        Some(Alias::Reshape) => {
            let before = |shape: &[usize], axis: usize| shape[..axis].iter().product::<usize>();
            let is_same = |&own: &usize| {
                first[own] == shape[axis] && before(first, own) == before(shape, axis)
            };
            return Some(smallvec![Some((0..first.len()).find(is_same)?)]);
        }
        _ => {}
    }
    match node.operation()? {
        Operation::Elementwise(_) => {}
        Operation::LayerNorm(norm) if !norm.axes.contains(&axis) => axes[1..].fill(None),
        Operation::MatMul(product) if product.packed.is_some() && axis + 1 < shape.len() => {}
        Operation::Narrow(narrow)
            if matches!(narrow.layer, Layer::MatMul(..)) && axis + 1 < shape.len() => {}
        Operation::Attention(_) if is_row => axes[1..3].fill(None),
        _ => return None,
    }
    Some(axes)
}

fn sliced(net: &mut Net, reader: &Node, value: Id, Part { axis, start, len }: Part) -> Id {
    let mut info = Info { constant: None, ..net.values[value].clone() };
    info.shape[axis] = len;
    let (slice, kind) = (net.push_value(info), Kind::Alias(Alias::Slice { axis, start, step: 1 }));
    net.nodes.push(Node { outputs: smallvec![slice], ..reader.replaced(kind, &[value]) });
    slice
}
