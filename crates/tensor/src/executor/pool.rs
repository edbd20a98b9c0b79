//! Sweeps and pools.

use bandwise_ops::{Number, Pool, Sweep};
use bandwise_plan::{Load, Plan, Stream};
use bandwise_storage::Element;
use bandwise_view::{Shape, View, ViewMut, Window};

use super::tile::Tile;
use super::{Executor, check_output};
use crate::Error;
use crate::error::{invalid, require};

/// `shape` once `windows` have slid along the axes from `first_axis` on.
pub(crate) fn windowed_shape(
    name: &'static str,
    shape: &[usize],
    first_axis: usize,
    windows: &[Window],
) -> Result<Shape, Error> {
    let mut result = Shape::from_slice(shape);
    require!(first_axis < shape.len(), name, "shape {shape:?} has no axis {first_axis}");
    for (len, window) in result[first_axis..].iter_mut().zip(windows) {
        *len = window
            .output_len(*len)
            .map_err(|error| invalid(name, format_args!("input {shape:?} and its {error}")))?;
    }
    Ok(result)
}

/// The shape of a pool of the last two axes.
pub(crate) fn pooled_shape(shape: &[usize], pool: &Pool) -> Result<Shape, Error> {
    let name = pool.name();
    require!(shape.len() >= 2, name, "input {shape:?} lacks the axes of rows and columns");
    windowed_shape(name, shape, shape.len() - 2, &pool.windows())
}

/// The work for one output that folds `taps` values.
fn folding<T>(inputs: usize, outputs: usize, taps: f64) -> Load {
    let elements = 1.0 + inputs as f64 / outputs.max(1) as f64;
    Load::new().bytes(elements * size_of::<T>() as f64).operations(taps)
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
    ) -> Result<Plan, Error> {
        check_output(pool.name(), out.shape(), &pooled_shape(input.shape(), pool)?)?;
        let (rows, [down, along]) = (input.rank() - 2, pool.windows());
        let size = [input.shape()[rows], input.shape()[rows + 1]];
        let taps = down.size as f64 * along.stride as f64 + along.size as f64;
        let load = folding::<T>(input.len(), out.len(), taps);
        let work = Stream::new(pool.name(), out.shape(), out.strides(), load);
        Tile::walk(self.plan_stream(&work.window(rows, down, size[0])), out, &|tile, out| {
            let pool = pool.region(size, [0; 2], [tile.start(rows), tile.start(rows + 1)]);
            Ok(pool.compute(self.isa(), tile.of_leading(&input, rows)?, out)?)
        })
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
    ) -> Result<Plan, Error> {
        let name = "sweep";
        check_output(name, out.shape(), &windowed_shape(name, input.shape(), axis, &[window])?)?;
        let (len, load) =
            (input.shape()[axis], folding::<T>(input.len(), out.len(), window.size as f64));
        let work = Stream::new(name, out.shape(), out.strides(), load).window(axis, window, len);
        Tile::walk(self.plan_stream(&work), out, &|tile, out| {
            let sweep = Sweep::new(axis, window, padding).part(len, 0, tile.start(axis));
            let input = tile.of_axes(&input, |cut| cut != axis)?;
            Ok(sweep.compute(self.isa(), input, out, &operation)?)
        })
    }
}
