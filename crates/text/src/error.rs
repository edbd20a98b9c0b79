//! What can go wrong in turning text into tokens and back.

/// Why text could not be turned into tokens, or tokens into text.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The tokenizer's file or the chat template's is missing, or holds something wrong.
    #[error(transparent)]
    File(#[from] bandwise_generate::Error),
    /// The tokenizer cannot handle the text or the tokens.
    #[error("the tokenizer failed: {0}")]
    Tokenizer(String),
    /// The chat template is malformed, or refuses the messages.
    #[error("the chat template failed: {0}")]
    Template(String),
}

impl Error {
    pub(crate) fn from_tokenizer(cause: tokenizers::Error) -> Self {
        Self::Tokenizer(cause.to_string())
    }
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
