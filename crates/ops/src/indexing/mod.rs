//! Picking and placing elements by their indices.
//!
//! Gather and scatter take any strides. Their indices are `i64`, and a negative one counts from the
//! end of its axis.

mod gather;
mod index;
mod one_hot;
mod scatter;

pub use gather::Gather;
pub use index::position;
pub use one_hot::one_hot;
pub use scatter::Scatter;
