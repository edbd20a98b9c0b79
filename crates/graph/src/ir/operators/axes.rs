//! Resolves and checks the axes and sizes that operators are given.

use crate::error::{Fault, ensure, fail};
use crate::ir::Shape;

/// The position of `axis` among `rank` axes. A negative axis counts from the end.
pub(super) fn resolve_axis(axis: isize, rank: usize) -> Result<usize, Fault> {
    let from_start = if axis < 0 { axis + rank as isize } else { axis };
    match usize::try_from(from_start) {
        Ok(position) if position < rank => Ok(position),
        _ => fail!("axis {axis} is out of range for {rank} axes"),
    }
}

/// The positions of several axes among `rank` axes. No axis may be named twice.
pub(super) fn resolve_axes(axes: &[i64], rank: usize) -> Result<Shape, Fault> {
    let mut positions = Shape::new();
    let mut is_named = vec![false; rank];
    for &axis in axes {
        let position = resolve_axis(isize::try_from(axis)?, rank)?;
        ensure!(!is_named[position], "axis {position} is repeated in {axes:?}");
        is_named[position] = true;
        positions.push(position);
    }
    Ok(positions)
}

/// Converts the integers of an input to sizes.
pub(super) fn to_sizes(integers: &[i64]) -> Result<Shape, Fault> {
    let mut sizes = Shape::with_capacity(integers.len());
    for &integer in integers {
        let Ok(size) = usize::try_from(integer) else {
            fail!("sizes {integers:?} must not be negative");
        };
        sizes.push(size);
    }
    Ok(sizes)
}

/// The shape that has the axes of all the `parts`, in order.
pub(super) fn join_shapes(parts: &[&[usize]]) -> Shape {
    let mut shape = Shape::new();
    for part in parts {
        shape.extend_from_slice(part);
    }
    shape
}

/// The shape that both `left` and `right` broadcast to.
pub(super) fn broadcast(left: &[usize], right: &[usize]) -> Result<Shape, Fault> {
    Ok(bandwise_view::broadcast_shapes(left, right)?)
}

/// Whether `shape` broadcasts to exactly `target`.
pub(super) fn broadcasts_to(shape: &[usize], target: &[usize]) -> bool {
    broadcast(shape, target).is_ok_and(|common| common[..] == *target)
}

/// A shape as `[outer, len, inner]`, where `outer` merges the axes before `axis`, and `inner` those
/// after it.
pub(super) fn merge_around(shape: &[usize], axis: usize) -> [usize; 3] {
    let outer = shape[..axis].iter().product();
    let inner = shape[axis + 1..].iter().product();
    [outer, shape[axis], inner]
}

/// The sum of some sizes, or `None` if it overflows.
pub(super) fn checked_sum(sizes: &[usize]) -> Option<usize> {
    sizes.iter().try_fold(0usize, |sum, &size| sum.checked_add(size))
}

/// The number of terms of `start, start + step, ..` that come before `end`. The step is not zero.
pub(super) fn count_steps(start: i128, end: i128, step: i128) -> i128 {
    let distance = (end - start) * step.signum();
    let stride = step.abs();
    (distance + stride - 1).max(0) / stride
}
