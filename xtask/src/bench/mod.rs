//! `cargo xtask bench`.

mod peers;
mod samples;
mod table;

use std::fs;
use std::num::NonZeroUsize;
use std::process::Command;

use crate::{Result, shell};

/// Time the kernels beside their Rust peers and this machine's peaks, or whole models beside other
/// engines.
#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Run only what matches this regular expression, such as `matmul`, `conv.*3x3` or `resnet`
    filter: Option<String>,
    /// The thread counts to measure
    #[arg(long, value_delimiter = ',', default_value = "1,2")]
    threads: Vec<NonZeroUsize>,
    /// How many times the contestants take turns
    #[arg(long, value_name = "N", default_value = "3")]
    rounds: NonZeroUsize,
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
    /// Time a detector's second stage on a number of boxes that changes with every frame
    #[arg(long, conflicts_with = "whole")]
    counts: bool,
    #[command(flatten)]
    race: peers::Options,
}

fn model_bench(name: &str) -> Command {
    shell::cargo(&[
        "bench",
        "--package",
        "bandwise-benches",
        "--features",
        "models",
        "--bench",
        name,
    ])
}

pub(crate) fn run(options: &Options) -> Result {
    let filter = options.filter.as_deref().unwrap_or("");
    if options.counts {
        return shell::run(&mut model_bench("counts"));
    } else if options.cores {
        let folders = peers::export(&options.race, filter)?;
        return shell::run(model_bench("cores").arg("--").args(folders.lines()));
    } else if let Some((_, contest)) = [
        (options.peers, "race.py"),
        (options.plans, "plans.py"),
        (options.training, peers::TRAINING),
    ]
    .into_iter()
    .find(|it| it.0)
    {
        return peers::run(contest, &options.race, filter, &options.threads, options.rounds);
    }
    let results = shell::target().join("bench");
    if results.exists() {
        fs::remove_dir_all(&results)?;
    }
    let folder = |threads: &NonZeroUsize| results.join(format!("threads-{threads}"));
    for round in 0..options.rounds.get() {
        // Each thread count gets its own process, since `matrixmultiply` reads its count only once.
        for threads in &options.threads {
            shell::run(
                shell::cargo(&["bench", "--package", "bandwise-benches", "--features", "peers"])
                    .args(["--bench", "kernels", "--", &format!("^peak/|{filter}")])
                    .env("CRITERION_HOME", folder(threads).join(format!("round-{round}")))
                    .env("RAYON_NUM_THREADS", threads.to_string())
                    .env("MATMUL_NUM_THREADS", threads.to_string()),
            )?;
        }
    }
    let read = |threads| samples::Run::read(&folder(threads), threads.get());
    let runs = options.threads.iter().map(read).collect::<Result<Vec<_>>>()?;
    if runs[0].cases.iter().all(|case| case.group == "peak") && !"peak".contains(filter) {
        return Err(format!("no benchmark matches {filter:?}").into());
    }
    println!("\n{}", table::report(&runs));
    Ok(())
}
