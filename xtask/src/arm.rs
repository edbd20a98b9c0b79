//! `cargo xtask arm`: tests the NEON kernels under emulation.

use std::path::PathBuf;

use crate::{Result, shell};

const TARGET: &str = "aarch64-unknown-linux-gnu";

/// Run the kernel and same-bits tests for aarch64 under emulation.
///
/// On Debian it needs the packages qemu-user and gcc-aarch64-linux-gnu, and Rust's library for the
/// target: `rustup target add aarch64-unknown-linux-gnu`.
#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Run only the tests whose names contain this
    filter: Option<String>,
    /// Build with this compiler, if the usual one lacks the target
    #[arg(long, value_name = "PROGRAM")]
    rustc: Option<PathBuf>,
}

pub(crate) fn run(options: &Options) -> Result {
    shell::require("qemu-aarch64", "qemu-user")?;
    shell::require("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu")?;

    let mut tests = shell::kernel_tests(options.filter.as_deref());
    tests.args(["--target", TARGET, "--target-dir"]).arg(shell::target().join("arm"));
    tests.arg(format!("--config=target.{TARGET}.linker='aarch64-linux-gnu-gcc'"));
    tests.arg(format!("--config=target.{TARGET}.runner='qemu-aarch64 -L /usr/aarch64-linux-gnu'"));
    if let Some(rustc) = &options.rustc {
        tests.env("RUSTC", rustc);
    }
    shell::run(&mut tests)
}
