//! Convolutions and their gradients.
//!
//! The forward pass rewrites every convolution as planar ones, which are over two axes. So only those
//! need a gradient.

mod forward;
mod gradient;
mod planar;

pub(crate) use self::forward::add_planar;
pub(super) use self::gradient::conv;

/// The axis of the rows, both in a batch of images and in a planar filter.
const ROW_AXIS: usize = 2;
/// The axis of the columns, both in a batch of images and in a planar filter.
const COLUMN_AXIS: usize = 3;
