//! Choosing elements by their values. All operands are row-major.

mod nonzero;
mod suppression;
mod top_k;
mod unique;

pub use nonzero::nonzero;
pub use suppression::Suppression;
pub use top_k::TopK;
pub use unique::{Unique, UniqueOrder};
