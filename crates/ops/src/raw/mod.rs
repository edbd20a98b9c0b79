//! Kernels that only the layers above use so far. They may change in any release.

mod attention;
mod gather;
mod scan;
mod scatter;
mod suppression;

pub use self::attention::{ATTENTION_ROWS, AttentionWeights};
pub use self::gather::{Gather, position, triangle};
pub use self::scan::{CumulativeSum, TopK};
pub use self::scatter::scatter;
pub use self::suppression::Suppression;
pub use crate::cast::convert;
