//! `cargo xtask bench --peers`, `--plans`, `--cores` and `--training`: sets up Python and the
//! models, and starts a script from `benches/peers`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use super::Schedule;
use crate::{Result, shell};

/// The options of the benchmarks that need Python.
#[derive(Debug, clap::Args)]
#[group(id = "race", requires = "whole")]
#[command(next_help_heading = "With --peers, --plans, --cores or --training")]
pub(super) struct Options {
    /// With --peers: go through all the models this many times. Figures are medians over all
    /// rounds of all races, and target/peers/samples.json keeps every round
    #[arg(long, value_name = "N", default_value = "3")]
    #[arg(conflicts_with_all = ["plans", "cores", "training"])]
    races: NonZeroUsize,
    /// With --peers: also draw the results into this SVG file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["plans", "cores", "training"])]
    svg: Option<PathBuf>,
    /// With --peers: also race rten and tract. The first run compiles rten, which needs Rust 1.94
    #[arg(long, conflicts_with_all = ["plans", "cores", "training"])]
    rust_peers: bool,
    /// Use this Python, which has benches/peers/requirements.txt, instead of installing one
    #[arg(long, value_name = "PROGRAM")]
    python: Option<PathBuf>,
    /// Keep the exported models here [default: target/peers/models]
    #[arg(long, value_name = "FOLDER")]
    models: Option<PathBuf>,
    /// Export nothing, and take each folder under --models that has model.onnx, inputs.npz and
    /// expected.npz. Python then needs only NumPy, ONNX Runtime and OpenVINO, and tract if it races
    #[arg(long, conflicts_with = "training")]
    no_export: bool,
    /// Race this `bandwise` command instead of building one
    #[arg(long, value_name = "PROGRAM")]
    bandwise: Option<PathBuf>,
}

/// Races whole models beside ONNX Runtime and OpenVINO, and on request beside rten and tract.
pub(super) fn race_peers(options: &Options, schedule: &Schedule) -> Result {
    let mut race = timing_script("race.py", options, schedule)?;
    race.args(["--races", &options.races.to_string()]);
    race.arg("--samples").arg(shell::target().join("peers/samples.json"));
    if let Some(svg) = &options.svg {
        race.arg("--svg").arg(svg);
    }
    if options.rust_peers {
        let mut module_folders = vec![build_rten_module()?];
        if let Some(inherited) = env::var_os("PYTHONPATH") {
            module_folders.extend(env::split_paths(&inherited));
        }
        race.arg("--rust-peers").env("PYTHONPATH", env::join_paths(module_folders)?);
    }
    export_missing_models(options, schedule)?;
    shell::run(&mut race)
}

/// Races each model's default plan beside forced plans.
pub(super) fn race_plans(options: &Options, schedule: &Schedule) -> Result {
    let mut race = timing_script("plans.py", options, schedule)?;
    export_missing_models(options, schedule)?;
    shell::run(&mut race)
}

/// Races steps of training beside PyTorch. The script exports its own models.
pub(super) fn race_training(options: &Options, schedule: &Schedule) -> Result {
    shell::run(&mut timing_script("training.py", options, schedule)?)
}

/// Returns the folders of the chosen models, after exporting those that are missing.
pub(super) fn model_folders(options: &Options, schedule: &Schedule) -> Result<Vec<PathBuf>> {
    export_missing_models(options, schedule)?;
    let listing = shell::read(&mut script("zoo.py", options, schedule)?)?;
    Ok(listing.lines().map(PathBuf::from).collect())
}

fn export_missing_models(options: &Options, schedule: &Schedule) -> Result {
    if options.no_export {
        return Ok(());
    }
    shell::run(&mut script("export.py", options, schedule)?)
}

/// Prepares a script from `benches/peers`, with the arguments that choose models.
fn script(name: &str, options: &Options, schedule: &Schedule) -> Result<Command> {
    let python = match &options.python {
        Some(python) => python.clone(),
        None => install_python()?,
    };
    let models = match &options.models {
        Some(folder) => std::path::absolute(folder)?,
        None => shell::target().join("peers/models"),
    };

    let mut command = Command::new(python);
    command.arg(shell::root().join("benches/peers").join(name));
    command.arg("--models").arg(models);
    command.arg(format!("--filter={}", schedule.filter()));
    if options.no_export {
        command.arg("--no-export");
    }
    command.env("ORT_DISABLE_TELEMETRY", "1");
    command.env("HF_HUB_DISABLE_TELEMETRY", "1");
    Ok(command)
}

/// Prepares a script that times the `bandwise` command.
fn timing_script(name: &str, options: &Options, schedule: &Schedule) -> Result<Command> {
    let bandwise = match &options.bandwise {
        Some(program) => program.clone(),
        None => build_bandwise()?,
    };

    let mut command = script(name, options, schedule)?;
    command.arg("--bandwise").arg(bandwise);
    command.arg("--threads").args(schedule.threads.iter().map(NonZeroUsize::to_string));
    command.args(["--rounds", &schedule.rounds.to_string()]);
    Ok(command)
}

/// Builds the `bandwise` command, and returns its path.
fn build_bandwise() -> Result<PathBuf> {
    shell::run(&mut shell::cargo(&["build", "--release", "--package", "bandwise-cli"]))?;
    Ok(shell::target().join("release/bandwise"))
}

/// Builds rten as a Python module, and returns the folder that holds it.
fn build_rten_module() -> Result<PathBuf> {
    let folder = shell::target().join("peers/rten");
    let mut build = shell::cargo(&["build", "--release", "--locked"]);
    build.arg("--manifest-path=benches/peers/rten-module/Cargo.toml");
    build.arg("--target-dir").arg(&folder);
    // The module takes Python's symbols from the process that imports it.
    build.env("PYO3_BUILD_EXTENSION_MODULE", "1");
    shell::run(&mut build)?;
    fs::copy(folder.join("release/librten_peer.so"), folder.join("rten.so"))?;
    Ok(folder)
}

/// Returns the Python of a virtual environment with the peers, which is made if it is out of date.
fn install_python() -> Result<PathBuf> {
    let environment = shell::target().join("peers/venv");
    let python = environment.join("bin/python");
    let requirements = shell::root().join("benches/peers/requirements.txt");
    let installed_requirements = environment.join("requirements.txt");

    let wanted = fs::read(&requirements)?;
    if fs::read(&installed_requirements).is_ok_and(|installed| installed == wanted) {
        return Ok(python);
    }

    shell::run(Command::new("python3").args(["-m", "venv"]).arg(&environment))?;
    shell::run(Command::new(&python).args(["-m", "pip", "install", "-r"]).arg(&requirements))?;
    // OpenVINO runs without this package, and then reports nothing to its makers.
    let uninstall = ["-m", "pip", "uninstall", "-y", "openvino-telemetry"];
    shell::run(Command::new(&python).args(uninstall))?;
    fs::copy(&requirements, &installed_requirements)?;
    Ok(python)
}
