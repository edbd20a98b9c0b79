//! The files of external data beside a model that is written.
//!
//! They get names that no file has yet. So the model that is being replaced keeps its own data,
//! and renaming the new model into place switches everything at once.

use std::path::Path;

use super::message::{Message, OutputFile, Piece};
use crate::error::{Result, invalid};
use crate::proto::KeyValue;

/// A file is put together in memory, so its size is limited to this. Only a file that holds a
/// single tensor may be larger.
const MAX_FILE_BYTES: u64 = 1 << 30;
/// Engines that map external data want each tensor to start on a page.
const ALIGNMENT: u64 = 4096;

struct DataFile {
    /// The name by which the model refers to the file.
    name: String,
    content: Message,
}

/// The data files of one model. Tensors go into the last of them until it is full.
pub(super) struct DataFiles<'a> {
    model_path: &'a Path,
    /// The first number to try in the name of the next file.
    next_number: u64,
    files: Vec<DataFile>,
}

impl<'a> DataFiles<'a> {
    pub(super) fn beside(model_path: &'a Path) -> Self {
        Self { model_path, next_number: 0, files: Vec::new() }
    }

    /// Finds a place for a tensor's elements, and returns the entries that describe it in the
    /// model.
    pub(super) fn place(&mut self, elements: Piece) -> Result<Vec<KeyValue>> {
        let len = elements.len();
        let fits_last_file = self
            .files
            .last()
            .is_some_and(|file| file.content.len().saturating_add(len) <= MAX_FILE_BYTES);
        if !fits_last_file {
            let name = self.next_free_name()?;
            self.files.push(DataFile { name, content: Message::default() });
        }
        let file = self.files.last_mut().expect("a file was added if there was none");

        let offset = file.content.len().next_multiple_of(ALIGNMENT);
        let padding = offset - file.content.len();
        file.content.push(Piece::Bytes(vec![0; padding as usize]));
        file.content.push(elements);
        Ok(vec![
            KeyValue { key: "location".to_owned(), value: file.name.clone() },
            KeyValue { key: "offset".to_owned(), value: offset.to_string() },
            KeyValue { key: "length".to_owned(), value: len.to_string() },
        ])
    }

    pub(super) fn into_files(self) -> Vec<OutputFile> {
        let mut files = Vec::new();
        for DataFile { name, content } in self.files {
            files.push(OutputFile { path: self.model_path.with_file_name(name), content });
        }
        files
    }

    fn next_free_name(&mut self) -> Result<String> {
        let Some(model_name) = self.model_path.file_name().and_then(|name| name.to_str()) else {
            invalid!("a model with external data needs a name in UTF-8, not {:?}", self.model_path);
        };
        loop {
            let name = format!("{model_name}.{}.data", self.next_number);
            self.next_number += 1;
            if self.model_path.with_file_name(&name).symlink_metadata().is_err() {
                return Ok(name);
            }
        }
    }
}
