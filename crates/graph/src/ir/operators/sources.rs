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
/// Otherwise `value` itself. The result has `value`'s batch.
///
/// PyTorch exports a group norm as an instance norm of such a reshape. Some models also move the
/// batch into the channels, and must round alike at every size of the batch.
pub(super) fn with_unmerged_channels(cx: &mut Lowering, value: Id) -> Lowered {
    let Some(source) = source_of(cx, value, &Alias::Reshape) else { return Ok(value) };
    let mut shape = cx.shape_of(source);
    let &[batch, groups, ..] = cx.net.shape(value) else { return Ok(value) };
    let &[source_batch, source_channels, ..] = &shape[..] else { return Ok(value) };

    let planes = source_batch * source_channels;
    let merged_planes = batch * groups;
    if planes <= merged_planes || !planes.is_multiple_of(merged_planes) {
        return Ok(value);
    }
    shape[0] = batch;
    shape[1] = planes / batch;
    cx.reshape(source, &shape)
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
