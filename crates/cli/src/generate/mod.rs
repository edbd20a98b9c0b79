//! `bandwise generate`.

mod output;
mod prompt;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Instant;

use bandwise::generate::{
    Config, Finish, GenerateOptions, Generator, ModelFolder, Sampling, Tokens,
};
use clap::Args;

use self::output::Output;
use self::prompt::PromptOptions;
use crate::Result;
use crate::engine::Engine;
use crate::error::in_file;
use crate::measure::milliseconds;

/// Generate text or tokens with a language or speech decoder
#[derive(Args)]
#[command(after_help = "\
Examples:
  bandwise generate smollm2/model.onnx --chat --prompt 'Why is the sky blue?'
  bandwise generate gpt2/model.onnx --prompt 'Once upon a time' --temperature 0.8 --top-p 0.9 --seed 1
  bandwise generate t5/decoder_model_merged.onnx --prompt 'translate English to German: Good morning'
  bandwise generate model.onnx --input prompt.npz --max-new-tokens 64 --ignore-eos --json")]
pub(crate) struct Generate {
    /// The decoder's ONNX file, with its configuration and tokenizer beside it
    model: PathBuf,

    #[command(flatten)]
    prompt: PromptOptions,

    /// The most tokens to generate
    #[arg(short = 'n', long, value_name = "N", default_value_t = GenerateOptions::DEFAULT_MAX_NEW_TOKENS)]
    max_new_tokens: usize,

    /// Draw tokens at random, with the logits divided by this; 0 is greedy [default: 0, or 1 with
    /// --top-k or --top-p]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    temperature: Option<f64>,

    /// Draw only from the N likeliest tokens
    #[arg(long, value_name = "N")]
    top_k: Option<usize>,

    /// Draw only from the fewest likeliest tokens whose probabilities add up to X
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    top_p: Option<f64>,

    /// Also stop at the token with this number; may be repeated
    #[arg(long = "stop-token", value_name = "N")]
    stop_tokens: Vec<u32>,

    /// Do not stop at the model's own stop tokens
    #[arg(long)]
    ignore_eos: bool,

    /// Print one JSON object at the end, with the tokens and their times
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    engine: Engine,
}

impl Generate {
    pub(crate) fn execute(&self) -> Result<String> {
        self.engine.in_pool(|| self.generate())
    }

    fn generate(&self) -> Result<String> {
        // All that is quick to check comes before the model, which is slow to load.
        let sampling = self.sampling();
        sampling.check()?;
        self.check_model_path()?;
        let folder = ModelFolder::beside(&self.model);
        let config = Config::read(&folder)?;
        let prompt = self.prompt.read(&folder)?;

        let generator = self.load(config)?;
        let encoder = match prompt.encoder_path(&generator, &folder)? {
            Some(path) => Some(self.engine.load_auxiliary(&path)?),
            None => None,
        };
        let options = GenerateOptions::new()
            .max_new_tokens(self.max_new_tokens)
            .sampling(sampling)
            .stop_tokens(self.stop_tokens(generator.config())?);

        let start = Instant::now();
        let mut sequence = prompt.start(&generator, encoder.as_ref())?;
        drop(encoder);

        let text_stream = prompt.tokenizer().map(|tokenizer| tokenizer.stream(sequence.tokens()));
        let output =
            if self.json { Output::json(text_stream) } else { Output::streamed(text_stream) };
        // The sequence holds the prompt already.
        let tokens = sequence.generate(&[], options)?;
        report_tokens(tokens, start, output)
    }

    /// Checks the model's path first, or the files beside it would be blamed for a mistake in it.
    fn check_model_path(&self) -> Result<()> {
        let metadata = self.model.metadata().map_err(|cause| in_file(&self.model, cause))?;
        if metadata.is_dir() {
            return Err(in_file(&self.model, "it is a folder; give the decoder's ONNX file in it"));
        }
        Ok(())
    }

    fn load(&self, config: Config) -> Result<Generator> {
        let options = self.engine.options()?;
        let graph = self.engine.read_options()?.defer_weights(true).read(&self.model)?;
        Generator::new(graph, config, options).map_err(|cause| in_file(&self.model, cause))
    }

    fn sampling(&self) -> Sampling {
        let is_filtered = self.top_k.is_some() || self.top_p.is_some();
        let temperature = self.temperature.unwrap_or(if is_filtered { 1.0 } else { 0.0 });
        let mut sampling = Sampling::with_temperature(temperature).seed(self.engine.seed);
        if let Some(count) = self.top_k {
            sampling = sampling.top_k(count);
        }
        if let Some(probability) = self.top_p {
            sampling = sampling.top_p(probability);
        }
        sampling
    }

    fn stop_tokens(&self, config: &Config) -> Result<Vec<u32>> {
        if let Some(size) = config.vocabulary_size
            && let Some(token) = self.stop_tokens.iter().find(|&&token| token as usize >= size)
        {
            let cause = format!("--stop-token {token} is past the vocabulary of {size} tokens");
            return Err(cause.into());
        }
        let mut tokens = self.stop_tokens.clone();
        if !self.ignore_eos {
            tokens.extend(&config.stop_tokens);
        }
        Ok(tokens)
    }
}

/// Generates all tokens, and gives each to the output. Returns what is left to print.
fn report_tokens(mut tokens: Tokens<'_>, start: Instant, mut output: Output) -> Result<String> {
    let mut step_start = start;
    while let Some(token) = tokens.next() {
        output.record(token?, milliseconds(step_start.elapsed()), tokens.finish())?;
        if output.is_closed() {
            return Ok(String::new());
        }
        step_start = Instant::now();
    }
    if tokens.finish() == Some(Finish::ContextFull) {
        _ = writeln!(io::stderr(), "\nwarning: stopped early, since the model's context is full");
    }
    output.finish(tokens.finish())
}
