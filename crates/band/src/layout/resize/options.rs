//! The choices that define a resize.

use super::NAME;
use crate::error::{Error, Result};

/// The most rows or columns that an image can have, so that a tap's index fits in `u32`.
pub(super) const MAX_SIDE: usize = 1 << 30;

/// How a resize finds the value between input pixels.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Interpolation {
    /// The pixel that the position rounds to. It moves elements of any type.
    Nearest(Rounding),
    /// A weighted sum of two pixels along each axis, for `f32` and `f64`.
    Linear,
    /// Keys's cubic convolution of four pixels along each axis, for `f32` and `f64`. It holds the
    /// coefficient `a`, which is -0.75 in PyTorch and OpenCV and -0.5 in Catmull-Rom splines.
    Cubic(f32),
}

/// How nearest interpolation rounds a position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rounding {
    /// To the nearest pixel, and down from halfway: ONNX's `round_prefer_floor`.
    #[default]
    HalfDown,
    /// To the nearest pixel, and up from halfway: ONNX's `round_prefer_ceil`.
    HalfUp,
    /// Down to the pixel before.
    Floor,
    /// Up to the pixel after.
    Ceil,
}

/// Where output pixel `x` lies in the input. The names are those of ONNX's `Resize`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Coordinates {
    /// `(x + 0.5) / scale - 0.5`, as in PyTorch with `align_corners=False`.
    #[default]
    HalfPixel,
    /// As [`HalfPixel`](Self::HalfPixel), but centred when a given scale does not fill the output.
    HalfPixelSymmetric,
    /// As [`HalfPixel`](Self::HalfPixel), but a lone output pixel lies at 0.
    PytorchHalfPixel,
    /// The first and the last pixels of both images coincide. The scale plays no part.
    AlignCorners,
    /// `x / scale`.
    Asymmetric,
    /// `(x + 0.5) / scale`.
    TfHalfPixelForNearest,
}

/// The options of a [`Resize`](crate::Resize).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct ResizeOptions {
    /// How values between pixels are found.
    pub interpolation: Interpolation,
    /// Where output pixels lie in the input.
    pub coordinates: Coordinates,
    /// The scales of rows and columns, if they are not the ratios of the sizes.
    pub scales: Option<[f64; 2]>,
    /// Whether pixels outside the input get no weight, rather than the edge's value.
    pub exclude_outside: bool,
    /// Whether shrinking widens the filter, so that every input pixel counts.
    pub antialias: bool,
    /// Where the first and the last output lie, on rows and on columns, from 0 for the first input
    /// pixel to 1 for the last. It takes the place of the coordinates.
    pub crop: Option<[[f64; 2]; 2]>,
}

impl ResizeOptions {
    /// The options for an interpolation at half-pixel coordinates.
    pub const fn new(interpolation: Interpolation) -> Self {
        Self {
            interpolation,
            coordinates: Coordinates::HalfPixel,
            scales: None,
            exclude_outside: false,
            antialias: false,
            crop: None,
        }
    }

    /// PyTorch's `nearest`: asymmetric coordinates, rounded down.
    pub const fn nearest() -> Self {
        Self::new(Interpolation::Nearest(Rounding::Floor)).coordinates(Coordinates::Asymmetric)
    }

    /// PyTorch's `bilinear`.
    pub const fn linear() -> Self {
        Self::new(Interpolation::Linear)
    }

    /// PyTorch's `bicubic`.
    pub const fn cubic() -> Self {
        Self::new(Interpolation::Cubic(-0.75))
    }

    /// Sets where output pixels lie in the input.
    #[must_use]
    pub const fn coordinates(self, coordinates: Coordinates) -> Self {
        Self { coordinates, ..self }
    }

    /// Steps through the input by these scales of rows and columns. They differ from the ratios of
    /// the sizes when the output's size was rounded: 7 pixels scaled by 1.5 become 10.
    #[must_use]
    pub const fn scales(self, scales: [f64; 2]) -> Self {
        Self { scales: Some(scales), ..self }
    }

    /// Gives pixels outside the input no weight, and scales the other weights to sum to one.
    #[must_use]
    pub const fn exclude_outside(self, exclude_outside: bool) -> Self {
        Self { exclude_outside, ..self }
    }

    /// Widens a linear or cubic filter when shrinking. With
    /// [`exclude_outside`](Self::exclude_outside), this is what Pillow and torchvision do.
    #[must_use]
    pub const fn antialias(self, antialias: bool) -> Self {
        Self { antialias, ..self }
    }

    /// Resizes a part of the input, whose `[start, end]` on rows and columns run from 0 to 1.
    #[must_use]
    pub const fn crop(self, crop: [[f64; 2]; 2]) -> Self {
        Self { crop: Some(crop), ..self }
    }

    /// Checks that these options can resize between images of these `[rows, columns]`.
    pub(super) fn check(&self, input_size: [usize; 2], output_size: [usize; 2]) -> Result<()> {
        let refuse = |reason: &str| {
            Err(Error::invalid(NAME, format!("from {input_size:?} to {output_size:?}: {reason}")))
        };

        if input_size.iter().chain(&output_size).any(|&side| side > MAX_SIDE) {
            return refuse(&format!("a side can be at most {MAX_SIDE}"));
        }
        if (0..2).any(|side| input_size[side] == 0 && output_size[side] > 0) {
            return refuse("an empty side has no pixel to take values from");
        }
        if let Some(scales) = self.scales
            && !scales.iter().all(|scale| scale.is_normal() && *scale > 0.0)
        {
            return refuse(&format!("scales {scales:?} must be positive and finite"));
        }
        if let Interpolation::Cubic(coefficient) = self.interpolation
            && !coefficient.is_finite()
        {
            return refuse(&format!("the cubic coefficient {coefficient} must be finite"));
        }
        if let Some(crop) = self.crop
            && !crop.iter().all(|[start, end]| (end - start).is_finite() && start <= end)
        {
            return refuse(&format!(
                "the crop {crop:?} must be finite, and must not run backwards"
            ));
        }
        Ok(())
    }
}
