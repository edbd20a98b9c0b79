//! `bandwise plan`.

mod picture;
mod section;
mod svg;
mod text;

use std::path::PathBuf;

use bandwise::graph::{Model, Port, Summary};
use clap::Args;

use self::section::{Fact, sections};
use crate::Result;
use crate::engine::Engine;
use crate::inputs::{self, InputFile, Named};
use crate::measure::milliseconds;
use crate::shapes::Shapes;
use crate::size::format_bytes;

/// Show how a model would be run: its chains, bands, halos, workspace and predicted time
#[derive(Args)]
#[command(after_help = "\
Examples:
  bandwise plan unet.onnx --shape 1,3,1080,1920 --svg plan.svg
  bandwise plan upscale.onnx --input huge.npy --memory-limit 16MiB --threads 8")]
pub(crate) struct Plan {
    /// The ONNX file
    model: PathBuf,

    /// Inputs, as for `run`. Only their shapes are read
    #[arg(short, long = "input", value_name = "[NAME=]FILE")]
    inputs: Vec<InputFile>,

    #[command(flatten)]
    shapes: Shapes,

    /// Also draw the plan, into this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,

    #[command(flatten)]
    engine: Engine,
}

impl Plan {
    pub(crate) fn execute(&self) -> Result<String> {
        self.engine.in_pool(|| {
            let model = self.engine.load(&self.model)?;
            let shapes = self.input_shapes(model.inputs())?;
            let summary = model.compile(shapes.clone())?;
            let facts = self.facts(&model, &shapes, &summary);
            let sections = sections(&summary);
            if let Some(path) = &self.svg {
                let picture = picture::draw(&self.model.display().to_string(), &facts, &sections);
                bandwise::io::write_bytes(path, picture.as_bytes())?;
            }
            Ok(text::describe(&facts, &sections))
        })
    }

    fn input_shapes(&self, ports: &[Port]) -> Result<Named<Vec<usize>>> {
        let mut shapes = inputs::read_shapes(&self.inputs, ports)?;
        let missing = self.shapes.missing_ports(ports, &shapes)?;
        shapes.extend(self.shapes.resolve(&missing)?);
        Ok(shapes)
    }

    fn facts(&self, model: &Model, shapes: &Named<Vec<usize>>, summary: &Summary) -> Vec<Fact> {
        let mut facts = Vec::new();
        for (name, shape) in shapes {
            facts.push(Fact { name: "Input", value: format!("{name} {shape:?}") });
        }
        let threads = rayon::current_num_threads();
        let predicted_ms = milliseconds(summary.predicted_time());
        facts.extend([
            Fact { name: "Threads", value: format!("{threads} ({})", self.engine.isa) },
            Fact { name: "Weights", value: format_bytes(model.weight_bytes()) },
            Fact { name: "Workspace", value: format_bytes(summary.workspace_bytes()) },
            Fact { name: "Predicted", value: format!("{predicted_ms:.3} ms") },
        ]);
        facts
    }
}
