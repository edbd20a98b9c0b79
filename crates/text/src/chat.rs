//! Chat templates, which spell out a conversation in the form that a model was tuned on.

use std::collections::BTreeMap;
use std::fmt::Write;

use bandwise_generate::ModelFolder;
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value, context};

use crate::error::{Error, Result};
use crate::tojson::tojson;

const TEMPLATE_FILE: &str = "chat_template.jinja";
const CONFIG_FILE: &str = "tokenizer_config.json";
/// The files that spell special tokens. Where both have a token, the later counts.
const SPECIAL_TOKEN_FILES: [&str; 2] = ["special_tokens_map.json", CONFIG_FILE];

/// The most instructions that a template may run, so that none runs for ever.
const MAX_INSTRUCTIONS: u64 = 50_000_000;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    role: &'static str,
    content: String,
}

impl Message {
    /// Instructions for the model, which come before the conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self { role: "system", content: content.into() }
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Self {
        Self { role: "user", content: content.into() }
    }

    /// An earlier answer of the model.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self { role: "assistant", content: content.into() }
    }
}

/// A model's Jinja template for conversations.
#[derive(Clone, Debug)]
pub struct ChatTemplate {
    source: String,
    /// The spellings of special tokens, by the names that templates use, such as `bos_token`.
    special_tokens: BTreeMap<String, String>,
}

impl ChatTemplate {
    /// Reads the folder's `chat_template.jinja`, or else the template in its `tokenizer_config.json`.
    ///
    /// # Errors
    /// If the model has no template, or a file cannot be read.
    pub fn read(folder: &ModelFolder) -> Result<Self> {
        let source = match folder.read_text(TEMPLATE_FILE)? {
            Some(source) => Some(source),
            None => folder.read_json(CONFIG_FILE)?.as_ref().and_then(configured_template),
        };
        let Some(source) = source else {
            let cause = format!(
                "there is no such file, and no \"chat_template\" in {CONFIG_FILE}, so the model \
                 has no chat template"
            );
            return Err(folder.error_in(TEMPLATE_FILE, cause).into());
        };
        // Python's Jinja, for which the templates are written, reads every line ending as `\n`.
        let source = source.replace("\r\n", "\n").replace('\r', "\n");
        let source = without_generation_tags(&source);
        Ok(Self { source, special_tokens: read_special_tokens(folder)? })
    }

    /// The text of a conversation, up to where the model's answer begins. Give it to
    /// [`Tokenizer::encode_verbatim`](crate::Tokenizer::encode_verbatim).
    ///
    /// # Errors
    /// If the template is malformed, refuses the messages, or runs over 50 million instructions.
    pub fn render(&self, messages: &[Message]) -> Result<String> {
        self.run_template(messages).map_err(|cause| Error::Template(cause.to_string()))
    }

    /// Runs the template with the settings and the functions that `transformers` gives it.
    fn run_template(&self, messages: &[Message]) -> Result<String, minijinja::Error> {
        let mut environment = Environment::new();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?;
        environment.set_syntax(syntax);
        environment.set_fuel(Some(MAX_INSTRUCTIONS));
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("tojson", tojson);
        environment.add_test("iterable", is_iterable);
        environment.add_test("sequence", is_sequence);
        environment.add_function("raise_exception", raise_exception);
        environment.add_function("strftime_now", strftime_now);
        for (name, spelling) in &self.special_tokens {
            environment.add_global(name.as_str(), spelling.as_str());
        }

        let messages: Vec<Value> = messages
            .iter()
            .map(|message| context! { role => message.role, content => message.content.as_str() })
            .collect();
        // A template sees `()` as `none`.
        let variables =
            context! { messages, add_generation_prompt => true, tools => (), documents => () };
        environment.render_str(&self.source, variables)
    }
}

/// Turns the blocks `{% generation %}` into `{% with %}`. `transformers` adds that tag to mark the
/// assistant's words for training, and it leaves the text as it is.
fn without_generation_tags(source: &str) -> String {
    let is_padding = |character: char| character.is_whitespace() || "+-".contains(character);
    let mut rewritten = String::with_capacity(source.len());
    for piece in source.split_inclusive("{%") {
        let tag = piece.split_once("%}").map(|(tag, _)| tag.trim_matches(is_padding));
        if matches!(tag, Some("generation" | "endgeneration")) {
            rewritten.push_str(&piece.replacen("generation", "with", 1));
        } else {
            rewritten.push_str(piece);
        }
    }
    rewritten
}

/// The template in a tokenizer's configuration, which holds either one or a list of named ones.
fn configured_template(config: &serde_json::Value) -> Option<String> {
    let template = match &config["chat_template"] {
        serde_json::Value::Array(named) => {
            &named.iter().find(|entry| entry["name"] == "default")?["template"]
        }
        single => single,
    };
    template.as_str().map(str::to_owned)
}

fn read_special_tokens(folder: &ModelFolder) -> Result<BTreeMap<String, String>> {
    let mut tokens = BTreeMap::new();
    for file in SPECIAL_TOKEN_FILES {
        let Some(serde_json::Value::Object(settings)) = folder.read_json(file)? else { continue };
        for (name, token) in settings {
            // A token is either its spelling, or an object with that and its options.
            let spelling = token.as_str().or(token["content"].as_str());
            if let Some(spelling) = spelling
                && name.ends_with("_token")
            {
                tokens.insert(name, spelling.to_owned());
            }
        }
    }
    Ok(tokens)
}

/// Python's test `iterable`. That of `minijinja` also passes `none`, which templates get for `tools`.
fn is_iterable(value: &Value) -> bool {
    !value.is_none() && value.try_iter().is_ok()
}

/// Python's test `sequence`, which passes whatever has a length, such as a string or a mapping.
fn is_sequence(value: &Value) -> bool {
    value.is_undefined() || value.len().is_some()
}

fn raise_exception(message: String) -> Result<String, minijinja::Error> {
    Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
}

/// The present date and time in UTC, which some templates tell the model.
fn strftime_now(format: String) -> Result<String, minijinja::Error> {
    let mut text = String::new();
    match write!(text, "{}", chrono::Utc::now().format(&format)) {
        Ok(()) => Ok(text),
        Err(_) => raise_exception(format!("{format:?} is not a format of dates")),
    }
}
