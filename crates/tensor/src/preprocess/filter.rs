//! Where a resized photo lies along one axis of the output, and the filter that resizes it there.
//!
//! The weights are worked out with Pillow's operations in Pillow's order, so that they round to the
//! same fixed-point numbers.

use std::ops::Range;

use bandwise_simd::resample::{Filter, WEIGHT_BITS};

/// A weight of one, in fixed point.
const ONE: f64 = (1 << WEIGHT_BITS) as f64;
/// The longest window whose weights are rounded each on its own, as Pillow's are. In a longer one
/// they have so few bits that their sum would drift from one, and at last be zero.
const MAX_PLAIN_WINDOW: usize = 1 << 17;

/// Where the resized photo lies along one axis of the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Placement {
    /// The length of the photo.
    pub(super) photo_len: usize,
    /// The length of the whole resized photo, before any crop.
    pub(super) resized_len: usize,
    /// The length of the output.
    pub(super) output_len: usize,
    /// The output index at which the resized photo starts. It is negative for a crop.
    pub(super) offset: isize,
}

impl Placement {
    /// The outputs that show the photo. The others are its border.
    fn shown(&self) -> Range<usize> {
        let start = self.offset.max(0).unsigned_abs();
        let end = self.resized_len.saturating_add_signed(self.offset);
        start..end.min(self.output_len)
    }

    /// The indices, in the whole resized photo, of the outputs that show it.
    fn resized_range(&self) -> Range<usize> {
        let shown = self.shown();
        shown.start.wrapping_add_signed(-self.offset)..shown.end.wrapping_add_signed(-self.offset)
    }
}

/// How the weight of a pixel falls with its distance from an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Curve {
    /// The bilinear filter.
    Triangle,
    /// The bicubic filter: Keys's, with a coefficient of -0.5.
    CatmullRom,
}

impl Curve {
    /// The distance from which the weight is zero.
    fn radius(self) -> f64 {
        match self {
            Self::Triangle => 1.0,
            Self::CatmullRom => 2.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        let x = distance.abs();
        match self {
            Self::Triangle if x < 1.0 => 1.0 - x,
            Self::CatmullRom if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::CatmullRom if x < 2.0 => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
            Self::Triangle | Self::CatmullRom => 0.0,
        }
    }
}

/// An antialiasing filter along one axis of the output.
#[derive(Debug)]
pub(super) struct PlacedFilter {
    /// The outputs that show the photo.
    pub(super) shown: Range<usize>,
    /// The filter, whose first output is the first of `shown`.
    pub(super) filter: Filter,
}

impl PlacedFilter {
    /// The filter that Pillow and torchvision use for this placement.
    pub(super) fn new(placement: Placement, curve: Curve) -> Self {
        // Positions are in pixels of the photo, and pixel `i` reaches from `i` to `i + 1`.
        let step = placement.photo_len as f64 / placement.resized_len as f64;
        // Where the photo shrinks, the curve is widened by as much.
        let widening = step.max(1.0);
        let radius = curve.radius() * widening;
        let distance_scale = 1.0 / widening;

        let mut filter = Filter::default();
        let mut weights = Vec::new();
        let mut fixed_weights = Vec::new();
        for output in placement.resized_range() {
            let center = (output as f64 + 0.5) * step;
            // The cast saturates, which turns a negative position into 0.
            let start = (center - radius + 0.5) as u32;
            let end = ((center + radius + 0.5) as u32).min(placement.photo_len as u32);
            let distance = |pixel: u32| (f64::from(pixel) - center + 0.5) * distance_scale;

            weights.clear();
            weights.extend((start..end).map(|pixel| curve.weight(distance(pixel))));
            to_fixed_point(&weights, &mut fixed_weights);
            // Where the step is whole, a window often ends with pixels of no weight.
            while fixed_weights.last() == Some(&0) {
                fixed_weights.pop();
            }
            filter.push(start as usize, &fixed_weights);
        }
        Self { shown: placement.shown(), filter }
    }

    /// The pixels of the photo that these outputs read, widened to whole pairs. Outputs in the
    /// border read none.
    pub(super) fn input_range(&self, outputs: Range<usize>) -> Range<usize> {
        let shown = outputs.start.max(self.shown.start)..outputs.end.min(self.shown.end);
        let mut windows = shown.map(|output| self.filter.pixels(output - self.shown.start));
        let Some(first) = windows.next() else {
            return 0..0;
        };
        // A trimmed window may end before an earlier one does.
        let end = windows.map(|window| window.end).fold(first.end, usize::max);
        first.start..end
    }
}

/// Replaces `fixed_weights` by `weights`, scaled to sum to one and rounded to fixed point.
fn to_fixed_point(weights: &[f64], fixed_weights: &mut Vec<i32>) {
    let sum: f64 = weights.iter().sum();
    let exact_weights = weights.iter().map(|weight| weight / sum * ONE);
    let round = |weight: f64| (weight + 0.5f64.copysign(weight)) as i32;

    fixed_weights.clear();
    if weights.len() <= MAX_PLAIN_WINDOW {
        fixed_weights.extend(exact_weights.map(round));
        return;
    }
    // Each weight makes up for the rounding of those before it.
    let mut owed = 0.0;
    for weight in exact_weights {
        let rounded = round(weight + owed);
        owed += weight - f64::from(rounded);
        fixed_weights.push(rounded);
    }
}
