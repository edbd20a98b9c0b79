//! Tests of the API, through the `ort` crate and through the raw table.

mod calls;
mod raw;
mod with_ort;

use std::path::{Path, PathBuf};

/// The path of one of the models that `fixtures/generate.py` writes.
fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/{name}.onnx"))
}
