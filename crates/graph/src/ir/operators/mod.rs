//! The operators. Each is a row of [`lookup`], which names the function that lowers it to steps.

mod attention;
mod audio;
pub(crate) mod control;
pub(crate) mod conv;
mod einsum;
mod elementwise;
pub(crate) mod family;
mod generate;
mod index;
mod inverse;
mod key_padding;
mod matmul;
mod norm;
mod pad;
mod pool;
mod power;
pub(crate) mod quantized;
pub(crate) mod recurrent;
mod reduce;
mod resize;
mod sampling;
mod scan;
mod selection;
mod sequence;
mod shape;
mod signature;
mod table;
pub(crate) mod window;

pub(crate) use signature::{Domain, Input, Output};
pub(crate) use table::lookup;

// What every operator's file takes with `use super::*`.
use std::sync::Arc;

use bandwise_band::Call;
use bandwise_storage::{Element, ElementType};
use bandwise_tensor::stages::{Function, Simple};

use self::elementwise::{Binary, Comparison, Unary, cast, combine, emit, map, number};
use self::family::within;
use crate::error::{Fault, ensure, fail};
use crate::ir::op::{self, Aspect, Blocks, Interpolation, Op, Padding, Reduction};
use crate::ir::{
    Alias, Id, Ids, Info, Kind, Lowered, Lowering, Operation, Order, Shape, Traits, axis_last,
};

/// The most elements in a tensor, so that its size in bytes fits an `isize` with room to spare.
const MAX_LEN: usize = isize::MAX as usize / 64;

/// The number of elements in a shape. The limit holds for its other axes even when one is empty.
pub(crate) fn checked_len(shape: &[usize]) -> Result<usize, Fault> {
    let bound = shape.iter().fold(1usize, |len, &size| len.saturating_mul(size.max(1)));
    ensure!(bound <= MAX_LEN, "shape {shape:?} is too large: the limit is {MAX_LEN} elements");
    Ok(shape.iter().product())
}

fn axis_of(axis: isize, rank: usize) -> Result<usize, Fault> {
    match usize::try_from(if axis < 0 { axis + rank as isize } else { axis }) {
        Ok(position) if position < rank => Ok(position),
        _ => fail!("axis {axis} is out of range for {rank} axes"),
    }
}

fn distinct_axes(axes: &[i64], rank: usize) -> Result<Shape, Fault> {
    let (mut resolved, mut seen) = (Shape::new(), vec![false; rank]);
    for &axis in axes {
        let axis = axis_of(isize::try_from(axis)?, rank)?;
        ensure!(!std::mem::replace(&mut seen[axis], true), "axis {axis} is repeated in {axes:?}");
        resolved.push(axis);
    }
    Ok(resolved)
}

/// The elements of the axes before one, and of those after it.
fn around(shape: &[usize], axis: usize) -> [usize; 2] {
    [shape[..axis].iter().product(), shape[axis + 1..].iter().product()]
}

fn sizes_of(sizes: &[i64]) -> Result<Shape, Fault> {
    match sizes.iter().map(|&size| usize::try_from(size)).collect() {
        Ok(sizes) => Ok(sizes),
        Err(_) => fail!("sizes {sizes:?} must not be negative"),
    }
}

fn broadcast(left: &[usize], right: &[usize]) -> Result<Shape, Fault> {
    Ok(bandwise_view::broadcast_shapes(left, right)?)
}

/// A step that is one task, over operands that are row-major, with this many bytes of scratch.
fn serial(
    kind: &'static str,
    scratch: usize,
    compute: impl Fn(Call<'_>) -> Result<(), bandwise_band::Error> + Send + Sync + 'static,
) -> Operation {
    let stage = Simple::new(kind, 1.0, compute).uncut(0..usize::MAX).scratch(scratch);
    Traits::whole(kind, Order::OnlyRowMajor).of(stage)
}

/// A step whose output is a matrix, and whose tasks each write some rows from any part of the
/// inputs. Operands are row-major, and `compute` is told its first row.
fn by_rows(
    kind: &'static str,
    (operations, scratch): (f64, usize),
    compute: impl Fn(Call<'_>, usize) -> Result<(), bandwise_band::Error> + Send + Sync + 'static,
) -> Operation {
    let stage = Simple::new(kind, operations, move |call| {
        let first = call.region()[0].start;
        compute(call, first)
    });
    Traits::whole(kind, Order::OnlyRowMajor).of(stage.reading_whole(0).uncut(1..2).scratch(scratch))
}

/// The row-major output of such a step.
fn rows_of<'a, T: Element>(call: &mut Call<'a>) -> Result<&'a mut [T], bandwise_band::Error> {
    Ok(bandwise_ops::raw::elements_mut(call.any_output()?)?)
}
