//! Operators that go along an axis in order: running totals and top-k.

use bandwise_ops::scan::{Accumulation, Cumulative};
use bandwise_ops::selection::TopK;
use bandwise_storage::ElementType;
use bandwise_tensor::stages;

use super::axes::{merge_around, resolve_axis};
use crate::error::{Fault, ensure, fail};
use crate::ir::{Ids, Lowered, Lowering, Order, Traits, op};

/// Lowers `Op::CumSum` and the other running totals.
pub(super) fn cumulative(
    cx: &mut Lowering,
    accumulation: Accumulation,
    options: &op::CumSum,
) -> Lowered {
    let shape = cx.shape(0);
    let Some(axis) = cx.scalar::<i64>(1)? else { fail!("its axis is empty") };
    let kernel = Cumulative {
        accumulation,
        axis: resolve_axis(axis as isize, shape.len())?,
        exclusive: options.exclusive,
        reverse: options.reverse,
    };
    let kind = cx.operator_name;
    let step = Traits::whole(kind, Order::OnlyRowMajor).of(stages::cumulative(kind, kernel));
    cx.emit(step, &[cx.input(0)], &shape)
}

/// Lowers `Op::TopK`. Its outputs are the values and their positions.
pub(super) fn top_k(cx: &mut Lowering, options: &op::TopK) -> Result<Ids, Fault> {
    let shape = cx.shape(0);
    let axis = resolve_axis(options.axis, shape.len())?;
    let [outer, len, inner] = merge_around(&shape, axis);
    let Some(k) = cx.scalar::<i64>(1)? else { fail!("its k is empty") };
    ensure!((0..=len as i64).contains(&k), "k is {k}, but axis {axis} of {shape:?} has {len}");
    let k = k as usize;

    let stage = stages::top_k("TopK", TopK { largest: options.largest }, len, k);
    let step = Traits::whole("TopK", Order::OnlyRowMajor).of(stage);
    let input = cx.reshape(cx.input(0), &[outer, len, inner])?;
    let output_types = [cx.type_of(input), ElementType::I64];
    let outputs = cx.emit_typed(step.into(), &[input], &output_types, &[outer, k, inner])?;

    let mut result_shape = shape;
    result_shape[axis] = k;
    let values = cx.reshape(outputs[0], &result_shape)?;
    let positions = cx.reshape(outputs[1], &result_shape)?;
    Ok(Ids::from_slice(&[values, positions]))
}
