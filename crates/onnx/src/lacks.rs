//! The list of what a model needs that is not supported.

use std::collections::BTreeMap;

use crate::error::{ErrorKind, Result};

/// Each lack, with the first place that has it and the number of places.
#[derive(Default)]
pub(crate) struct Lacks(BTreeMap<String, (String, usize)>);

impl Lacks {
    pub(crate) fn add(&mut self, lack: String, kind_of_place: &str, place: &str) {
        self.0.entry(lack).or_insert_with(|| (format!("{kind_of_place} {place:?}"), 0)).1 += 1;
    }

    pub(crate) fn refuse_any(self) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let describe = |(lack, (first, count)): (String, (String, usize))| match count {
            1 => format!("{lack} ({first})"),
            _ => format!("{lack} ({first} and {} more)", count - 1),
        };
        Err(ErrorKind::Unsupported(self.0.into_iter().map(describe).collect()))
    }
}
