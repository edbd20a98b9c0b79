//! Tables of the pixels that some outputs read along one axis, and of their weights.

use std::ops::Range;

use bandwise_storage::Element;
use num_traits::Float;

use super::axis::Axis;

/// The taps of some consecutive outputs. Indices never decrease from one output to the next.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Taps {
    first: usize,
    /// Taps for each output.
    pub(super) count: usize,
    indices: Vec<u32>,
    /// Empty when there is one tap, which copies.
    weights: Vec<f64>,
    /// The same weights, rounded.
    weights_f32: Vec<f32>,
    /// The factor, if output `x` is a copy of input `x / factor`.
    pub(super) repeats: Option<usize>,
}

/// An element type that can be interpolated.
pub(super) trait Weight: Float + Element {
    /// Whether its loops are compiled for each instruction set.
    const IS_TUNED: bool = size_of::<Self>() == size_of::<f32>();

    fn all_weights(taps: &Taps) -> &[Self];

    #[inline]
    fn weights(taps: &Taps, outputs: Range<usize>) -> &[Self] {
        Self::all_weights(taps).get(taps.range(outputs)).unwrap_or(&[])
    }
}

impl Weight for f32 {
    fn all_weights(taps: &Taps) -> &[Self] {
        &taps.weights_f32
    }
}

impl Weight for f64 {
    fn all_weights(taps: &Taps) -> &[Self] {
        &taps.weights
    }
}

impl Taps {
    pub(super) fn new(axis: &Axis, outputs: Range<usize>) -> Self {
        let (first, count) = (outputs.start, axis.count());
        let mut indices = Vec::with_capacity(outputs.len() * count);
        for pixel in outputs.clone().map(|x| axis.first_pixel(x)) {
            indices.extend((0..count).map(|tap| axis.clamp(pixel + tap as f64)));
        }
        let mut weights = vec![0.0; if count > 1 { indices.len() } else { 0 }];
        weights
            .chunks_exact_mut(count)
            .zip(outputs)
            .for_each(|(weights, x)| axis.weigh(x, weights));
        let weights_f32 = weights.iter().map(|&weight| weight as f32).collect();
        Self { first, count, indices, weights, weights_f32, repeats: axis.repeats }
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.indices) + size_of_val(&*self.weights) + size_of_val(&*self.weights_f32)
    }

    #[inline]
    fn range(&self, outputs: Range<usize>) -> Range<usize> {
        (outputs.start - self.first) * self.count..(outputs.end - self.first) * self.count
    }

    #[inline]
    pub(super) fn indices(&self, outputs: Range<usize>) -> &[u32] {
        &self.indices[self.range(outputs)]
    }
}
