//! Pushes slices upstream, so that only the part of a value that is read is computed.
//!
//! A classifier that keeps one token of its last layer then runs that layer on one row. Each
//! element is computed as before, so no bit changes.
//!
//! A pass from the last node to the first finds the nodes to narrow: a slice wants a range of its
//! input, and a node whose readers all want the same range wants the matching ranges of its own
//! inputs. A pass in the other direction shrinks those nodes' results, and slices the inputs that
//! are still whole.

use bandwise_tensor::stages::Layer;
use smallvec::{SmallVec, smallvec};

use super::consensus::Consensus;
use crate::ir::{Alias, Id, Info, Kind, Net, Node, Operation};

/// A range of one axis of a value.
#[derive(Clone, Copy, PartialEq, Eq)]
struct AxisRange {
    axis: usize,
    start: usize,
    len: usize,
}

/// For each input of a node, its axis that runs along a given axis of the result. It is `None` for
/// an input that is needed whole.
type InputAxes = SmallVec<[Option<usize>; 4]>;

/// How a node is to compute only a range of its result.
#[derive(Clone)]
struct Narrowing {
    range: AxisRange,
    input_axes: InputAxes,
}

impl Narrowing {
    /// The range that the node then needs of an input, or `None` if it needs all of it.
    fn input_range(&self, index: usize) -> Option<AxisRange> {
        Some(AxisRange { axis: self.input_axes[index]?, ..self.range })
    }
}

/// Narrows every node of which only a range is read, if it can compute that range alone.
pub(super) fn push_upstream(net: &mut Net) {
    if !net.nodes.iter().any(|node| sliced_range(net, node).is_some()) {
        return;
    }
    let narrowings = find_narrowings(net);
    if narrowings.iter().all(Option::is_none) {
        return;
    }
    for (mut node, narrowing) in std::mem::take(&mut net.nodes).into_iter().zip(&narrowings) {
        if let Some(narrowing) = narrowing {
            narrow(net, &mut node, narrowing);
        } else if sliced_range(net, &node).is_some()
            && net.shape(node.inputs[0]) == net.shape(node.outputs[0])
        {
            // The slice's input has shrunk to just the range that it selects.
            node.kind = Kind::Alias(Alias::Reshape);
        }
        net.nodes.push(node);
    }
}

/// For each node, how it is to be narrowed, if at all.
fn find_narrowings(net: &Net) -> Vec<Option<Narrowing>> {
    let mut wanted: Vec<Consensus<AxisRange>> = Consensus::for_values(net);
    let mut narrowings = vec![None; net.nodes.len()];
    for (position, node) in net.nodes.iter().enumerate().rev() {
        let result = node.outputs[0];
        if let Some(range) = wanted[result].agreed()
            && let Some(input_axes) = input_axes(net, node, range.axis)
        {
            let narrowing = Narrowing { range, input_axes };
            for (index, &input) in node.inputs.iter().enumerate() {
                wanted[input].add_reader(narrowing.input_range(index));
            }
            narrowings[position] = Some(narrowing);
        } else {
            for &input in &node.inputs {
                wanted[input].add_reader(sliced_range(net, node));
            }
        }
    }
    narrowings
}

/// The range that a node selects of its input, if it is a slice with no gaps.
fn sliced_range(net: &Net, node: &Node) -> Option<AxisRange> {
    let &Alias::Slice { axis, start, step: 1 } = node.alias()? else { return None };
    Some(AxisRange { axis, start, len: net.shape(node.outputs[0])[axis] })
}

/// The axes of a node's inputs that run along `axis` of its result, or `None` if the node cannot
/// compute a range of that axis alone.
fn input_axes(net: &Net, node: &Node, axis: usize) -> Option<InputAxes> {
    let shape = net.shape(node.outputs[0]);
    let operation = match &node.kind {
        Kind::Step(operation) => operation,
        Kind::Alias(Alias::Permute(order)) => return Some(smallvec![Some(order[axis])]),
        Kind::Alias(Alias::Reshape) => {
            let source_axis = axis_before_reshape(net.shape(node.inputs[0]), shape, axis)?;
            return Some(smallvec![Some(source_axis)]);
        }
        _ => return None,
    };

    let mut axes: InputAxes = node
        .inputs
        .iter()
        .map(|&input| axis_before_broadcast(net.shape(input), shape, axis))
        .collect();
    let is_columns = axis + 1 == shape.len();
    let is_rows = axis + 2 == shape.len();
    match operation {
        Operation::Elementwise(_) => Some(axes),
        // A product with packed weights is computed row by row.
        Operation::MatMul(product) if product.packed.is_some() && !is_columns => Some(axes),
        Operation::LowPrecision(stage) if !is_columns => {
            matches!(stage.layer, Layer::MatMul { .. }).then_some(axes)
        }
        Operation::LayerNorm(norm) if !norm.axes.contains(&axis) => {
            // The scale and the bias stay whole.
            axes[1..].fill(None);
            Some(axes)
        }
        Operation::Attention(_) if is_rows => {
            // Every query needs all the keys and all the values.
            const KEYS: usize = 1;
            const VALUES: usize = 2;
            axes[KEYS..=VALUES].fill(None);
            Some(axes)
        }
        _ => None,
    }
}

/// The axis of an operand that becomes `axis` when it is broadcast to `shape`. It is `None` if the
/// operand lacks that axis or is stretched along it.
fn axis_before_broadcast(operand: &[usize], shape: &[usize], axis: usize) -> Option<usize> {
    let operand_axis = (axis + operand.len()).checked_sub(shape.len())?;
    (operand[operand_axis] == shape[axis]).then_some(operand_axis)
}

/// The axis of `source` that becomes `axis` when it is reshaped to `shape`. It is `None` if the
/// reshape makes that axis by splitting or merging others.
fn axis_before_reshape(source: &[usize], shape: &[usize], axis: usize) -> Option<usize> {
    let outer_len: usize = shape[..axis].iter().product();
    (0..source.len()).find(|&source_axis| {
        source[source_axis] == shape[axis]
            && source[..source_axis].iter().product::<usize>() == outer_len
    })
}

/// Shrinks a node's result, and slices those of its inputs that have not shrunk already.
fn narrow(net: &mut Net, node: &mut Node, narrowing: &Narrowing) {
    for index in 0..node.inputs.len() {
        let input = node.inputs[index];
        if let Some(range) = narrowing.input_range(index)
            && net.shape(input)[range.axis] != range.len
        {
            node.inputs[index] = add_slice(net, node, input, range);
        }
    }
    net.values[node.outputs[0]].shape[narrowing.range.axis] = narrowing.range.len;
}

/// Adds a node that slices `value`, under the name of its `reader`, and returns the slice.
fn add_slice(net: &mut Net, reader: &Node, value: Id, range: AxisRange) -> Id {
    let mut info = Info { constant: None, ..net.values[value].clone() };
    info.shape[range.axis] = range.len;
    let slice = net.push_value(info);
    net.nodes.push(Node {
        name: reader.name.clone(),
        kind: Kind::Alias(Alias::Slice { axis: range.axis, start: range.start, step: 1 }),
        inputs: smallvec![value],
        outputs: smallvec![slice],
    });
    slice
}
