//! Says what a training changes, and what it keeps.

use std::collections::BTreeMap;

use bandwise::train::{Kept, Trainer};
use serde_json::{Value, json};

use crate::table::printable;

/// A line lists at most this many names. The JSON report has them all.
const MAX_NAMES_IN_A_LINE: usize = 6;

pub(super) fn text(trainer: &Trainer) -> String {
    let trained: Vec<&str> = trainer.trained().collect();
    let mut text = line("Trains", &format!(" in batches of {}", trainer.batch_size()), &trained);
    let averaged: Vec<&str> = trainer.averaged().collect();
    if !averaged.is_empty() {
        text += &line("Updates", " (running average)", &averaged);
    }
    let mut kept: BTreeMap<Kept, Vec<&str>> = BTreeMap::new();
    for (name, reason) in trainer.kept() {
        kept.entry(reason).or_default().push(name);
    }
    for (reason, names) in kept {
        text += &line("Keeps", &format!(" ({reason})"), &names);
    }
    text
}

fn line(verb: &str, remark: &str, names: &[&str]) -> String {
    let count = names.len();
    let noun = if count == 1 { "weight" } else { "weights" };
    let mut list = printable(&names[..count.min(MAX_NAMES_IN_A_LINE)].join(", "));
    if count > MAX_NAMES_IN_A_LINE {
        list += &format!(" and {} more", count - MAX_NAMES_IN_A_LINE);
    }
    format!("{verb} {count} {noun}{remark}: {list}\n")
}

pub(super) fn json(trainer: &Trainer) -> Value {
    let kept: BTreeMap<&str, String> =
        trainer.kept().map(|(name, reason)| (name, reason.to_string())).collect();
    json!({
        "trained": Vec::from_iter(trainer.trained()),
        "averaged": Vec::from_iter(trainer.averaged()),
        "kept": kept,
        "batch_size": trainer.batch_size(),
    })
}
