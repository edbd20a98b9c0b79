//! Sweeps and pools.

use bandwise_ops::{Number, Pool, Sweep};
use bandwise_view::{Shape, View, ViewMut, Window};

use super::*;
use crate::Result;
use crate::stages::{self, Simple};

/// `shape` once `windows` have slid along the axes from `first_axis` on.
pub(crate) fn windowed_shape(
    name: &'static str,
    shape: &[usize],
    first_axis: usize,
    windows: &[Window],
) -> Result<Shape> {
    let mut result = Shape::from_slice(shape);
    require!(first_axis < shape.len(), name, "shape {shape:?} has no axis {first_axis}");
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
    /// A max or average pool of the last two axes. `input` and `out` are the whole, so any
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
        let (rank, shape) = (input.rank(), input.shape());
        let stage = stages::Pool { pool: *pool, input: [shape[rank - 2], shape[rank - 1]], rank };
        self.run(&stage, &mut [erased(input)], &mut [out.into()])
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
            let sweep = Sweep::new(axis, window, padding).part(len, 0, call.region()[axis].start);
            Ok(sweep.compute(call.isa(), call.input(0)?, call.output()?, &operation)?)
        });
        self.run(&stage.reading_whole(axis), &mut [erased(input)], &mut [out.into()])
    }
}
