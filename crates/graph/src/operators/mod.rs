//! The operators. Each is a row of [`lookup`], which names the function that lowers it to steps.

pub(crate) mod conv;
pub(crate) mod elementwise;
mod index;
pub(crate) mod matmul;
pub(crate) mod norm;
mod number;
pub(crate) mod pad;
pub(crate) mod pool;
mod power;
pub(crate) mod reduce;
pub(crate) mod resize;
mod scatter;
mod sequence;
mod shape;
mod signature;
mod suppression;
mod table;
mod window;

pub(crate) use signature::{Domain, Input, Output};
pub(crate) use table::lookup;

use crate::error::{Fault, ensure, fail};
use crate::net::Shape;

type Lowered = Result<(), Fault>;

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

fn sizes_of(sizes: &[i64]) -> Result<Shape, Fault> {
    match sizes.iter().map(|&size| usize::try_from(size)).collect() {
        Ok(sizes) => Ok(sizes),
        Err(_) => fail!("sizes {sizes:?} must not be negative"),
    }
}

fn broadcast(left: &[usize], right: &[usize]) -> Result<Shape, Fault> {
    Ok(bandwise_view::broadcast_shapes(left, right)?)
}
