//! Chooses the order of a value's axes in memory.

use std::borrow::Borrow;
use std::cmp::Reverse;

use bandwise_view::Layout;

use super::{Place, Root};
use crate::error::Fault;
use crate::ir::{Order, Shape};

/// The layout that a step prefers for an output of this shape, given where its inputs are.
pub(super) fn for_step(
    order: Order,
    shape: &[usize],
    inputs: &[impl Borrow<Place>],
) -> Result<Layout, Fault> {
    match order {
        Order::RowMajor | Order::OnlyRowMajor | Order::OnlyRows => Ok(Layout::row_major(shape)?),
        Order::ChannelsLast => Ok(Layout::channels_last(shape)?),
        Order::LikeFirst => ordered_like(shape, &inputs[0].borrow().layout),
        Order::LikeLargest => {
            let inputs = inputs.iter().map(Borrow::<Place>::borrow);
            let mut full_size = inputs.filter(|input| input.layout.shape() == shape);
            let non_constant =
                full_size.clone().find(|input| !matches!(input.root, Root::Constant(_)));
            match non_constant.or_else(|| full_size.next()) {
                Some(input) => ordered_like(shape, &input.layout),
                None => Ok(Layout::row_major(shape)?),
            }
        }
    }
}

/// The layout for a concat's result, which is ordered like the largest input. An input that a step
/// writes counts for more than any constant or input of the net, since it can be written in place.
pub(super) fn for_concat(shape: &[usize], inputs: &[Place]) -> Result<Layout, Fault> {
    let importance = |input: &&Place| {
        let is_computed = !matches!(input.root, Root::Constant(_) | Root::Input(_));
        (is_computed, input.layout.len())
    };
    let leading_input = inputs.iter().max_by_key(importance).expect("a concat has an input");
    ordered_like(shape, &leading_input.layout)
}

/// The layout for a reshape that has to copy `source`. It is channels-last if the source's
/// innermost axis becomes part of an image's channels, as in a channel shuffle, and else row-major.
pub(super) fn for_reshape(shape: &[usize], source: &Layout) -> Result<Layout, Fault> {
    if let &[_, channels, _, _] = shape
        && let Some(innermost) = innermost_axis(source)
    {
        let image = Layout::channels_last(shape)?;
        if let Ok(in_source_shape) = image.clone().reshape(source.shape())
            && in_source_shape.strides()[innermost].unsigned_abs() < channels
        {
            return Ok(image);
        }
    }
    Ok(Layout::row_major(shape)?)
}

/// The axis with the shortest stride, among those that move through memory.
pub(super) fn innermost_axis(layout: &Layout) -> Option<usize> {
    moving_axes(layout).min_by_key(|&axis| layout.strides()[axis].unsigned_abs())
}

/// The dense layout of `shape` whose axes are ordered in memory as those of `example`, which has
/// the same rank. Axes on which the example does not move say nothing about its order, and keep
/// their positions.
pub(super) fn ordered_like(shape: &[usize], example: &Layout) -> Result<Layout, Fault> {
    let mut outermost_first: Shape = moving_axes(example).collect();
    outermost_first.sort_by_key(|&axis| Reverse(example.strides()[axis].unsigned_abs()));

    let mut order: Shape = (0..shape.len()).collect();
    for (position, axis) in moving_axes(example).zip(outermost_first) {
        order[position] = axis;
    }
    Ok(Layout::dense(shape, &order)?)
}

/// The axes that move through memory: those that are longer than 1 and not broadcast.
fn moving_axes(layout: &Layout) -> impl Iterator<Item = usize> {
    (0..layout.rank()).filter(|&axis| layout.shape()[axis] > 1 && layout.strides()[axis] != 0)
}
