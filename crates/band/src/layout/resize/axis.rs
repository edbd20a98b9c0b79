//! Where each output pixel lies along one axis, and which input pixels it reads.
//!
//! Positions are measured in input pixels, with the centre of pixel `i` at `i`. They are worked out
//! in `f64`, whatever the type of the elements.

use std::ops::Range;

use super::options::{Coordinates, Interpolation, ResizeOptions, Rounding};
use crate::layout::region::Side;

/// One axis of a resize. Positions never decrease from one output to the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Axis {
    pub(super) input_len: usize,
    pub(super) output_len: usize,
    interpolation: Interpolation,
    coordinates: Coordinates,
    exclude_outside: bool,
    /// The scale, if it is not the ratio of the lengths.
    scale: Option<f64>,
    /// Where the first and the last output lie, as fractions of the input.
    crop: Option<[f64; 2]>,
    /// Distances are multiplied by this before they are weighed, which widens the filter. It is 1
    /// unless the axis shrinks with antialiasing.
    filter_scale: f64,
    /// The factor, if output `x` is a copy of input `x / factor`.
    pub(super) repeats: Option<usize>,
}

impl Axis {
    /// One side of a resize, whose options have been checked.
    pub(super) fn new(
        side: Side,
        input_len: usize,
        output_len: usize,
        options: ResizeOptions,
    ) -> Self {
        let scale = options.scales.map(|scales| side.pick(scales));
        let filter_scale = if options.antialias && output_len > 0 {
            let ratio = scale.unwrap_or(output_len as f64 / input_len as f64);
            // The lower limit keeps the filter within a few times the input's length.
            ratio.max(0.5 / input_len as f64).min(1.0)
        } else {
            1.0
        };
        let mut axis = Self {
            input_len,
            output_len,
            interpolation: options.interpolation,
            coordinates: options.coordinates,
            exclude_outside: options.exclude_outside,
            scale,
            crop: options.crop.map(|crop| side.pick(crop)),
            filter_scale,
            repeats: None,
        };

        // An axis that is not resized copies, so that a NaN does not spread along it.
        if axis.is_identity() {
            axis.interpolation = Interpolation::Nearest(Rounding::Floor);
        }
        axis.repeats = axis.find_repeat_factor();
        axis
    }

    /// Whether each output lies exactly on the input of the same index, and is not blurred.
    fn is_identity(&self) -> bool {
        self.filter_scale == 1.0
            && (0..self.output_len).all(|output| self.position(output) == output as f64)
    }

    fn find_repeat_factor(&self) -> Option<usize> {
        let factor = self.output_len.checked_div(self.input_len)?;
        if factor == 0 || self.taps_per_output() != 1 {
            return None;
        }
        let is_repeat =
            |output: usize| self.clamp(self.first_tap(output)) as usize == output / factor;
        (0..self.output_len).all(is_repeat).then_some(factor)
    }

    /// The number of input pixels that each output reads. It is 1 or even.
    pub(super) fn taps_per_output(&self) -> usize {
        let radius: f64 = match self.interpolation {
            Interpolation::Nearest(_) => return 1,
            Interpolation::Linear => 1.0,
            Interpolation::Cubic(_) => 2.0,
        };
        2 * (radius / self.filter_scale).ceil() as usize
    }

    /// Converts a length in output pixels to one in input pixels.
    fn unscale(&self, length: f64) -> f64 {
        let Some(scale) = self.scale else {
            // Multiplying first keeps positions that fall on a pixel exact.
            return length * self.input_len as f64 / self.output_len as f64;
        };

        // Scales come from `f32`, in which 0.6 is slightly too large, so 3 / 0.6 would floor to 4
        // and not to 5. A quotient within that rounding error of a multiple of one half is taken to
        // be that multiple.
        let quotient = length / scale;
        let nearest_half = (quotient * 2.0).round() / 2.0;
        let tolerance = quotient * f64::from(f32::EPSILON) / 2.0;
        let is_close = (quotient - nearest_half).abs() <= tolerance;
        let scale_is_whole = scale.fract() == 0.0;
        if is_close && !scale_is_whole { nearest_half } else { quotient }
    }

