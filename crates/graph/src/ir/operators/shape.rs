//! Operators that rearrange a tensor without computing, and those that report its shape.

use super::axes::{broadcast, checked_sum, count_steps, resolve_axes, resolve_axis, to_sizes};
use super::sources::unmerged_images;
use crate::error::{Fault, ensure, fail};
use crate::ir::{
    Alias, AxisSlice, Id, Ids, Kind, Lowered, Lowering, Shape, axis_last, checked_len,
};

/// The size that asks a reshape to infer an axis from the number of elements.
const INFERRED_SIZE: i64 = -1;

/// Lowers `Op::Reshape`. With `zero_copies`, a size of 0 stands for the input's size on that axis.
pub(super) fn reshape(cx: &mut Lowering, zero_copies: bool) -> Lowered {
    let from = cx.shape(0);
    let wanted = cx.integers(1)?;

    let mut shape = Shape::new();
    for (axis, &size) in wanted.iter().enumerate() {
        shape.push(match size {
            // This size is inferred below. Until then, 1 leaves the product of the others
            // unchanged.
            INFERRED_SIZE => 1,
            0 if zero_copies && axis < from.len() => from[axis],
            0 if !zero_copies => 0,
            1.. => usize::try_from(size)?,
            _ => fail!("cannot reshape {from:?} to {wanted:?}: size {size} means nothing there"),
        });
    }

    let len = checked_len(&from)?;
    let known_len = checked_len(&shape)?;
    let mut inferred_axes = (0..wanted.len()).filter(|&axis| wanted[axis] == INFERRED_SIZE);
    if let Some(axis) = inferred_axes.next() {
        let is_determined = inferred_axes.next().is_none() && known_len > 0;
        ensure!(is_determined, "cannot reshape {from:?} to {wanted:?}: the -1 could be any size");
        shape[axis] = len / known_len;
    }
    ensure!(checked_len(&shape)? == len, "cannot reshape {from:?} ({len} elements) to {wanted:?}");

    // Merging channels and parting them again would copy channels-last memory twice, for nothing.
    if let Some(source) = unmerged_images(cx, cx.input(0))
        && cx.net.shape(source) == &shape[..]
    {
        return Ok(source);
    }
    cx.reshape(cx.input(0), &shape)
}

/// Lowers `Op::Flatten`. Its axis may also be the one past the last.
pub(super) fn flatten(cx: &mut Lowering, axis: isize) -> Lowered {
    let shape = cx.shape(0);
    let rank = shape.len();
    let first_column_axis = if axis == rank as isize { rank } else { resolve_axis(axis, rank)? };
    let (row_axes, column_axes) = shape.split_at(first_column_axis);
    cx.reshape(cx.input(0), &[checked_len(row_axes)?, checked_len(column_axes)?])
}

/// Lowers `Op::Squeeze`.
pub(super) fn squeeze(cx: &mut Lowering) -> Lowered {
    let shape = cx.shape(0);
    let axes = match cx.list::<i64>(1)? {
        Some(axes) if !axes.is_empty() => resolve_axes(&axes, shape.len())?,
        _ => (0..shape.len()).filter(|&axis| shape[axis] == 1).collect(),
    };
    ensure!(axes.iter().all(|&axis| shape[axis] == 1), "axes {axes:?} of {shape:?} are not all 1");
    remove_axes(cx, cx.input(0), &axes)
}

/// A view of `input` without `axes`, each of which has size 1.
pub(super) fn remove_axes(cx: &mut Lowering, input: Id, axes: &[usize]) -> Lowered {
    let shape = cx.net.shape(input);
    let kept_axes = (0..shape.len()).filter(|axis| !axes.contains(axis));
    let kept_shape: Shape = kept_axes.map(|axis| shape[axis]).collect();
    cx.reshape(input, &kept_shape)
}

/// Lowers `Op::Unsqueeze`.
pub(super) fn unsqueeze(cx: &mut Lowering) -> Lowered {
    let mut shape = cx.shape(0);
    let axes = cx.integers(1)?;
    let mut axes = resolve_axes(&axes, shape.len() + axes.len())?;
    axes.sort_unstable();
    for axis in axes {
        shape.insert(axis, 1);
    }
    cx.reshape(cx.input(0), &shape)
}

