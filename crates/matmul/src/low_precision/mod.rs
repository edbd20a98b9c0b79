//! Products of int8 and of `bf16` operands, for matrices and convolutions alike.
//!
//! [`PackedBytes`](crate::PackedBytes) is the simple way to multiply int8 matrices. This module is
//! what it is built from, and so are the low-precision layers of the crates above:
//!
//! 1. The weights are packed once, as [`Panels`].
//! 2. [`Staging`] copies some rows of the left operand into scratch, in the form that the CPU's dot
//!    product takes. [`Left`] says where those rows lie.
//! 3. A [`StagedBlock`] multiplies the two, by vectors or by AMX, into a small buffer of sums.
//! 4. While the sums are in L1, they become integers, floats or int8 values, as a [`Finish`] says.
//!
//! [`MatrixProduct`] takes steps 2 to 4 for a left operand that is a matrix.
//!
//! # Terms
//!
//! | Term | Meaning |
//! |---|---|
//! | word | 32 bits of the left operand: one, two or four neighbours along the depth |
//! | step | One dot product, which adds the products within a word to each of 16 sums |
//! | run | A stretch of the depth that is contiguous in each staged row, such as one row of a convolution's window |
//! | panel | The packed weights of 16 columns |
//! | line | Rows that are evenly spaced in memory, such as the pixels of one row of an image |
//! | stripe | The rows that are multiplied together by [short sums](bandwise_simd::dot::short_sums) |
//! | slot | A row of the buffer of sums |
//!
//! # Zero points
//!
//! With left values `a`, weights `w` and zero points `za` and `zw`,
//!
//! ```text
//! Σ (a - za)(w - zw) = Σ a w - za Σ (w - zw) - zw Σ a
//! ```
//!
//! The second term is known before the product, so it is where each sum starts. The third takes one
//! more panel, of ones, unless every `zw` is 0. All of it wraps, and the true sum is known to fit.
#![allow(unsafe_code)]
#![allow(clippy::needless_range_loop, reason = "one constant counter indexes several arrays")]

// The operands.
pub(crate) mod bf16;
mod interleaving;
mod left;
mod outliers;
mod packing;
mod panels;
mod staging;

// The descriptions of a block and of its result.
mod block;
mod finish;
mod grid;

// The kernels.
mod amx;
mod epilogue;
mod microkernel;
mod stripe;
mod zero_points;

// The loops around the kernels.
mod compute;
mod matrix;

pub use block::{Lines, MAX_ROWS, Results, StagedBlock};
pub use compute::block_scratch_len;
pub use epilogue::SummedBlock;
pub use finish::{Finish, Int8Addend, Int8Sum, Output, Requantize};
pub use interleaving::Interleaving;
pub use left::{Left, Words};
pub use matrix::{MatrixProduct, matrix_scratch_len};
pub use panels::{Connectivity, Panels};
pub use staging::{Source, Staging};

/// The bytes of a word.
const WORD_BYTES: usize = 4;
/// The bit whose flip turns a `u8` into the `i8` that is 128 less, and back.
const SIGN_BIT: u8 = 0x80;
/// The sums that are finished together, which stay in L1.
const MAX_SUMS: usize = 3072;
