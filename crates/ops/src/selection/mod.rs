//! Choosing elements by their values.

mod nonzero;
mod suppression;
mod top_k;
mod unique;

pub use nonzero::{count_nonzero, masked_select, nonzero};
pub use suppression::Suppression;
pub use top_k::TopK;
pub use unique::{Unique, UniqueOrder};
