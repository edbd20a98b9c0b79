//! Looking through a view, for the operators that are faster on the value behind it.

use crate::ir::{Alias, Id, Lowered, Lowering, Shape};

/// The value that `value` is a view of, if it is a view by this `alias`.
fn source_of(cx: &Lowering, value: Id, alias: &Alias) -> Option<Id> {
    // While a net is lowered, its nodes are in the order of the values that they write.
    let nodes = &cx.net.nodes;
    let node = nodes.get(nodes.partition_point(|node| node.outputs[0] < value))?;
    let is_that_view = node.outputs[0] == value && node.alias() == Some(alias);
    is_that_view.then(|| node.inputs[0])
}

/// The images that `value` is a reshape of, if the reshape merges equal runs of their channels.
///
/// PyTorch exports a group norm as an instance norm of such a reshape.
pub(super) fn with_unmerged_channels(cx: &Lowering, value: Id) -> Option<Id> {
    let source = source_of(cx, value, &Alias::Reshape)?;
    let &[batch, groups, ..] = cx.net.shape(value) else { return None };
    let &[source_batch, channels, ..] = cx.net.shape(source) else { return None };
    let merges_channels = channels > groups && channels.is_multiple_of(groups);
    (source_batch == batch && merges_channels).then_some(source)
}

/// A value of the same rank that broadcasts to `value`. It has a length of 1 on each axis along
/// which `value` is known to be expanded.
pub(super) fn unexpanded(cx: &mut Lowering, value: Id) -> Lowered {
    let rank = cx.net.shape(value).len();
    if let Some(source) = source_of(cx, value, &Alias::Stretch) {
        let mut shape = cx.shape_of(source);
        shape.insert_many(0, Shape::from_elem(1, rank - shape.len()));
        return cx.reshape(source, &shape);
    }

    // An expanded constant has been folded into a tensor with strides of zero.
    let Some(constant) = &cx.net.values[value].constant else { return Ok(value) };
    let layout = constant.layout().clone();
    let mut narrowed = value;
    for axis in 0..rank {
        if layout.strides()[axis] == 0 && layout.shape()[axis] > 1 {
            narrowed = cx.narrow(narrowed, axis, 0..1)?;
        }
    }
    Ok(narrowed)
}