/// Lowers `Op::Transpose`. An empty order reverses the axes.
pub(super) fn transpose(cx: &mut Lowering, order: &[usize]) -> Lowered {
    let shape = cx.shape(0);
    let rank = shape.len();
    let order: Shape = if order.is_empty() { (0..rank).rev().collect() } else { order.into() };
    let is_permutation = order.len() == rank && (0..rank).all(|axis| order.contains(&axis));
    ensure!(is_permutation, "{order:?} is not an order of the axes of {shape:?}");
    cx.permute(cx.input(0), &order)
}

/// Lowers `Op::MatrixTranspose`.
pub(super) fn matrix_transpose(cx: &mut Lowering) -> Lowered {
    let rank = cx.shape(0).len();
    if rank < 2 {
        return Ok(cx.input(0));
    }
    transpose(cx, &axis_last(rank, rank - 2))
}

/// A view of `input` with one axis moved. A negative position counts from the end.
pub(super) fn move_axis(cx: &mut Lowering, input: Id, from: isize, to: isize) -> Lowered {
    let rank = cx.net.shape(input).len();
    let mut order: Shape = (0..rank).collect();
    let moved = order.remove(resolve_axis(from, rank)?);
    order.insert(resolve_axis(to, rank)?, moved);
    cx.permute(input, &order)
}

/// A view of `input` that runs backwards along `axis`, which is not empty.
pub(super) fn reverse(cx: &mut Lowering, input: Id, axis: usize) -> Lowered {
    let len = cx.net.shape(input)[axis];
    cx.slice(input, axis, AxisSlice { start: len - 1, step: -1, len })
}

/// Lowers `Op::Expand`.
pub(super) fn expand(cx: &mut Lowering) -> Lowered {
    let wanted = to_sizes(&cx.integers(1)?)?;
    let shape = broadcast(&cx.shape(0), &wanted)?;
    cx.stretch(cx.input(0), &shape)
}

/// Lowers `Op::Slice`.
pub(super) fn slice(cx: &mut Lowering) -> Lowered {
    let shape = cx.shape(0);
    let starts = cx.integers(1)?;
    let ends = cx.integers(2)?;
    let count = starts.len();
    let axes = cx.list::<i64>(3)?.unwrap_or_else(|| (0..count as i64).collect());
    let steps = cx.list::<i64>(4)?.unwrap_or_else(|| vec![1; count]);
    ensure!(
        ends.len() == count && axes.len() == count && steps.len() == count,
        "starts {starts:?}, ends {ends:?}, axes {axes:?} and steps {steps:?} differ in length"
    );

    let mut result = cx.input(0);
    for (entry, axis) in resolve_axes(&axes, shape.len())?.into_iter().enumerate() {
        ensure!(steps[entry] != 0, "the step on axis {axis} is 0");
        let slice = clamp_slice(starts[entry], ends[entry], steps[entry], shape[axis]);
        result = cx.slice(result, axis, slice)?;
    }
    Ok(result)
}

/// Clamps the bounds of a slice to an axis of `size`, as ONNX does. A negative bound counts from
/// the end. It computes in `i128`, since bounds and steps may be as large as `i64` allows.
fn clamp_slice(start: i64, end: i64, step: i64, size: usize) -> AxisSlice {
    let size = size as i128;
    let from_start = |bound: i64| {
        let bound = i128::from(bound);
        if bound < 0 { bound + size } else { bound }
    };
    // The end is exclusive, so going backwards it may lie just before the first element.
    let lowest_end = if step > 0 { 0 } else { -1 };
    let highest_bound = if step > 0 { size } else { size - 1 };
    let start = from_start(start).max(0).min(highest_bound);
    let end = from_start(end).max(lowest_end).min(highest_bound);

    match count_steps(start, end, step.into()) {
        0 => AxisSlice { start: 0, step: 1, len: 0 },
        // A step that is never taken could overflow a stride.
        1 => AxisSlice { start: start as usize, step: 1, len: 1 },
        len => AxisSlice { start: start as usize, step: step as isize, len: len as usize },
    }
}

