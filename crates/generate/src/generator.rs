//! A decoder that is ready to generate.

use std::path::Path;
use std::sync::Arc;

use bandwise_graph::{Graph, Model, Options, Port};
use bandwise_onnx::ReadOptions;
use bandwise_tensor::AnyTensor;

use crate::config::Config;
use crate::constants::{self, NamedTensors};
use crate::decoder::Decoder;
use crate::error::Result;
use crate::folder::ModelFolder;
use crate::sequence::Sequence;

/// A language or speech decoder, from which any number of [`Sequence`]s start, on any threads.
/// They and the generator's clones share one copy of the weights.
#[derive(Clone, Debug)]
pub struct Generator {
    decoder: Arc<Decoder>,
}

impl Generator {
    /// Loads an ONNX file with the default options, and the [`Config`] beside it.
    ///
    /// # Errors
    /// If a file cannot be read, and as [`new`](Self::new).
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, Options::new())
    }

    /// Loads an ONNX file, and the [`Config`] beside it.
    ///
    /// # Errors
    /// If a file cannot be read, and as [`new`](Self::new).
    pub fn load_with(path: impl AsRef<Path>, options: Options) -> Result<Self> {
        let config = Config::read(&ModelFolder::beside(&path))?;
        let graph = ReadOptions::new().defer_weights(true).read(path)?;
        Self::new(graph, config, options)
    }

    /// Prepares a decoder's graph. Its tokens, masks, positions, caches and logits are known by the
    /// names that exporters give them, or by those in the configuration.
    ///
    /// # Errors
    /// If the graph takes no tokens or gives no logits, if the shape of a cache is not known, and as
    /// [`Model::new`].
    pub fn new(graph: Graph, config: Config, options: Options) -> Result<Self> {
        Ok(Self { decoder: Arc::new(Decoder::new(graph, config, options)?) })
    }

    /// The configuration, with the vocabulary and the context that the graph itself shows.
    pub fn config(&self) -> &Config {
        &self.decoder.config
    }

    /// The model, whose logits are those of the last token alone.
    pub fn model(&self) -> &Model {
        &self.decoder.model
    }

    /// The inputs that the generator cannot make, such as `encoder_hidden_states`.
    pub fn constant_inputs(&self) -> &[Port] {
        &self.decoder.constant_inputs
    }

    /// Starts an empty sequence.
    ///
    /// # Errors
    /// If the model has [constant inputs](Self::constant_inputs).
    pub fn start(&self) -> Result<Sequence> {
        self.start_with(NamedTensors::new())
    }

    /// Starts an empty sequence, with a tensor for each [constant input](Self::constant_inputs).
    /// An `encoder_attention_mask` that hides nothing may be left out.
    ///
    /// # Errors
    /// If an input is unknown or missing, or holds a batch of several items.
    pub fn start_with(
        &self,
        inputs: impl IntoIterator<Item = (impl Into<String>, impl Into<AnyTensor>)>,
    ) -> Result<Sequence> {
        let constants = constants::complete(self.constant_inputs(), collect_named(inputs))?;
        self.decoder.check_batch(&constants)?;
        Sequence::new(Arc::clone(&self.decoder), constants)
    }

    /// Runs an encoder on its inputs, and starts an empty sequence that attends to the result. An
    /// `attention_mask` that hides nothing may be left out.
    ///
    /// # Errors
    /// If the encoder's run fails, or does not give all the [constant inputs](Self::constant_inputs).
    pub fn start_with_encoder(
        &self,
        encoder: &Model,
        inputs: impl IntoIterator<Item = (impl Into<String>, impl Into<AnyTensor>)>,
    ) -> Result<Sequence> {
        let inputs = collect_named(inputs);
        self.start_with(constants::from_encoder(encoder, inputs, self.constant_inputs())?)
    }
}

fn collect_named(
    inputs: impl IntoIterator<Item = (impl Into<String>, impl Into<AnyTensor>)>,
) -> NamedTensors {
    inputs.into_iter().map(|(name, tensor)| (name.into(), tensor.into())).collect()
}
