//! Single-threaded kernels from views into a view.
//!
//! This layer stands on `bandwise-view` and `bandwise-simd`. It starts no thread, makes no plan and
//! allocates no tensor: `bandwise-tensor` splits the work and calls these kernels on the parts.
//! Every kernel gives the same bits on all instruction sets, and refuses arguments that do not fit
//! with an [`Error`].
//!
//! # Basic kernels
//!
//! These take any strides, and give the same bits for all of them. One that takes an [`Operand`]
//! works in place when given [`Operand::Output`]. [`dynamic`] has them for views whose element type
//! is known only at run time.
//!
//! | Kind | Kernels |
//! |---|---|
//! | Moving | [`copy()`], [`fill`], [`cast()`] |
//! | Elementwise | [`map()`], [`map_with`], [`combine()`], [`combine_with`], [`clamp`], [`scale_and_shift`], [`pipeline()`] |
//! | Masks | [`compare`], [`logic`], [`not`], [`select`], [`any`], [`all`] |
//! | Reducing | [`reduce()`], [`SplitReduction`], [`argmax`], [`argmin`], [`moments`], [`group_moments`] |
//! | Normalising | [`softmax()`], [`log_softmax`], [`Norm`], [`standardise`] |
//! | Windows | [`Sweep`], [`Pool`] |
//!
//! `f32` has vector kernels throughout. The other [`Number`]s have arithmetic, and every element
//! type can be moved, cast and compared. Scratch is on the stack, 256 KiB at most.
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
//!
//! # Specialised kernels
//!
//! Those of [`scan`] and [`quantization`] take any strides, as do gather, scatter, one-hot, top-k
//! and selection by a mask. The others take row-major operands; [`copy()`] makes any view so. Many
//! compute only some consecutive rows of their result in a call, so that threads can share the
//! work.
//!
//! | Module | Kernels |
//! |---|---|
//! | [`indexing`] | [Gather](indexing::Gather), [scatter](indexing::Scatter), [`one_hot`](indexing::one_hot) |
//! | [`selection`] | [Top-k](selection::TopK), [non-maximum suppression](selection::Suppression), [distinct values](selection::Unique), [elements that are not zero](selection::nonzero), [`masked_select`](selection::masked_select) |
//! | [`scan`] | [Cumulative](scan::Cumulative) sums, products and log-sum-exps |
//! | [`sliding`] | [Max-pool indices](sliding::SlidingWindows::argmax) and [col2im](sliding::SlidingWindows::fold), over any number of axes |
//! | [`sampling`] | [Grid sampling](sampling::GridSample), [RoI align](sampling::RoiAlign), [RoI max pool](sampling::RoiMaxPool), the [inputs of a deformable convolution](sampling::Deformation) |
//! | [`fourier`] | [Discrete and short-time Fourier transforms](fourier::Fourier), [mel weights](fourier::MelWeights) |
//! | [`attention`] | [Scaled dot-product attention](attention::Attention) over one head of keys and values |
//! | The crate's root | The rotary position embedding, [`rotate_halves`] |
//! | [`quantization`] | [`quantize`](quantization::quantize), [`dequantize`](quantization::dequantize), [`bounds`](quantization::bounds), [`look_up`](quantization::look_up) |
//! | [`integer`] | [Products of integer matrices](integer::matmul) |
//! | [`random`] | Counter-based [uniform numbers](random::uniform) |

pub mod attention;
pub mod dynamic;
pub mod fourier;
pub mod indexing;
pub mod integer;
pub mod quantization;
pub mod random;
pub mod sampling;
pub mod scan;
pub mod selection;
pub mod sliding;

mod block;
mod cast;
mod checks;
mod combine;
mod copy;
mod dispatch;
mod elementary;
mod erased;
mod error;
mod fold;
mod lines;
mod map;
mod mask;
mod nest;
mod norm;
mod number;
mod operand;
mod part;
mod pool;
mod reduce;
mod reduction;
mod rotary;
mod rows;
mod segments;
mod slabs;
mod softmax;
mod stack;
mod sweep;
mod truncate;
mod zip;

pub use cast::cast;
pub use combine::{Binary, clamp, combine, combine_with, scale_and_shift, standardise};
pub use copy::{copy, fill};
pub use elementary::Elementary;
pub use error::Error;
pub use map::{Unary, map, map_with};
pub use mask::{Comparison, Logic, compare, logic, not, select};
pub use norm::{Norm, group_moments};
pub use number::Number;
pub use operand::Operand;
pub use pool::Pool;
pub use reduce::{SplitReduction, Tie, all, any, argmax, argmin, moments, reduce};
pub use reduction::Reduction;
pub use rotary::rotate_halves;
pub use softmax::{log_softmax, softmax};
pub use sweep::Sweep;
pub use zip::pipeline::{MAX_PIPELINE_INPUTS, PipelineStep, pipeline};
