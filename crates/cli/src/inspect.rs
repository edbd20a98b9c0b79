//! `bandwise inspect`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;

use bandwise::Load;
use bandwise::graph::Model;
use bandwise::io::{Entry, Reader};
use clap::Args;

use crate::samples::Shapes;
use crate::size::bytes;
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
        // The importer says what an .ort file is.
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
        writeln!(text, "Weights    {}\n", bytes(model.weight_bytes()))?;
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
            let shape = summary.output_shape(port.name()).map(|shape| format!("{shape:?}"));
            let shape = shape.as_deref().unwrap_or("of a shape that depends on the data");
            writeln!(text, "To         {} {shape}", printable(port.name()))?;
        }
        writeln!(text, "Workspace  {}\n", bytes(summary.workspace_bytes()))?;

        let mut kinds = BTreeMap::<&str, (usize, f64)>::new();
        for step in summary.steps() {
            let (count, gflop) = kinds.entry(step.kind()).or_default();
            *count += 1;
            *gflop += 2e-9 * step.multiply_adds() as f64;
        }
        let rows = kinds.into_iter().map(|(kind, (count, gflop))| {
            let gflop = if gflop > 0.0 { format!("{gflop:.3}") } else { String::new() };
            [kind.to_owned(), count.to_string(), gflop]
        });
        Ok(text + &table([("Kind", Left), ("Steps", Right), ("GFLOP", Right)], rows))
    }
}

fn describe_tensors(file: &Reader) -> String {
    let entries = file.entries();
    let rows = entries.iter().map(|entry| {
        let (of, shape) = (entry.element_type().to_string(), format!("{:?}", entry.shape()));
        [entry.name().to_owned(), of, shape, bytes(entry.byte_len())]
    });
    let rows = table([("Name", Left), ("Type", Left), ("Shape", Left), ("Size", Right)], rows);
    let total = bytes(entries.iter().map(Entry::byte_len).fold(0, usize::saturating_add));
    let plural = if entries.len() == 1 { "" } else { "s" };
    format!("{rows}\n{}: {} tensor{plural}, {total}\n", file.format(), entries.len())
}
