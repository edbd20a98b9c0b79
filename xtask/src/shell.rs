//! Runs other programs, and knows where the checkout keeps things.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use crate::Result;

/// The crates that hold kernels, or that the kernels are built on.
const KERNEL_CRATES: [&str; 10] =
    ["storage", "view", "simd", "ops", "band", "plan", "matmul", "conv", "tensor", "train"];

/// Returns the top folder of the checkout.
pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the checkout")
}

/// Returns the folder where Cargo puts what it builds.
pub(crate) fn target() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Prepares a Cargo command that runs at the top of the checkout.
pub(crate) fn cargo(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(root()).args(arguments);
    command
}

/// Runs `command` to its end, and fails if it does.
pub(crate) fn run(command: &mut Command) -> Result {
    let status = command.status().map_err(|cause| format!("cannot start {command:?}: {cause}"))?;
    check_status(command, status)
}

/// Runs `command` as [`run`] does, and returns what it printed.
pub(crate) fn read(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.map_err(|cause| format!("cannot start {command:?}: {cause}"))?;
    check_status(command, output.status)?;
    Ok(String::from_utf8(output.stdout)?)
}

fn check_status(command: &Command, status: ExitStatus) -> Result {
    if !status.success() {
        return Err(format!("{command:?} ended with {status}").into());
    }
    Ok(())
}

/// Fails early, rather than after a long build, if `program` is missing.
pub(crate) fn require(program: &str, package: &str) -> Result {
    read(Command::new(program).arg("--version"))
        .map_err(|cause| format!("{cause}. Debian has it in the package {package}"))?;
    Ok(())
}

/// Prepares `cargo test` for all the kernels, or for the tests whose names contain `filter`.
pub(crate) fn kernel_tests(filter: Option<&str>) -> Command {
    let mut command = cargo(&["test", "--tests", "--no-fail-fast"]);
    for layer in KERNEL_CRATES {
        command.arg(format!("--package=bandwise-{layer}"));
    }
    if let Some(filter) = filter {
        command.arg(filter);
    }
    command
}
