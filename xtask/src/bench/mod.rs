//! `cargo xtask bench`: its options, and the benchmarks that are Rust programs.

mod markdown;
mod peers;
mod samples;
mod table;

use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::Command;

use self::samples::Measurements;
use crate::{Result, shell};

/// Time the kernels beside their Rust peers and this machine's peaks, or whole models beside other
/// engines.
#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    schedule: Schedule,
    /// Race whole models beside ONNX Runtime and OpenVINO
    ///
    /// The first run installs them and PyTorch under target/, and exports the models, some with
    /// weights from Hugging Face. That takes several minutes and several gigabytes. It needs Linux
    /// and Python 3.11 or later.
    #[arg(long, group = "whole")]
    peers: bool,
    /// Race each model's default plan beside forced plans and its prediction, with the same set-up
    #[arg(long, group = "whole")]
    plans: bool,
    /// Race steps of training beside PyTorch, with the same set-up
    #[arg(long, group = "whole")]
    training: bool,
    /// Simulate 4 to 64 cores from the measured times of each model's tasks, with the same set-up
    #[arg(long, group = "whole")]
    cores: bool,
    /// Time what a new count or length costs a detector, a decoder, an encoder, OCR and a loop
    #[arg(long, conflicts_with = "whole")]
    counts: bool,
    #[command(flatten)]
    race: peers::Options,
}

/// What to time, and how often.
#[derive(Debug, clap::Args)]
struct Schedule {
    /// Run only what matches this regular expression, such as `matmul`, `conv.*3x3` or `resnet`
    filter: Option<String>,
    /// The thread counts to measure
    #[arg(long, value_delimiter = ',', default_value = "1,2")]
    threads: Vec<NonZeroUsize>,
    /// How many times the contestants take turns
    #[arg(long, value_name = "N", default_value = "3")]
    rounds: NonZeroUsize,
}

impl Schedule {
    /// Returns the filter, or the empty expression, which matches everything.
    fn filter(&self) -> &str {
        self.filter.as_deref().unwrap_or("")
    }
}

pub(crate) fn run(options: &Options) -> Result {
    let Options { schedule, race, .. } = options;
    if options.peers {
        peers::race_peers(race, schedule)
    } else if options.plans {
        peers::race_plans(race, schedule)
    } else if options.training {
        peers::race_training(race, schedule)
    } else if options.cores {
        let folders = peers::model_folders(race, schedule)?;
        shell::run(cargo_bench("cores", "models").arg("--").args(folders))
    } else if options.counts {
        shell::run(&mut cargo_bench("counts", "models"))
    } else {
        time_kernels(schedule)
    }
}

/// Prepares one of the programs in `benches`, with the feature that it needs.
fn cargo_bench(name: &str, feature: &str) -> Command {
    shell::cargo(&["bench", "--package=bandwise-benches", "--bench", name, "--features", feature])
}

/// Runs the kernel benchmarks for each round and thread count, and prints their tables.
fn time_kernels(schedule: &Schedule) -> Result {
    let filter = schedule.filter();
    for &threads in &schedule.threads {
        let old_samples = samples_folder(threads);
        if old_samples.exists() {
            fs::remove_dir_all(old_samples)?;
        }
    }

    for round in 0..schedule.rounds.get() {
        // Each thread count gets its own process, since `matrixmultiply` reads its count only once.
        for &threads in &schedule.threads {
            let mut bench = cargo_bench("kernels", "peers");
            bench.args(["--", &format!("^peak/|{filter}")]);
            bench.env("CRITERION_HOME", samples_folder(threads).join(format!("round-{round}")));
            bench.env("RAYON_NUM_THREADS", threads.to_string());
            bench.env("MATMUL_NUM_THREADS", threads.to_string());
            shell::run(&mut bench)?;
        }
    }

    let mut measurements = Vec::new();
    for &threads in &schedule.threads {
        measurements.push(Measurements::read(&samples_folder(threads), threads.get())?);
    }
    let has_only_peaks = measurements[0].cases.iter().all(|case| case.group == "peak");
    if has_only_peaks && !"peak".contains(filter) {
        return Err(format!("no benchmark matches {filter:?}").into());
    }
    println!("\n{}", table::report(&measurements));
    Ok(())
}

/// Returns the folder for criterion's samples on this many threads.
fn samples_folder(threads: NonZeroUsize) -> PathBuf {
    shell::target().join(format!("bench/threads-{threads}"))
}
