//! Reductions over axes, and the positions of the largest and the smallest elements.

use bandwise_ops::{Binary, Tie, Unary};
use bandwise_storage::ElementType;
use bandwise_tensor::stages::{Fold, Reduce};

use super::axes::{resolve_axes, resolve_axis};
use super::elementwise::{cast, combine, map};
use super::shape::{remove_axes, reverse};
use super::steps::emit_as;
use crate::error::ensure;
use crate::ir::op::{self, Reduction};
use crate::ir::{Id, Lowered, Lowering, Operation, Shape};

/// Lowers `Op::Reduce`.
pub(super) fn reduce(cx: &mut Lowering, reduction: Reduction, options: &op::Reduce) -> Lowered {
    let rank = cx.shape(0).len();
    let mut axes = resolve_axes(&cx.integers(1)?, rank)?;
    if axes.is_empty() && !options.empty_means_none {
        axes = (0..rank).collect();
    }
    let result = reduce_over(cx, reduction, cx.input(0), &axes)?;
    if options.keep_axes { Ok(result) } else { remove_axes(cx, result, &axes) }
}

/// Lowers a global pool, which reduces over all the spatial axes.
pub(super) fn global_pool(cx: &mut Lowering, reduction: Reduction) -> Lowered {
    let shape = cx.shape(0);
    ensure!(shape.len() >= 2, "its input has shape {shape:?}, which has no axis of channels");
    let spatial_axes: Shape = (2..shape.len()).collect();
    reduce_over(cx, reduction, cx.input(0), &spatial_axes)
}

/// Reduces `input` over `axes`, which stay with size 1.
pub(super) fn reduce_over(
    cx: &mut Lowering,
    reduction: Reduction,
    input: Id,
    axes: &[usize],
) -> Lowered {
    if reduction == Reduction::L2 {
        return l2_norm(cx, input, axes);
    }
    if axes.is_empty() {
        return Ok(input);
    }

    let mut axes = Shape::from(axes);
    axes.sort_unstable();
    let input_shape = cx.shape_of(input);
    let fold = Fold::Values(kernel_reduction(reduction));
    let stage = Reduce::new("Reduce", fold, &axes, &input_shape);
    cx.emit(Operation::Reduce(stage.into()), &[input], &reduced_shape(input_shape, &axes))
}

/// The square root of the sum of the squares. For integers it is computed in `f64`.
fn l2_norm(cx: &mut Lowering, input: Id, axes: &[usize]) -> Lowered {
    let input_type = cx.type_of(input);
    let float_type = if input_type.is_float() { input_type } else { ElementType::F64 };
    let floats = cast(cx, input, float_type)?;
    let squares = combine(cx, Binary::Mul, floats, floats)?;
    let sum = reduce_over(cx, Reduction::Sum, squares, axes)?;
    let norm = map(cx, Unary::Sqrt, sum)?;
    cast(cx, norm, input_type)
}

/// The reduction as the kernels name it. For the L2 norm, that is the sum under the root.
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

/// Lowers `Op::ArgMax`.
pub(super) fn arg_max(cx: &mut Lowering, options: &op::ArgExtreme) -> Lowered {
    arg_extreme(cx, "ArgMax", Fold::ArgMax(Tie::First), options)
}

/// Lowers `Op::ArgMin`.
pub(super) fn arg_min(cx: &mut Lowering, options: &op::ArgExtreme) -> Lowered {
    arg_extreme(cx, "ArgMin", Fold::ArgMin(Tie::First), options)
}

/// Finds the position of an extreme with `fold`, which prefers the first of equal elements. To find
/// the last, it searches the axis backwards and counts the position from the other end.
fn arg_extreme(
    cx: &mut Lowering,
    kind: &'static str,
    fold: Fold,
    options: &op::ArgExtreme,
) -> Lowered {
    let shape = cx.shape(0);
    let axis = resolve_axis(options.axis, shape.len())?;
    let len = shape[axis];
    ensure!(len > 0, "axis {axis} of {shape:?} is empty");

    let mut input = cx.input(0);
    if options.last {
        input = reverse(cx, input, axis)?;
    }
    let step = Operation::Reduce(Reduce::new(kind, fold, &[axis], &shape).into());
    let result_shape = reduced_shape(shape, &[axis]);
    let mut positions = emit_as(cx, step, &[input], ElementType::I64, &result_shape)?;
    if options.last {
        let last_position = cx.constant(&[len as i64 - 1], &[])?;
        positions = combine(cx, Binary::Sub, last_position, positions)?;
    }
    if options.keep_axis { Ok(positions) } else { remove_axes(cx, positions, &[axis]) }
}

/// `shape` with a size of 1 on each of `axes`.
fn reduced_shape(mut shape: Shape, axes: &[usize]) -> Shape {
    for &axis in axes {
        shape[axis] = 1;
    }
    shape
}
