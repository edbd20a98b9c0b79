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

/// The images that `value` is a reshape of, if the reshape merges equal runs of their planes. A
/// plane is one channel of one image.
///
/// PyTorch exports a group norm as an instance norm of such a reshape.
pub(super) fn unmerged_images(cx: &Lowering, value: Id) -> Option<Id> {
    let source = source_of(cx, value, &Alias::Reshape)?;
    let planes = plane_count(cx.net.shape(source))?;
    let merged_planes = plane_count(cx.net.shape(value))?;
    (planes > merged_planes && planes.is_multiple_of(merged_planes)).then_some(source)
}

/// The number of planes in a shape of `[batch, channels, ...]`, or `None` for a lower rank.
fn plane_count(shape: &[usize]) -> Option<usize> {
    let &[batch, channels, ..] = shape else { return None };
    batch.checked_mul(channels)
}

/// The [`unmerged_images`] of `value`, reshaped to its batch, or `value` itself if it has none.
///
/// Some models move the batch into the channels, and must round alike at every size of the batch.
pub(super) fn with_unmerged_channels(cx: &mut Lowering, value: Id) -> Lowered {
    let Some(images) = unmerged_images(cx, value) else { return Ok(value) };
    let batch = cx.net.shape(value)[0];
    let mut shape = cx.shape_of(images);
    let planes = shape[0] * shape[1];
    shape[0] = batch;
    shape[1] = planes / batch;
    cx.reshape(images, &shape)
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
