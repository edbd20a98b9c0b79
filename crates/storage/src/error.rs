//! The error of a failed allocation.

use crate::ElementType;

/// Why memory could not be allocated.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The size in bytes overflows, or the system refused it.
    #[error("cannot allocate {len} elements of {element_type}: not enough memory")]
    OutOfMemory {
        /// The number of elements asked for.
        len: usize,
        /// The type of the elements.
        element_type: ElementType,
    },
}
