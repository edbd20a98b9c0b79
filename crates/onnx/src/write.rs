//! The way out: a copy of an ONNX file with other weights, in evaluation mode.

mod data_files;
mod encoder;
mod message;

use std::collections::HashMap;
use std::path::Path;

use bandwise_tensor::AnyTensor;

use self::data_files::{DataFile, DataFiles};
use self::encoder::Encoder;
use self::message::{Message, Original};
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::external::Folder;
use crate::source::Source;
use crate::{evaluation, import, named};

/// The limit of protocol buffers.
const MAX_MODEL_BYTES: u64 = i32::MAX as u64;
/// Before this version of the format, every initializer must also be an input.
const IR_VERSION_OF_CONSTANT_INITIALIZERS: i64 = 4;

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
    /// The model's own weights, in one file if they fit.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces weights by tensors of the same names, types and shapes. All others keep their values.
    pub fn weights(
        mut self,
        weights: impl IntoIterator<Item = (impl Into<String>, impl Into<AnyTensor>)>,
    ) -> Self {
        for (name, tensor) in weights {
            self.weights.insert(name.into(), tensor.into());
        }
        self
    }

    /// Says whether tensors go into files beside the model although it is under 2 GiB. Those of a
    /// larger model always do. The files are called `MODEL.onnx.N.data`, with the first numbers that
    /// are free.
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
        self.copy(original, destination.as_ref()).map_err(|cause| match cause {
            ErrorKind::Write(_) => cause.at(None),
            _ => cause.at(Some(original)),
        })
    }

    fn copy(&self, original: &Path, destination: &Path) -> Result<()> {
        let source = Source::open(original)?;
        let folder = Folder::of(original)?;
        let (mut model, mut graph) = import::parse(&source)?;
        // A copy that stayed an Identity would follow the weight that it was merged with.
        let has_new_initializers = named::separate_copies(&mut graph, &|_| true);
        let min_ir_version =
            if has_new_initializers { IR_VERSION_OF_CONSTANT_INITIALIZERS } else { 0 };
        import::check_replacements(&mut graph, &self.weights)?;
        evaluation::switch(&mut graph.nodes, graph.outputs.iter().map(|output| &output.name));
        for function in &mut model.functions {
            evaluation::switch(&mut function.nodes, &function.outputs);
        }

        let mut encoder = Encoder::new(&source, &self.weights);
        let mut message = encoder.model(&model, &graph, min_ir_version)?;
        if self.external_data || message.len() > MAX_MODEL_BYTES {
            encoder.data_files = Some(DataFiles::beside(destination));
            message = encoder.model(&model, &graph, min_ir_version)?;
        }
        if message.len() > MAX_MODEL_BYTES {
            invalid!("even without its large tensors, it is past ONNX's limit of 2 GiB");
        }
        let data_files = encoder.data_files.map_or(Vec::new(), |all| all.files);
        publish(&Original { source: &source, folder: &folder }, &data_files, &message, destination)
    }
}

/// Writes the data and then the model. After an error, it removes the data that it has written.
fn publish(
    original: &Original,
    data_files: &[DataFile],
    model: &Message,
    destination: &Path,
) -> Result<()> {
    let data = data_files.iter().map(|file| (file.path.as_path(), &file.content));
    for (written, (path, content)) in data.chain([(destination, model)]).enumerate() {
        let outcome = content
            .to_bytes(original)
            .and_then(|bytes| bandwise_io::write_bytes(path, &bytes).map_err(ErrorKind::Write));
        if outcome.is_err() {
            for file in &data_files[..written] {
                _ = std::fs::remove_file(&file.path);
            }
            return outcome;
        }
    }
    Ok(())
}
