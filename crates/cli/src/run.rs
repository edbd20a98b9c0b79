//! `bandwise run`.

use std::path::PathBuf;

use bandwise::io::Format;
use clap::Args;

use crate::engine::Engine;
use crate::inputs::{self, InputFile};
use crate::{Result, mapped, progress};

/// Run a model on tensor files
#[derive(Args)]
#[command(after_help = "\
Examples:
  bandwise run model.onnx --input inputs.npz --output outputs.npz
  bandwise run bert.onnx -i input_ids=ids.npy -i attention_mask=mask.npy -o states.safetensors
  bandwise run upscale.onnx --input huge.npy --output huger.npy --map --memory-limit 64MiB")]
pub(crate) struct Run {
    /// The ONNX file
    model: PathBuf,

    /// A file of tensors named as the model's inputs, or one array for one input; may be repeated
    #[arg(short, long = "input", value_name = "[NAME=]FILE")]
    inputs: Vec<InputFile>,

    /// The .npz or .safetensors file for the outputs, or an .npy file for a model's only output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// Map .npy inputs and an .npy output rather than holding them, for images larger than memory.
    /// No program may change the inputs during the run
    #[arg(long)]
    map: bool,

    #[command(flatten)]
    engine: Engine,
}

impl Run {
    pub(crate) fn execute(&self) -> Result<String> {
        self.engine.in_pool(|| self.run()).map(|()| String::new())
    }

    fn run(&self) -> Result<()> {
        let is_npy = Format::for_writing(&self.output)? == Format::Npy;
        if self.map && !is_npy {
            return Err("--map needs an output file whose name ends in .npy".into());
        }
        let model = self.engine.load(&self.model)?;
        if let (true, count @ 2..) = (is_npy, model.outputs().len()) {
            let cause = format!("the model has {count} outputs, so use an .npz file");
            return Err(format!("{}: {cause}", self.output.display()).into());
        }
        if self.map {
            return mapped::run(&model, &self.inputs, &self.output);
        }
        let inputs = inputs::read_all(&self.inputs, model.inputs())?;
        let inputs = inputs.iter().map(|(name, tensor)| (name, tensor));
        let outputs = model.run_with(inputs, &progress::on_terminal()?)?;
        Ok(bandwise::io::write(&self.output, outputs.iter())?)
    }
}
