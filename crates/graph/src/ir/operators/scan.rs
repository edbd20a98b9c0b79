//! Operations that go along an axis in order: running totals and the best few.

use bandwise_ops::raw::{Accumulation, Cumulative, TopK};

use super::*;

pub(super) fn cumulative(
    cx: &mut Lowering,
    accumulation: Accumulation,
    options: &op::CumSum,
) -> Lowered {
    let (shape, &op::CumSum { exclusive, reverse }) = (cx.shape(0), options);
    let Some(axis) = cx.scalar::<i64>(1)? else { fail!("its axis is empty") };
    let total =
        Cumulative { accumulation, axis: axis_of(axis as isize, shape.len())?, exclusive, reverse };
    let step = serial(lookup(&cx.node.op).name, 0, move |mut call| {
        Ok(total.compute(call.any_input(0)?, call.any_output()?)?)
    });
    cx.emit(step, &[cx.input(0)], &shape)
}

pub(super) fn top_k(cx: &mut Lowering, options: &op::TopK) -> Result<Ids, Fault> {
    let mut shape = cx.shape(0);
    let axis = axis_of(options.axis, shape.len())?;
    let (size, k) = (shape[axis], cx.scalar::<i64>(1)?.unwrap_or(-1));
    ensure!((0..=size as i64).contains(&k), "k is {k}, but axis {axis} of {shape:?} has {size}");
    ensure!(u32::try_from(size).is_ok(), "axis {axis} has {size} elements; the limit is 2^32");
    shape[axis] = k as usize;
    let best = TopK { axis, largest: options.largest };
    let step = serial("TopK", size * size_of::<u32>(), move |mut call| {
        let (input, outputs) = (call.any_input(0)?, [call.any_output()?, call.any_output()?]);
        Ok(best.compute(input, outputs, call.scratch())?)
    });
    let types = [cx.type_of(cx.input(0)), ElementType::I64];
    cx.emit_typed(step.into(), &[cx.input(0)], &types, &shape)
}
