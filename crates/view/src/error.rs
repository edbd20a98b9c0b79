//! The crate's error, and the macro that checks arguments.

use std::fmt;

/// Why a shape, a layout or a window was refused.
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
    /// A shape has more elements than an address can count.
    #[error("shape {shape:?} has too many elements to address")]
    TooLarge {
        /// The shape.
        shape: Vec<usize>,
    },
    /// The new shape has the right size, but no strides express it over the same memory.
    #[error(
        "reshape: shape {shape:?} with strides {strides:?} cannot become {target:?} without a copy"
    )]
    NeedsCopy {
        /// The present shape.
        shape: Vec<usize>,
        /// The present strides.
        strides: Vec<isize>,
        /// The shape asked for.
        target: Vec<usize>,
    },
}

/// Makes an [`Error::Invalid`]. It is cold, so that formatting stays out of the callers' fast
/// paths.
#[cold]
pub(crate) fn invalid(operation: &'static str, reason: fmt::Arguments<'_>) -> Error {
    Error::Invalid { operation, reason: reason.to_string() }
}

/// Returns [`Error::Invalid`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $operation:expr, $($reason:tt)*) => {
        if !$condition {
            return Err($crate::error::invalid($operation, format_args!($($reason)*)));
        }
    };
}
pub(crate) use require;
