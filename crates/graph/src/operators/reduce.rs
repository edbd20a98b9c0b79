//! Reductions over axes.

use bandwise_storage::ElementType;
use bandwise_tensor::{self as eager, Executor, Tie};

use crate::compile::Site;
use crate::error::{Fault, ensure};
use crate::net::{Id, Shape};
use crate::op::{self, Reduction};
use crate::operators::elementwise::{Binary, Unary, cast, combine, map};
use crate::operators::number::with_number;
use crate::operators::{Lowered, axis_of, distinct_axes};
use crate::step::{Call, Order, Step};

fn with_ones(mut shape: Shape, axes: &[usize]) -> Shape {
    axes.iter().for_each(|&axis| shape[axis] = 1);
    shape
}

/// Ends the node with `result`, less the reduced axes unless they are to be kept.
fn finish(site: &mut Site, result: Id, axes: &[usize], keep: bool) -> Lowered {
    let shape = site.shape_of(result);
    let kept = (0..shape.len()).filter(|axis| keep || !axes.contains(axis));
    let result = site.reshape(result, &kept.map(|axis| shape[axis]).collect::<Shape>())?;
    site.finish(result)
}

/// Reduces `x` over `axes`, which stay with size 1.
pub(super) fn over(
    site: &mut Site,
    reduction: Reduction,
    x: Id,
    axes: &[usize],
) -> Result<Id, Fault> {
    if reduction == Reduction::L2 {
        let of = site.type_of(x);
        let x = cast(site, x, if of.is_float() { of } else { ElementType::F64 })?;
        let squares = combine(site, Binary::Mul, x, x)?;
        let sum = over(site, Reduction::Sum, squares, axes)?;
        let length = map(site, Unary::Sqrt, sum)?;
        return cast(site, length, of);
    }
    if axes.is_empty() {
        return Ok(x);
    }
    let mut axes = Shape::from(axes);
    axes.sort_unstable();
    let shape = with_ones(site.shape_of(x), &axes);
    site.emit(Reduce { reduction, axes }, &[x], &shape)
}

pub(super) fn reduce(site: &mut Site, reduction: Reduction, options: &op::Reduce) -> Lowered {
    let rank = site.shape(0).len();
    let mut axes = distinct_axes(&site.integers(1)?, rank)?;
    if axes.is_empty() && !options.empty_means_none {
        axes = (0..rank).collect();
    }
    let result = over(site, reduction, site.input(0), &axes)?;
    finish(site, result, &axes, options.keep_axes)
}

pub(super) fn global_pool(site: &mut Site, reduction: Reduction) -> Lowered {
    let shape = site.shape(0);
    ensure!(shape.len() >= 2, "its input has shape {shape:?}, which has no axis of channels");
    let result = over(site, reduction, site.input(0), &(2..shape.len()).collect::<Shape>())?;
    site.finish(result)
}

/// The reduced axes are in order, and stay with size 1. The reduction is not [`Reduction::L2`].
#[derive(Debug)]
pub(crate) struct Reduce {
    pub(crate) reduction: Reduction,
    pub(crate) axes: Shape,
}

impl Step for Reduce {
    fn kind(&self) -> &'static str {
        "Reduce"
    }

    fn order(&self, _: usize) -> Order {
        Order::Like(0)
    }

    fn run(&self, mut call: Call) -> Lowered {
        let (executor, axes) = (call.executor, &self.axes[..]);
        let reduction = match self.reduction {
            Reduction::Sum => eager::Reduction::Sum,
            Reduction::Mean => eager::Reduction::Mean,
            Reduction::Product => eager::Reduction::Product,
            Reduction::Max => eager::Reduction::Max,
            Reduction::Min => eager::Reduction::Min,
            Reduction::L2 => unreachable!("it is lowered to a sum of squares"),
        };
        match (call.inputs[0].element_type(), self.reduction) {
            (ElementType::Bool, Reduction::Max) => {
                executor.any(call.input(0)?, axes, call.output()?)
            }
            (ElementType::Bool, Reduction::Min) => {
                executor.all(call.input(0)?, axes, call.output()?)
            }
            (of, _) => with_number!(of, T => {
                executor.reduce(reduction, call.input::<T>(0)?, axes, call.output()?)
            }),
        }?;
        Ok(())
    }
}

pub(super) fn arg_extreme(site: &mut Site, options: &op::ArgExtreme, largest: bool) -> Lowered {
    let (mut x, shape) = (site.input(0), site.shape(0));
    let axis = axis_of(options.axis, shape.len())?;
    let size = shape[axis];
    ensure!(size > 0, "axis {axis} of {shape:?} is empty");
    if options.last {
        x = site.slice(x, axis, size - 1, -1, size)?;
    }
    let (step, shape) = (ArgExtreme { axis, largest }, with_ones(shape, &[axis]));
    let mut result = site.emit_typed(step.into(), &[x], &[ElementType::I64], &shape)?[0];
    if options.last {
        let end = site.constant(&[size as i64 - 1], &[])?;
        result = combine(site, Binary::Sub, end, result)?;
    }
    finish(site, result, &[axis], options.keep_axis)
}

#[derive(Debug)]
struct ArgExtreme {
    axis: usize,
    largest: bool,
}

impl Step for ArgExtreme {
    fn kind(&self) -> &'static str {
        if self.largest { "ArgMax" } else { "ArgMin" }
    }

    fn run(&self, mut call: Call) -> Lowered {
        let executor = call.executor;
        with_number!(call.inputs[0].element_type(), T => {
            let search = if self.largest { Executor::argmax::<T> } else { Executor::argmin::<T> };
            search(executor, call.input(0)?, &[self.axis], Tie::First, call.output()?)
        })?;
        Ok(())
    }
}
