//! The error type of this crate.

/// Why a convolution was not made or computed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The weights, options and images do not fit together. The text gives the values.
    #[error("conv: {0}")]
    Invalid(String),
    /// A window does not fit the image, or a shape is too large.
    #[error("conv: {0}")]
    View(#[from] bandwise_view::Error),
    /// There is no memory for packed weights.
    #[error("conv: {0}")]
    Storage(#[from] bandwise_storage::Error),
    /// An operand could not be copied to channels-last order.
    #[error("conv: {0}")]
    Copy(#[from] bandwise_ops::Error),
}

impl From<bandwise_matmul::Error> for Error {
    fn from(error: bandwise_matmul::Error) -> Self {
        match error {
            bandwise_matmul::Error::Storage(error) => error.into(),
            bandwise_matmul::Error::Invalid(message) => Self::Invalid(message),
            other => Self::Invalid(other.to_string()),
        }
    }
}

/// Returns [`Error::Invalid`] with a formatted message, unless a condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use require;
