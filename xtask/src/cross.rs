//! `cargo xtask cross`: compiles for the systems that are not tested.

use std::path::PathBuf;

use crate::{Result, shell};

const TARGETS: [&str; 2] = ["x86_64-pc-windows-msvc", "aarch64-apple-darwin"];

/// Check that the library and the command compile for Windows and macOS. Nothing is linked or run.
///
/// It needs Rust's libraries for the targets: `rustup target add x86_64-pc-windows-msvc
/// aarch64-apple-darwin`, or conda-forge's `rust` with its `rust-std-TARGET` packages.
#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Check with this compiler, if the usual one lacks the targets
    #[arg(long, value_name = "PROGRAM")]
    rustc: Option<PathBuf>,
}

pub(crate) fn run(options: &Options) -> Result {
    // These packages depend on every other published crate.
    let mut check = shell::cargo(&["check", "--all-features"]);
    check.args(["--package=bandwise", "--package=bandwise-cli", "--package=bandwise-ort"]);
    check.args(TARGETS.map(|target| format!("--target={target}")));
    check.arg("--target-dir").arg(shell::target().join("cross"));
    check.env("RUSTFLAGS", "-D warnings");
    if let Some(rustc) = &options.rustc {
        check.env("RUSTC", rustc);
    }
    shell::run(&mut check)
}
