//! `bandwise inspect`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;

use bandwise::Load;
use bandwise::graph::{Model, Summary};
use bandwise::io::{Entry, Reader};
use clap::Args;

use crate::shapes::Shapes;
use crate::size::format_bytes;
use crate::table::Align::{Left, Right};
use crate::table::{printable, table};
use crate::{Result, tensor_file};

/// Show a model's inputs, outputs, metadata and work, or the tensors of a file
#[derive(Args)]
#[command(after_help = "\
Examples:
  bandwise inspect model.onnx
  bandwise inspect unet.onnx --shape input=1,3,1080,1920
  bandwise inspect checkpoint.pt")]
pub(crate) struct Inspect {
    /// A model whose name ends in .onnx, a tensor file, or a PyTorch checkpoint
    file: PathBuf,

    #[command(flatten)]
    shapes: Shapes,
}

impl Inspect {
    pub(crate) fn execute(&self) -> Result<String> {
        let extension = self.file.extension().unwrap_or_default();
        // An .ort file goes to the importer too, whose error explains that format.
        if extension.eq_ignore_ascii_case("onnx") || extension.eq_ignore_ascii_case("ort") {
            self.describe_model()
        } else if self.shapes.is_empty() {
            Ok(describe_tensors(&tensor_file::open(&self.file)?))
        } else {
            Err("--shape is for a model, whose name ends in .onnx".into())
        }
    }

    fn describe_model(&self) -> Result<String> {
        let model = Model::load(&self.file)?;
        let mut text = String::new();
        for (side, ports) in [("Input", model.inputs()), ("Output", model.outputs())] {
            for port in ports {
                writeln!(text, "{side:10} {}", printable(&port.to_string()))?;
            }
        }
        for (key, value) in model.metadata() {
            writeln!(text, "Metadata   {}: {}", printable(key), printable(value))?;
        }
        writeln!(text, "Weights    {}\n", format_bytes(model.weight_bytes()))?;
        match self.describe_run(&model) {
            Ok(run) => text += &run,
            // Guessed sizes need not suit the model, and the rest is still worth seeing.
            Err(cause) if self.shapes.is_empty() => {
                writeln!(text, "With the default shapes: {}", printable(&cause.to_string()))?;
            }
            Err(cause) => return Err(cause),
        }
        Ok(text)
    }

    fn describe_run(&self, model: &Model) -> Result<String> {
        let shapes = self.shapes.resolve(model.inputs())?;
        let summary = model.compile(shapes.clone())?;
        let mut text = String::new();
        for (name, shape) in shapes {
            writeln!(text, "From       {} {shape:?}", printable(&name))?;
        }
        for port in model.outputs() {
            let shape = match summary.output_shape(port.name()) {
                Some(shape) => format!("{shape:?}"),
                None => "of a shape that depends on the data".to_owned(),
            };
            writeln!(text, "To         {} {shape}", printable(port.name()))?;
        }
        writeln!(text, "Workspace  {}\n", format_bytes(summary.workspace_bytes()))?;
        Ok(text + &table_of_kinds(&summary))
    }
}

/// A multiply-add counts as two floating-point operations.
const GFLOP_PER_MULTIPLY_ADD: f64 = 2e-9;

/// The work of all the steps of one kind.
#[derive(Default)]
struct Work {
    steps: usize,
    gflop: f64,
}

fn table_of_kinds(summary: &Summary) -> String {
    let mut by_kind = BTreeMap::<&str, Work>::new();
    for step in summary.steps() {
        let work = by_kind.entry(step.kind()).or_default();
        work.steps += 1;
        work.gflop += GFLOP_PER_MULTIPLY_ADD * step.multiply_adds() as f64;
    }
    let rows = by_kind.into_iter().map(|(kind, work)| {
        let gflop = if work.gflop > 0.0 { format!("{:.3}", work.gflop) } else { String::new() };
        [kind.to_owned(), work.steps.to_string(), gflop]
    });
    table([("Kind", Left), ("Steps", Right), ("GFLOP", Right)], rows)
}

fn describe_tensors(file: &Reader) -> String {
    let entries = file.entries();
    let rows = entries.iter().map(|entry| {
        [
            entry.name().to_owned(),
            entry.element_type().to_string(),
            format!("{:?}", entry.shape()),
            format_bytes(entry.byte_len()),
        ]
    });
    let table = table([("Name", Left), ("Type", Left), ("Shape", Left), ("Size", Right)], rows);
    let total = format_bytes(entries.iter().map(Entry::byte_len).fold(0, usize::saturating_add));
    let plural = if entries.len() == 1 { "" } else { "s" };
    format!("{table}\n{}: {} tensor{plural}, {total}\n", file.format(), entries.len())
}
