//! Convolution of volumes, which are `[volumes, channels, depth, area]`, as for
//! [`Planes`](super::Planes).
//!
//! An output plane is a 2-D convolution of the planes under its depth taps, joined along their
//! channels. Every kernel for images therefore serves, Winograd's too.

mod conv;
mod filter;

use std::fmt;

use bandwise_band::Error;

pub use self::conv::{VolumeConv, VolumeFrame};
pub use self::filter::{VolumeFilter, VolumeGeometry};

const NAME: &str = "conv3d";

/// The limit on the depth, and on the kernel, stride, dilation and padding along the depth. It
/// keeps the products of these amounts from overflowing.
const MAX_AMOUNT: usize = 1 << 24;

fn refused(reason: impl fmt::Display) -> Error {
    Error::invalid(NAME, reason)
}
