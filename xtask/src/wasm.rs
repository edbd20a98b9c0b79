//! `cargo xtask wasm`: builds `xtask/wasm` as WebAssembly, and runs it under Node.

use std::path::PathBuf;
use std::process::Command;

use crate::{Result, shell};

const TARGET: &str = "wasm32-unknown-unknown";

/// Check under Node that WebAssembly gives the recorded bits, for kernels and for a model.
///
/// It needs Rust's library for the target: `rustup target add wasm32-unknown-unknown`, or
/// conda-forge's rust and rust-std-wasm32-unknown-unknown.
#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Time this ONNX model too
    model: Option<PathBuf>,
    /// Build with this compiler, if the usual one lacks the target
    #[arg(long, value_name = "PROGRAM")]
    rustc: Option<PathBuf>,
}

pub(crate) fn run(options: &Options) -> Result {
    shell::require("node", "nodejs")?;

    let folder = shell::target().join("wasm");
    let mut build = shell::cargo(&["build", "--release", "--package=bandwise-wasm-check"]);
    build.args(["--target", TARGET, "--target-dir"]).arg(&folder);
    if let Some(rustc) = &options.rustc {
        build.env("RUSTC", rustc);
    }
    shell::run(&mut build)?;

    let mut node = Command::new("node");
    node.arg(shell::root().join("xtask/wasm/run.mjs"));
    node.arg(folder.join(TARGET).join("release/bandwise-wasm-check.wasm"));
    if let Some(model) = &options.model {
        node.arg(model);
    }
    shell::run(&mut node)
}
