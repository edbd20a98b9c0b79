//! The project's own chores. `cargo xtask --help` lists them.

#![forbid(unsafe_code)]

mod arm;
mod bench;
mod cross;
mod install;
mod memcheck;
mod shell;
mod wasm;

use std::process::ExitCode;

use clap::Parser;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The project's own chores.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    Arm(arm::Options),
    Bench(bench::Options),
    Cross(cross::Options),
    Install(install::Options),
    Memcheck(memcheck::Options),
    Wasm(wasm::Options),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Arm(options) => arm::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Cross(options) => cross::run(&options),
        Task::Install(install::Options {}) => install::run(),
        Task::Memcheck(options) => memcheck::run(&options),
        Task::Wasm(options) => wasm::run(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
