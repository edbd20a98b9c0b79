//! Single-threaded kernels from views into a view.
//!
//! This layer stands on `bandwise-view` and `bandwise-simd`. It starts no thread, makes no plan and
//! allocates no tensor: `bandwise-tensor` splits the work and calls these kernels on the parts.
//! Every kernel takes any strides, and gives the same bits for all strides and instruction sets.
//! One that takes an [`Operand`] works in place when given [`Operand::Output`].
//!
//! | Kind | Kernels |
//! |---|---|
//! | Moving | [`copy()`], [`fill`], [`cast()`] |
//! | Elementwise | [`map()`], [`map_with`], [`combine()`], [`combine_with`], [`clamp`], [`scale_and_shift`] |
//! | Masks | [`compare`], [`logic`], [`not`], [`select`], [`any`], [`all`] |
//! | Reducing | [`reduce()`], [`SplitReduction`], [`argmax`], [`argmin`], [`moments`] |
//! | Normalising | [`softmax()`], [`log_softmax`], [`Norm`] |
//! | Windows | [`Sweep`], [`Pool`] |
//!
//! `f32` has vector kernels throughout. The other [`Number`]s have arithmetic, and every element
//! type can be moved, cast and compared. Working space is on the stack, 256 KiB at most.
//!
//! ```
//! use bandwise_ops::{Binary, Operand, combine, softmax};
//! use bandwise_simd::Isa;
//! use bandwise_view::{View, ViewMut};
//!
//! let scores = View::from_slice(&[1.0, 1.0, 9.0, 2.0, 2.0, 9.0], &[2, 3])?;
//! let mask = View::from_slice(&[0.0, 0.0, f32::NEG_INFINITY], &[3])?;
//! let mut weights = [0.0; 6];
//! let mut output = ViewMut::from_slice(&mut weights, &[2, 3])?;
//!
//! combine(Isa::best(), Binary::Add, scores, mask, output.reborrow())?;
//! softmax(Isa::best(), Operand::Output, 1, output)?;
//! assert_eq!(weights, [0.5, 0.5, 0.0, 0.5, 0.5, 0.0]);
//! # Ok::<(), bandwise_ops::Error>(())
//! ```

mod block;
mod cast;
mod combine;
mod copy;
mod dispatch;
mod elementary;
mod error;
mod fold;
mod map;
mod mask;
mod nest;
mod norm;
mod number;
mod operand;
mod pool;
#[doc(hidden)]
pub mod raw;
mod reduce;
mod rows;
mod sampling;
mod segments;
mod slabs;
mod softmax;
mod stack;
mod sweep;
mod zip;

pub use cast::cast;
pub use combine::{Binary, clamp, combine, combine_with, scale_and_shift};
pub use copy::{copy, fill};
pub use elementary::Elementary;
pub use error::Error;
use error::Result;
pub use map::{Unary, map, map_with};
pub use mask::{Comparison, Logic, compare, logic, not, select};
pub use norm::Norm;
pub use number::Number;
pub use operand::Operand;
pub use pool::Pool;
pub use reduce::{Reduction, SplitReduction, Tie, all, any, argmax, argmin, moments, reduce};
pub use sampling::{Boundary, Sampling};
pub use softmax::{log_softmax, softmax};
pub use sweep::Sweep;
