//! What a decoder's graph does not say, read from the JSON files beside it.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::error::Result;
use crate::folder::ModelFolder;

/// The files of settings. Where several have a setting, the first counts.
const FILES: [&str; 3] = ["genai_config.json", "generation_config.json", "config.json"];

/// The objects of a file that hold a decoder's settings, as JSON pointers, the most specific first.
const SECTIONS: [&str; 5] = ["/model/decoder", "/model", "/text_config", "/decoder", ""];

// The keys that different families of models use for each setting.
const CONTEXT_LEN: &[&str] = &[
    "context_length",
    "max_target_positions",
    "max_position_embeddings",
    "n_positions",
    "n_ctx",
    "max_seq_len",
];
const HEADS: &[&str] =
    &["decoder_attention_heads", "num_attention_heads", "n_head", "n_heads", "num_heads"];
const KEY_VALUE_HEADS: &[&str] = &["num_key_value_heads", "num_kv_heads"];
const HEAD_SIZE: &[&str] = &["head_size", "head_dim", "d_kv"];
const HIDDEN_SIZE: &[&str] = &["hidden_size", "d_model", "n_embd"];

/// What generation needs to know of a decoder besides its graph. Every part is optional.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// The most tokens that a sequence may hold.
    pub context_len: Option<usize>,
    /// The number of tokens that the model knows.
    pub vocabulary_size: Option<usize>,
    /// The tokens that end a text.
    pub stop_tokens: Vec<u32>,
    /// The token with which the decoder of an encoder-decoder model starts.
    pub start_token: Option<u32>,
    /// The number of heads in the KV cache, for a graph that leaves it open.
    pub key_value_heads: Option<usize>,
    /// The size of a head in the KV cache, for a graph that leaves it open.
    pub head_size: Option<usize>,
    /// The graph's names for its inputs and outputs, under the keys of `genai_config.json`, such as
    /// `input_ids`, `logits` and `past_key_names`. A `%d` in a name stands for a layer's number.
    pub port_names: BTreeMap<String, String>,
}

impl Config {
    /// Reads `genai_config.json`, `generation_config.json` and `config.json`. Any of them may be
    /// missing, and where several have a setting, the first counts.
    ///
    /// # Errors
    /// If a file cannot be read, is not JSON, or has a setting of the wrong type.
    pub fn read(folder: &ModelFolder) -> Result<Self> {
        let settings = Settings::read(folder)?;
        let heads = settings.size(HEADS)?;
        let head_size = match (settings.size(HEAD_SIZE)?, settings.size(HIDDEN_SIZE)?, heads) {
            (Some(head_size), _, _) => Some(head_size),
            (None, Some(hidden_size), Some(heads)) => Some(hidden_size / heads),
            _ => None,
        };
        let key_value_heads = match settings.find(KEY_VALUE_HEADS) {
            Some(setting) if setting.value.is_array() => None,
            _ => settings.size(KEY_VALUE_HEADS)?.or(heads),
        };
        Ok(Self {
            context_len: settings.size(CONTEXT_LEN)?,
            vocabulary_size: settings.size(&["vocab_size"])?,
            stop_tokens: settings.tokens("eos_token_id")?,
            start_token: settings.tokens("decoder_start_token_id")?.first().copied(),
            key_value_heads,
            head_size,
            port_names: settings.port_names(),
        })
    }
}

/// The files of settings that a folder has, in the order of [`FILES`].
struct Settings<'a> {
    folder: &'a ModelFolder,
    files: Vec<SettingsFile>,
}

struct SettingsFile {
    name: &'static str,
    json: Value,
}

/// A setting, with the place where it was found.
struct Setting<'a> {
    file: &'static str,
    key: &'static str,
    value: &'a Value,
}

impl<'a> Settings<'a> {
    fn read(folder: &'a ModelFolder) -> Result<Self> {
        let mut files = Vec::new();
        for name in FILES {
            if let Some(json) = folder.read_json(name)? {
                files.push(SettingsFile { name, json });
            }
        }
        Ok(Self { folder, files })
    }

    /// The first setting that has one of these keys and is not null.
    fn find(&self, keys: &[&'static str]) -> Option<Setting<'_>> {
        for file in &self.files {
            for section in SECTIONS.iter().filter_map(|pointer| file.json.pointer(pointer)) {
                for &key in keys {
                    if !section[key].is_null() {
                        return Some(Setting { file: file.name, key, value: &section[key] });
                    }
                }
            }
        }
        None
    }

    /// A size that holds for the whole model. Some configurations write 0 or -1 for one that does
    /// not apply, and a list for one that differs between layers.
    fn size(&self, keys: &[&'static str]) -> Result<Option<usize>> {
        let Some(Setting { file, key, value }) = self.find(keys) else { return Ok(None) };
        if value.is_array() {
            return Ok(None);
        }
        let Some(number) = whole_number(value) else {
            let cause = format!("{key:?} is {value}, but must be a whole number");
            return Err(self.folder.error_in(file, cause));
        };
        Ok(usize::try_from(number).ok().filter(|&size| size > 0))
    }

    /// A setting that is one token or a list of tokens. A negative number stands for no token.
    fn tokens(&self, key: &'static str) -> Result<Vec<u32>> {
        let Some(Setting { file, value, .. }) = self.find(&[key]) else { return Ok(Vec::new()) };
        let items = match value {
            Value::Array(items) => items.as_slice(),
            single => std::slice::from_ref(single),
        };
        let Some(numbers) = items.iter().map(whole_number).collect::<Option<Vec<_>>>() else {
            let cause =
                format!("{key:?} is {value}, but must be a token's number or a list of them");
            return Err(self.folder.error_in(file, cause));
        };
        Ok(numbers.into_iter().filter_map(|number| u32::try_from(number).ok()).collect())
    }

    fn port_names(&self) -> BTreeMap<String, String> {
        let mut names = BTreeMap::new();
        for side in ["inputs", "outputs"] {
            let Some(table) = self.find(&[side]).and_then(|found| found.value.as_object()) else {
                continue;
            };
            for (key, name) in table {
                if let Some(name) = name.as_str() {
                    names.insert(key.clone(), name.to_owned());
                }
            }
        }
        names
    }
}

/// The value of a JSON number with no fraction, which may be written as `2048` or as `2048.0`.
fn whole_number(value: &Value) -> Option<i64> {
    let number = value.as_f64()?;
    (number.fract() == 0.0).then_some(number as i64)
}
