//! Sweeps and pools.

use bandwise_ops::{Number, Pool, Sweep};
use bandwise_plan::Plan;
use bandwise_storage::Element;
use bandwise_view::{Shape, View, ViewMut, Window};

use super::checks::{axis_len, check_output};
use super::{Executor, stage_input};
use crate::Result;
use crate::error::{invalid, require};
use crate::stages::{self, Simple};

/// The shape that results when `windows` slide along the axes of `shape` from `first_axis` on.
pub(crate) fn windowed_shape(
    name: &'static str,
    shape: &[usize],
    first_axis: usize,
    windows: &[Window],
) -> Result<Shape> {
    axis_len(name, shape, first_axis)?;
    let mut result = Shape::from_slice(shape);
    for (len, window) in result[first_axis..].iter_mut().zip(windows) {
        let refused = |error| invalid(name, format_args!("input {shape:?} and its {error}"));
        *len = window.output_len(*len).map_err(refused)?;
    }
    Ok(result)
}

/// The shape of a pool of the last two axes.
pub(crate) fn pooled_shape(shape: &[usize], pool: &Pool) -> Result<Shape> {
    let name = pool.name();
    require!(shape.len() >= 2, name, "input {shape:?} lacks the axes of rows and columns");
    windowed_shape(name, shape, shape.len() - 2, &pool.windows())
}

impl Executor {
    /// Pools the last two axes. `input` and `out` are whole tensors, so any
    /// [`Pool::region`] is ignored.
    ///
    /// # Errors
    /// If a window is invalid, the shapes do not fit the windows, or an average is of integers.
    pub fn pool<T: Number>(
        &self,
        input: View<'_, T>,
        pool: &Pool,
        out: ViewMut<'_, T>,
    ) -> Result<Plan> {
        check_output(pool.name(), out.shape(), &pooled_shape(input.shape(), pool)?)?;
        let rank = input.rank();
        let input_size = [input.shape()[rank - 2], input.shape()[rank - 1]];
        let stage = stages::Pool { pool: *pool, input: input_size, rank };
        self.run(&stage, &mut [stage_input(input)], &mut [out.into()])
    }

    /// Slides `window` along `axis`, and folds its taps with `operation`, in order from the first.
    /// A tap outside the input has the value `padding`.
    ///
    /// # Errors
    /// If there is no such axis, the window is invalid, or the shapes do not fit it.
    pub fn sweep<T: Element>(
        &self,
        input: View<'_, T>,
        axis: usize,
        window: Window,
        padding: T,
        out: ViewMut<'_, T>,
        operation: impl Fn(T, T) -> T + Sync,
    ) -> Result<Plan> {
        let name = "sweep";
        check_output(name, out.shape(), &windowed_shape(name, input.shape(), axis, &[window])?)?;
        let len = input.shape()[axis];
        let stage = Simple::new(name, window.size as f64, |mut call| {
            let first_output = call.region()[axis].start;
            let sweep = Sweep::new(axis, window, padding).part(len, 0, first_output);
            Ok(sweep.compute(call.isa(), call.input(0)?, call.output()?, &operation)?)
        });
        self.run(&stage.reading_whole(axis), &mut [stage_input(input)], &mut [out.into()])
    }
}
