//! Operations that rearrange a tensor without computing, and those that report its shape.

use super::*;

pub(super) fn reshape(cx: &mut Lowering, zero_copies: bool) -> Lowered {
    let (from, wanted) = (cx.shape(0), cx.integers(1)?);
    let mut shape = Shape::new();
    for (axis, &size) in wanted.iter().enumerate() {
        shape.push(match size {
            -1 => 1,
            0 if zero_copies && axis < from.len() => from[axis],
            0 if !zero_copies => 0,
            1.. => usize::try_from(size)?,
            _ => fail!("cannot reshape {from:?} to {wanted:?}: size {size} means nothing there"),
        });
    }
    let (len, known) = (checked_len(&from)?, checked_len(&shape)?);
    let mut open = (0..wanted.len()).filter(|&axis| wanted[axis] == -1);
    if let Some(axis) = open.next() {
        let determined = open.next().is_none() && known > 0;
        ensure!(determined, "cannot reshape {from:?} to {wanted:?}: the -1 could be any size");
        shape[axis] = len / known;
    }
    ensure!(checked_len(&shape)? == len, "cannot reshape {from:?} ({len} elements) to {wanted:?}");
    cx.reshape(cx.input(0), &shape)
}

pub(super) fn flatten(cx: &mut Lowering, axis: isize) -> Lowered {
    let shape = cx.shape(0);
    let cut = if axis == shape.len() as isize { shape.len() } else { axis_of(axis, shape.len())? };
    cx.reshape(cx.input(0), &[checked_len(&shape[..cut])?, checked_len(&shape[cut..])?])
}

pub(super) fn squeeze(cx: &mut Lowering) -> Lowered {
    let from = cx.shape(0);
    let axes = match cx.list::<i64>(1)? {
        Some(axes) if !axes.is_empty() => distinct_axes(&axes, from.len())?,
        _ => (0..from.len()).filter(|&axis| from[axis] == 1).collect(),
    };
    ensure!(axes.iter().all(|&axis| from[axis] == 1), "axes {axes:?} of {from:?} are not all 1");
    let kept = (0..from.len()).filter(|axis| !axes.contains(axis));
    cx.reshape(cx.input(0), &kept.map(|axis| from[axis]).collect::<Shape>())
}

pub(super) fn unsqueeze(cx: &mut Lowering) -> Lowered {
    let (mut shape, axes) = (cx.shape(0), cx.integers(1)?);
    let mut axes = distinct_axes(&axes, shape.len() + axes.len())?;
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1));
    cx.reshape(cx.input(0), &shape)
}

pub(super) fn transpose(cx: &mut Lowering, order: &[usize]) -> Lowered {
    let shape = cx.shape(0);
    let order: Shape =
        if order.is_empty() { (0..shape.len()).rev().collect() } else { order.into() };
    let complete = order.len() == shape.len() && (0..shape.len()).all(|axis| order.contains(&axis));
    ensure!(complete, "{order:?} is not an order of the axes of {shape:?}");
    cx.permute(cx.input(0), &order)
}

pub(super) fn matrix_transpose(cx: &mut Lowering) -> Lowered {
    match cx.shape(0).len() {
        0 | 1 => Ok(cx.input(0)),
        rank => transpose(cx, &axis_last(rank, rank - 2)),
    }
}

pub(super) fn move_axis(cx: &mut Lowering, x: Id, from: isize, to: isize) -> Lowered {
    let rank = cx.net.shape(x).len();
    let mut order: Shape = (0..rank).collect();
    let moved = order.remove(axis_of(from, rank)?);
    order.insert(axis_of(to, rank)?, moved);
    cx.permute(x, &order)
}

pub(super) fn expand(cx: &mut Lowering) -> Lowered {
    let shape = broadcast(&cx.shape(0), &sizes_of(&cx.integers(1)?)?)?;
    cx.stretch(cx.input(0), &shape)
}

