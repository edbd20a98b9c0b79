//! Single-threaded kernels from views into a view.
//!
//! This layer stands on `bandwise-view` and `bandwise-simd`. It starts no thread, makes no plan and
//! allocates no tensor: `bandwise-tensor` splits the work and calls these kernels on the parts.
//! Every kernel takes any strides, and gives the same bits for all strides and instruction sets.
//! One that takes an [`Operand`] works in place when given [`Operand::Output`].

mod cast;
mod combine;
mod copy;
mod dispatch;
mod error;
mod map;
mod mask;
mod nest;
mod number;
mod operand;
mod zip;

pub use cast::cast;
pub use combine::{Binary, clamp, combine, combine_with, scale_and_shift};
pub use copy::{copy, fill};
pub use error::Error;
pub use map::{Unary, map, map_with};
pub use mask::{Comparison, Logic, compare, logic, not, select};
pub use number::Number;
pub use operand::Operand;
