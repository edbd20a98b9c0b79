//! Max and average pools.

use bandwise_ops::{Number, Pool};
use bandwise_view::Shape;

use super::volumes::by_planes_then_depth;
use crate::error::require;
use crate::executor::{pooled_shape, volume_shape};
use crate::result_layout::layout_in_order_of;
use crate::stages::Planes;
use crate::{AsView, Axes, Pool1d, Pool2d, Pool3d, Reductions, Result, Tensor};

/// A pool takes at least two axes and runs over the last one or two, or takes a batch of volumes.
/// Results keep their input's order in memory. Averages are for `f32` and `f64`.
///
/// ```
/// use bandwise_tensor::prelude::*;
///
/// let image = Tensor::<f32>::arange(16)?.reshape(&[1, 1, 4, 4])?;
/// assert_eq!(image.max_pool2d(Pool2d::new(2))?.to_vec(), [5.0, 7.0, 13.0, 15.0]);
/// assert_eq!(image.global_avg_pool()?.to_vec(), [7.5]);
/// # Ok::<(), bandwise_tensor::Error>(())
/// ```
pub trait Pools<T: Number>: Reductions<T> {
    /// The largest element of each window. NaN wins.
    ///
    /// # Errors
    /// If a window is invalid or does not fit the input, or the memory cannot be had.
    fn max_pool1d(&self, options: Pool1d) -> Result<Tensor<T>> {
        pooled(self, &options.max())
    }

    /// The mean of each window.
    ///
    /// # Errors
    /// As for [`max_pool1d`](Self::max_pool1d), or if `T` is an integer type.
    fn avg_pool1d(&self, options: Pool1d) -> Result<Tensor<T>> {
        pooled(self, &options.average())
    }

    /// The largest element of each window. NaN wins.
    ///
    /// # Errors
    /// If a window is invalid or does not fit the input, or the memory cannot be had.
    fn max_pool2d(&self, options: Pool2d) -> Result<Tensor<T>> {
        pooled(self, &options.max())
    }

    /// The mean of each window.
    ///
    /// # Errors
    /// As for [`max_pool2d`](Self::max_pool2d), or if `T` is an integer type.
    fn avg_pool2d(&self, options: Pool2d) -> Result<Tensor<T>> {
        pooled(self, &options.average())
    }

    /// The largest element of each window of `[batch, channels, depth, rows, columns]`. NaN wins.
    ///
    /// # Errors
    /// If a window is invalid or does not fit the input, or the memory cannot be had.
    fn max_pool3d(&self, options: Pool3d) -> Result<Tensor<T>> {
        pooled_volumes(self, options.max(), &options.along_depth().max())
    }

    /// The mean of each window.
    ///
    /// # Errors
    /// As for [`max_pool3d`](Self::max_pool3d), or if `T` is an integer type.
    fn avg_pool3d(&self, options: Pool3d) -> Result<Tensor<T>> {
        pooled_volumes(self, options.average(), &options.along_depth().average())
    }

    /// The largest element of each channel of `[batch, channels, …]`. The later axes stay, with
    /// length one.
    ///
    /// # Errors
    /// If there are fewer than three axes, or the memory cannot be had.
    fn global_max_pool(&self) -> Result<Tensor<T>> {
        self.max(spatial_axes("global_max_pool", self.as_view().shape())?)
    }

    /// The mean of each channel of `[batch, channels, …]`. The later axes stay, with
    /// length one.
    ///
    /// # Errors
    /// If there are fewer than three axes, or the memory cannot be had.
    fn global_avg_pool(&self) -> Result<Tensor<T>> {
        self.mean(spatial_axes("global_avg_pool", self.as_view().shape())?)
    }
}

for_tensors_and_views!(Pools<T: Number>);

fn pooled<T: Number>(input: &(impl AsView<T> + ?Sized), pool: &Pool) -> Result<Tensor<T>> {
    let executor = input.executor();
    let input = input.as_view();
    let layout = layout_in_order_of(input.layout(), &pooled_shape(input.shape(), pool)?)?;
    Tensor::computed(executor, layout, |out| executor.pool(input, pool, out))
}

/// Pools each plane of a batch of volumes by `planar`, and the planes by `along_depth`.
fn pooled_volumes<T: Number>(
    input: &(impl AsView<T> + ?Sized),
    planar: Pool,
    along_depth: &Pool,
) -> Result<Tensor<T>> {
    let shape = volume_shape(planar.name(), input.as_view().shape())?;
    let [.., rows, columns] = shape;
    let pooled_planes = pooled_shape(&shape, &planar)?;
    let [.., output_rows, output_columns] = volume_shape(planar.name(), &pooled_planes)?;

    let planes = Planes::pool(planar, [rows, columns], output_columns);
    let plane_size = [output_rows, output_columns];
    by_planes_then_depth(input, &planes, plane_size, |images| pooled(images, along_depth))
}

/// The axes that a global pool reduces and keeps.
fn spatial_axes(name: &'static str, shape: &[usize]) -> Result<Axes> {
    require!(shape.len() >= 3, name, "input {shape:?} must be [batch, channels, length, …]");
    let axes: Shape = (2..shape.len()).collect();
    Ok(Axes::keep(axes.as_slice()))
}
