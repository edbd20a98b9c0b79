//! One sequence of tokens, with its KV cache.

mod tokens;

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

use bandwise_graph::{Model, Outputs, RunOptions, Session};
use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;

pub use self::tokens::{Finish, GenerateOptions, Tokens};
use crate::caches::{Cache, CacheKind};
use crate::constants::NamedTensors;
use crate::decoder::Decoder;
use crate::error::{Error, Result};
use crate::step_inputs::Step;

/// Lets a session share the decoder that holds its model.
#[derive(Clone)]
struct SharedDecoder(Arc<Decoder>);

impl Borrow<Model> for SharedDecoder {
    fn borrow(&self) -> &Model {
        &self.0.model
    }
}

/// A sequence of tokens, with the KV cache of those that the model has seen.
///
/// [`generate`](Self::generate) continues it. For a search of your own, [`push`](Self::push) tokens
/// and read the [`logits`](Self::logits) of the next. A clone continues on its own, so sequences can
/// share the work of a common prompt.
#[derive(Clone)]
pub struct Sequence {
    decoder: Arc<Decoder>,
    session: Session<SharedDecoder>,
    constants: NamedTensors,
    tokens: Vec<u32>,
    /// The number of tokens that the caches hold. The others are yet to go through the model.
    cached_len: usize,
    /// The logits that follow the last token, once they have been computed.
    logits: Option<Tensor>,
}

impl Sequence {
    pub(crate) fn new(decoder: Arc<Decoder>, constants: NamedTensors) -> Result<Self> {
        let carries = decoder.caches.iter().map(Cache::carry);
        let session = Session::new(SharedDecoder(Arc::clone(&decoder)), carries)?;
        Ok(Self { decoder, session, constants, tokens: Vec::new(), cached_len: 0, logits: None })
    }

    /// All tokens so far, whether they were pushed or generated.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Appends tokens. The model runs on them when logits are next needed.
    ///
    /// # Errors
    /// If a token is past the vocabulary, or the sequence would be longer than the context. The
    /// sequence is then unchanged.
    pub fn push(&mut self, tokens: &[u32]) -> Result<()> {
        self.decoder.check_tokens(tokens)?;
        self.decoder.check_len(self.tokens.len() + tokens.len())?;
        for &token in tokens {
            self.append(token);
        }
        Ok(())
    }

    /// The logits of the token that follows the sequence, one for each token of the vocabulary.
    ///
    /// Tokens that the model has not seen go through it in chunks, which are as long as the memory
    /// limit allows.
    ///
    /// # Errors
    /// If the sequence is empty or longer than the context, or a run of the model fails.
    pub fn logits(&mut self) -> Result<&[f32]> {
        self.logits_with(&RunOptions::new())
    }

    /// Gives the [`logits`](Self::logits), with these options for the run of each chunk. Their progress
    /// callback can thus cancel a long prompt. [`generate`](Self::generate) goes on from the result.
    ///
    /// # Errors
    /// As [`logits`](Self::logits), and if a run is cancelled.
    pub fn logits_with(&mut self, options: &RunOptions<'_>) -> Result<&[f32]> {
        let logits = match self.logits.take() {
            Some(logits) => logits,
            None => self.compute_logits(options)?,
        };
        Ok(row_major_elements(self.logits.insert(logits)))
    }

    /// Keeps only the first `len` tokens, and as much of the cache as the model allows.
    ///
    /// # Errors
    /// If the caches cannot be cut.
    pub fn truncate(&mut self, len: usize) -> Result<()> {
        if len >= self.tokens.len() {
            return Ok(());
        }
        // The last token that is kept must go through the model again, for its logits.
        let cached_len = self.cached_len.min(len.saturating_sub(1));
        if cached_len > 0 && self.decoder.caches.iter().all(|cache| self.can_cut(cache)) {
            self.session.truncate(cached_len)?;
            self.cached_len = cached_len;
        } else {
            self.clear_caches();
        }
        self.tokens.truncate(len);
        self.logits = None;
        Ok(())
    }

    /// Whether a cache holds what each shorter sequence needs. A recurrent state does not, and nor
    /// does a cache whose oldest tokens have left a sliding window.
    fn can_cut(&self, cache: &Cache) -> bool {
        match cache.kind {
            CacheKind::Growing { axis } => {
                let shape = self.session.state_shape(&cache.input);
                shape.is_some_and(|shape| shape.get(axis) == Some(&self.cached_len))
            }
            CacheKind::CrossAttention => true,
            CacheKind::FixedSize => false,
        }
    }

    fn append(&mut self, token: u32) {
        self.tokens.push(token);
        self.logits = None;
    }

    fn clear_caches(&mut self) {
        self.session.reset();
        self.cached_len = 0;
    }

    fn compute_logits(&mut self, options: &RunOptions<'_>) -> Result<Tensor> {
        if self.tokens.is_empty() {
            return Err(Error::Input("the prompt is empty, but needs a token or more".to_owned()));
        }
        self.decoder.check_len(self.tokens.len())?;

        let logits = self.run_new_tokens(options).and_then(|outputs| self.take_logits(&outputs));
        if logits.is_err() {
            // A failed run may have changed a part of the caches.
            self.clear_caches();
        }
        logits
    }

    /// Runs the tokens that the caches lack, and returns the outputs of the last chunk. A chunk that
    /// cannot meet the memory limit is halved.
    fn run_new_tokens(&mut self, options: &RunOptions<'_>) -> Result<Outputs> {
        if self.decoder.caches.is_empty() {
            return self.run_chunk(self.tokens.len(), options);
        }
        let mut affordable_len = self.tokens.len();
        loop {
            let remaining = self.tokens.len() - self.cached_len;
            let len = self.decoder.chunk_len(remaining, self.cached_len).min(affordable_len);
            match self.run_chunk(len, options) {
                Ok(outputs) => {
                    self.cached_len += len;
                    if len == remaining {
                        return Ok(outputs);
                    }
                }
                Err(Error::Graph(bandwise_graph::Error::MemoryLimit { .. })) if len > 1 => {
                    affordable_len = len.div_ceil(2);
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Runs the model on the first `len` tokens that the caches lack.
    fn run_chunk(&mut self, len: usize, options: &RunOptions<'_>) -> Result<Outputs> {
        let tokens = &self.tokens[self.cached_len..][..len];
        let step = Step { tokens, past_len: self.cached_len };
        let mut step_values = Vec::new();
        for input in &self.decoder.step_inputs {
            step_values.push((input.port.name(), input.value(step)?));
        }

        let step_views = step_values.iter().map(|(name, tensor)| (*name, tensor));
        let constant_views = self.constants.iter().map(|(name, tensor)| (name.as_str(), tensor));
        Ok(self.session.run_with(step_views.chain(constant_views), options)?)
    }

    fn take_logits(&self, outputs: &Outputs) -> Result<Tensor> {
        let logits = &outputs[self.decoder.logits_name.as_str()];
        let is_one_row = logits.shape().last() == Some(&logits.len());
        if !is_one_row {
            let shape = logits.shape();
            return Err(Error::Model(format!(
                "a token's logits are {shape:?}, which is not one row"
            )));
        }
        Ok(logits.cast(ElementType::F32)?.to_row_major()?.into_typed()?)
    }
}

fn row_major_elements(logits: &Tensor) -> &[f32] {
    logits.as_slice().expect("`take_logits` makes the logits row-major")
}

impl fmt::Debug for Sequence {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Sequence").field("tokens", &self.tokens).finish_non_exhaustive()
    }
}
