//! Reductions over axes.

use bandwise_ops::Tie;
use bandwise_tensor::stages::{Fold, Reduce};

use super::*;

fn with_ones(mut shape: Shape, axes: &[usize]) -> Shape {
    axes.iter().for_each(|&axis| shape[axis] = 1);
    shape
}

/// `result`, less the reduced axes unless they are to be kept.
fn without_reduced(cx: &mut Lowering, result: Id, axes: &[usize], keep: bool) -> Lowered {
    let shape = cx.shape_of(result);
    let kept = (0..shape.len()).filter(|axis| keep || !axes.contains(axis));
    cx.reshape(result, &kept.map(|axis| shape[axis]).collect::<Shape>())
}

/// Reduces `x` over `axes`, which stay with size 1.
pub(super) fn over(cx: &mut Lowering, reduction: Reduction, x: Id, axes: &[usize]) -> Lowered {
    if reduction == Reduction::L2 {
        let of = cx.type_of(x);
        let x = cast(cx, x, if of.is_float() { of } else { ElementType::F64 })?;
        let squares = combine(cx, Binary::Mul, x, x)?;
        let sum = over(cx, Reduction::Sum, squares, axes)?;
        let length = map(cx, Unary::Sqrt, sum)?;
        return cast(cx, length, of);
    }
    if axes.is_empty() {
        return Ok(x);
    }
    let mut axes = Shape::from(axes);
    axes.sort_unstable();
    let shape = with_ones(cx.shape_of(x), &axes);
    let fold = Fold::Values(kernel_reduction(reduction));
    let stage = Reduce::new("Reduce", fold, &axes, cx.net.shape(x));
    cx.emit(Operation::Reduce(stage.into()), &[x], &shape)
}

pub(super) fn reduce(cx: &mut Lowering, reduction: Reduction, options: &op::Reduce) -> Lowered {
    let rank = cx.shape(0).len();
    let mut axes = distinct_axes(&cx.integers(1)?, rank)?;
    if axes.is_empty() && !options.empty_means_none {
        axes = (0..rank).collect();
    }
    let result = over(cx, reduction, cx.input(0), &axes)?;
    without_reduced(cx, result, &axes, options.keep_axes)
}

pub(super) fn global_pool(cx: &mut Lowering, reduction: Reduction) -> Lowered {
    let shape = cx.shape(0);
    ensure!(shape.len() >= 2, "its input has shape {shape:?}, which has no axis of channels");
    over(cx, reduction, cx.input(0), &(2..shape.len()).collect::<Shape>())
}

/// For a norm, it is the sum under the root.
pub(super) fn kernel_reduction(reduction: Reduction) -> bandwise_ops::Reduction {
    match reduction {
        Reduction::Sum => bandwise_ops::Reduction::Sum,
        Reduction::Mean => bandwise_ops::Reduction::Mean,
        Reduction::Product => bandwise_ops::Reduction::Product,
        Reduction::Max => bandwise_ops::Reduction::Max,
        Reduction::Min => bandwise_ops::Reduction::Min,
        Reduction::L2 => bandwise_ops::Reduction::SumOfSquares,
    }
}

pub(super) fn arg_extreme(cx: &mut Lowering, options: &op::ArgExtreme, largest: bool) -> Lowered {
    let (mut x, shape) = (cx.input(0), cx.shape(0));
    let axis = axis_of(options.axis, shape.len())?;
    let size = shape[axis];
    ensure!(size > 0, "axis {axis} of {shape:?} is empty");
    if options.last {
        x = cx.slice(x, axis, (size - 1, -1, size))?;
    }
    let kind = if largest { "ArgMax" } else { "ArgMin" };
    let fold = if largest { Fold::ArgMax(Tie::First) } else { Fold::ArgMin(Tie::First) };
    let step = Operation::Reduce(Reduce::new(kind, fold, &[axis], &shape).into());
    let shape = with_ones(shape, &[axis]);
    let mut result = cx.emit_typed(step.into(), &[x], &[ElementType::I64], &shape)?[0];
    if options.last {
        let end = cx.constant(&[size as i64 - 1], &[])?;
        result = combine(cx, Binary::Sub, end, result)?;
    }
    without_reduced(cx, result, &[axis], options.keep_axis)
}
