//! A model, with what each of its inputs and outputs means to generation.

use bandwise_graph::{Dim, Graph, Model, Op, Options, Port, Value};
use bandwise_tensor::Tensor;

use crate::caches::{self, Cache};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::step_inputs::{self, Role, StepInput};

/// The most tokens of a prompt that go through the model at once. Products gain nothing from more
/// rows, and a mask or a workspace would grow with them.
const MAX_CHUNK_LEN: usize = 512;

/// A decoder that gives the logits of its last token alone.
#[derive(Debug)]
pub(crate) struct Decoder {
    pub(crate) model: Model,
    /// The configuration, with the limits that the graph itself shows.
    pub(crate) config: Config,
    pub(crate) caches: Vec<Cache>,
    pub(crate) step_inputs: Vec<StepInput>,
    /// The inputs that the caller gives, which are the same in every step.
    pub(crate) constant_inputs: Vec<Port>,
    pub(crate) logits_name: String,
}

impl Decoder {
    pub(crate) fn new(mut graph: Graph, mut config: Config, options: Options) -> Result<Self> {
        let mut inputs: Vec<Port> = graph.inputs().map(|(port, _)| port.clone()).collect();
        let outputs: Vec<Port> = graph.outputs().map(|(port, _)| port.clone()).collect();

        let caches = caches::find(&inputs, &outputs, &config)?;
        let step_inputs = step_inputs::find(&inputs, &config)?;
        inputs.retain(|port| {
            let is_cache = caches.iter().any(|cache| cache.input == port.name());
            !is_cache && !step_inputs.iter().any(|input| input.port == *port)
        });

        let (logits_port, logits) = find_logits(&graph, &caches, &config)?;
        keep_last_row(&mut graph, logits_port.name(), logits)?;

        if let Some([.., Dim::Fixed(size)]) = logits_port.shape() {
            // An embedding may have more rows than there are logits.
            config.vocabulary_size = config.vocabulary_size.max(Some(*size));
        }
        let mask = step_inputs.iter().find(|input| input.role == Role::Mask);
        if let Some(mask_len) = mask.and_then(StepInput::fixed_len) {
            config.context_len = Some(config.context_len.map_or(mask_len, |len| len.min(mask_len)));
        }

        Ok(Self {
            model: Model::new(graph, options)?,
            config,
            caches,
            step_inputs,
            constant_inputs: inputs,
            logits_name: logits_port.name().to_owned(),
        })
    }

    /// The most tokens that one run may take when the cache holds `past_len`.
    pub(crate) fn max_chunk_len(&self, past_len: usize) -> usize {
        let input = |role| self.step_inputs.iter().find(|input| input.role == role);
        if let Some(len) = input(Role::Tokens).and_then(StepInput::fixed_len) {
            return len.max(1);
        }
        if input(Role::HasPast).is_some() {
            // Exporters trace a merged decoder's cached branch with one token, which can leave out
            // the causal mask. So the other branch takes all that it can.
            return if past_len == 0 { usize::MAX } else { 1 };
        }
        MAX_CHUNK_LEN
    }

    /// Checks that a sequence of this length fits the context.
    pub(crate) fn check_len(&self, tokens: usize) -> Result<()> {
        match self.config.context_len {
            Some(context_len) if tokens > context_len => {
                Err(Error::Context { tokens, context_len })
            }
            _ => Ok(()),
        }
    }

    /// Checks that tokens are in the vocabulary.
    pub(crate) fn check_tokens(&self, tokens: &[u32]) -> Result<()> {
        if let Some(vocabulary_size) = self.config.vocabulary_size
            && let Some(&token) = tokens.iter().find(|&&token| token as usize >= vocabulary_size)
        {
            return Err(Error::Vocabulary { token, vocabulary_size });
        }
        Ok(())
    }
}

/// The output that is named as the logits, or else the only one that is no cache.
fn find_logits(graph: &Graph, caches: &[Cache], config: &Config) -> Result<(Port, Value)> {
    let name = config.port_names.get("logits").map_or("logits", String::as_str);
    let candidates: Vec<_> = graph
        .outputs()
        .filter(|(port, _)| !caches.iter().any(|cache| cache.output == port.name()))
        .collect();
    let named = candidates.iter().find(|(port, _)| port.name() == name);
    match (named, candidates.as_slice()) {
        (Some((port, value)), _) | (None, [(port, value)]) => Ok(((*port).clone(), *value)),
        (None, _) => {
            let names: Vec<_> = candidates.iter().map(|(port, _)| port.name()).collect();
            Err(Error::Model(format!("it has no output {name:?} among {names:?}")))
        }
    }
}

/// Makes an output give only its last token's row. The compiler moves that slice upstream, so the
/// product with the vocabulary's matrix is computed for one token.
fn keep_last_row(graph: &mut Graph, output: &str, logits: Value) -> Result<()> {
    let starts = graph.constant(Tensor::from([-1i64]));
    let ends = graph.constant(Tensor::from([i64::MAX]));
    let axes = graph.constant(Tensor::from([-2i64]));
    let last_row = graph.apply(Op::Slice, &[logits, starts, ends, axes])?;
    Ok(graph.replace_output(output, last_row)?)
}
