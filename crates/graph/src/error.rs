//! What can go wrong in building, compiling or running a graph.

/// Why a graph could not be built, compiled or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The graph as a whole is malformed.
    #[error("invalid graph: {0}")]
    Graph(String),
    /// A node cannot work with what it was given.
    #[error("node {name:?} ({operation}): {cause}")]
    #[non_exhaustive]
    Node {
        /// The node's name.
        name: String,
        /// The kind of operation.
        operation: &'static str,
        /// What is wrong.
        cause: String,
    },
    /// The tensors given to a run do not fit the model's inputs.
    #[error("{0}")]
    Input(String),
    /// The tensors given for the results do not fit the model's outputs.
    #[error("{0}")]
    Output(String),
    /// The options are not valid.
    #[error("invalid options: {0}")]
    Options(String),
    /// The memory for a run cannot be had.
    #[error("{0}")]
    Memory(String),
    /// No plan keeps within [`Options::memory_limit`](crate::Options::memory_limit).
    #[error(
        "the memory limit of {limit} bytes cannot be met: the least that would do is {least} bytes \
         ({} KiB)",
        least.div_ceil(1 << 10)
    )]
    #[non_exhaustive]
    MemoryLimit {
        /// The limit, in bytes.
        limit: usize,
        /// The workspace of the leanest plan, in bytes.
        least: usize,
    },
    /// The progress callback asked for the run to end.
    #[error("the run was cancelled")]
    Cancelled,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// What stopped a node, before it is known which node that is.
#[derive(Debug)]
pub(crate) enum Fault {
    /// The node cannot work with its inputs, for this reason.
    Invalid(String),
    /// The shape of the node's result depends on the elements of this value, which a run will give.
    NeedsValues(usize),
    /// The node needs all the elements of its inputs, so it is computed on its own during a run.
    NeedsData,
}

impl<E: std::error::Error> From<E> for Fault {
    #[cold]
    fn from(error: E) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl Fault {
    /// Turns the fault into an error of the node with this name and kind of operation.
    pub(crate) fn at(self, name: &str, operation: &'static str) -> Error {
        let cause = match self {
            Self::Invalid(cause) => cause,
            Self::NeedsValues(_) | Self::NeedsData => {
                "its shape depends on values that are not known".to_owned()
            }
        };
        Error::Node { name: name.to_owned(), operation, cause }
    }
}

/// Returns a [`Fault`] with a formatted message.
macro_rules! fail {
    ($($message:tt)*) => {
        return Err($crate::error::Fault::Invalid(format!($($message)*)))
    };
}

/// Returns a [`Fault`] with a formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            $crate::error::fail!($($message)*);
        }
    };
}

pub(crate) use {ensure, fail};
