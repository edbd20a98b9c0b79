//! `bandwise bench`.

use std::fmt::Write;
use std::path::PathBuf;
use std::time::Instant;

use bandwise::AnyTensor;
use bandwise::graph::Port;
use clap::{Args, value_parser};
use serde_json::json;

use crate::Result;
use crate::engine::Engine;
use crate::inputs::{self, InputFile, Named};
use crate::profile::Profile;
use crate::samples::Shapes;
use crate::size::bytes;
use crate::statistics::{median, milliseconds};
use crate::table::printable;

const WARM_UP_RUNS: usize = 2;
const MAX_PROFILED_RUNS: u32 = 25;

/// Time a model
#[derive(Args)]
#[command(after_help = "\
Examples:
  bandwise bench resnet50.onnx --threads 1 --profile
  bandwise bench unet.onnx --shape 1,3,1080,1920
  bandwise bench model.onnx --input inputs.npz --runs 100 --json")]
pub(crate) struct Bench {
    /// The ONNX file
    model: PathBuf,

    /// Inputs, as for `run`. Those that no file gives are invented
    #[arg(short, long = "input", value_name = "[NAME=]FILE")]
    inputs: Vec<InputFile>,

    #[command(flatten)]
    shapes: Shapes,

    /// The number of timed runs, after two that warm up
    #[arg(long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = value_parser!(u32).range(1..=10_000_000))]
    runs: u32,

    /// Also show the time and GFLOP/s of each layer, from further runs
    #[arg(long)]
    profile: bool,

    /// Print one JSON object, with load_ms, plan_ms, runs_ms and peak_rss_mib
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    engine: Engine,
}

impl Bench {
    pub(crate) fn execute(&self) -> Result<String> {
        self.engine.in_pool(|| self.measure())
    }

    fn measure(&self) -> Result<String> {
        let (model, reading_ms) = timed(|| self.engine.load(&self.model))?;
        let inputs = self.inputs(model.inputs())?;
        let shapes = inputs.iter().map(|(name, tensor)| (name, tensor.shape()));
        let (_, plan_ms) = timed(|| Ok(model.compile(shapes)?))?;
        let load_ms = reading_ms + plan_ms;

        let views = || inputs.iter().map(|(name, tensor)| (name, tensor));
        let run = |_| timed(|| Ok(model.run(views())?)).map(|(_, ms)| ms);
        let all_runs = (0..WARM_UP_RUNS + self.runs as usize).map(run);
        let runs_ms = all_runs.collect::<Result<Vec<_>>>()?.split_off(WARM_UP_RUNS);
        let peak_bytes = peak_resident_bytes();

        let mut profile = None;
        if self.profile {
            let runs = (0..self.runs.min(MAX_PROFILED_RUNS)).map(|_| Ok(model.profile(views())?));
            profile = Some(Profile::of(&runs.collect::<Result<Vec<_>>>()?));
        }
        if self.json {
            let mut report = json!({
                "load_ms": load_ms,
                "plan_ms": plan_ms,
                "runs_ms": runs_ms,
                "peak_rss_mib": peak_bytes.map(|bytes| bytes as f64 / f64::from(1 << 20)),
            });
            if let Some(profile) = &profile {
                report["profile"] = profile.to_json();
            }
            return Ok(format!("{report}\n"));
        }

        let mut text = profile.map_or_else(String::new, |profile| profile.to_text() + "\n");
        for (name, tensor) in &inputs {
            let (name, of) = (printable(name), tensor.element_type());
            writeln!(text, "Input        {name}: {of} {:?}", tensor.shape())?;
        }
        writeln!(text, "Threads      {} ({})", rayon::current_num_threads(), self.engine.isa)?;
        writeln!(text, "Load         {load_ms:.1} ms, of which {plan_ms:.1} to plan")?;
        let fastest = runs_ms.iter().copied().fold(f64::INFINITY, f64::min);
        let slowest = runs_ms.iter().copied().fold(0.0, f64::max);
        let spread = format!("median of {}; {fastest:.3} to {slowest:.3}", self.runs);
        writeln!(text, "Run          {:.3} ms ({spread})", median(runs_ms))?;
        if let Some(peak) = peak_bytes {
            writeln!(text, "Peak memory  {}", bytes(peak))?;
        }
        Ok(text)
    }

    /// Row-major tensors for all the ports.
    fn inputs(&self, ports: &[Port]) -> Result<Named<AnyTensor>> {
        let mut inputs = inputs::read_all(&self.inputs, ports)?;
        for (_, tensor) in &mut inputs {
            *tensor = tensor.to_row_major()?;
        }
        let missing = self.shapes.missing(ports, &inputs)?;
        inputs.extend(self.shapes.invent(&missing)?);
        Ok(inputs)
    }
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let start = Instant::now();
    Ok((work()?, milliseconds(start.elapsed())))
}

/// The most memory that the process has held, where the system is Linux.
pub(crate) fn peak_resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.split_whitespace().next()?.parse::<usize>().ok()? << 10)
}
