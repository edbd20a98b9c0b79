//! `bandwise run`.

use std::path::{Path, PathBuf};

use bandwise::io::Format;
use bandwise::{Model, Outputs};
use clap::Args;

use crate::engine::Engine;
use crate::error::in_file;
use crate::inputs::{self, InputFile};
use crate::{Result, mapped, progress, summary};

/// Run a model on tensor files
#[derive(Args)]
#[command(after_help = "\
Examples:
  bandwise run model.onnx --input inputs.npz --output outputs.npz
  bandwise run resnet.onnx --input cat.npy --top 5 --labels classes.txt
  bandwise run bert.onnx -i input_ids=ids.npy -i attention_mask=mask.npy -o states.safetensors
  bandwise run upscale.onnx --input huge.npy --output huger.npy --map --memory-limit 64MiB")]
pub(crate) struct RunModel {
    /// The ONNX file
    model: PathBuf,

    /// A file of tensors named as the model's inputs, or one array for one input; may be repeated
    #[arg(short, long = "input", value_name = "[NAME=]FILE")]
    inputs: Vec<InputFile>,

    /// The .npz or .safetensors file for the outputs, or an .npy file for a model's only output
    /// [default: print a summary of each]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Print the N largest numbers in each row of each output, with their classes
    #[arg(long, value_name = "N", conflicts_with = "output", value_parser = clap::value_parser!(u32).range(1..))]
    top: Option<u32>,

    /// A text file with a class's name on each line, for --top
    #[arg(long, value_name = "FILE", requires = "top")]
    labels: Option<PathBuf>,

    /// Map .npy inputs and an .npy output rather than holding them, for images larger than memory.
    /// No program may change the inputs during the run
    #[arg(long, requires = "output")]
    map: bool,

    #[command(flatten)]
    engine: Engine,
}

impl RunModel {
    pub(crate) fn execute(&self) -> Result<String> {
        self.engine.in_pool(|| match &self.output {
            Some(path) => {
                self.write(path)?;
                // The outputs went to the file, so there is nothing to print.
                Ok(String::new())
            }
            None => self.describe(),
        })
    }

    fn outputs(&self, model: &Model) -> Result<Outputs> {
        if let Some(port) = model.outputs().iter().find(|port| port.is_sequence()) {
            let cause = format!("a tensor file cannot hold {port}; choose tensors with --compute");
            return Err(in_file(&self.model, cause));
        }
        let inputs = inputs::read_tensors(&self.inputs, model.inputs())?;
        let inputs = inputs.iter().map(|(name, tensor)| (name, tensor));
        Ok(model.run_with(inputs, &progress::on_terminal()?)?)
    }

    fn describe(&self) -> Result<String> {
        let labels = self.labels.as_deref().map(summary::read_labels).transpose()?;
        let outputs = self.outputs(&self.engine.load(&self.model)?)?;
        match self.top {
            Some(count) => summary::top(&outputs, count as usize, labels.as_deref()),
            None => summary::ranges(&outputs),
        }
    }

    fn write(&self, path: &Path) -> Result<()> {
        let is_npy = Format::for_writing(path)? == Format::Npy;
        if self.map && !is_npy {
            return Err("--map needs an output file whose name ends in .npy".into());
        }
        let model = self.engine.load(&self.model)?;
        let count = model.outputs().len();
        if is_npy && count > 1 {
            return Err(in_file(
                path,
                format!("the model has {count} outputs, so use an .npz file"),
            ));
        }
        if self.map {
            return mapped::run(&model, &self.inputs, path);
        }
        Ok(bandwise::io::write(path, self.outputs(&model)?.iter())?)
    }
}
