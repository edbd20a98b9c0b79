//! The files of external data beside a model that is written.
//!
//! They get names that no file has yet. So the model that is being replaced keeps its own data,
//! and renaming the new model into place switches everything at once.

use std::path::{Path, PathBuf};

use super::message::{Message, Piece};
use crate::error::{Result, invalid};

/// A file is put together in memory, so only a single tensor makes one larger than this.
const MAX_FILE_BYTES: u64 = 1 << 30;
/// Engines that map external data want it to start on a page.
const ALIGNMENT: u64 = 4096;

pub(super) struct DataFile {
    name: String,
    pub(super) path: PathBuf,
    pub(super) content: Message,
}

pub(super) struct DataFiles<'a> {
    model: &'a Path,
    next_number: u64,
    pub(super) files: Vec<DataFile>,
}

impl<'a> DataFiles<'a> {
    pub(super) fn beside(model: &'a Path) -> Self {
        Self { model, next_number: 0, files: Vec::new() }
    }

    /// Finds a place for a tensor's elements, and returns the keys and values that describe it.
    pub(super) fn place(&mut self, elements: Piece) -> Result<[(&'static str, String); 3]> {
        let len = elements.len();
        let fits = |file: &DataFile| file.content.len().saturating_add(len) <= MAX_FILE_BYTES;
        let mut file = match self.files.pop_if(|file| fits(file)) {
            Some(file) => file,
            None => self.new_file()?,
        };
        let offset = file.content.len().next_multiple_of(ALIGNMENT);
        file.content.push(Piece::Bytes(vec![0; (offset - file.content.len()) as usize]));
        file.content.push(elements);
        let location = file.name.clone();
        self.files.push(file);
        Ok([("location", location), ("offset", offset.to_string()), ("length", len.to_string())])
    }

    fn new_file(&mut self) -> Result<DataFile> {
        let Some(model_name) = self.model.file_name().and_then(|name| name.to_str()) else {
            invalid!("a model with external data needs a name in UTF-8, not {:?}", self.model);
        };
        loop {
            let name = format!("{model_name}.{}.data", self.next_number);
            let path = self.model.with_file_name(&name);
            self.next_number += 1;
            if path.symlink_metadata().is_err() {
                return Ok(DataFile { name, path, content: Message::default() });
            }
        }
    }
}