/// Lowers `Op::Split`.
pub(super) fn split(cx: &mut Lowering, axis: isize, parts: usize) -> Result<Ids, Fault> {
    let shape = cx.shape(0);
    let axis = resolve_axis(axis, shape.len())?;
    let len = shape[axis];
    let sizes = match cx.list::<i64>(1)? {
        Some(sizes) if !sizes.is_empty() => to_sizes(&sizes)?,
        _ => even_sizes(len, parts),
    };
    ensure!(
        sizes.len() == parts && checked_sum(&sizes) == Some(len),
        "cannot cut axis {axis} of {shape:?} into {parts} parts of sizes {sizes:?}"
    );

    let mut results = Ids::new();
    let mut start = 0;
    for size in sizes {
        results.push(cx.narrow(cx.input(0), axis, start..start + size)?);
        start += size;
    }
    Ok(results)
}

/// The sizes of `parts` parts of `len` elements, which are equal until the elements run out.
fn even_sizes(len: usize, parts: usize) -> Shape {
    let full_size = len.div_ceil(parts);
    (0..parts).map(|part| full_size.min(len.saturating_sub(part * full_size))).collect()
}

/// Joins one or more values along an axis. A negative axis counts from the end.
pub(super) fn concat(cx: &mut Lowering, inputs: &[Id], axis: isize) -> Lowered {
    let first = cx.net.shape(inputs[0]);
    let rank = first.len();
    let axis = resolve_axis(axis, rank)?;

    let mut shape = Shape::from(first);
    for &input in &inputs[1..] {
        let other = cx.net.shape(input);
        let agrees_on = |checked: usize| checked == axis || other[checked] == first[checked];
        ensure!(
            other.len() == rank && (0..rank).all(agrees_on),
            "cannot join {first:?} and {other:?} along axis {axis}"
        );
        shape[axis] = shape[axis].saturating_add(other[axis]);
    }

    let has_elements = |&input: &Id| cx.net.shape(input)[axis] > 0;
    let parts: Ids = inputs.iter().copied().filter(has_elements).collect();
    match parts[..] {
        [] => Ok(inputs[0]),
        [only] => Ok(only),
        _ => cx.emit(Kind::Concat { axis }, &parts, &shape),
    }
}

/// Lowers `Op::Tile`. A new axis goes before each of the input's, is stretched to the number of
/// repeats, and is then merged with it.
pub(super) fn tile(cx: &mut Lowering) -> Lowered {
    let shape = cx.shape(0);
    let repeats = to_sizes(&cx.integers(1)?)?;
    ensure!(repeats.len() == shape.len(), "repeats {repeats:?} do not match the rank of {shape:?}");

    let mut spaced_shape = Shape::new();
    let mut repeated_shape = Shape::new();
    let mut merged_shape = Shape::new();
    for (&size, &count) in shape.iter().zip(&repeats) {
        spaced_shape.extend([1, size]);
        repeated_shape.extend([count, size]);
        merged_shape.push(size.saturating_mul(count));
    }
    let spaced = cx.reshape(cx.input(0), &spaced_shape)?;
    let repeated = cx.emit(Kind::Alias(Alias::Stretch), &[spaced], &repeated_shape)?;
    cx.reshape(repeated, &merged_shape)
}

/// Lowers `Op::Shape`, to a constant.
pub(super) fn shape(cx: &mut Lowering, start: isize, end: isize) -> Lowered {
    let shape = cx.shape(0);
    let AxisSlice { start, len, .. } = clamp_slice(start as i64, end as i64, 1, shape.len());
    let sizes: Vec<i64> = shape[start..start + len].iter().map(|&size| size as i64).collect();
    cx.constant(&sizes, &[len])
}

/// Lowers `Op::Size`, to a constant.
pub(super) fn size(cx: &mut Lowering) -> Lowered {
    let len = checked_len(&cx.shape(0))?;
    cx.constant(&[len as i64], &[])
}
