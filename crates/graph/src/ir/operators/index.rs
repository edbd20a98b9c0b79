//! Operations that pick or place elements by index.

use bandwise_ops::raw::{self, Gather, position};

use super::reduce::kernel_reduction;
use super::*;

fn indices(cx: &mut Lowering) -> Lowered {
    cast(cx, cx.input(1), ElementType::I64)
}

/// Only the axes before `whole` are cut, and there is at most one.
fn picking(kind: &'static str, gather: Gather, whole: usize) -> Operation {
    let stage = Simple::new(kind, 16.0, move |mut call| {
        Ok(gather.compute(call.any_input(0)?, call.any_input(1)?, call.any_output()?)?)
    });
    Traits::whole(kind, Order::OnlyRowMajor).of(stage.uncut(whole..usize::MAX))
}

pub(super) fn gather(cx: &mut Lowering, axis: isize) -> Lowered {
    let (data, picks) = (cx.shape(0), cx.shape(1));
    let axis = axis_of(axis, data.len())?;
    let shape: Shape =
        data[..axis].iter().chain(&picks).chain(&data[axis + 1..]).copied().collect();
    let are_known = cx.net.values[cx.input(1)].constant.is_some();
    if are_known && picks.iter().product::<usize>() <= 1 << 16 && !shape.contains(&0) {
        let known = cx.integers(1)?.into_iter().map(|index| position(index, data[axis]));
        let known = known.collect::<Result<Vec<_>, _>>()?;
        // Neighbouring positions are a slice, which needs no copy.
        if known.windows(2).all(|pair| pair[1] == pair[0] + 1) {
            let slice = cx.slice(cx.input(0), axis, (known[0], 1, known.len()))?;
            return cx.reshape(slice, &shape);
        }
    }
    let indices = indices(cx)?;
    take(cx, cx.input(0), axis, indices)
}

/// The slices of `x` at some `i64` indices.
pub(super) fn take(cx: &mut Lowering, x: Id, axis: usize, indices: Id) -> Lowered {
    let (data, picks) = (cx.net.shape(x), cx.net.shape(indices));
    let shape = [&data[..axis], picks, &data[axis + 1..]].concat();
    cx.emit(picking("Gather", Gather::Slices(axis), 0), &[x, indices], &shape)
}

fn check_elements(data: &[usize], picks: &[usize], axis: usize) -> Result<(), Fault> {
    let within = |other: usize| other == axis || picks[other] <= data[other];
    let fits = picks.len() == data.len() && (0..data.len()).all(within);
    ensure!(fits, "indices {picks:?} do not fit data {data:?} on the axes other than {axis}");
    Ok(())
}

pub(super) fn gather_elements(cx: &mut Lowering, axis: isize) -> Lowered {
    let (data, picks) = (cx.shape(0), cx.shape(1));
    let axis = axis_of(axis, data.len())?;
    check_elements(&data, &picks, axis)?;
    let mut source = cx.input(0);
    for other in (0..data.len()).filter(|&other| other != axis) {
        source = cx.slice(source, other, (0, 1, picks[other]))?;
    }
    let ([outer, inner], indices) = (around(&picks, axis), indices(cx)?);
    let shape = [outer, picks[axis], inner];
    let inputs = [cx.reshape(source, &[outer, data[axis], inner])?, cx.reshape(indices, &shape)?];
    let result = cx.emit(picking("GatherElements", Gather::Elements(1), 1), &inputs, &shape)?;
    cx.reshape(result, &picks)
}

/// The shape of the slices that `picks` selects from `data`, with the axes of `picks` before it.
fn selected_shape(data: &[usize], picks: &[usize], batch_axes: usize) -> Result<Shape, Fault> {
    let Some((&depth, leading)) = picks.split_last() else { fail!("the indices have no axes") };
    let shared = batch_axes <= leading.len() && data.starts_with(&leading[..batch_axes]);
    let fits = shared && depth <= data.len() - batch_axes;
    ensure!(fits, "indices {picks:?} do not fit data {data:?} with {batch_axes} shared axes");
    Ok(leading.iter().chain(&data[batch_axes + depth..]).copied().collect())
}

pub(super) fn gather_nd(cx: &mut Lowering, batch_axes: usize) -> Lowered {
    let shape = selected_shape(&cx.shape(0), &cx.shape(1), batch_axes)?;
    let inputs = [cx.input(0), indices(cx)?];
    cx.emit(picking("GatherNd", Gather::Coordinates(batch_axes), 0), &inputs, &shape)
}

/// Of elements along an axis, or else of slices by their coordinates.
pub(super) fn scatter(
    cx: &mut Lowering,
    axis: Option<isize>,
    reduction: Option<Reduction>,
) -> Lowered {
    let (data, picks, updates) = (cx.shape(0), cx.shape(1), cx.shape(2));
    let axis = axis.map(|axis| axis_of(axis, data.len())).transpose()?;
    let expected = match axis {
        Some(axis) => check_elements(&data, &picks, axis).map(|()| picks)?,
        None => selected_shape(&data, &picks, 0)?,
    };
    ensure!(updates == expected, "the updates have shape {updates:?}, but must have {expected:?}");
    let inputs = [cx.input(0), indices(cx)?, cx.input(2)];
    let reduction = match reduction {
        Some(Reduction::L2) => fail!("it cannot combine by L2"),
        other => other.map(kernel_reduction),
    };
    let step = serial(lookup(&cx.node.op).name, 0, move |mut call| {
        let [data, indices, updates] = [0, 1, 2].map(|input| call.any_input(input));
        Ok(raw::scatter(axis, reduction, [data?, indices?, updates?], call.any_output()?)?)
    });
    cx.emit(step, &inputs, &data)
}

pub(super) fn triangle(cx: &mut Lowering, upper: bool) -> Lowered {
    let shape = cx.shape(0);
    ensure!(shape.len() >= 2, "its input has shape {shape:?}, but must hold matrices");
    let diagonal = cx.scalar(1)?.unwrap_or(0);
    let step = serial("Triangle", 0, move |mut call| {
        Ok(raw::triangle(upper, diagonal, call.any_input(0)?, call.any_output()?)?)
    });
    cx.emit(step, &[cx.input(0)], &shape)
}
