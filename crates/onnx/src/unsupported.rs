//! The list of the unsupported features that a model uses, so that one error can name them all.

use std::collections::BTreeMap;

use crate::error::{ErrorKind, Result};

/// The unsupported operators, attributes and types that have been found, sorted by description.
#[derive(Default)]
pub(crate) struct UnsupportedFeatures(BTreeMap<String, Uses>);

/// Where a model uses one feature.
struct Uses {
    /// The first place, such as `node "conv1"`.
    first_place: String,
    count: usize,
}

impl UnsupportedFeatures {
    /// Records one use of a feature. `place_kind` is a word such as "node" or "input".
    pub(crate) fn add(&mut self, feature: String, place_kind: &str, place_name: &str) {
        let uses = self.0.entry(feature).or_insert_with(|| Uses {
            first_place: format!("{place_kind} {place_name:?}"),
            count: 0,
        });
        uses.count += 1;
    }

    /// Fails with the whole list, unless it is empty.
    pub(crate) fn refuse_any(self) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let mut descriptions = Vec::new();
        for (feature, Uses { first_place, count }) in self.0 {
            if count == 1 {
                descriptions.push(format!("{feature} ({first_place})"));
            } else {
                descriptions.push(format!("{feature} ({first_place} and {} more)", count - 1));
            }
        }
        Err(ErrorKind::Unsupported(descriptions))
    }
}
