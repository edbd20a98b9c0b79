//! The crate's error type.

/// The reason why a product was not computed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operands or options do not fit together. The text gives the shapes.
    #[error("matmul: {0}")]
    Invalid(String),
    /// There is no memory for packed weights.
    #[error("matmul: {0}")]
    Storage(#[from] bandwise_storage::Error),
}

/// Returns [`Error::Invalid`] with a formatted message, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use require;