    /// Where an output lies in the input.
    fn position(&self, output: usize) -> f64 {
        let x = output as f64;
        let input_len = self.input_len as f64;
        let output_len = self.output_len as f64;
        let is_lone_output = self.output_len == 1;

        if let Some([start, end]) = self.crop {
            let last_input = input_len - 1.0;
            let from_start = if is_lone_output {
                (end - start) * last_input / 2.0
            } else {
                x * (end - start) * last_input / (output_len - 1.0)
            };
            return from_start + start * last_input;
        }

        match self.coordinates {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if is_lone_output => 0.0,
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => self.unscale(x + 0.5) - 0.5,
            Coordinates::HalfPixelSymmetric => {
                let margin = (input_len - self.unscale(output_len)) / 2.0;
                margin + self.unscale(x + 0.5) - 0.5
            }
            Coordinates::AlignCorners => x * (input_len - 1.0) / (output_len - 1.0),
            Coordinates::Asymmetric => self.unscale(x),
            Coordinates::TfHalfPixelForNearest => self.unscale(x + 0.5),
        }
    }

    /// The first of the consecutive pixels that an output reads. It may lie outside the input.
    pub(super) fn first_tap(&self, output: usize) -> f64 {
        let position = self.position(output);
        match self.interpolation {
            Interpolation::Nearest(Rounding::HalfDown) => (position - 0.5).ceil(),
            Interpolation::Nearest(Rounding::HalfUp) => (position + 0.5).floor(),
            Interpolation::Nearest(Rounding::Floor) => position.floor(),
            Interpolation::Nearest(Rounding::Ceil) => position.ceil(),
            Interpolation::Linear | Interpolation::Cubic(_) => {
                position.floor() - taps_before_floor(self.taps_per_output())
            }
        }
    }

    /// The input pixel that is nearest to a whole-numbered position.
    pub(super) fn clamp(&self, pixel: f64) -> u32 {
        // The cast saturates, which turns a negative position into 0.
        (pixel as u32).min(self.input_len as u32 - 1)
    }

    /// Writes the weight of each tap of an output. The axis must have more than one tap.
    pub(super) fn write_weights(&self, output: usize, weights: &mut [f64]) {
        let position = self.position(output);
        let fraction = position - position.floor();
        let taps_before = taps_before_floor(weights.len());

        for (tap, weight) in weights.iter_mut().enumerate() {
            let distance = (tap as f64 - taps_before - fraction).abs() * self.filter_scale;
            *weight = match self.interpolation {
                Interpolation::Cubic(a) => cubic_weight(distance.min(2.0), a.into()),
                // This is `1 - distance` for the second of two taps, without its rounding errors.
                _ if self.filter_scale == 1.0 && tap == 1 => fraction,
                _ => (1.0 - distance).max(0.0),
            };
        }

        if self.exclude_outside || self.filter_scale < 1.0 {
            self.normalize(position.floor() - taps_before, weights);
        }
    }

    /// Scales the weights of the taps from `first_tap` on so that they sum to one, leaving out
    /// those outside the input if the options say so.
    fn normalize(&self, first_tap: f64, weights: &mut [f64]) {
        let input = 0.0..self.input_len as f64;
        let is_counted =
            |tap: usize| !self.exclude_outside || input.contains(&(first_tap + tap as f64));

        let sum: f64 =
            (0..weights.len()).filter(|&tap| is_counted(tap)).map(|tap| weights[tap]).sum();
        // A position wholly outside the input keeps its weights, and so the edge's value.
        if sum == 0.0 {
            return;
        }
        for (tap, weight) in weights.iter_mut().enumerate() {
            *weight = if is_counted(tap) { *weight / sum } else { 0.0 };
        }
    }

    /// The input pixels that these outputs read. Outputs past the end read none.
    pub(super) fn input_range(&self, outputs: Range<usize>) -> Range<usize> {
        let end = outputs.end.min(self.output_len);
        if outputs.start >= end {
            return 0..0;
        }
        let last_output = end - 1;
        if let Some(factor) = self.repeats {
            return outputs.start / factor..last_output / factor + 1;
        }
        let first = self.clamp(self.first_tap(outputs.start));
        let last = self.clamp(self.first_tap(last_output) + (self.taps_per_output() - 1) as f64);
        first as usize..last as usize + 1
    }
}

/// How many of an even number of taps come before the pixel that a position is rounded down to.
fn taps_before_floor(taps: usize) -> f64 {
    (taps / 2 - 1) as f64
}

/// The weight of a pixel at `distance`, from 0 to 2, in Keys's cubic convolution with coefficient
/// `a`.
fn cubic_weight(distance: f64, a: f64) -> f64 {
    if distance <= 1.0 {
        1.0 + distance * distance * ((a + 2.0) * distance - (a + 3.0))
    } else {
        a * (distance - 1.0) * (distance - 2.0) * (distance - 2.0)
    }
}
