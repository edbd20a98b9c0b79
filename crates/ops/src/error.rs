//! The error that every kernel returns.

use std::fmt;

/// The reason why a kernel refused its arguments.
///
/// Shapes, types and options are checked before anything is written. An index or a box that is out
/// of range is found only when the kernel reaches it, and leaves the output partly written.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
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
    /// A window or a shape is invalid in itself.
    #[error(transparent)]
    View(#[from] bandwise_view::Error),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[cold]
pub(crate) fn invalid(operation: &'static str, reason: fmt::Arguments<'_>) -> Error {
    Error::Invalid { operation, reason: reason.to_string() }
}

/// Returns [`Error::Invalid`] from the enclosing function, with a formatted reason.
macro_rules! refuse {
    ($operation:expr, $($reason:tt)*) => {
        return Err($crate::error::invalid($operation, format_args!($($reason)*)))
    };
}
pub(crate) use refuse;
