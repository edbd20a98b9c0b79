//! What can go wrong in training.

/// Why a gradient could not be made, or training could not start or go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The gradient would have to pass through a node that has no rule for it.
    #[error("node {name:?} has no gradient: {cause}; freeze the weights before it")]
    #[non_exhaustive]
    NoGradient {
        /// The node's name.
        name: String,
        /// The node's operator, or the form of it that has no rule.
        cause: String,
    },
    /// The options or the names do not suit the graph.
    #[error("{0}")]
    Invalid(String),
    /// The data does not suit the graph or the loss.
    #[error("{0}")]
    Data(String),
    /// A step's loss or gradient is NaN or infinite, and the step has changed nothing. Or an update has
    /// overflowed, and its weights are not saved.
    #[error("{what} is not finite at step {step}; check the data, or lower the learning rate")]
    #[non_exhaustive]
    NotFinite {
        /// What is not finite, such as the loss or one weight's gradient.
        what: String,
        /// The step, counted from 1.
        step: u64,
    },
    /// A file is not a checkpoint of this training.
    #[error("{0}")]
    Checkpoint(String),
    /// A graph could not be built or run.
    #[error(transparent)]
    Graph(#[from] bandwise_graph::Error),
    /// A tensor could not be made.
    #[error(transparent)]
    Tensor(#[from] bandwise_tensor::Error),
    /// A file could not be read or written.
    #[error(transparent)]
    File(#[from] bandwise_io::Error),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl From<bandwise_view::Error> for Error {
    fn from(error: bandwise_view::Error) -> Self {
        Self::Tensor(error.into())
    }
}

impl From<bandwise_storage::Error> for Error {
    fn from(error: bandwise_storage::Error) -> Self {
        Self::Tensor(error.into())
    }
}

/// Returns the variant `$kind` of [`Error`], with a formatted message, unless the condition holds.
macro_rules! require {
    ($condition:expr, $kind:ident, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::$kind(format!($($message)*)));
        }
    };
}

pub(crate) use require;
