//! Picking and placing elements by their indices.
//!
//! All operands are row-major. Indices are `i64`, and a negative one counts from the end of its
//! axis.

mod gather;
mod index;
mod scatter;
mod triangle;

pub use gather::Gather;
pub use index::position;
pub use scatter::Scatter;
pub use triangle::Triangle;
