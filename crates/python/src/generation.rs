//! Decoders, and the sequences of tokens that they continue.

use std::path::PathBuf;

use bandwise::generate::{self, Config, Finish, ModelFolder, Sampling};
use bandwise::{Tensor, Threads};
use pyo3::prelude::*;

use crate::arrays::OutputMemory;
use crate::calls;
use crate::errors::Result;
use crate::model::Model;
use crate::options::Options;
use crate::reports::Port;
use crate::values::NamedArrays;

#[pyclass(frozen, module = "bandwise._native")]
pub(crate) struct Generator {
    generator: generate::Generator,
    threads: Threads,
}

#[pymethods]
impl Generator {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, options: &Options) -> Result<Self> {
        let generator = calls::in_pool(py, &options.threads, || {
            let config = Config::read(&ModelFolder::beside(&path))?;
            let graph = options.reading.clone().defer_weights(true).read(&path)?;
            Ok(generate::Generator::new(graph, config, options.engine.clone())?)
        })?;
        Ok(Self { generator, threads: options.threads.clone() })
    }

    fn context_length(&self) -> Option<usize> {
        self.generator.config().context_len
    }

    fn vocabulary_size(&self) -> Option<usize> {
        self.generator.config().vocabulary_size
    }

    fn start_token(&self) -> Option<u32> {
        self.generator.config().start_token
    }

    fn stop_tokens(&self) -> Vec<u32> {
        self.generator.config().stop_tokens.clone()
    }

    fn constant_inputs(&self) -> Vec<Port> {
        Port::all(self.generator.constant_inputs())
    }

    #[pyo3(signature = (inputs, encoder))]
    fn start<'py>(
        &self,
        py: Python<'py>,
        inputs: &Bound<'py, PyAny>,
        encoder: Option<&Model>,
    ) -> Result<Sequence> {
        let ports = match encoder {
            Some(encoder) => encoder.model.inputs(),
            None => self.generator.constant_inputs(),
        };
        let inputs = NamedArrays::new(inputs, ports)?.to_tensors(py, &self.threads)?;
        let threads = encoder.map_or(&self.threads, |encoder| &encoder.threads);
        let sequence = calls::with_helpers(py, threads, || match encoder {
            Some(encoder) => Ok(self.generator.start_with_encoder(&encoder.model, inputs)?),
            None => Ok(self.generator.start_with(inputs)?),
        })?;
        Ok(Sequence { sequence, threads: self.threads.clone() })
    }
}

/// How tokens are chosen, and which of them end a generation.
#[pyclass(frozen, module = "bandwise._native")]
pub(crate) struct GenerateOptions(generate::GenerateOptions);

#[pymethods]
impl GenerateOptions {
    #[new]
    #[pyo3(signature = (temperature, top_k, top_p, seed, stop_tokens))]
    fn new(
        temperature: f64,
        top_k: Option<usize>,
        top_p: Option<f64>,
        seed: u64,
        stop_tokens: Option<Vec<u32>>,
    ) -> Result<Self> {
        let mut sampling = Sampling::with_temperature(temperature).seed(seed);
        if let Some(count) = top_k {
            sampling = sampling.top_k(count);
        }
        if let Some(probability) = top_p {
            sampling = sampling.top_p(probability);
        }
        sampling.check()?;

        let mut options = generate::GenerateOptions::new().sampling(sampling);
        if let Some(tokens) = stop_tokens {
            options = options.stop_tokens(tokens);
        }
        Ok(Self(options))
    }
}

#[pyclass(module = "bandwise._native")]
pub(crate) struct Sequence {
    sequence: generate::Sequence,
    threads: Threads,
}

#[pymethods]
impl Sequence {
    fn tokens(&self) -> Vec<u32> {
        self.sequence.tokens().to_vec()
    }

    fn push(&mut self, tokens: Vec<u32>) -> Result<()> {
        Ok(self.sequence.push(&tokens)?)
    }

    fn logits<'py>(&mut self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        let Self { sequence, threads } = self;
        let memory = calls::watched(py, threads, None, |run_options| {
            let logits = sequence.logits_with(run_options)?;
            OutputMemory::new(Tensor::from_slice(logits, &[logits.len()])?.into())
        })?;
        Ok(memory.into_array(py)?)
    }

    /// Generates the first of `remaining` tokens. Returns it, and why the generation ends if it does.
    fn next_token(
        &mut self,
        py: Python<'_>,
        options: &GenerateOptions,
        remaining: usize,
    ) -> Result<(Option<u32>, Option<&'static str>)> {
        let Self { sequence, threads } = self;
        calls::watched(py, threads, None, |run_options| {
            if remaining > 0 {
                // The token is then chosen from these logits, whose runs Ctrl-C can stop.
                sequence.logits_with(run_options)?;
            }
            let mut tokens = sequence.generate(&[], options.0.clone().max_new_tokens(remaining))?;
            let token = tokens.next().transpose()?;
            Ok((token, tokens.finish().map(finish_name)))
        })
    }

    fn truncate(&mut self, length: usize) -> Result<()> {
        Ok(self.sequence.truncate(length)?)
    }

    fn copy(&self) -> Self {
        Self { sequence: self.sequence.clone(), threads: self.threads.clone() }
    }
}

fn finish_name(finish: Finish) -> &'static str {
    match finish {
        Finish::StopToken => "stop_token",
        Finish::MaxNewTokens => "max_new_tokens",
        Finish::ContextFull => "context_full",
    }
}
