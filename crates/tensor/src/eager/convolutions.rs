//! Convolutions of signals, images and volumes.

use bandwise_conv::Filter;
use bandwise_view::{Layout, View};

use crate::error::invalid;
use crate::{AsView, Conv, Conv1d, Conv2d, Conv3d, Result, Tensor, VolumeFilter};

/// The weights of a convolution: a tensor or a view, which is packed on each call, or a [`Filter`]
/// from [`Conv::pack`], or for volumes a [`VolumeFilter`].
#[derive(Clone, Debug)]
pub struct ConvWeights<'a>(Weights<'a>);

#[derive(Clone, Debug)]
enum Weights<'a> {
    Strided(View<'a, f32>),
    Filter(&'a Filter),
    VolumeFilter(&'a VolumeFilter),
}

impl<'a> From<&'a VolumeFilter> for ConvWeights<'a> {
    fn from(filter: &'a VolumeFilter) -> Self {
        Self(Weights::VolumeFilter(filter))
    }
}

impl<'a> From<&'a Filter> for ConvWeights<'a> {
    fn from(filter: &'a Filter) -> Self {
        Self(Weights::Filter(filter))
    }
}

impl<'a> From<View<'a, f32>> for ConvWeights<'a> {
    fn from(view: View<'a, f32>) -> Self {
        Self(Weights::Strided(view))
    }
}

impl<'a> From<&'a Tensor> for ConvWeights<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self(Weights::Strided(tensor.view()))
    }
}

/// Convolves signals or images, after packing the weights if they need it.
fn convolve<const D: usize>(
    input: &(impl AsView<f32> + ?Sized),
    weights: ConvWeights<'_>,
    options: &Conv<'_, D>,
) -> Result<Tensor> {
    let filter = match weights.0 {
        Weights::Strided(view) => &options.pack(view)?,
        Weights::Filter(filter) => filter,
        Weights::VolumeFilter(_) => {
            return Err(invalid("conv", "the filter was packed for volumes"));
        }
    };
    let executor = input.executor();
    let input = input.as_view();
    let layout = Layout::channels_last(&options.output_shape(input.shape(), filter)?)?;
    Tensor::computed(executor, layout, |out| executor.conv(input, filter, options, out))
}

/// Convolutions of `f32` signals, images and volumes, with PyTorch's shapes. Results are
/// channels-last in memory, which is what the next convolution reads fastest.
///
/// ```
/// use bandwise_tensor::prelude::*;
///
/// let image = Tensor::ones(&[1, 3, 8, 8])?;
/// let (weights, bias) = (Tensor::ones(&[2, 3, 3, 3])?, Tensor::from([0.5, -99.0]));
/// let options = Conv2d::new().stride(2).padding(1).bias(&bias).activation(Activation::Relu);
/// let features = image.conv2d(&weights, options.clone())?;
/// assert_eq!(features.shape(), [1, 2, 4, 4]);
/// assert_eq!([features[[0, 0, 1, 1]], features[[0, 1, 1, 1]]], [27.5, 0.0]);
///
/// let filter = options.pack(&weights)?; // once, for many images
/// assert_eq!(image.conv2d(&filter, options)?, features);
/// # Ok::<(), bandwise_tensor::Error>(())
/// ```
pub trait Convolutions: AsView<f32> {
    /// Convolves `[batch, channels, length]` with `[outputs, channels / groups, kernel]`.
    ///
    /// # Errors
    /// If the shapes and options do not fit each other, or the memory cannot be had.
    fn conv1d<'a>(&self, weights: impl Into<ConvWeights<'a>>, options: Conv1d) -> Result<Tensor> {
        convolve(self, weights.into(), &options)
    }

    /// Convolves `[batch, channels, rows, columns]` with
    /// `[outputs, channels / groups, kernel rows, kernel columns]`.
    ///
    /// # Errors
    /// If the shapes and options do not fit each other, or the memory cannot be had.
    fn conv2d<'a>(&self, weights: impl Into<ConvWeights<'a>>, options: Conv2d) -> Result<Tensor> {
        convolve(self, weights.into(), &options)
    }

    /// The transpose of [`conv1d`](Self::conv1d), with weights
    /// `[channels, outputs / groups, kernel]`.
    ///
    /// # Errors
    /// If the shapes and options do not fit each other, or the memory cannot be had.
    fn conv_transpose1d<'a>(
        &self,
        weights: impl Into<ConvWeights<'a>>,
        options: Conv1d<'_>,
    ) -> Result<Tensor> {
        self.conv1d(weights, options.transposed(true))
    }

    /// The transpose of [`conv2d`](Self::conv2d), with weights
    /// `[channels, outputs / groups, kernel rows, kernel columns]`.
    ///
    /// # Errors
    /// If the shapes and options do not fit each other, or the memory cannot be had.
    fn conv_transpose2d<'a>(
        &self,
        weights: impl Into<ConvWeights<'a>>,
        options: Conv2d<'_>,
    ) -> Result<Tensor> {
        self.conv2d(weights, options.transposed(true))
    }

    /// Convolves `[batch, channels, depth, rows, columns]` with
    /// `[outputs, channels / groups, kernel depth, kernel rows, kernel columns]`.
    ///
    /// # Errors
    /// If the shapes and options do not fit each other, or the memory cannot be had.
    fn conv3d<'a>(&self, weights: impl Into<ConvWeights<'a>>, options: Conv3d) -> Result<Tensor> {
        let filter = match weights.into().0 {
            Weights::Strided(view) => &options.pack_volume(view)?,
            Weights::VolumeFilter(filter) => filter,
            Weights::Filter(_) => {
                return Err(invalid("conv3d", "the filter was packed for images"));
            }
        };
        let executor = self.executor();
        let input = self.as_view();
        let layout = Layout::channels_last(&options.volume_shape(input.shape(), filter)?)?;
        Tensor::computed(executor, layout, |out| executor.conv3d(input, filter, &options, out))
    }

    /// The transpose of [`conv3d`](Self::conv3d), with weights
    /// `[channels, outputs / groups, kernel…]`.
    ///
    /// # Errors
    /// If the shapes and options do not fit each other, or the memory cannot be had.
    fn conv_transpose3d<'a>(
        &self,
        weights: impl Into<ConvWeights<'a>>,
        options: Conv3d<'_>,
    ) -> Result<Tensor> {
        self.conv3d(weights, options.transposed(true))
    }
}

for_tensors_and_views!(Convolutions for f32);
