//! What the planner needs to know of an operation.

use std::ops::Range;

use crate::Load;

/// An operation, described by the work in any tile of its output.
///
/// [`Stream`](crate::Stream), [`Matmul`](crate::Matmul) and [`Conv`](crate::Conv) describe common
/// kinds. Implement it to have a kernel of yours planned.
pub trait Operation {
    /// The name that an explanation prints.
    fn name(&self) -> &str;

    /// The shape of the output.
    fn shape(&self) -> &[usize];

    /// The number that every cut of `axis` must be a multiple of, or `None` if it cannot be cut.
    fn multiple(&self, axis: usize) -> Option<usize>;

    /// The work in the whole output. Every plan asks for it, so it should take no time.
    fn load(&self) -> Load;

    /// The work in one tile, given as a range for each axis.
    fn tile_load(&self, tile: &[Range<usize>]) -> Load;

    /// The size of the input that a change of partition moves between cores, in bytes.
    fn input_bytes(&self) -> f64;

    /// What an explanation calls the indices of `axis`, such as "rows".
    fn axis_name(&self, axis: usize) -> String {
        format!("axis {axis}")
    }
}

/// The product of `lengths`, which cannot overflow as a float.
#[inline]
pub(crate) fn product(lengths: impl IntoIterator<Item = usize>) -> f64 {
    lengths.into_iter().map(float).product()
}

/// `count` as a float, by way of the signed conversion that is one instruction everywhere.
#[inline]
pub(crate) fn float(count: usize) -> f64 {
    isize::try_from(count).unwrap_or(isize::MAX) as f64
}

/// How many separate runs of memory a tile of `size` is: one for each index of the axes that lie
/// outside its innermost cut.
pub(crate) fn runs(shape: &[usize], strides: &[isize], size: &[usize]) -> f64 {
    let stride = |axis: usize| strides.get(axis).map_or(usize::MAX, |stride| stride.unsigned_abs());
    let axes = 0..size.len().min(shape.len());
    let innermost = axes.clone().filter(|&axis| size[axis] < shape[axis]).map(stride).min();
    let outside =
        |innermost| product(axes.filter(|&axis| stride(axis) > innermost).map(|axis| size[axis]));
    innermost.map_or(0.0, outside)
}

/// `len` rounded up to whole microkernels.
#[inline]
pub(crate) fn padded(len: usize, tile: usize) -> f64 {
    product([len.div_ceil(tile), tile])
}

/// The lanes of a vector, on every instruction set.
pub(crate) const LANES: usize = 16;

/// The rows, or pixels, of a typical microkernel.
pub(crate) const TILE_ROWS: usize = 6;
