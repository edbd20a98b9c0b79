//! The floating-point microkernel and the loops around it, on raw pointers.
//!
//! [`Product`](crate::Product) is the safe way to multiply matrices. This module is for kernels
//! whose left operand is not a matrix in memory, such as the convolutions of `bandwise-conv`. They
//! describe a [`Block`] and call [`multiply_f32`], or write loops of their own around [`step`].
//!
//! # Terms
//!
//! | Term | Meaning |
//! |---|---|
//! | depth, `k` | The axis that a product sums over, and an index along it |
//! | panel | One vector's width of the right operand (16 columns of `f32`), stored as one vector for each `k`, in order |
//! | part | The lanes of a vector that the hot loops take at a time: all of them on AVX-512, and otherwise half |
//! | tile | The few rows and parts of the result whose sums stay in registers |
//! | strip | A column of tiles, which all read the same panels |
//! | block | The rows and columns of one call |
//! | indirection buffer | A pointer for each row, so that rows may lie anywhere |
#![allow(unsafe_code)]
#![allow(clippy::needless_range_loop, reason = "one constant counter indexes several arrays")]

// A block, from its description down to the innermost loop.
mod block;
mod epilogue;
mod microkernel;
mod shallow;
mod strips;
mod tiles;

// The products that do without the microkernel.
mod small;
mod unblocked;
mod vector_product;

// What the kernels share.
mod matrix;
mod packing;
mod parts;
mod prefetcher;

pub use block::{Block, MAX_SEGMENT, Segment};
pub(crate) use epilogue::Bounds;
pub use epilogue::Epilogue;
pub(crate) use matrix::{Matrix, copy};
pub use microkernel::step;
pub(crate) use packing::{pack_panels, pack_view, panels_len};
pub use parts::{even_parts, even_parts_in_units};
pub(crate) use prefetcher::{CACHE_LINE, STREAM_DISTANCE};
pub use prefetcher::{PrefetchStream, Prefetcher};
pub(crate) use small::{CheckedBatch, Matrices};
pub(crate) use strips::multiply;
pub use strips::multiply_f32;
pub(crate) use tiles::tile_columns;
pub(crate) use unblocked::Unblocked;
pub(crate) use vector_product::VectorProduct;
