//! The prompt of `bandwise generate`, from text or from tensor files, and the sequence that it starts.

use std::path::PathBuf;

use bandwise::generate::{Config, Generator, ModelFolder, Sequence};
use bandwise::{AnyTensor, ElementType, Model, Tensor};
use bandwise_text::{ChatTemplate, Message, Tokenizer};
use clap::Args;

use crate::Result;
use crate::inputs::{self, InputFile, Named};

const TOKENS: &str = "input_ids";
const MASK: &str = "attention_mask";
/// The decoder's tokens, where `input_ids` are those of an encoder.
const DECODER_TOKENS: &str = "decoder_input_ids";
const ENCODER_STATES: &str = "encoder_hidden_states";
const ENCODER_FILE: &str = "encoder_model.onnx";

#[derive(Args)]
pub(super) struct PromptOptions {
    /// The text to continue, or the input of an encoder. It needs tokenizer.json beside the model
    #[arg(
        short,
        long,
        value_name = "TEXT",
        required_unless_present = "inputs",
        allow_hyphen_values = true
    )]
    prompt: Option<String>,

    /// Give the prompt as a user's message, in the model's chat template
    #[arg(long, requires = "prompt")]
    chat: bool,

    /// The system message that comes before the user's
    #[arg(long, value_name = "TEXT", requires = "chat")]
    system: Option<String>,

    /// A file with the prompt's input_ids, or with inputs that stay the same, such as
    /// encoder_hidden_states; may be repeated
    #[arg(short, long = "input", value_name = "[NAME=]FILE")]
    inputs: Vec<InputFile>,

    /// The encoder's ONNX file, which then takes the prompt [default: encoder_model.onnx beside a
    /// decoder that needs it]
    #[arg(long, value_name = "FILE")]
    encoder: Option<PathBuf>,
}

/// All that the user gave the model to start from.
pub(super) struct Prompt {
    /// The tensors of the files, and the tokens of any text as `input_ids`.
    tensors: Named<AnyTensor>,
    tokenizer: Option<Tokenizer>,
    encoder_path: Option<PathBuf>,
}

impl PromptOptions {
    pub(super) fn read(&self, folder: &ModelFolder) -> Result<Prompt> {
        // The model is not loaded yet, so it has no ports that could name a bare array.
        let mut tensors = inputs::read_tensors(&self.inputs, &[])?;
        let encoder_path = self.encoder.clone();
        let Some(text) = &self.prompt else {
            return Ok(Prompt { tensors, tokenizer: None, encoder_path });
        };
        if tensors.iter().any(|(name, _)| name == TOKENS) {
            return Err(format!("--prompt and --input both give {TOKENS:?}").into());
        }

        let tokenizer = Tokenizer::read(folder)?;
        let tokens = if self.chat {
            let mut messages = Vec::new();
            if let Some(system) = &self.system {
                messages.push(Message::system(system));
            }
            messages.push(Message::user(text));
            tokenizer.encode_verbatim(&ChatTemplate::read(folder)?.render(&messages)?)?
        } else {
            tokenizer.encode(text)?
        };
        tensors.push((TOKENS.to_owned(), Tensor::from_slice(&tokens, &[1, tokens.len()])?.into()));
        Ok(Prompt { tensors, tokenizer: Some(tokenizer), encoder_path })
    }
}

impl Prompt {
    /// The tokenizer, if the prompt is text.
    pub(super) fn tokenizer(&self) -> Option<&Tokenizer> {
        self.tokenizer.as_ref()
    }

    /// The file of the encoder that takes the prompt, if one does.
    pub(super) fn encoder_path(
        &self,
        generator: &Generator,
        folder: &ModelFolder,
    ) -> Result<Option<PathBuf>> {
        if let Some(path) = &self.encoder_path {
            if generator.constant_inputs().is_empty() {
                return Err("--encoder is given, but the model takes nothing from one".into());
            }
            return Ok(Some(path.clone()));
        }
        let has_states = self.tensors.iter().any(|(name, _)| name == ENCODER_STATES);
        if has_states || !takes_constant(generator, ENCODER_STATES) {
            return Ok(None);
        }
        let path = folder.path(ENCODER_FILE);
        if !path.exists() {
            let advice = "give it with --input, or an encoder with --encoder";
            return Err(format!("the model needs {ENCODER_STATES:?}: {advice}").into());
        }
        Ok(Some(path))
    }

