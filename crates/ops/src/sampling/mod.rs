//! Reading images of `f32` between their pixels.
//!
//! Images are row-major and channels-last, of shape `[images, .., channels]`, and each sample gives
//! a row of channels. So the pixels and weights of a position are worked out once, and vectors run
//! across the channels.

mod deformation;
mod grid;
mod images;
mod roi;
mod sample;
mod weights;

pub use deformation::Deformation;
pub use grid::{Boundary, GridSample, Sampling};
pub use roi::{RoiAlign, RoiMaxPool};
