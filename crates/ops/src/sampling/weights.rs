//! The weighted pixels of a sample along one axis.
//!
//! These functions are inlined into the kernels, so that they round with the kernels' instructions.

/// A pixel's index along an axis, and its weight.
#[derive(Clone, Copy)]
pub(super) struct WeightedPixel {
    pub(super) pixel: usize,
    pub(super) weight: f32,
}

/// Gives `weights` to consecutive whole positions along an axis, from `first` on. `locate` turns a
/// position into the pixel that stands there, or into `None` for a zero.
#[inline(always)]
pub(super) fn consecutive<const N: usize>(
    first: f32,
    weights: [f32; N],
    locate: impl Fn(f32) -> Option<usize>,
) -> [Option<WeightedPixel>; N] {
    let mut pixels = [None; N];
    for (step, &weight) in weights.iter().enumerate() {
        if let Some(pixel) = locate(first + step as f32) {
            pixels[step] = Some(WeightedPixel { pixel, weight });
        }
    }
    pixels
}

/// The two pixels of a linear interpolation along an axis. `locate` is as for [`consecutive`].
#[inline(always)]
pub(super) fn linear(
    position: f32,
    locate: impl Fn(f32) -> Option<usize>,
) -> [Option<WeightedPixel>; 2] {
    let fraction = position - position.floor();
    consecutive(position.floor(), [1.0 - fraction, fraction], locate)
}

/// The four pixels of a cubic convolution along an axis. `locate` is as for [`consecutive`].
#[inline(always)]
pub(super) fn cubic(
    position: f32,
    locate: impl Fn(f32) -> Option<usize>,
) -> [Option<WeightedPixel>; 4] {
    // Keys's kernel has one polynomial for distances `d` up to 1, and another for those up to 2.
    const A: f32 = -0.75;
    let near = |d: f32| ((A + 2.0) * d - (A + 3.0)) * d * d + 1.0;
    let far = |d: f32| ((A * d - 5.0 * A) * d + 8.0 * A) * d - 4.0 * A;

    let fraction = position - position.floor();
    let weights = [far(fraction + 1.0), near(fraction), near(1.0 - fraction), far(2.0 - fraction)];
    consecutive(position.floor() - 1.0, weights, locate)
}

/// The pixel at a whole position, if that lies on an axis of `len`.
#[inline(always)]
pub(super) fn inside(position: f32, len: usize) -> Option<usize> {
    // A cast to a signed integer takes half the instructions of one to an unsigned integer.
    let pixel = usize::try_from(position as i64).ok()?;
    (position >= 0.0 && pixel < len).then_some(pixel)
}