    /// Starts a sequence that holds the decoder's part of the prompt.
    pub(super) fn start(&self, generator: &Generator, encoder: Option<&Model>) -> Result<Sequence> {
        let mut tensors = self.tensors.clone();
        let is_for_encoder = encoder.is_some() || takes_constant(generator, TOKENS);
        if is_for_encoder {
            check_encoder_tokens(&tensors)?;
        }
        let tokens = take_decoder_tokens(&mut tensors, generator.config(), is_for_encoder)?;

        let mut sequence = match encoder {
            Some(encoder) => generator.start_with_encoder(encoder, tensors)?,
            None => generator.start_with(tensors)?,
        };
        sequence.push(&tokens)?;
        Ok(sequence)
    }
}

/// Checks any `input_ids`. An encoder takes them as they are, and would count a negative token from
/// the end of its vocabulary.
fn check_encoder_tokens(tensors: &Named<AnyTensor>) -> Result<()> {
    if let Some((_, ids)) = tensors.iter().find(|(name, _)| name == TOKENS) {
        read_tokens(TOKENS, ids)?;
    }
    Ok(())
}

/// Takes the tokens that the decoder starts with out of `tensors`, or else gives its start token.
/// `is_for_encoder` says whether any `input_ids` are an encoder's.
fn take_decoder_tokens(
    tensors: &mut Named<AnyTensor>,
    config: &Config,
    is_for_encoder: bool,
) -> Result<Vec<u32>> {
    if let Some(ids) = take(tensors, DECODER_TOKENS) {
        return read_tokens(DECODER_TOKENS, &ids);
    }
    if !is_for_encoder && let Some(ids) = take(tensors, TOKENS) {
        return without_padding(read_tokens(TOKENS, &ids)?, take(tensors, MASK));
    }
    let Some(start_token) = config.start_token else {
        let name = if is_for_encoder { DECODER_TOKENS } else { TOKENS };
        let cause = "no configuration gives a \"decoder_start_token_id\"";
        return Err(format!("the inputs lack {name:?}, and {cause}").into());
    };
    Ok(vec![start_token])
}

fn takes_constant(generator: &Generator, name: &str) -> bool {
    generator.constant_inputs().iter().any(|port| port.name() == name)
}

fn take(tensors: &mut Named<AnyTensor>, name: &str) -> Option<AnyTensor> {
    let position = tensors.iter().position(|(known, _)| known == name)?;
    let (_, tensor) = tensors.remove(position);
    Some(tensor)
}

/// The tokens in a tensor of integers that is `[length]` or `[1, length]`.
fn read_tokens(name: &str, ids: &AnyTensor) -> Result<Vec<u32>> {
    if !matches!(ids.shape(), [_] | [1, _]) {
        let shape = ids.shape();
        return Err(format!("{name:?} is {shape:?}, but must be one sequence: [1, length]").into());
    }
    let element_type = ids.element_type();
    if element_type.is_float() || element_type == ElementType::Bool {
        return Err(format!("{name:?} holds {element_type}, but tokens are integers").into());
    }

    let mut tokens = Vec::with_capacity(ids.len());
    for id in ids.cast(ElementType::I64)?.into_typed::<i64>()?.to_vec() {
        let token = u32::try_from(id);
        tokens.push(token.map_err(|_| format!("token {id} is outside the model's vocabulary"))?);
    }
    Ok(tokens)
}

/// Drops the tokens that a mask marks as padding. A tokenizer's saved output often has such a mask.
fn without_padding(tokens: Vec<u32>, mask: Option<AnyTensor>) -> Result<Vec<u32>> {
    let Some(mask) = mask else { return Ok(tokens) };
    if mask.len() != tokens.len() {
        let shape = mask.shape();
        return Err(format!("{MASK:?} is {shape:?}, but there are {} tokens", tokens.len()).into());
    }
    let is_kept = mask.cast(ElementType::Bool)?.into_typed::<bool>()?.to_vec();
    let kept = tokens.into_iter().zip(is_kept).filter(|&(_, is_kept)| is_kept);
    Ok(kept.map(|(token, _)| token).collect())
}
