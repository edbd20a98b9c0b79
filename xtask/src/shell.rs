//! Running other programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::Result;

/// The top of the checkout.
pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the checkout")
}

/// Where Cargo puts what it builds.
pub(crate) fn target() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Cargo with these arguments, at the top of the checkout.
pub(crate) fn cargo(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(root()).args(arguments);
    command
}

/// Runs `command` to its end, and fails if it does.
pub(crate) fn run(command: &mut Command) -> Result {
    let status = command.status().map_err(|cause| format!("cannot start {command:?}: {cause}"))?;
    if status.success() { Ok(()) } else { Err(format!("{command:?} ended with {status}").into()) }
}

/// Runs `command` as [`run`] does, and returns what it printed.
pub(crate) fn read(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.map_err(|cause| format!("cannot start {command:?}: {cause}"))?;
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout)?),
        false => Err(format!("{command:?} ended with {}", output.status).into()),
    }
}

/// Fails early, rather than after a long build, if `program` is missing.
pub(crate) fn require(program: &str, package: &str) -> Result {
    read(Command::new(program).arg("--version"))
        .map_err(|cause| format!("{cause}. Debian has it in the package {package}"))?;
    Ok(())
}

/// `cargo test` for the crates from `storage` to `tensor`, and `train`, which hold all the kernels.
pub(crate) fn kernel_tests() -> Command {
    let mut command = cargo(&["test", "--tests", "--no-fail-fast"]);
    for layer in
        ["storage", "view", "simd", "ops", "band", "plan", "matmul", "conv", "tensor", "train"]
    {
        command.arg(format!("--package=bandwise-{layer}"));
    }
    command
}
