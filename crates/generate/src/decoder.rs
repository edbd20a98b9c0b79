//! A model, with what each of its inputs and outputs means to generation.

use bandwise_graph::{Dim, Graph, Model, Op, Options, Port, Value};
use bandwise_tensor::Tensor;

use crate::caches::{self, Cache};
use crate::config::Config;
use crate::constants::NamedTensors;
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
        let inputs: Vec<Port> = graph.inputs().map(|(port, _)| port.clone()).collect();
        let outputs: Vec<Port> = graph.outputs().map(|(port, _)| port.clone()).collect();

        let caches = caches::find(&inputs, &outputs, &config)?;
        let step_inputs = step_inputs::find(&inputs, &config)?;
        let is_constant = |port: &Port| {
            let is_cache = caches.iter().any(|cache| cache.input == port.name());
            let is_step_input = step_inputs.iter().any(|input| input.port == *port);
            !is_cache && !is_step_input
        };
        let constant_inputs = inputs.into_iter().filter(is_constant).collect();

        let (logits_port, logits) = find_logits(&graph, &caches, &config)?;
        keep_last_row(&mut graph, logits_port.name(), logits)?;

        if let Some([.., Dim::Fixed(logit_count)]) = logits_port.shape() {
            // An embedding may have more rows than there are logits.
            let configured = config.vocabulary_size.unwrap_or(*logit_count);
            config.vocabulary_size = Some(configured.max(*logit_count));
        }
        let mask = step_inputs.iter().find(|input| input.role == Role::Mask);
        if let Some(mask_len) = mask.and_then(StepInput::fixed_len) {
            let configured = config.context_len.unwrap_or(mask_len);
            config.context_len = Some(configured.min(mask_len));
        }

        Ok(Self {
            model: Model::new(graph, options)?,
            config,
            caches,
            step_inputs,
            constant_inputs,
            logits_name: logits_port.name().to_owned(),
        })
    }

    /// How many of the `remaining` tokens one run may take, when the cache holds `past_len`.
    pub(crate) fn chunk_len(&self, remaining: usize, past_len: usize) -> usize {
        let input = |role| self.step_inputs.iter().find(|input| input.role == role);
        if let Some(len) = input(Role::Tokens).and_then(StepInput::fixed_len) {
            return remaining.min(len.max(1));
        }
        if input(Role::HasPast).is_some() {
            // Exporters trace a merged decoder's cached branch with one token, which can leave out
            // the causal mask. So the other branch takes all that it can.
            return if past_len == 0 { remaining } else { 1 };
        }
        remaining.min(MAX_CHUNK_LEN)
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

    /// Checks that no constant input holds a batch. A graph that reshapes by its tokens' batch of one
    /// would join the items without an error.
    pub(crate) fn check_batch(&self, constants: &NamedTensors) -> Result<()> {
        let tokens = self.step_inputs.iter().find(|input| input.role == Role::Tokens);
        let Some([batch @ Dim::Named(_), _]) = tokens.and_then(|input| input.port.shape()) else {
            return Ok(());
        };
        for (name, tensor) in constants {
            let port = self.constant_inputs.iter().find(|port| port.name() == name);
            let Some(dims) = port.and_then(Port::shape) else { continue };
            let shape = tensor.shape();
            // The run reports a wrong rank.
            if dims.first() == Some(batch) && dims.len() == shape.len() && shape[0] != 1 {
                return Err(Error::Input(format!(
                    "{name:?} is {shape:?}, but a sequence takes a batch of 1"
                )));
            }
        }
        Ok(())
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
    let found = match candidates.as_slice() {
        [only] => Some(only),
        _ => candidates.iter().find(|(port, _)| port.name() == name),
    };
    let Some(&(port, value)) = found else {
        let names: Vec<_> = candidates.iter().map(|(port, _)| port.name()).collect();
        return Err(Error::Model(format!("it has no output {name:?} among {names:?}")));
    };
    Ok((port.clone(), value))
}

/// Makes an output give only its last token's row. The compiler moves that slice upstream, so the
/// product with the vocabulary's matrix is computed for one token.
fn keep_last_row(graph: &mut Graph, output: &str, logits: Value) -> Result<()> {
    /// The axis of the tokens in `[.., tokens, vocabulary]`.
    const TOKEN_AXIS: i64 = -2;
    const LAST_TOKEN: i64 = -1;

    let starts = graph.constant(Tensor::from([LAST_TOKEN]));
    let ends = graph.constant(Tensor::from([i64::MAX]));
    let axes = graph.constant(Tensor::from([TOKEN_AXIS]));
    let last_row = graph.apply(Op::Slice, &[logits, starts, ends, axes])?;
    Ok(graph.replace_output(output, last_row)?)
}
