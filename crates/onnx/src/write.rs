//! Writes a tuned model: a copy of an ONNX file with other weights, in evaluation mode.
//!
//! The `encoder` describes the new file as a `message`, whose large parts stay in the original
//! until they are written. So the file's size is known in time to move its tensors to `data_files`.

mod data_files;
mod encoder;
mod message;

use std::collections::HashMap;
use std::path::Path;

use bandwise_tensor::AnyTensor;

use self::data_files::DataFiles;
use self::encoder::Encoder;
use self::message::{Original, OutputFile};
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::evaluation::switch_to_evaluation;
use crate::external::ModelFolder;
use crate::node_weights;
use crate::proto::{self, IR_VERSION_OF_CONSTANT_INITIALIZERS, ModelProto};
use crate::source::Source;

/// The size of the largest message that protocol buffers allow.
const MAX_MODEL_BYTES: u64 = i32::MAX as u64;

/// How to write a tuned model: a copy of an ONNX file with other weights, in evaluation mode, which
/// any engine loads.
///
/// ```no_run
/// use bandwise_onnx::WriteOptions;
/// use bandwise_tensor::Tensor;
///
/// let weights = [("head.bias", Tensor::<f32>::zeros(&[80])?)];
/// WriteOptions::new().weights(weights).write("detector.onnx", "tuned.onnx")?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct WriteOptions {
    weights: HashMap<String, AnyTensor>,
    external_data: bool,
}

impl WriteOptions {
    /// The options that write the model's own weights, in one file if they fit.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces weights by tensors of the same names, types and shapes. All others keep their
    /// values.
    pub fn weights(
        mut self,
        weights: impl IntoIterator<Item = (impl Into<String>, impl Into<AnyTensor>)>,
    ) -> Self {
        for (name, tensor) in weights {
            self.weights.insert(name.into(), tensor.into());
        }
        self
    }

    /// Says whether tensors go into files beside the model although it is under 2 GiB. The tensors
    /// of a larger model always do. The files are called `MODEL.onnx.N.data`, with the first
    /// numbers that are free.
    pub fn external_data(self, external_data: bool) -> Self {
        Self { external_data, ..self }
    }

    /// Writes the model in `original` to `destination`, whole or not at all. The new model does not
    /// depend on the original's external data, and the two paths may be the same.
    ///
    /// # Errors
    /// If the original cannot be read or lacks one of the names, a weight does not fit, or a file
    /// cannot be written.
    pub fn write(
        &self,
        original: impl AsRef<Path>,
        destination: impl AsRef<Path>,
    ) -> Result<(), Error> {
        let original = original.as_ref();
        self.write_copy(original, destination.as_ref()).map_err(|cause| match cause {
            // An error in writing names the file that was being written.
            ErrorKind::Write(_) => cause.with_path(None),
            _ => cause.with_path(Some(original)),
        })
    }

    fn write_copy(&self, original: &Path, destination: &Path) -> Result<()> {
        let source = Source::open(original)?;
        let folder = ModelFolder::of(original)?;
        let mut model = proto::parse_model(&source)?;

        // Every copy of a weight becomes an initializer. A copy that stayed an Identity node would
        // change whenever the weight that it copies is replaced.
        let has_new_initializers = node_weights::separate_copies(&mut model.graph, |_| true);
        // A minimum of 0 leaves the version as it is.
        let min_ir_version =
            if has_new_initializers { IR_VERSION_OF_CONSTANT_INITIALIZERS } else { 0 };
        node_weights::check_replacements(&model.graph, &self.weights)?;
        switch_model_to_evaluation(&mut model);

        let mut encoder = Encoder::new(&source, &self.weights);
        let mut message = encoder.encode_model(&model, min_ir_version)?;
        if self.external_data || message.len() > MAX_MODEL_BYTES {
            encoder.use_external_data(DataFiles::beside(destination));
            message = encoder.encode_model(&model, min_ir_version)?;
        }
        if message.len() > MAX_MODEL_BYTES {
            invalid!("even without its large tensors, it is past ONNX's limit of 2 GiB");
        }

        let mut files = encoder.into_data_files();
        files.push(OutputFile { path: destination.to_owned(), content: message });
        write_all_or_none(&Original { source: &source, folder: &folder }, &files)
    }
}

fn switch_model_to_evaluation(model: &mut ModelProto) {
    let output_names = model.graph.outputs.iter().map(|output| &output.name);
    switch_to_evaluation(&mut model.graph.nodes, output_names);
    for function in &mut model.functions {
        switch_to_evaluation(&mut function.nodes, &function.outputs);
    }
}

/// Writes files in order. After an error, it removes those that it has written. Only the last file
/// may replace an existing file.
fn write_all_or_none(original: &Original, files: &[OutputFile]) -> Result<()> {
    for (position, file) in files.iter().enumerate() {
        if let Err(cause) = write_file(original, file) {
            for written in &files[..position] {
                // The first error is the one to report.
                _ = std::fs::remove_file(&written.path);
            }
            return Err(cause);
        }
    }
    Ok(())
}

fn write_file(original: &Original, file: &OutputFile) -> Result<()> {
    let bytes = file.content.to_bytes(original)?;
    bandwise_io::write_bytes(&file.path, &bytes).map_err(ErrorKind::Write)
}
