//! Packed weights that take fewer bytes than the `f32` values that they stand for.
//!
//! A product with one row reads every weight once, so its time is the weights' size over the
//! memory's bandwidth. Compact weights are therefore widened in registers, by kernels of their own.
//! For many rows, a block of them is widened into scratch, and the ordinary microkernel takes it
//! from there. Both ways give the bits of the product with the widened matrix.
//!
//! There are two exceptions. [`Activations::Int8`] has its own kernel for any number of rows, and
//! [`RoundedPanels`] round the left operand too.
#![allow(unsafe_code)]
#![allow(clippy::needless_range_loop, reason = "one constant counter indexes several arrays")]

mod blocks;
mod float_format;
mod halves;
mod panels;
mod rounded;
mod tiles;

pub use blocks::BlockMatrix;
pub(crate) use blocks::BlockPanels;
pub(crate) use halves::HalfPanels;
pub use panels::Activations;
pub(crate) use panels::{CompactColumns, CompactPanels, CopyLeft, Operands};
pub(crate) use rounded::RoundedPanels;
