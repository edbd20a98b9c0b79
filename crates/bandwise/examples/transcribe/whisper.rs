//! Whisper's encoder and decoder, and the special tokens that steer it.

use std::collections::BTreeMap;

use bandwise::generate::{Generator, ModelFolder, Sampling, Sequence};
use bandwise::prelude::*;
use bandwise::text::Tokenizer;

use crate::{Result, features};

const GENERATION_CONFIG: &str = "generation_config.json";
/// A window is taken for silence if the model gives "no speech" more than this probability, and
/// the mean log-probability of its transcript is under [`MIN_LOG_PROBABILITY`].
const NO_SPEECH_PROBABILITY: f32 = 0.6;
const MIN_LOG_PROBABILITY: f32 = -1.0;
/// A few steps of a 16-bit sample. In a window that stays under this, Whisper would invent a word.
const DITHER_LEVEL: f32 = 1e-4;

pub(crate) struct Whisper {
    encoder: Model,
    decoder: Generator,
    tokenizer: Tokenizer,
    mel_bands: usize,
    /// The tokens of the languages that may be spoken. A model for English alone has none.
    languages: Vec<u32>,
    /// The tokens that no transcript may hold, such as those of music and brackets.
    suppressed: Vec<u32>,
}

/// The tokens of a transcript, with how sure the model is of them.
struct Transcript {
    tokens: Vec<u32>,
    mean_log_probability: f32,
}

impl Whisper {
    /// Loads a model that transcribes this language, or by default any that it knows.
    pub(crate) fn load(folder: &ModelFolder, language: Option<&str>) -> Result<Self> {
        let read_json = |name| {
            folder.read_json(name)?.ok_or_else(|| folder.error_in(name, "there is no such file"))
        };
        let mel_bands = read_json("config.json")?["num_mel_bins"].as_u64();
        let mel_bands = mel_bands.ok_or("config.json has no \"num_mel_bins\": is this Whisper?")?;
        let settings = read_json(GENERATION_CONFIG)?;
        let suppressed: Option<Vec<u32>> =
            serde_json::from_value(settings["suppress_tokens"].clone())?;

        Ok(Self {
            languages: language_tokens(&settings, language)?,
            suppressed: suppressed.unwrap_or_default(),
            mel_bands: mel_bands as usize,
            tokenizer: Tokenizer::read(folder)?,
            encoder: Model::load(folder.path("encoder_model.onnx"))?,
            decoder: Generator::load(folder.path("decoder_model_merged.onnx"))?,
        })
    }

    /// The text of at most 30 seconds of sound.
    pub(crate) fn transcribe(&self, samples: &[f32]) -> Result<String> {
        if samples.iter().all(|sample| sample.abs() < DITHER_LEVEL) {
            return Ok(String::new());
        }
        let features = features::log_mel(samples, self.mel_bands)?;
        let mut sequence =
            self.decoder.start_with_encoder(&self.encoder, [("input_features", features)])?;

        // The logits after the first token tell which language is spoken, if any is.
        sequence.push(&[self.token("<|startoftranscript|>")?])?;
        let first_logits = sequence.logits()?.to_vec();
        let no_speech = self.token("<|nospeech|>").or_else(|_| self.token("<|nocaptions|>"))?;
        let no_speech_probability = log_probability(&first_logits, no_speech)?.exp();
        if !self.languages.is_empty() {
            let language = likeliest_language(&first_logits, &self.languages)?;
            sequence.push(&[language, self.token("<|transcribe|>")?])?;
        }
        sequence.push(&[self.token("<|notimestamps|>")?])?;

        let transcript = self.decode(&mut sequence)?;
        if no_speech_probability > NO_SPEECH_PROBABILITY
            && transcript.mean_log_probability < MIN_LOG_PROBABILITY
        {
            return Ok(String::new());
        }
        Ok(self.tokenizer.decode(&transcript.tokens)?.trim().to_owned())
    }

    /// Takes the likeliest token of text, until that is the end or the context is full.
    fn decode(&self, sequence: &mut Sequence) -> Result<Transcript> {
        let context_len = self.decoder.config().context_len.ok_or("the model gives no context")?;
        let end = self.token("<|endoftext|>")?;
        let mut tokens = Vec::new();
        let mut total_log_probability = 0.0;
        while sequence.tokens().len() < context_len && tokens.last() != Some(&end) {
            // The tokens after `end` are those of languages, tasks and timestamps.
            let mut logits: Vec<f32> =
                sequence.logits()?.iter().copied().take(end as usize + 1).collect();
            for &token in &self.suppressed {
                if let Some(logit) = logits.get_mut(token as usize) {
                    *logit = f32::NEG_INFINITY;
                }
            }
            let token = Sampling::greedy().choose(&logits, tokens.len())?;
            total_log_probability += log_probability(&logits, token)?;
            sequence.push(&[token])?;
            tokens.push(token);
        }
        let mean_log_probability = total_log_probability / tokens.len() as f32;
        Ok(Transcript { tokens, mean_log_probability })
    }

    fn token(&self, spelling: &str) -> Result<u32> {
        Ok(self
            .tokenizer
            .token(spelling)
            .ok_or(format!("the tokenizer has no token {spelling}"))?)
    }
}

/// The token of the language with this code, or with no code those of all languages.
fn language_tokens(settings: &serde_json::Value, code: Option<&str>) -> Result<Vec<u32>> {
    let table: Option<BTreeMap<String, u32>> =
        serde_json::from_value(settings["lang_to_id"].clone())?;
    match (table, code) {
        (None, None | Some("en")) => Ok(Vec::new()),
        (None, Some(code)) => Err(format!("the model knows only English, and not {code:?}").into()),
        (Some(table), None) => Ok(table.into_values().collect()),
        (Some(table), Some(code)) => match table.get(&format!("<|{code}|>")) {
            Some(&token) => Ok(vec![token]),
            None => Err(format!("the model knows no language {code:?}; codes are like en").into()),
        },
    }
}

fn likeliest_language(logits: &[f32], languages: &[u32]) -> Result<u32> {
    let allowed = (0..).zip(logits).filter(|(token, _)| languages.contains(token));
    let best = allowed.max_by(|(_, left), (_, right)| left.total_cmp(right));
    Ok(best.ok_or("the model has no logits for its languages")?.0)
}

fn log_probability(logits: &[f32], token: u32) -> Result<f32> {
    let all = View::from_slice(logits, &[logits.len()])?.log_softmax(0)?.to_vec();
    Ok(*all.get(token as usize).ok_or(format!("the model has no logit for token {token}"))?)
}
