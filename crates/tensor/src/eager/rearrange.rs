//! Padding, resizing, shuffling, splitting and joining.

use bandwise_band::{
    Pad, PadMode, PixelShuffle, Resize, ResizeOptions, ShuffleOrder, concat_shape,
};
use bandwise_storage::Element;
use bandwise_view::{Layout, View};

use super::volumes::by_planes_then_depth;
use crate::error::{invalid, require};
use crate::executor::{axis_len, image_shape, volume_shape};
use crate::result_layout::layout_in_order_of;
use crate::stages::Planes;
use crate::{AsView, PerAxis, Result, Tensor};

/// Padding, resizing and shuffling, for every element type. Images are
/// `[batch, channels, rows, columns]`, and results keep their input's order in memory.
///
/// ```
/// use bandwise_tensor::prelude::*;
///
/// let image = Tensor::from([1, 2]).reshape(&[1, 1, 1, 2])?;
/// assert_eq!(image.upsample_nearest2d(2)?.to_vec(), [1, 1, 2, 2, 1, 1, 2, 2]);
/// assert_eq!(Tensor::from([1, 2, 3]).pad(&[(2, 0)], PadMode::Reflect)?.to_vec(), [3, 2, 1, 2, 3]);
/// # Ok::<(), bandwise_tensor::Error>(())
/// ```
pub trait Rearrange<T: Element>: AsView<T> {
    /// Pads each axis by `(before, after)`, as `numpy.pad` does. Constant padding is zero. A
    /// negative amount crops.
    ///
    /// # Errors
    /// As for [`Pad::new`], or if the memory cannot be had.
    fn pad(&self, amounts: &[(isize, isize)], mode: PadMode) -> Result<Tensor<T>> {
        padded(self, &Pad::new(self.as_view().shape(), amounts, mode)?, T::default())
    }

    /// Pads each axis by `(before, after)` copies of `value`. A negative amount crops.
    ///
    /// # Errors
    /// As for [`Pad::new`], or if the memory cannot be had.
    fn pad_with(&self, amounts: &[(isize, isize)], value: T) -> Result<Tensor<T>> {
        padded(self, &Pad::new(self.as_view().shape(), amounts, PadMode::Constant)?, value)
    }

    /// Repeats the whole tensor along each axis. If the shape and `repeats` differ in length, the
    /// shorter list gets ones in front.
    ///
    /// # Errors
    /// If the result is too large, or the memory cannot be had.
    fn tile(&self, repeats: &[usize]) -> Result<Tensor<T>> {
        let mut view = self.as_view();
        while view.rank() < repeats.len() {
            view = view.insert_axis(0)?;
        }
        let mut counts = vec![1; view.rank() - repeats.len()];
        counts.extend_from_slice(repeats);

        // A new axis is inserted before each axis, and broadcast to the number of repeats. After a
        // row-major copy, a reshape merges each such pair of axes.
        let lengths = view.shape().to_vec();
        let mut paired_shape = Vec::new();
        for (axis, (&count, &len)) in counts.iter().zip(&lengths).enumerate() {
            view = view.insert_axis(2 * axis)?;
            paired_shape.extend([count, len]);
        }
        let repeated = view.stretch(&paired_shape)?;
        let executor = self.executor();
        let layout = Layout::row_major(&paired_shape)?;
        let copy = Tensor::computed(executor, layout, |out| executor.copy(repeated, out))?;

        let shape: Vec<_> = counts.iter().zip(&lengths).map(|(count, len)| count * len).collect();
        copy.reshape(&shape)
    }

    /// Moves the elements `shift` places along an axis. Those that leave one end enter at the
    /// other.
    ///
    /// # Errors
    /// If there is no such axis, or the memory cannot be had.
    fn roll(&self, shift: isize, axis: usize) -> Result<Tensor<T>> {
        let executor = self.executor();
        let view = self.as_view();
        let len = axis_len("roll", view.shape(), axis)?;
        let wrapped_len = shift.rem_euclid(len.max(1) as isize) as usize;
        let cut = len - wrapped_len;
        let parts = [view.clone().narrow(axis, cut..len)?, view.clone().narrow(axis, 0..cut)?];
        let layout = layout_in_order_of(view.layout(), view.shape())?;
        Tensor::computed(executor, layout, |out| executor.concat(&parts, axis, out))
    }

