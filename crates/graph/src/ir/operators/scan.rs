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
    shape[axis] = k as usize;
    let (best, [outer, inner]) = (TopK { largest: options.largest }, around(&shape, axis));
    let step = Simple::new("TopK", 4.0 * size as f64 / k.max(1) as f64, move |mut call| {
        let (input, outputs) = (call.any_input(0)?, [call.any_output()?, call.any_output()?]);
        Ok(best.compute(call.isa(), input, outputs, call.scratch())?)
    });
    let step = step.uncut(1..3).scratch(TopK::scratch_len(size, k as usize) * size_of::<u64>());
    let (step, x) = (
        Traits::whole("TopK", Order::OnlyRowMajor).of(step),
        cx.reshape(cx.input(0), &[outer, size, inner])?,
    );
    let results = cx.emit_typed(
        step.into(),
        &[x],
        &[cx.type_of(x), ElementType::I64],
        &[outer, k as usize, inner],
    )?;
    results.into_iter().map(|result| cx.reshape(result, &shape)).collect()
}
