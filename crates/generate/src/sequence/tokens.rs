//! The loop that continues a sequence, one token at a time.

use std::iter::FusedIterator;

use super::Sequence;
use crate::error::Result;
use crate::sampling::Sampling;

/// The options of [`Sequence::generate`].
#[derive(Clone, Debug)]
#[must_use]
pub struct GenerateOptions {
    max_new_tokens: usize,
    sampling: Sampling,
    stop_tokens: Option<Vec<u32>>,
}

impl Default for GenerateOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl GenerateOptions {
    /// The most tokens that are generated, unless another number is set.
    pub const DEFAULT_MAX_NEW_TOKENS: usize = 256;

    /// The default options: greedy, up to one of the model's stop tokens or to 256 tokens.
    pub fn new() -> Self {
        Self {
            max_new_tokens: Self::DEFAULT_MAX_NEW_TOKENS,
            sampling: Sampling::greedy(),
            stop_tokens: None,
        }
    }

    /// Sets the most tokens to generate.
    pub fn max_new_tokens(self, max_new_tokens: usize) -> Self {
        Self { max_new_tokens, ..self }
    }

    /// Sets how each token is chosen.
    pub fn sampling(self, sampling: Sampling) -> Self {
        Self { sampling, ..self }
    }

    /// Stops at these tokens, in place of the [model's](crate::Config::stop_tokens). With none, no
    /// token stops the generation.
    pub fn stop_tokens(self, tokens: impl IntoIterator<Item = u32>) -> Self {
        Self { stop_tokens: Some(tokens.into_iter().collect()), ..self }
    }
}

/// Why a generation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    /// The last token is a stop token.
    StopToken,
    /// There are as many new tokens as were asked for.
    MaxNewTokens,
    /// The model has no position for another token.
    ContextFull,
}

/// The tokens that continue a sequence. Each is computed when it is asked for, and is appended to
/// the sequence, as is a stop token at the end. The iterator also ends after an error.
#[derive(Debug)]
#[must_use = "no token is generated until it is asked for"]
pub struct Tokens<'a> {
    sequence: &'a mut Sequence,
    sampling: Sampling,
    stop_tokens: Vec<u32>,
    remaining: usize,
    finish: Option<Finish>,
    has_failed: bool,
}

impl Sequence {
    /// Appends a prompt, and returns the tokens that follow. A later call goes on from there with
    /// the same cache, as the next turn of a chat does.
    ///
    /// # Errors
    /// As [`push`](Self::push) and [`Sampling::check`].
    pub fn generate(&mut self, prompt: &[u32], options: GenerateOptions) -> Result<Tokens<'_>> {
        let GenerateOptions { max_new_tokens, sampling, stop_tokens } = options;
        sampling.check()?;
        self.push(prompt)?;
        Ok(Tokens {
            stop_tokens: stop_tokens.unwrap_or_else(|| self.decoder.config.stop_tokens.clone()),
            sequence: self,
            sampling,
            remaining: max_new_tokens,
            finish: (max_new_tokens == 0).then_some(Finish::MaxNewTokens),
            has_failed: false,
        })
    }
}

impl Tokens<'_> {
    /// Why the generation ended. It is known as soon as the last token has been given.
    pub fn finish(&self) -> Option<Finish> {
        self.finish
    }

    fn generate_one(&mut self) -> Result<u32> {
        let position = self.sequence.tokens.len();
        let token = self.sampling.choose(self.sequence.logits()?, position)?;
        self.sequence.append(token);
        self.remaining -= 1;

        // A token may be chosen just past the context's end, but cannot go through the model.
        let is_past_context = self.sequence.decoder.config.context_len == Some(position);
        if self.stop_tokens.contains(&token) {
            self.finish = Some(Finish::StopToken);
        } else if self.remaining == 0 {
            self.finish = Some(Finish::MaxNewTokens);
        } else if is_past_context {
            self.finish = Some(Finish::ContextFull);
        }
        Ok(token)
    }
}

impl Iterator for Tokens<'_> {
    type Item = Result<u32>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.finish.is_some() || self.has_failed {
            return None;
        }
        let token = self.generate_one();
        self.has_failed = token.is_err();
        Some(token)
    }
}

impl FusedIterator for Tokens<'_> {}