    /// Repeats each pixel `factors` times down and across.
    ///
    /// # Errors
    /// If this is no batch of images, a factor is zero, or the memory cannot be had.
    fn upsample_nearest2d(&self, factors: impl Into<PerAxis<2>>) -> Result<Tensor<T>> {
        let [.., rows, columns] = image_shape("upsample_nearest2d", self.as_view().shape())?;
        resized(self, &Resize::upsample([rows, columns], factors.into().0)?)
    }

    /// Resizes images to `[rows, columns]`. [`ResizeOptions::linear`] is PyTorch's `bilinear`.
    ///
    /// # Errors
    /// If this is no batch of images, elements other than `f32` and `f64` are to be interpolated,
    /// the memory cannot be had, or as for [`Resize::new`].
    fn resize2d(&self, size: impl Into<PerAxis<2>>, options: ResizeOptions) -> Result<Tensor<T>> {
        let [.., rows, columns] = image_shape("resize2d", self.as_view().shape())?;
        resized(self, &Resize::new([rows, columns], size.into().0, options)?)
    }

    /// Resizes volumes to `[depth, rows, columns]`. [`ResizeOptions::linear`] is PyTorch's
    /// `trilinear`.
    ///
    /// # Errors
    /// As for [`resize2d`](Self::resize2d), or if the options have scales or a crop, which are for
    /// two axes.
    fn resize3d(&self, size: impl Into<PerAxis<3>>, options: ResizeOptions) -> Result<Tensor<T>> {
        let [.., depth, rows, columns] = volume_shape("resize3d", self.as_view().shape())?;
        let is_plain = options.scales.is_none() && options.crop.is_none();
        require!(is_plain, "resize3d", "scales and crops are for images");

        let PerAxis([new_depth, new_rows, new_columns]) = size.into();
        let plane_size = [new_rows, new_columns];
        let planes = Planes::resize(Resize::new([rows, columns], plane_size, options)?);
        let area = new_rows * new_columns;
        let along_depth = Resize::new([depth, area], [new_depth, area], options)?;
        by_planes_then_depth(self, &planes, plane_size, |images| resized(images, &along_depth))
    }

    /// Moves each `factor²` channels into a block of pixels, in PyTorch's order.
    ///
    /// # Errors
    /// If this is no batch of images, the channels are not whole blocks, or the memory cannot be
    /// had.
    fn pixel_shuffle(&self, factor: usize) -> Result<Tensor<T>> {
        let [.., rows, columns] = image_shape("pixel_shuffle", self.as_view().shape())?;
        shuffled(self, &PixelShuffle::new([rows, columns], factor, ShuffleOrder::ChannelMajor)?)
    }

    /// The inverse of [`pixel_shuffle`](Self::pixel_shuffle).
    ///
    /// # Errors
    /// If this is no batch of images, they are not whole blocks, or the memory cannot be had.
    fn pixel_unshuffle(&self, factor: usize) -> Result<Tensor<T>> {
        let [.., rows, columns] = image_shape("pixel_unshuffle", self.as_view().shape())?;
        shuffled(self, &PixelShuffle::inverse([rows, columns], factor, ShuffleOrder::ChannelMajor)?)
    }
}

for_tensors_and_views!(Rearrange<T: Element>);

fn padded<T: Element>(input: &(impl AsView<T> + ?Sized), pad: &Pad, value: T) -> Result<Tensor<T>> {
    let executor = input.executor();
    let input = input.as_view();
    let layout = layout_in_order_of(input.layout(), &pad.output_shape())?;
    Tensor::computed(executor, layout, |out| executor.pad(input, pad, value, out))
}

