//! `bandwise plan`.

mod picture;
mod svg;
mod text;

use std::path::PathBuf;

use bandwise::graph::{ChainInfo, Port, StageInfo, StepInfo, Summary};
use clap::Args;

use crate::Result;
use crate::engine::Engine;
use crate::inputs::{self, InputFile, Named};
use crate::samples::Shapes;
use crate::size::bytes;
use crate::statistics::milliseconds;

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
            let input = |(name, shape): &(String, _)| ("Input", format!("{name} {shape:?}"));
            let mut facts: Vec<_> = shapes.iter().map(input).collect();
            facts.extend([
                ("Threads", format!("{} ({})", rayon::current_num_threads(), self.engine.isa)),
                ("Weights", bytes(model.weight_bytes())),
                ("Workspace", bytes(summary.workspace_bytes())),
                ("Predicted", format!("{:.3} ms", milliseconds(summary.predicted_time()))),
            ]);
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
        let missing = self.shapes.missing(ports, &shapes)?;
        shapes.extend(self.shapes.resolve(&missing)?);
        Ok(shapes)
    }
}

/// A chain, or the steps between two chains.
struct Section<'a> {
    /// With its number, from 1.
    chain: Option<(usize, &'a ChainInfo)>,
    steps: &'a [StepInfo],
}

fn sections(summary: &Summary) -> Vec<Section<'_>> {
    let (steps, mut sections, mut done) = (summary.steps(), Vec::new(), 0);
    for (number, chain) in (1..).zip(summary.chains()) {
        sections.push(Section { chain: None, steps: &steps[done..chain.steps.start] });
        sections.push(Section { chain: Some((number, chain)), steps: &steps[chain.steps.clone()] });
        done = chain.steps.end;
    }
    sections.push(Section { chain: None, steps: &steps[done..] });
    sections.retain(|section| !section.steps.is_empty());
    sections
}

impl Section<'_> {
    fn rows(&self) -> impl Iterator<Item = (&StepInfo, Option<&StageInfo>)> {
        let stage = |at: usize| self.chain.map(|(_, chain)| &chain.stages[at]);
        self.steps.iter().enumerate().map(move |(at, step)| (step, stage(at)))
    }

    fn heading(&self) -> String {
        let Some((number, chain)) = self.chain else { return "Whole tensors".to_owned() };
        let ([down, across], time) = (chain.tiles, milliseconds(chain.predicted_time));
        let (groups, plural) = (chain.crews, if chain.crews == 1 { "" } else { "s" });
        let (threads, rings) = (chain.team, bytes(chain.ring_bytes));
        format!(
            "Chain {number}: {down}×{across} tiles, {groups} thread group{plural} of {threads}, \
             rolling buffers {rings}, {time:.3} ms"
        )
    }
}
