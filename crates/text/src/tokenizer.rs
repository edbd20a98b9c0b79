//! A model's tokenizer, and the text of tokens as they are generated.

use std::fmt;

use bandwise_generate::ModelFolder;
use tokenizers::{DecodeOptions, DecodeStream, EncodeOptions};

use crate::error::{Error, Result};

const TOKENIZER_FILE: &str = "tokenizer.json";

/// Turns text into tokens and back, as a `tokenizer.json` of Hugging Face says.
#[derive(Clone)]
pub struct Tokenizer {
    pipeline: tokenizers::Tokenizer,
}

impl Tokenizer {
    /// Reads the folder's `tokenizer.json`.
    ///
    /// # Errors
    /// If the file is missing or cannot be read, or does not describe a tokenizer.
    pub fn read(folder: &ModelFolder) -> Result<Self> {
        let Some(json) = folder.read_text(TOKENIZER_FILE)? else {
            let cause = "there is no such file, and text needs the model's tokenizer";
            return Err(folder.error_in(TOKENIZER_FILE, cause).into());
        };
        let pipeline =
            tokenizers::from_str(&json).map_err(|cause| folder.error_in(TOKENIZER_FILE, cause))?;
        Ok(Self { pipeline })
    }

    /// The tokens of a text, with the special ones that the model expects around it, such as one
    /// that begins a text. They are never padded or cut short, whatever the file says.
    ///
    /// # Errors
    /// If the tokenizer has no token for a part of the text.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.encode_with(text, EncodeOptions::default())
    }

    /// The tokens of a text, with none added. This suits a [rendered chat](crate::ChatTemplate),
    /// which spells out its special tokens, and text that continues a sequence.
    ///
    /// # Errors
    /// As [`encode`](Self::encode).
    pub fn encode_verbatim(&self, text: &str) -> Result<Vec<u32>> {
        self.encode_with(text, EncodeOptions::no_specials())
    }

    fn encode_with(&self, text: &str, options: EncodeOptions) -> Result<Vec<u32>> {
        let options = options.without_padding().without_truncation();
        let encodings = self.pipeline.encode(text, &options).wait();
        let encodings = encodings.map_err(Error::from_tokenizer)?;
        Ok(encodings.iter().flat_map(|encoding| encoding.ids()).copied().collect())
    }

    /// The text of tokens. Special tokens, and those that the tokenizer does not know, have none.
    ///
    /// # Errors
    /// If the tokenizer's decoder fails.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.pipeline.decode(tokens, &DecodeOptions::default()).map_err(Error::from_tokenizer)
    }

    /// The token with this spelling, such as `<|endoftext|>`.
    pub fn token(&self, spelling: &str) -> Option<u32> {
        self.pipeline.token_to_id(spelling)
    }

    /// A stream for the text of the tokens that follow `prompt`. The prompt gives no text, but
    /// decides whether the first word has a space before it.
    pub fn stream(&self, prompt: &[u32]) -> TextStream {
        TextStream {
            tokenizer: self.clone(),
            decoder: self.pipeline.decode_stream(prompt.to_vec(), DecodeOptions::default()),
            held_back: Vec::new(),
        }
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Tokenizer").finish_non_exhaustive()
    }
}

/// Gives the text of tokens as they come, in whole characters. A character may take several tokens.
#[derive(Clone)]
pub struct TextStream {
    tokenizer: Tokenizer,
    decoder: DecodeStream,
    /// The latest tokens, whose text has not been given yet.
    held_back: Vec<u32>,
}

impl TextStream {
    /// Takes the next token, and returns the text that it completes, which may be empty.
    ///
    /// # Errors
    /// As [`Tokenizer::decode`].
    pub fn push(&mut self, token: u32) -> Result<String> {
        self.held_back.push(token);
        match self.decoder.step(&[token]) {
            Ok(None) => Ok(String::new()),
            Ok(Some(text)) => {
                self.held_back.clear();
                Ok(text)
            }
            // Bytes that are not UTF-8 have changed how earlier tokens decode. The text of those
            // tokens has been given already, so give only what was held back, and start a new
            // stream that follows this token.
            Err(_) => {
                let text = self.tokenizer.decode(&self.held_back)?;
                *self = self.tokenizer.stream(&[token]);
                Ok(text)
            }
        }
    }

    /// Returns the text that was held back, without any unfinished character at its end.
    ///
    /// # Errors
    /// As [`Tokenizer::decode`].
    pub fn finish(self) -> Result<String> {
        let text = self.tokenizer.decode(&self.held_back)?;
        Ok(text.trim_end_matches(char::REPLACEMENT_CHARACTER).to_owned())
    }
}

impl fmt::Debug for TextStream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("TextStream")
            .field("held_back", &self.held_back)
            .finish_non_exhaustive()
    }
}
