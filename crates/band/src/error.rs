//! Why a partition, a chain, a stage or a layout operation is refused.

/// A refusal from this crate.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The arguments do not fit each other.
    #[error("{operation}: {reason}")]
    Invalid {
        /// The operation that refused.
        operation: &'static str,
        /// The values and what is wrong with them.
        reason: String,
    },
    /// A view or a window refused.
    #[error(transparent)]
    View(#[from] bandwise_view::Error),
    /// A kernel refused.
    #[error(transparent)]
    Copy(#[from] bandwise_ops::Error),
    /// Memory could not be had.
    #[error(transparent)]
    Storage(#[from] bandwise_storage::Error),
}

impl Error {
    /// An [`Error::Invalid`], for a [`Stage`](crate::Stage) to return when it refuses its operands.
    #[cold]
    pub fn invalid(operation: &'static str, reason: impl ToString) -> Self {
        Self::Invalid { operation, reason: reason.to_string() }
    }
}

/// Returns [`Error::Invalid`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $operation:expr, $($reason:tt)*) => {
        if !$condition {
            return Err($crate::Error::invalid($operation, format!($($reason)*)));
        }
    };
}
pub(crate) use require;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
