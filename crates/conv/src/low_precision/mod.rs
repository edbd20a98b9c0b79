//! Convolution of int8.
//!
//! A [`LowPrecisionFilter`] holds weights, packed for one instruction set. A
//! [`LowPrecisionConvolution`] applies it to batches of images of one size, and computes any region
//! of the output from a [`Request`]. Views are `[images, channels, rows, columns]` with any
//! strides.
//!
//! The output is taken in small rectangles. What one reads is first *staged*: copied to scratch
//! with its padding, so that every pixel's taps lie at the same offsets. Then it is a product of
//! matrices, or for int8 and a 3×3 kernel it may be Winograd's transform, which is exact too.

mod convolution;
mod filter;
mod job;
mod phase;
mod request;
mod sizes;
mod stage;
mod winograd;

pub use self::convolution::LowPrecisionConvolution;
pub use self::filter::LowPrecisionFilter;
pub use self::request::{Piece, Request};
