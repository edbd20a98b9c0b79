//! Conversion from the `image` crate's buffers.

use bandwise_storage::Element;
use bandwise_view::Layout;
use image::{ImageBuffer, Pixel};

use crate::Tensor;
use crate::error::or_panic;

/// A tensor of shape `[channels, height, width]` over the image's own memory, without a copy.
/// The channels of a pixel stay together, which is the order that convolutions prefer.
///
/// ```
/// let image = image::RgbImage::from_pixel(4, 2, image::Rgb([10, 20, 30]));
/// let tensor = bandwise_tensor::Tensor::from(image);
/// assert_eq!((tensor.shape(), tensor[[2, 1, 3]]), (&[3, 2, 4][..], 30));
/// ```
impl<T: Element, P: Pixel<Subpixel = T>> From<ImageBuffer<P, Vec<T>>> for Tensor<T> {
    fn from(image: ImageBuffer<P, Vec<T>>) -> Self {
        let shape = [P::CHANNEL_COUNT.into(), image.height() as usize, image.width() as usize];
        let rows_columns_channels = [1, 2, 0];
        let channels_last = or_panic(Layout::dense(&shape, &rows_columns_channels));
        or_panic(Self::from_buffer(image.into_raw().into(), channels_last))
    }
}
