//! `cargo xtask bench --peers`, `--plans`, `--cores` and `--training`: sets up Python and the
//! models, and starts the race.

use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::Command;

use crate::{Result, shell};

/// The script that exports its own models.
pub(super) const TRAINING: &str = "training.py";

#[derive(Debug, clap::Args)]
#[group(id = "race", requires = "whole")]
#[command(next_help_heading = "With --peers, --plans, --cores or --training")]
pub(super) struct Options {
    /// Also draw the results into this SVG file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["plans", "cores", "training"])]
    svg: Option<PathBuf>,
    /// Use this Python, which has benches/peers/requirements.txt, instead of installing one
    #[arg(long, value_name = "PROGRAM")]
    python: Option<PathBuf>,
    /// Keep the exported models here [default: target/peers/models]
    #[arg(long, value_name = "FOLDER")]
    models: Option<PathBuf>,
    /// Race this `bandwise` command instead of building one
    #[arg(long, value_name = "PROGRAM")]
    bandwise: Option<PathBuf>,
}

fn script(name: &str, options: &Options, filter: &str) -> Result<Command> {
    let mut command = Command::new(options.python.clone().map_or_else(install_python, Ok)?);
    let models = options.models.clone().unwrap_or_else(|| shell::target().join("peers/models"));
    command.arg(shell::root().join("benches/peers").join(name));
    command.arg("--models").arg(std::path::absolute(models)?).arg(format!("--filter={filter}"));
    command.envs([("ORT_DISABLE_TELEMETRY", "1"), ("HF_HUB_DISABLE_TELEMETRY", "1")]);
    Ok(command)
}

/// Exports the models that are missing, and returns the folder of each on a line.
pub(super) fn export(options: &Options, filter: &str) -> Result<String> {
    shell::run(&mut script("export.py", options, filter)?)?;
    shell::read(&mut script("zoo.py", options, filter)?)
}

/// `contest` names a script under `benches/peers`.
pub(super) fn run(
    contest: &str,
    options: &Options,
    filter: &str,
    threads: &[NonZeroUsize],
    rounds: NonZeroUsize,
) -> Result {
    let bandwise = options.bandwise.clone().map_or_else(build_command, Ok)?;
    if contest != TRAINING {
        export(options, filter)?;
    }
    let mut race = script(contest, options, filter)?;
    race.arg("--bandwise").arg(bandwise);
    race.arg("--threads").args(threads.iter().map(NonZeroUsize::to_string));
    race.args(["--rounds", &rounds.to_string()]);
    if let Some(svg) = &options.svg {
        race.arg("--svg").arg(svg);
    }
    shell::run(&mut race)
}

fn build_command() -> Result<PathBuf> {
    shell::run(&mut shell::cargo(&["build", "--release", "--package", "bandwise-cli"]))?;
    Ok(shell::target().join("release/bandwise"))
}

fn install_python() -> Result<PathBuf> {
    let (venv, requirements) =
        (shell::target().join("peers/venv"), shell::root().join("benches/peers/requirements.txt"));
    let python = venv.join("bin/python");
    let installed = venv.join("requirements.txt");
    if fs::read(&installed).ok() != Some(fs::read(&requirements)?) {
        shell::run(Command::new("python3").args(["-m", "venv"]).arg(&venv))?;
        shell::run(Command::new(&python).args(["-m", "pip", "install", "-r"]).arg(&requirements))?;
        // OpenVINO runs without it, and then reports nothing to its makers.
        shell::run(Command::new(&python).args([
            "-m",
            "pip",
            "uninstall",
            "-y",
            "openvino-telemetry",
        ]))?;
        fs::copy(&requirements, &installed)?;
    }
    Ok(python)
}
