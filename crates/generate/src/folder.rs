//! The text files that exporters write beside a model.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use jiter::serde::JiterDeserializer;
use serde::Deserialize;
use serde_json::Value;

use crate::error::{Error, Result};

/// Every file must be under this size. The largest tokenizers take some 35 MiB.
const FILE_LIMIT_MIB: u64 = 256;

/// The folder that holds a model's configuration and tokenizer.
#[derive(Clone, Debug)]
pub struct ModelFolder {
    path: PathBuf,
}

impl ModelFolder {
    /// The folder at this path.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into() }
    }

    /// The folder of a model's file.
    pub fn beside(model: impl AsRef<Path>) -> Self {
        Self::new(model.as_ref().parent().unwrap_or(Path::new("")))
    }

    /// The path of the file with this name.
    ///
    /// Repositories on Hugging Face keep their models in a folder `onnx`, and the other files above
    /// it. So a file that a folder `onnx` lacks is taken from the folder above, if that has it.
    pub fn path(&self, name: &str) -> PathBuf {
        let inside = self.path.join(name);
        let is_in_onnx_folder = std::path::absolute(&inside)
            .is_ok_and(|path| path.ends_with(Path::new("onnx").join(name)));
        let above = self.path.join("..").join(name);
        if is_in_onnx_folder && !inside.exists() && above.exists() { above } else { inside }
    }

    /// The text of a file, or `None` if there is no such file. It is in UTF-8, unless a byte-order
    /// mark says UTF-16.
    ///
    /// # Errors
    /// If the file cannot be read, is not text, or is not under 256 MiB.
    pub fn read_text(&self, name: &str) -> Result<Option<String>> {
        let mut file = match File::open(self.path(name)) {
            Ok(file) => file.take(FILE_LIMIT_MIB << 20),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(self.error_in(name, error)),
        };
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map_err(|cause| self.error_in(name, cause))?;
        let has_reached_limit = file.limit() == 0;
        if has_reached_limit {
            return Err(self.error_in(name, format!("it is not under {FILE_LIMIT_MIB} MiB")));
        }

        let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            return Err(self.error_in(name, format!("it is not valid {}", encoding.name())));
        }
        Ok(Some(text.into_owned()))
    }

    /// The object in a JSON file, or `None` if there is no such file.
    ///
    /// # Errors
    /// As [`read_text`](Self::read_text), and if the text is not a JSON object.
    pub fn read_json(&self, name: &str) -> Result<Option<Value>> {
        let Some(text) = self.read_text(name)? else { return Ok(None) };
        let json = parse_json(text.as_bytes())
            .map_err(|cause| self.error_in(name, cause.description(text.as_bytes())))?;
        if !json.is_object() {
            return Err(self.error_in(name, "it does not hold a JSON object"));
        }
        Ok(Some(json))
    }

    /// An error that names the file that caused it.
    pub fn error_in(&self, name: &str, cause: impl Display) -> Error {
        Error::File { path: self.path(name), cause: cause.to_string() }
    }
}

/// Parses JSON as Python writes it, which may hold `NaN` and `Infinity`. Those become strings.
fn parse_json(text: &[u8]) -> Result<Value, jiter::serde::Error> {
    let mut deserializer = JiterDeserializer::new(text).with_allow_inf_nan();
    let json = Value::deserialize(&mut deserializer)?;
    deserializer.finish()?;
    Ok(json)
}
