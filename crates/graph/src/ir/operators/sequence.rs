//! Operations that go along an axis in order: ranges, running sums and the best few.

use bandwise_ops::raw::{CumulativeSum, TopK};
use bandwise_storage::{Buffer, Element};
use bandwise_tensor::Tensor;
use bandwise_view::Layout;

use super::*;

/// The longest range. Ranges are computed while compiling, and kept with the plan.
const MAX_RANGE: usize = 1 << 28;

pub(super) fn range(cx: &mut Lowering) -> Lowered {
    let of = cx.type_of(cx.input(0));
    let result = if of.is_float() {
        let [start, limit, step] = bounds::<f64>(cx)?;
        // In f64 for every type, as ONNX's reference counts. In f32 the last element can be lost.
        let len = ((limit - start) / step).ceil();
        ensure!(len.is_finite(), "the range from {start} to {limit} by {step} has no length");
        sequence(len as usize, |at| start + at as f64 * step)?
    } else {
        let [start, limit, step] = match of {
            ElementType::U64 => bounds::<u64>(cx)?.map(i128::from),
            _ => bounds::<i64>(cx)?.map(i128::from),
        };
        ensure!(step != 0, "the range from {start} to {limit} has a step of 0");
        let len = ((limit - start) * step.signum() + step.abs() - 1).max(0) / step.abs();
        sequence(usize::try_from(len)?, |at| (start + at as i128 * step) as i64)?
    };
    let result = cx.net.push_value(result);
    cast(cx, result, of)
}

fn bounds<T: Element>(cx: &Lowering) -> Result<[T; 3], Fault> {
    match [cx.scalar(0)?, cx.scalar(1)?, cx.scalar(2)?] {
        [Some(start), Some(limit), Some(step)] => Ok([start, limit, step]),
        _ => fail!("its start, limit and step must be scalars"),
    }
}

fn sequence<T: Element>(len: usize, element: impl Fn(usize) -> T) -> Result<Info, Fault> {
    ensure!(len <= MAX_RANGE, "the range has {len} elements; the limit is {MAX_RANGE}");
    let mut values = Buffer::zeroed(len)?;
    values.iter_mut().enumerate().for_each(|(at, value)| *value = element(at));
    Ok(Info::of(Tensor::from_buffer(values, Layout::row_major(&[len])?)?.into()))
}

pub(super) fn cumulative_sum(cx: &mut Lowering, options: &op::CumSum) -> Lowered {
    let shape = cx.shape(0);
    let Some(axis) = cx.scalar::<i64>(1)? else { fail!("its axis is empty") };
    let axis = axis_of(axis as isize, shape.len())?;
    let sum = CumulativeSum { axis, exclusive: options.exclusive, reverse: options.reverse };
    let step = serial("CumSum", 0, move |mut call| {
        Ok(sum.compute(call.any_input(0)?, call.any_output()?)?)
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
