//! The kernels under [`Product`](crate::Product), on raw pointers.
//!
//! `bandwise-conv` shares them. They are no part of the stable interface.
#![allow(unsafe_code)]
// Microkernels index several arrays by one constant counter.
#![allow(clippy::needless_range_loop)]

mod ahead;
mod block;
mod epilogue;
mod matrix;
mod microkernel;
pub mod narrow;
mod shallow;
mod small;
mod thin;

pub use ahead::Ahead;
pub use block::{Block, MAX_SEGMENT, Segment, multiply_f32};
pub use epilogue::Epilogue;
pub(crate) use matrix::{Matrix, copy, pack_panels};
pub use microkernel::step;
pub use small::SmallProducts;
pub(crate) use thin::vector_product;

use std::ops::Range;

/// Cuts `0..len` into the fewest parts of at most `most`, as equal as can be, so that there is no
/// thin remainder.
#[inline]
pub fn even_parts(len: usize, most: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let (count, size, longer) = if len <= most {
        (usize::from(len != 0), len, 0)
    } else {
        let count = len.div_ceil(most);
        (count, len / count, len % count)
    };
    let start = move |part: usize| part * size + part.min(longer);
    (0..count).map(move |part| start(part)..start(part + 1))
}
