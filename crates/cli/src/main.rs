//! The `bandwise` command.

mod allocator;
mod bench;
mod calibrate;
mod convert;
mod engine;
mod error;
mod generate;
mod inputs;
mod inspect;
mod mapped;
mod measure;
mod plan;
mod profile;
mod progress;
mod run;
mod samples;
mod shapes;
mod signals;
mod size;
mod summary;
mod table;
mod tensor_file;
mod text_file;
mod train;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::error::Result;

/// Runs and trains ONNX models on the CPU, generates text with them, and converts tensor files.
#[derive(Parser)]
#[command(
    name = "bandwise",
    version,
    after_help = "\
Examples:
  bandwise inspect model.onnx
  bandwise run model.onnx --input inputs.npz --output outputs.npz
  bandwise generate model.onnx --chat --prompt 'Why is the sky blue?'
  bandwise bench model.onnx --threads 1 --profile
  bandwise plan model.onnx --memory-limit 96MiB --svg plan.svg
  bandwise convert checkpoint.pt weights.safetensors"
)]
enum Command {
    Run(run::RunModel),
    Generate(generate::Generate),
    Train(train::Train),
    Bench(bench::Bench),
    Plan(plan::Plan),
    Calibrate(calibrate::Calibrate),
    Inspect(inspect::Inspect),
    Convert(convert::Convert),
    /// Print a script that completes these commands and options in a shell
    #[command(
        after_help = "Example:\n  bandwise completions bash > ~/.local/share/bash-completion/completions/bandwise"
    )]
    Completions {
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// Does the work, and returns the text for standard output, which may be empty.
    fn execute(&self) -> Result<String> {
        match self {
            Self::Run(run) => run.execute(),
            Self::Generate(generate) => generate.execute(),
            Self::Train(train) => train.execute(),
            Self::Bench(bench) => bench.execute(),
            Self::Plan(plan) => plan.execute(),
            Self::Calibrate(calibrate) => calibrate.execute(),
            Self::Inspect(inspect) => inspect.execute(),
            Self::Convert(convert) => convert.execute(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(*shell, &mut Self::command(), "bandwise", &mut script);
                Ok(String::from_utf8(script)?)
            }
        }
    }
}

fn main() -> ExitCode {
    let command = match Command::try_parse() {
        Ok(command) => command,
        Err(help_or_error) => {
            _ = help_or_error.print();
            return if help_or_error.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
        }
    };
    match execute_and_print(&command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            _ = writeln!(io::stderr(), "error: {}", table::printable(&error.to_string()));
            ExitCode::FAILURE
        }
    }
}

fn execute_and_print(command: &Command) -> Result<()> {
    signals::watch()?;
    let report = command.execute()?;
    match io::stdout().write_all(report.as_bytes()) {
        // The reader, such as `head`, has seen enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result?),
    }
}
