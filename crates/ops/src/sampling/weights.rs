//! The weighted pixels that make up one sample, and the kernel that adds them up.
//!
//! A sample is found along one axis at a time, and [`outer_product`] joins the axes.

use bandwise_simd::{Kernel, Simd};
use smallvec::{SmallVec, smallvec};

/// A pixel's index, along one axis or row-major among several, and its weight.
#[derive(Clone, Copy)]
pub(super) struct WeightedPixel {
    pub(super) pixel: usize,
    pub(super) weight: f32,
}

/// The pixels of a sample. The 16 pixels of a bicubic sample fit without an allocation.
pub(super) type WeightedPixels = SmallVec<[WeightedPixel; 16]>;

/// The start of a sample in a stack of images, whose first axis chooses the image.
pub(super) fn in_image(image: usize, weight: f32) -> WeightedPixels {
    smallvec![WeightedPixel { pixel: image, weight }]
}

/// Joins the pixels along some `outer` axes with those along one more, which has `inner_len`
/// pixels.
pub(super) fn outer_product(
    outer: &[WeightedPixel],
    inner: &[WeightedPixel],
    inner_len: usize,
) -> WeightedPixels {
    let mut joined = WeightedPixels::new();
    for outer in outer {
        joined.extend(inner.iter().map(|inner| WeightedPixel {
            pixel: outer.pixel * inner_len + inner.pixel,
            weight: outer.weight * inner.weight,
        }));
    }
    joined
}

/// Gives `weights` to consecutive whole positions along an axis, from `first` on. `locate` turns a
/// position into the pixel that stands there, or into `None` for a zero, which is left out.
pub(super) fn consecutive(
    first: f32,
    weights: &[f32],
    locate: impl Fn(f32) -> Option<usize>,
) -> WeightedPixels {
    let mut pixels = WeightedPixels::new();
    for (step, &weight) in weights.iter().enumerate() {
        if let Some(pixel) = locate(first + step as f32) {
            pixels.push(WeightedPixel { pixel, weight });
        }
    }
    pixels
}

/// The two pixels of a linear interpolation along an axis. `locate` is as for [`consecutive`].
pub(super) fn linear(position: f32, locate: impl Fn(f32) -> Option<usize>) -> WeightedPixels {
    let fraction = position - position.floor();
    consecutive(position.floor(), &[1.0 - fraction, fraction], locate)
}

/// The four pixels of a cubic convolution along an axis. `locate` is as for [`consecutive`].
pub(super) fn cubic(position: f32, locate: impl Fn(f32) -> Option<usize>) -> WeightedPixels {
    // Keys's kernel has one polynomial for distances `d` up to 1, and another for those up to 2.
    const A: f32 = -0.75;
    let near = |d: f32| ((A + 2.0) * d - (A + 3.0)) * d * d + 1.0;
    let far = |d: f32| ((A * d - 5.0 * A) * d + 8.0 * A) * d - 4.0 * A;

    let fraction = position - position.floor();
    let weights = [far(fraction + 1.0), near(fraction), near(1.0 - fraction), far(2.0 - fraction)];
    consecutive(position.floor() - 1.0, &weights, locate)
}

/// The pixel at a whole position, if that lies on an axis of `len`.
pub(super) fn inside(position: f32, len: usize) -> Option<usize> {
    let pixel = position as usize;
    (position >= 0.0 && pixel < len).then_some(pixel)
}

/// The kernel that adds some channels of weighted pixels to `sums`, in the pixels' order.
pub(super) struct AddPixels<'a> {
    /// The image's values, from the first channel that is summed.
    pub(super) values: &'a [f32],
    /// The number of channels in a whole pixel.
    pub(super) channels: usize,
    pub(super) pixels: &'a [WeightedPixel],
    pub(super) sums: &'a mut [f32],
}

impl Kernel for AddPixels<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        for &WeightedPixel { pixel, weight } in self.pixels {
            for (sum, value) in self.sums.iter_mut().zip(&self.values[pixel * self.channels..]) {
                *sum += weight * value;
            }
        }
    }
}