pub(super) fn slice(cx: &mut Lowering) -> Lowered {
    let (shape, starts, ends) = (cx.shape(0), cx.integers(1)?, cx.integers(2)?);
    let axes = cx.list::<i64>(3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = cx.list::<i64>(4)?.unwrap_or_else(|| vec![1; starts.len()]);
    ensure!(
        [ends.len(), axes.len(), steps.len()] == [starts.len(); 3],
        "starts {starts:?}, ends {ends:?}, axes {axes:?} and steps {steps:?} differ in length"
    );
    let mut result = cx.input(0);
    for (at, axis) in distinct_axes(&axes, shape.len())?.into_iter().enumerate() {
        ensure!(steps[at] != 0, "the step on axis {axis} is 0");
        let (start, len) = clamp_slice(starts[at], ends[at], steps[at], shape[axis]);
        let step = if len > 1 { steps[at] as isize } else { 1 };
        result = cx.slice(result, axis, (start, step, len))?;
    }
    Ok(result)
}

/// The first index and the length of a slice of an axis of `size`.
fn clamp_slice(start: i64, end: i64, step: i64, size: usize) -> (usize, usize) {
    let (size, step) = (size as i128, i128::from(step));
    let from_end = |bound: i64| i128::from(bound) + if bound < 0 { size } else { 0 };
    let last = if step > 0 { size } else { size - 1 };
    let start = from_end(start).max(0).min(last);
    let end = from_end(end).max(if step > 0 { 0 } else { -1 }).min(last);
    let len = ((end - start) * step.signum() + step.abs() - 1).max(0) / step.abs();
    if len == 0 { (0, 0) } else { (start as usize, len as usize) }
}

pub(super) fn split(cx: &mut Lowering, axis: isize, parts: usize) -> Result<Ids, Fault> {
    let shape = cx.shape(0);
    let axis = axis_of(axis, shape.len())?;
    let (size, even) = (shape[axis], shape[axis].div_ceil(parts));
    let sizes = match cx.list::<i64>(1)? {
        Some(sizes) if !sizes.is_empty() => sizes_of(&sizes)?,
        _ => (0..parts).map(|part| even.min(size.saturating_sub(part * even))).collect(),
    };
    let total = sizes.iter().try_fold(0usize, |total, &part| total.checked_add(part));
    let fits = sizes.len() == parts && total == Some(size);
    ensure!(fits, "cannot cut axis {axis} of {shape:?} into {parts} parts of sizes {sizes:?}");
    let (mut start, mut results) = (0, Ids::new());
    for len in sizes {
        results.push(cx.slice(cx.input(0), axis, (start, 1, len))?);
        start += len;
    }
    Ok(results)
}

pub(super) fn concat(cx: &mut Lowering, inputs: &[Id], axis: isize) -> Lowered {
    let (first, mut shape) = (cx.shape_of(inputs[0]), cx.shape_of(inputs[0]));
    let axis = axis_of(axis, shape.len())?;
    for other in inputs[1..].iter().map(|&input| cx.net.shape(input)) {
        let agrees = |at: usize| at == axis || other[at] == shape[at];
        let fits = other.len() == shape.len() && (0..shape.len()).all(agrees);
        ensure!(fits, "cannot join {first:?} and {other:?} along axis {axis}");
        shape[axis] = shape[axis].saturating_add(other[axis]);
    }
    let parts: Ids =
        inputs.iter().copied().filter(|&input| cx.net.shape(input)[axis] > 0).collect();
    match parts[..] {
        [] => Ok(inputs[0]),
        [only] => Ok(only),
        _ => cx.emit(Kind::Concat { axis }, &parts, &shape),
    }
}

pub(super) fn tile(cx: &mut Lowering) -> Lowered {
    let (shape, repeats) = (cx.shape(0), sizes_of(&cx.integers(1)?)?);
    ensure!(repeats.len() == shape.len(), "repeats {repeats:?} do not match the rank of {shape:?}");
    let pairs = || shape.iter().zip(&repeats).map(|(&size, &count)| (size, count));
    let spaced: Shape = pairs().flat_map(|(size, _)| [1, size]).collect();
    let repeated: Shape = pairs().flat_map(|(size, count)| [count, size]).collect();
    let merged: Shape = pairs().map(|(size, count)| size.saturating_mul(count)).collect();
    let result = cx.reshape(cx.input(0), &spaced)?;
    let result = cx.emit(Kind::Alias(Alias::Stretch), &[result], &repeated)?;
    cx.reshape(result, &merged)
}

pub(super) fn shape(cx: &mut Lowering, start: isize, end: isize) -> Lowered {
    let shape = cx.shape(0);
    let (start, len) = clamp_slice(start as i64, end as i64, 1, shape.len());
    let sizes: Vec<i64> = shape[start..][..len].iter().map(|&size| size as i64).collect();
    cx.constant(&sizes, &[len])
}

pub(super) fn size(cx: &mut Lowering) -> Lowered {
    cx.constant(&[checked_len(&cx.shape(0))? as i64], &[])
}
