//! The crate's error.

/// Why prices are refused: no machine can have them, or their file cannot be read.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A price is negative, infinite or NaN.
    #[error("prices: {name} is {value}, but must be finite and not negative")]
    Price {
        /// The name of the field of [`Prices`](crate::Prices).
        name: &'static str,
        /// The value of that field.
        value: f64,
    },
    /// A file of prices cannot be read.
    #[error("prices: line {line}: {cause}")]
    #[non_exhaustive]
    Text {
        /// The number of the line, from 1.
        line: usize,
        /// What is wrong with the line.
        cause: String,
    },
    /// A cache size is zero.
    #[error("prices: {name} is 0, but must be a size in bytes")]
    EmptyCache {
        /// The name of the field of [`Prices`](crate::Prices).
        name: &'static str,
    },
}
