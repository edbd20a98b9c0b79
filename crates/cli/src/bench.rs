//! `bandwise bench`.

use std::fmt::Write;
use std::path::PathBuf;

use bandwise::AnyTensor;
use bandwise::graph::{Model, Port};
use clap::{Args, value_parser};
use serde_json::json;

use crate::engine::Engine;
use crate::inputs::{self, InputFile, Named};
use crate::measure::{mebibytes, median, peak_resident_bytes, timed};
use crate::profile::Profile;
use crate::shapes::Shapes;
use crate::size::format_bytes;
use crate::table::printable;
use crate::{Result, samples};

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

/// What a benchmark found.
struct Measurements {
    /// The time to read the model and to plan its run.
    load_ms: f64,
    /// The part of `load_ms` that planning took.
    plan_ms: f64,
    runs_ms: Vec<f64>,
    peak_bytes: Option<usize>,
    profile: Option<Profile>,
}

impl Bench {
    pub(crate) fn execute(&self) -> Result<String> {
        self.engine.in_pool(|| {
            let (model, reading_ms) = timed(|| self.engine.load(&self.model))?;
            let inputs = self.inputs(model.inputs())?;
            let measurements = self.measure(&model, &inputs, reading_ms)?;
            if self.json {
                Ok(json_report(&measurements))
            } else {
                self.text_report(&inputs, measurements)
            }
        })
    }

    /// A row-major tensor for each of the ports.
    fn inputs(&self, ports: &[Port]) -> Result<Named<AnyTensor>> {
        let mut inputs = inputs::read_tensors(&self.inputs, ports)?;
        for (_, tensor) in &mut inputs {
            *tensor = tensor.to_row_major()?;
        }
        let missing = self.shapes.missing_ports(ports, &inputs)?;
        let shapes = self.shapes.resolve(&missing)?;
        for (port, (name, shape)) in missing.iter().zip(shapes) {
            let tensor = samples::invent(port, &shape)
                .map_err(|cause| format!("input {name:?}: {cause}"))?;
            inputs.push((name, tensor));
        }
        Ok(inputs)
    }

    fn measure(
        &self,
        model: &Model,
        inputs: &Named<AnyTensor>,
        reading_ms: f64,
    ) -> Result<Measurements> {
        let shapes = inputs.iter().map(|(name, tensor)| (name, tensor.shape()));
        let (_, plan_ms) = timed(|| Ok(model.compile(shapes)?))?;

        let arguments = || inputs.iter().map(|(name, tensor)| (name, tensor));
        for _ in 0..WARM_UP_RUNS {
            model.run(arguments())?;
        }
        let mut runs_ms = Vec::new();
        for _ in 0..self.runs {
            let (_, ms) = timed(|| Ok(model.run(arguments())?))?;
            runs_ms.push(ms);
        }
        let peak_bytes = peak_resident_bytes();

        let mut profile = None;
        if self.profile {
            let mut runs = Vec::new();
            for _ in 0..self.runs.min(MAX_PROFILED_RUNS) {
                runs.push(model.profile(arguments())?);
            }
            profile = Some(Profile::from_runs(&runs));
        }
        Ok(Measurements { load_ms: reading_ms + plan_ms, plan_ms, runs_ms, peak_bytes, profile })
    }

    fn text_report(&self, inputs: &Named<AnyTensor>, measurements: Measurements) -> Result<String> {
        let Measurements { load_ms, plan_ms, runs_ms, peak_bytes, profile } = measurements;
        let mut text = String::new();
        if let Some(profile) = profile {
            writeln!(text, "{}", profile.to_text())?;
        }
        for (name, tensor) in inputs {
            let element_type = tensor.element_type();
            writeln!(
                text,
                "Input        {}: {element_type} {:?}",
                printable(name),
                tensor.shape()
            )?;
        }
        writeln!(text, "Threads      {} ({})", rayon::current_num_threads(), self.engine.isa)?;
        writeln!(text, "Load         {load_ms:.1} ms, of which {plan_ms:.1} to plan")?;

        let fastest = runs_ms.iter().copied().fold(f64::INFINITY, f64::min);
        let slowest = runs_ms.iter().copied().fold(0.0, f64::max);
        let spread = format!("median of {}; {fastest:.3} to {slowest:.3}", self.runs);
        writeln!(text, "Run          {:.3} ms ({spread})", median(runs_ms))?;
        if let Some(peak) = peak_bytes {
            writeln!(text, "Peak memory  {}", format_bytes(peak))?;
        }
        Ok(text)
    }
}

fn json_report(measurements: &Measurements) -> String {
    let mut report = json!({
        "load_ms": measurements.load_ms,
        "plan_ms": measurements.plan_ms,
        "runs_ms": measurements.runs_ms,
        "peak_rss_mib": measurements.peak_bytes.map(mebibytes),
    });
    if let Some(profile) = &measurements.profile {
        report["profile"] = profile.to_json();
    }
    format!("{report}\n")
}
