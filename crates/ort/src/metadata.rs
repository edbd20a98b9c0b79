//! `OrtModelMetadata`: a copy, which may outlive its session.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::ptr;

use bandwise::graph::Provenance;

use crate::allocator::{Allocator, Block};
use crate::boundary::Out;
use crate::session::Session;
use crate::status::Result;

pub(crate) struct Metadata {
    provenance: Provenance,
    entries: BTreeMap<String, String>,
}

type TextOut<'a> = Out<'a, *mut c_char>;

pub(crate) fn of_session(session: &Session, out: Out<Box<Metadata>>) -> Result {
    let provenance = session.model.provenance().clone();
    out.write(Box::new(Metadata { provenance, entries: session.model.metadata().clone() }));
    Ok(())
}

pub(crate) fn producer(metadata: &Metadata, allocator: Allocator, out: TextOut) -> Result {
    allocator.give_text(&metadata.provenance.producer, out)
}

pub(crate) fn domain(metadata: &Metadata, allocator: Allocator, out: TextOut) -> Result {
    allocator.give_text(&metadata.provenance.domain, out)
}

pub(crate) fn description(metadata: &Metadata, allocator: Allocator, out: TextOut) -> Result {
    allocator.give_text(&metadata.provenance.description, out)
}

pub(crate) fn graph_name(metadata: &Metadata, allocator: Allocator, out: TextOut) -> Result {
    allocator.give_text(&metadata.provenance.graph_name, out)
}

pub(crate) fn graph_description(metadata: &Metadata, allocator: Allocator, out: TextOut) -> Result {
    allocator.give_text(&metadata.provenance.graph_description, out)
}

pub(crate) fn version(metadata: &Metadata, out: Out<i64>) -> Result {
    /// What ONNX Runtime reports for a model that has no version.
    const NO_VERSION: i64 = i64::MAX;

    out.write(metadata.provenance.version.unwrap_or(NO_VERSION));
    Ok(())
}

pub(crate) fn entry(metadata: &Metadata, allocator: Allocator, key: &str, out: TextOut) -> Result {
    let Some(text) = metadata.entries.get(key) else {
        out.write(ptr::null_mut());
        return Ok(());
    };
    allocator.give_text(text, out)
}

pub(crate) fn keys(
    metadata: &Metadata,
    allocator: Allocator,
    out: Out<*mut *mut c_char>,
    count: Out<i64>,
) -> Result {
    let keys = metadata.entries.keys().map(|key| allocator.copy_text(key));
    let keys: Vec<Block> = keys.collect::<Result<_>>()?;
    let pointers: Vec<*mut c_char> = keys.iter().map(Block::as_ptr).collect();
    out.write(allocator.copy(&pointers)?.into_raw());
    count.write(keys.len() as i64);
    // Nothing can fail any more, so the keys are now the caller's.
    for key in keys {
        key.into_raw::<c_char>();
    }
    Ok(())
}
