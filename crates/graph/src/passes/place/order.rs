//! Dense layouts, with their axes in a chosen order in memory.

use std::cmp::Reverse;

use bandwise_view::Layout;

use crate::error::Fault;
use crate::ir::Shape;

/// The layout of `shape` that is ordered as `model`, of the same rank. Axes on which the model does
/// not move say nothing about its order, and keep their positions.
pub(super) fn like(shape: &[usize], model: &Layout) -> Result<Layout, Fault> {
    let mut sorted: Shape = moving_axes(model).collect();
    bandwise_view::sort_indices(&mut sorted, |axis| Reverse(model.strides()[axis].unsigned_abs()));
    let mut order: Shape = (0..shape.len()).collect();
    moving_axes(model).zip(sorted).for_each(|(position, axis)| order[position] = axis);
    Ok(Layout::dense(shape, &order)?)
}

/// The axis with the shortest steps through memory.
pub(super) fn innermost(layout: &Layout) -> Option<usize> {
    moving_axes(layout).min_by_key(|&axis| layout.strides()[axis].unsigned_abs())
}

fn moving_axes(layout: &Layout) -> impl Iterator<Item = usize> {
    let moves = |&axis: &usize| layout.shape()[axis] > 1 && layout.strides()[axis] != 0;
    (0..layout.shape().len()).filter(moves)
}

/// The layout for a reshape that has to copy `source`: channels-last if what is innermost now
/// becomes part of an image's channels, as in a channel shuffle, and else row-major.
pub(super) fn for_reshape(shape: &[usize], source: &Layout) -> Result<Layout, Fault> {
    if let ([_, channels, _, _], Some(axis)) = (shape, innermost(source)) {
        let image = Layout::channels_last(shape)?;
        let seen_from_source = image.clone().reshape(source.shape());
        if seen_from_source.is_ok_and(|seen| seen.strides()[axis].unsigned_abs() < *channels) {
            return Ok(image);
        }
    }
    Ok(Layout::row_major(shape)?)
}
