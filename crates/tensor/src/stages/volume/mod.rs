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

/// The largest depth, or stride, dilation or padding along it. Their products cannot overflow.
const MAX_AMOUNT: usize = 1 << 24;

fn refused(reason: impl fmt::Display) -> Error {
    Error::invalid(NAME, reason)
}
