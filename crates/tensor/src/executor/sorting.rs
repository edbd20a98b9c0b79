//! Top-k, sorts and running totals.

use bandwise_ops::Number;
use bandwise_ops::scan::{Accumulation, Cumulative};
use bandwise_ops::selection::TopK;
use bandwise_plan::Plan;
use bandwise_view::{Shape, View, ViewMut};

use super::checks::{axis_len, check_output};
use super::{Executor, stage_input};
use crate::error::require;
use crate::{Result, stages};

/// Which elements come first in the result of a top-k or a sort.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SortOrder {
    LargestFirst,
    SmallestFirst,
}

/// Checks that `axis` of `input` has at least `k` elements, and gives the shape of the best `k`.
pub(crate) fn top_k_shape(
    operation: &'static str,
    input: &[usize],
    k: usize,
    axis: usize,
) -> Result<Shape> {
    let len = axis_len(operation, input, axis)?;
    require!(k <= len, operation, "k is {k}, but axis {axis} of {input:?} has {len}");
    let mut shape = Shape::from_slice(input);
    shape[axis] = k;
    Ok(shape)
}

/// The order of axes that puts `axis` second, and leaves the others as they are.
fn with_axis_second(axis: usize, rank: usize) -> Shape {
    let mut order: Shape = (0..rank).filter(|&other| other != axis).collect();
    order.insert(1, axis);
    order
}

/// In all of these, operands may have any strides, and are used where they lie.
impl Executor {
    /// Writes the largest elements along `axis`, largest first, and their indices. NaN is above
    /// every number, and of equal elements the earlier comes first.
    ///
    /// `values` and `indices` have the shape of `input`, except that their length along `axis` says
    /// how many to find. If that is all of them, this is a stable sort.
    ///
    /// # Errors
    /// If there is no such axis, the shapes do not fit, or the memory cannot be had.
    pub fn topk<T: Number>(
        &self,
        input: View<'_, T>,
        axis: usize,
        values: ViewMut<'_, T>,
        indices: ViewMut<'_, i64>,
    ) -> Result<Plan> {
        self.run_top_k("topk", SortOrder::LargestFirst, input, axis, values, indices)
    }

    /// Writes the smallest elements along `axis`, smallest first, and their indices. All else is as
    /// for [`topk`](Self::topk).
    ///
    /// # Errors
    /// If there is no such axis, the shapes do not fit, or the memory cannot be had.
    pub fn topk_smallest<T: Number>(
        &self,
        input: View<'_, T>,
        axis: usize,
        values: ViewMut<'_, T>,
        indices: ViewMut<'_, i64>,
    ) -> Result<Plan> {
        self.run_top_k("topk", SortOrder::SmallestFirst, input, axis, values, indices)
    }

    /// Writes the running sum along `axis`. Integers wrap.
    ///
    /// # Errors
    /// If there is no such axis, or the shapes differ.
    pub fn cumsum<T: Number>(
        &self,
        input: View<'_, T>,
        axis: usize,
        out: ViewMut<'_, T>,
    ) -> Result<Plan> {
        self.run_cumulative("cumsum", Accumulation::Sum, input, axis, out)
    }

    /// Writes the running product along `axis`. Integers wrap.
    ///
    /// # Errors
    /// If there is no such axis, or the shapes differ.
    pub fn cumprod<T: Number>(
        &self,
        input: View<'_, T>,
        axis: usize,
        out: ViewMut<'_, T>,
    ) -> Result<Plan> {
        self.run_cumulative("cumprod", Accumulation::Product, input, axis, out)
    }

    pub(crate) fn run_top_k<T: Number>(
        &self,
        name: &'static str,
        order: SortOrder,
        input: View<'_, T>,
        axis: usize,
        values: ViewMut<'_, T>,
        indices: ViewMut<'_, i64>,
    ) -> Result<Plan> {
        let k = axis_len(name, values.shape(), axis)?;
        let result_shape = top_k_shape(name, input.shape(), k, axis)?;
        check_output(name, values.shape(), &result_shape)?;
        check_output(name, indices.shape(), &result_shape)?;

        let kernel = TopK { largest: order == SortOrder::LargestFirst };
        let stage = stages::top_k(name, kernel, input.shape()[axis], k);

        // The stage searches along the second axis. A new first axis lets any axis go there.
        let axes = with_axis_second(axis + 1, input.rank() + 1);
        let input = input.insert_axis(0)?.permute(&axes)?;
        let values = values.insert_axis(0)?.permute(&axes)?;
        let indices = indices.insert_axis(0)?.permute(&axes)?;
        self.run(&stage, &mut [stage_input(input)], &mut [values.into(), indices.into()])
    }

    fn run_cumulative<T: Number>(
        &self,
        name: &'static str,
        accumulation: Accumulation,
        input: View<'_, T>,
        axis: usize,
        out: ViewMut<'_, T>,
    ) -> Result<Plan> {
        let shape = input.shape();
        require!(axis < shape.len(), name, "axis {axis} is out of range for shape {shape:?}");
        check_output(name, out.shape(), shape)?;

        let kernel = Cumulative { accumulation, axis, exclusive: false, reverse: false };
        let stage = stages::cumulative(name, kernel);
        self.run(&stage, &mut [stage_input(input)], &mut [out.into()])
    }
}
