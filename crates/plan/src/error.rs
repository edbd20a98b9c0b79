//! Why prices are refused.

/// A price that no machine can have.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A price is negative, infinite or NaN.
    #[error("prices: {name} is {value}, but must be finite and not negative")]
    Price {
        /// The field of [`Prices`](crate::Prices).
        name: &'static str,
        /// Its value.
        value: f64,
    },
    /// A file of prices cannot be read.
    #[error("prices: line {line}: {cause}")]
    #[non_exhaustive]
    Text {
        /// The number of the line, from 1.
        line: usize,
        /// What is wrong with it.
        cause: String,
    },
    /// A cache size is zero.
    #[error("prices: {name} is 0, but must be a size in bytes")]
    EmptyCache {
        /// The field of [`Prices`](crate::Prices).
        name: &'static str,
    },
}
