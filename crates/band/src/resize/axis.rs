//! Where each output pixel lies along one axis, and which input pixels it reads.

use std::ops::Range;

use super::{Coordinates, Interpolation, ResizeOptions, Rounding};

/// One axis of a resize. Positions never decrease from one output to the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Axis {
    pub(super) input_len: usize,
    pub(super) output_len: usize,
    scale: Option<f64>,
    crop: Option<[f64; 2]>,
    pub(super) options: ResizeOptions,
    /// The filter's width is divided by this, which is 1 unless it antialiases.
    shrink: f64,
    /// The factor, if output `x` is a copy of input `x / factor`.
    pub(super) repeats: Option<usize>,
}

impl Axis {
    /// The rows (`side` 0) or columns.
    pub(super) fn new(
        side: usize,
        [input_len, output_len]: [usize; 2],
        options: ResizeOptions,
    ) -> Self {
        let (scale, crop) = (options.scales.map(|it| it[side]), options.crop.map(|it| it[side]));
        let ratio = scale.unwrap_or(output_len as f64 / input_len as f64);
        let shrink = if options.antialias && output_len > 0 {
            ratio.max(0.5 / input_len as f64).min(1.0)
        } else {
            1.0
        };
        let mut axis = Self { input_len, output_len, scale, crop, options, shrink, repeats: None };
        // An axis that is not resized copies, so that a NaN does not spread along it.
        if shrink == 1.0 && (0..output_len).all(|x| axis.position(x) == x as f64) {
            axis.options.interpolation = Interpolation::Nearest(Rounding::Floor);
        }
        let factor = output_len.checked_div(input_len).unwrap_or(0);
        let repeats = |x: usize| axis.clamp(axis.first_pixel(x)) as usize == x / factor;
        axis.repeats =
            (axis.count() == 1 && factor > 0 && (0..output_len).all(repeats)).then_some(factor);
        axis
    }

    /// The taps of each output.
    pub(super) fn count(&self) -> usize {
        match self.options.interpolation {
            Interpolation::Nearest(_) => 1,
            Interpolation::Linear => 2 * (1.0 / self.shrink).ceil() as usize,
            Interpolation::Cubic(_) => 2 * (2.0 / self.shrink).ceil() as usize,
        }
    }

    fn unscale(&self, position: f64) -> f64 {
        let Some(scale) = self.scale else {
            // Multiplying first keeps positions that fall on a pixel exact.
            return position * self.input_len as f64 / self.output_len as f64;
        };
        // Scales come from `f32`, where 0.6 is a little over. Without this, 3 / 0.6 floors to 4.
        let quotient = position / scale;
        let half_step = (quotient * 2.0).round() / 2.0;
        let is_close = (quotient - half_step).abs() <= quotient * f64::from(f32::EPSILON) / 2.0;
        if is_close && scale.fract() != 0.0 { half_step } else { quotient }
    }

    /// Where output `x` lies in the input.
    fn position(&self, x: usize) -> f64 {
        let (x, inputs, outputs) = (x as f64, self.input_len as f64, self.output_len as f64);
        if let Some([start, end]) = self.crop {
            let (x, steps) = if self.output_len == 1 { (1.0, 2.0) } else { (x, outputs - 1.0) };
            return x * (end - start) * (inputs - 1.0) / steps + start * (inputs - 1.0);
        }
        match self.options.coordinates {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if self.output_len == 1 => {
                0.0
            }
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => self.unscale(x + 0.5) - 0.5,
            Coordinates::HalfPixelSymmetric => {
                (inputs - self.unscale(outputs)) / 2.0 + self.unscale(x + 0.5) - 0.5
            }
            Coordinates::AlignCorners => x * (inputs - 1.0) / (outputs - 1.0),
            Coordinates::Asymmetric => self.unscale(x),
            Coordinates::TfHalfPixelForNearest => self.unscale(x + 0.5),
        }
    }

    /// The first of the consecutive pixels that output `x` reads. It may lie outside the input.
    pub(super) fn first_pixel(&self, x: usize) -> f64 {
        let position = self.position(x);
        match self.options.interpolation {
            Interpolation::Nearest(Rounding::HalfDown) => (position - 0.5).ceil(),
            Interpolation::Nearest(Rounding::HalfUp) => (position + 0.5).floor(),
            Interpolation::Nearest(Rounding::Floor) => position.floor(),
            Interpolation::Nearest(Rounding::Ceil) => position.ceil(),
            _ => position.floor() - (self.count() / 2 - 1) as f64,
        }
    }

    pub(super) fn clamp(&self, pixel: f64) -> u32 {
        (pixel as u32).min(self.input_len as u32 - 1)
    }

    /// Writes the weights of output `x`, if it has several taps.
    pub(super) fn weigh(&self, x: usize, weights: &mut [f64]) {
        let (position, before) = (self.position(x), (weights.len() / 2 - 1) as f64);
        let past = position - position.floor();
        for (tap, weight) in weights.iter_mut().enumerate() {
            let distance = (tap as f64 - before - past).abs() * self.shrink;
            *weight = match self.options.interpolation {
                Interpolation::Cubic(a) => keys(distance.min(2.0), a.into()),
                _ if self.shrink == 1.0 && tap == 1 => past,
                _ => (1.0 - distance).max(0.0),
            };
        }
        let first = position.floor() - before;
        let counts = |tap: usize| {
            !self.options.exclude_outside
                || (0.0..self.input_len as f64).contains(&(first + tap as f64))
        };
        let sum: f64 = (0..weights.len()).filter(|&tap| counts(tap)).map(|tap| weights[tap]).sum();
        // A position wholly outside the input keeps the edge's value.
        if sum != 0.0 && (self.options.exclude_outside || self.shrink < 1.0) {
            (0..weights.len())
                .for_each(|tap| weights[tap] = if counts(tap) { weights[tap] / sum } else { 0.0 });
        }
    }

    pub(super) fn input_range(&self, outputs: Range<usize>) -> Range<usize> {
        let end = outputs.end.min(self.output_len);
        match self.repeats {
            _ if outputs.start >= end => 0..0,
            Some(factor) => outputs.start / factor..(end - 1) / factor + 1,
            None => {
                let last = self.first_pixel(end - 1) + (self.count() - 1) as f64;
                self.clamp(self.first_pixel(outputs.start)) as usize..self.clamp(last) as usize + 1
            }
        }
    }
}

/// The weight of a pixel at `distance`, from 0 to 2, in cubic convolution with coefficient `a`.
fn keys(distance: f64, a: f64) -> f64 {
    if distance <= 1.0 {
        1.0 + distance * distance * ((a + 2.0) * distance - (a + 3.0))
    } else {
        a * (distance - 1.0) * (distance - 2.0) * (distance - 2.0)
    }
}
