//! The ways to read an image between and beyond its pixels.

/// How a value is found between pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sampling {
    /// The nearest pixel, and the even one from halfway.
    Nearest,
    /// Two pixels on each axis.
    Linear,
    /// Cubic convolution of four pixels on each axis, with a coefficient of -0.75.
    Cubic,
}

/// What lies outside an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Boundary {
    /// Zeros.
    Zeros,
    /// Its edge.
    Border,
    /// Its mirror images.
    Reflection,
}