fn resized<T: Element>(input: &(impl AsView<T> + ?Sized), resize: &Resize) -> Result<Tensor<T>> {
    let executor = input.executor();
    let input = input.as_view();
    let [images, channels, ..] = image_shape("resize", input.shape())?;
    let [rows, columns] = resize.output_size();
    let layout = layout_in_order_of(input.layout(), &[images, channels, rows, columns])?;
    Tensor::computed(executor, layout, |out| executor.resize(input, resize, out))
}

fn shuffled<T: Element>(
    input: &(impl AsView<T> + ?Sized),
    shuffle: &PixelShuffle,
) -> Result<Tensor<T>> {
    let executor = input.executor();
    let input = input.as_view();
    let [images, channels, ..] = image_shape("pixel_shuffle", input.shape())?;
    let [rows, columns] = shuffle.output_size();
    let shape = [images, shuffle.output_channels(channels)?, rows, columns];
    let layout = layout_in_order_of(input.layout(), &shape)?;
    Tensor::computed(executor, layout, |out| executor.pixel_shuffle(input, shuffle, out))
}

impl<T: Element> Tensor<T> {
    /// Cuts an axis into parts of `size`, of which the last may be shorter. They share the storage.
    ///
    /// # Errors
    /// If there is no such axis, or `size` is 0.
    pub fn split(&self, size: usize, axis: usize) -> Result<Vec<Self>> {
        let len = axis_len("split", self.shape(), axis)?;
        require!(size > 0, "split", "the size of a part must be positive");
        // An empty axis gives one empty part.
        (0..len.max(1))
            .step_by(size)
            .map(|start| self.narrow(axis, start..start + size.min(len - start)))
            .collect()
    }

    /// Cuts an axis into parts of these sizes, which share the storage.
    ///
    /// # Errors
    /// If there is no such axis, or the sizes do not add up to its length.
    pub fn split_with_sizes(&self, sizes: &[usize], axis: usize) -> Result<Vec<Self>> {
        let len = axis_len("split", self.shape(), axis)?;
        let total = sizes.iter().copied().fold(0, usize::saturating_add);
        require!(total == len, "split", "sizes {sizes:?} do not add up to {len}");

        let mut parts = Vec::with_capacity(sizes.len());
        let mut start = 0;
        for &size in sizes {
            parts.push(self.narrow(axis, start..start + size)?);
            start += size;
        }
        Ok(parts)
    }

    /// Cuts an axis into at most `chunks` parts, as [`split`](Self::split) does with the smallest
    /// size that allows this.
    ///
    /// # Errors
    /// If there is no such axis, or `chunks` is 0.
    pub fn chunk(&self, chunks: usize, axis: usize) -> Result<Vec<Self>> {
        require!(chunks > 0, "chunk", "the number of chunks must be positive");
        let len = axis_len("chunk", self.shape(), axis)?;
        self.split(len.div_ceil(chunks).max(1), axis)
    }

    /// Joins tensors or views along an axis that they have.
    ///
    /// # Errors
    /// If there is no part or no such axis, the shapes differ on another axis, or the memory
    /// cannot be had.
    pub fn concat(parts: &[impl AsView<T>], axis: usize) -> Result<Self> {
        let views: Vec<_> = parts.iter().map(AsView::as_view).collect();
        let shape = concat_shape(views.iter().map(View::shape), axis)?;
        let executor = parts[0].executor();
        let layout = layout_in_order_of(views[0].layout(), &shape)?;
        Self::computed(executor, layout, |out| executor.concat(&views, axis, out))
    }

    /// Joins tensors or views of one shape along a new axis.
    ///
    /// # Errors
    /// If there is no part, the shapes differ, `axis` is above their rank, or the memory cannot be
    /// had.
    pub fn stack(parts: &[impl AsView<T>], axis: usize) -> Result<Self> {
        let views = parts.iter().map(|part| part.as_view().insert_axis(axis));
        let views =
            views.collect::<Result<Vec<_>, _>>().map_err(|error| invalid("stack", error))?;
        let shape = concat_shape(views.iter().map(View::shape), axis)
            .map_err(|error| invalid("stack", error))?;
        let executor = parts[0].executor().without_partition();
        let layout = Layout::row_major(&shape)?;
        Self::computed(&executor, layout, |out| executor.concat(&views, axis, out))
    }
}
