//! Which input pixels each output pixel reads along one axis, and with what weights.

use std::ops::Range;

use bandwise_storage::Element;
use num_traits::Float;

use super::{Coordinates, Interpolation, ResizeOptions, Rounding};
use crate::{Error, Result};

/// The taps of every output along one axis. Indices never decrease from one output to the next.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Taps {
    pub(super) input_len: usize,
    /// Taps for each output: 1, 2 or 4.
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
    fn all_weights(taps: &Taps) -> &[Self];

    #[inline]
    fn weights(taps: &Taps, outputs: Range<usize>) -> &[Self] {
        let range = outputs.start * taps.count..outputs.end * taps.count;
        Self::all_weights(taps).get(range).unwrap_or(&[])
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

/// One axis of a resize.
#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    pub(super) input_len: usize,
    pub(super) output_len: usize,
    pub(super) scale: Option<f64>,
}

impl Axis {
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
    fn position(&self, coordinates: Coordinates, x: usize) -> f64 {
        let (x, inputs, outputs) = (x as f64, self.input_len as f64, self.output_len as f64);
        match coordinates {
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
}

impl Taps {
    pub(super) fn new(axis: Axis, options: &ResizeOptions) -> Result<Self> {
        let positions = (0..axis.output_len).map(|x| axis.position(options.coordinates, x));
        // An axis that is not resized copies, so that a NaN does not spread along it.
        let on_pixels = positions.clone().enumerate().all(|(x, position)| position == x as f64);
        let interpolation =
            if on_pixels { Interpolation::Nearest(Rounding::Floor) } else { options.interpolation };
        let count = match interpolation {
            Interpolation::Nearest(_) => 1,
            Interpolation::Linear => 2,
            Interpolation::Cubic(_) => 4,
        };
        let mut taps = Self::with_room(axis, count)?;
        for position in positions {
            let (below, t) = (position.floor(), position - position.floor());
            match interpolation {
                Interpolation::Nearest(rounding) => {
                    taps.indices.push(taps.clamp(round(position, rounding)));
                }
                Interpolation::Linear => taps.push(below, [1.0 - t, t], options.exclude_outside),
                Interpolation::Cubic(a) => {
                    let weights = [1.0 + t, t, 1.0 - t, 2.0 - t].map(|d| keys(d, a.into()));
                    taps.push(below - 1.0, weights, options.exclude_outside);
                }
            }
        }
        let factor = axis.output_len.checked_div(axis.input_len).unwrap_or(0);
        let mut groups = taps.indices.chunks(factor.max(1)).zip(0..);
        if count == 1 && factor > 0 && groups.all(|(group, x)| group.iter().all(|&i| i == x)) {
            taps.repeats = Some(factor);
        }
        Ok(taps)
    }

    fn with_room(axis: Axis, count: usize) -> Result<Self> {
        fn room<T>(len: usize) -> Result<Vec<T>> {
            let mut list = Vec::new();
            let refusal =
                |cause| Error::invalid("resize", format!("a table of {len} taps: {cause}"));
            list.try_reserve_exact(len).map(|()| list).map_err(refusal)
        }
        let len = axis.output_len * count;
        let weighted = if count > 1 { len } else { 0 };
        let (indices, weights, weights_f32) = (room(len)?, room(weighted)?, room(weighted)?);
        Ok(Self { input_len: axis.input_len, count, indices, weights, weights_f32, repeats: None })
    }

    fn clamp(&self, index: f64) -> u32 {
        (index as u32).min(self.input_len as u32 - 1)
    }

    /// Adds an output that reads consecutive pixels from `first`.
    fn push<const N: usize>(&mut self, first: f64, mut weights: [f64; N], exclude_outside: bool) {
        let pixels: [f64; N] = std::array::from_fn(|tap| first + tap as f64);
        if exclude_outside {
            let is_inside = |tap: usize| (0.0..self.input_len as f64).contains(&pixels[tap]);
            let kept: [f64; N] =
                std::array::from_fn(|i| if is_inside(i) { weights[i] } else { 0.0 });
            let sum: f64 = kept.iter().sum();
            // A position wholly outside the input keeps the edge's value.
            if sum != 0.0 {
                weights = kept.map(|weight| weight / sum);
            }
        }
        self.indices.extend(pixels.map(|pixel| self.clamp(pixel)));
        self.weights.extend(weights);
        self.weights_f32.extend(weights.map(|weight| weight as f32));
    }

    pub(super) fn output_len(&self) -> usize {
        self.indices.len() / self.count
    }

    #[inline]
    pub(super) fn indices(&self, outputs: Range<usize>) -> &[u32] {
        &self.indices[outputs.start * self.count..outputs.end * self.count]
    }

    pub(super) fn input_range(&self, outputs: Range<usize>) -> Range<usize> {
        let end = outputs.end.min(self.output_len());
        let indices = self.indices(outputs.start.min(end)..end);
        match (indices.first(), indices.last()) {
            (Some(&first), Some(&last)) => first as usize..last as usize + 1,
            _ => 0..0,
        }
    }
}

fn round(position: f64, rounding: Rounding) -> f64 {
    match rounding {
        Rounding::HalfDown => (position - 0.5).ceil(),
        Rounding::HalfUp => (position + 0.5).floor(),
        Rounding::Floor => position.floor(),
        Rounding::Ceil => position.ceil(),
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
