//! The crate's error, and the ways to make and to raise one.

use std::fmt;

use bandwise_storage::{Element, ElementType};

/// Why an operation on tensors was refused.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operands or options do not fit each other.
    #[error("{operation}: {reason}")]
    Invalid {
        /// The operation that refused.
        operation: &'static str,
        /// The values and what is wrong with them.
        reason: String,
    },
    /// A tensor of any type did not hold the type asked for.
    #[error("expected a tensor of {expected}, but this one holds {found}")]
    WrongType {
        /// The type asked for.
        expected: ElementType,
        /// The type held.
        found: ElementType,
    },
    /// Memory could not be had.
    #[error(transparent)]
    Storage(#[from] bandwise_storage::Error),
    /// A shape or a change of layout was refused.
    #[error(transparent)]
    View(#[from] bandwise_view::Error),
}

impl From<bandwise_ops::Error> for Error {
    fn from(error: bandwise_ops::Error) -> Self {
        match error {
            bandwise_ops::Error::Invalid { operation, reason } => invalid(operation, reason),
            bandwise_ops::Error::View(error) => error.into(),
            other => invalid("kernel", other),
        }
    }
}

impl From<bandwise_band::Error> for Error {
    fn from(error: bandwise_band::Error) -> Self {
        match error {
            bandwise_band::Error::Invalid { operation, reason } => invalid(operation, reason),
            bandwise_band::Error::View(error) => error.into(),
            bandwise_band::Error::Copy(error) => error.into(),
            bandwise_band::Error::Storage(error) => error.into(),
            other => invalid("band", other),
        }
    }
}

impl From<bandwise_matmul::Error> for Error {
    fn from(error: bandwise_matmul::Error) -> Self {
        match error {
            bandwise_matmul::Error::Invalid(reason) => invalid("matmul", reason),
            bandwise_matmul::Error::Storage(error) => error.into(),
            other => invalid("matmul", other),
        }
    }
}

/// Makes an [`Error::Invalid`].
#[cold]
pub(crate) fn invalid(operation: &'static str, reason: impl fmt::Display) -> Error {
    Error::Invalid { operation, reason: reason.to_string() }
}

/// The error for asking for elements of `T` from a tensor that holds another type.
pub(crate) fn wrong_type<T: Element>(found: ElementType) -> Error {
    Error::WrongType { expected: T::TYPE, found }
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

/// Unwraps a result with its error's own message. This is for operators and the standard traits,
/// which cannot return an error.
#[track_caller]
pub(crate) fn or_panic<T>(result: Result<T, impl fmt::Display>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic_with(&error),
    }
}

#[cold]
#[track_caller]
fn panic_with(error: &dyn fmt::Display) -> ! {
    panic!("{error}")
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
