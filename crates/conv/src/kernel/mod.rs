//! The kernels.
//!
//! Each kernel on channels-last operands has a function `run`, which takes a
//! [`Job`](crate::job::Job), and one that sizes its scratch if it needs any. Their safety rests on
//! the job being valid. Only [`planar`] takes operands of any strides, and checks its own request.
//!
//! | Module | The layers that it computes |
//! |---|---|
//! | [`direct`] | Any, with vectors across the outputs of a group |
//! | [`winograd`] | Those with square or 1-D kernels, and enough channels and pixels |
//! | [`depthwise`] | Those with one channel in each group |
//! | [`planar`] | Those with up to four inputs or outputs, and shallow row-major ones |
//! | [`groups`] | Those with many small groups |
//! | [`phases`] | Transposed ones with few outputs |
#![allow(unsafe_code)]
// Microkernels index several arrays by one constant counter.
#![allow(clippy::needless_range_loop)]

pub(crate) mod depthwise;
pub(crate) mod direct;
#[cfg(feature = "train")]
pub(crate) mod gradient;
mod grid;
pub(crate) mod groups;
mod indirection;
pub(crate) mod phases;
pub(crate) mod planar;
mod unrolled;
pub(crate) mod winograd;
