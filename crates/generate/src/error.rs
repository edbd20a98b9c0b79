//! What can go wrong in loading a decoder or generating with it.

use std::path::PathBuf;

/// Why a decoder could not be loaded, or could not generate.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file beside the model cannot be read, or holds something wrong.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong.
        cause: String,
    },
    /// The model's inputs and outputs are not those of a decoder.
    #[error("cannot generate with this model: {0}")]
    Model(String),
    /// The prompt, or an input that stays the same, does not suit the model.
    #[error("{0}")]
    Input(String),
    /// There are more tokens than the model has positions for.
    #[error("the prompt has {tokens} tokens, but the model's context holds only {context_len}")]
    #[non_exhaustive]
    Context {
        /// The number of tokens, with those that the sequence held before.
        tokens: usize,
        /// The most tokens that the model takes.
        context_len: usize,
    },
    /// A token has no row in the model's embedding.
    #[error("token {token} is past the model's vocabulary of {vocabulary_size} tokens")]
    #[non_exhaustive]
    Vocabulary {
        /// The token.
        token: u32,
        /// The number of tokens that the model knows.
        vocabulary_size: usize,
    },
    /// A token cannot be chosen with these options, or from these logits.
    #[error("{0}")]
    Sampling(String),
    /// The ONNX file cannot be read.
    #[error(transparent)]
    Onnx(#[from] bandwise_onnx::Error),
    /// The model cannot be prepared or run.
    #[error(transparent)]
    Graph(#[from] bandwise_graph::Error),
    /// The memory for an input cannot be had.
    #[error(transparent)]
    Tensor(#[from] bandwise_tensor::Error),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
