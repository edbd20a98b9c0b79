//! Convolutions and their gradients.
//!
//! The forward pass rewrites every convolution as planar ones, which are over two axes. So only those
//! need a gradient.

mod forward;
mod gradient;
mod planar;

pub(crate) use self::forward::add_planar;
pub(super) use self::gradient::conv;
