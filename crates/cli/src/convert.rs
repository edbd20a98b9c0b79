//! `bandwise convert`.

use std::path::PathBuf;

use clap::Args;

use crate::{Result, tensor_file};

/// Convert a tensor file or a PyTorch checkpoint, without Python and without running anything in it
#[derive(Args)]
#[command(after_help = "\
Examples:
  bandwise convert yolov5n.pt yolov5n.safetensors
  bandwise convert model.safetensors weights.npz")]
pub(crate) struct Convert {
    /// An .npy, .npz or safetensors file, or a PyTorch checkpoint under any extension
    weights: PathBuf,

    /// The .safetensors, .npz or .npy file to write. NumPy's formats get bf16 as f32
    output: PathBuf,
}

impl Convert {
    pub(crate) fn execute(&self) -> Result<String> {
        // Opening the file warns of the entries that will be skipped.
        tensor_file::open(&self.weights)?;
        bandwise::io::convert(&self.weights, &self.output)?;
        // There is nothing to print.
        Ok(String::new())
    }
}
