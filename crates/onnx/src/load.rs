//! The public functions that read an ONNX model, from a path or from bytes.

use std::collections::HashMap;
use std::path::Path;

use bandwise_graph::{Graph, Model, Options};
use bandwise_tensor::AnyTensor;

use crate::error::{Error, ErrorKind, Result};
use crate::external::ModelFolder;
use crate::import::{Edits, import};
use crate::proto::parse_model;
use crate::source::Source;

/// What to take from a file, and what to change on the way.
///
/// ```no_run
/// use bandwise_graph::{Model, Options};
/// use bandwise_onnx::ReadOptions;
/// use bandwise_tensor::Tensor;
///
/// let options = ReadOptions::new().outputs(["features"]).weight("head.bias", Tensor::<f32>::zeros(&[80])?);
/// let model = Model::new(options.read("detector.onnx")?, Options::new())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ReadOptions {
    outputs: Option<Vec<String>>,
    weights: HashMap<String, AnyTensor>,
    weights_as_inputs: Vec<String>,
    evaluation_mode: Option<bool>,
    defers_weights: bool,
}

impl ReadOptions {
    /// The options that read a model as it is.
    pub fn new() -> Self {
        Self::default()
    }

    /// Computes these values in place of the model's outputs. Any node's result will do, outside
    /// subgraphs. The nodes and inputs that they do not need are dropped, and need no support.
    pub fn outputs(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { outputs: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Replaces an initializer, an Identity of one, or the tensor of a Constant node, by a tensor
    /// of the same type and shape. The model is then in [evaluation mode](Self::evaluation_mode).
    pub fn weight(mut self, name: impl Into<String>, tensor: impl Into<AnyTensor>) -> Self {
        self.weights.insert(name.into(), tensor.into());
        self
    }

    /// Makes these [overridable weights](Model::overridable_weights) inputs, which each run must then
    /// be given. They are no longer folded or packed as the model loads.
    pub fn weights_as_inputs(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { weights_as_inputs: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Says whether batch norms use their running averages and dropouts drop nothing, even if the
    /// model was exported for training. With `false`, each does as the file says.
    ///
    /// By default a model is in evaluation mode if any [weight](Self::weight) is replaced, since
    /// that is how tuned weights are run. To train them further, choose `false`.
    pub fn evaluation_mode(self, evaluation_mode: bool) -> Self {
        Self { evaluation_mode: Some(evaluation_mode), ..self }
    }

    /// Says whether large tensors stay in their files until [`Model::new`] packs them, as they do in
    /// [`Load::load`]. Loading then takes little more memory than the packed weights.
    ///
    /// Such a tensor is an [`Op::Deferred`](bandwise_graph::Op::Deferred). It is not among the graph's
    /// [weights](Graph::weights), so it cannot be trained. The files must not change until the model
    /// has been made. By default all tensors are read at once.
    pub fn defer_weights(self, defers_weights: bool) -> Self {
        Self { defers_weights, ..self }
    }

    /// Reads an ONNX file into a graph, as [`read`] does, with these options.
    ///
    /// # Errors
    /// As [`read`], and if the model lacks one of the names, or a replacement does not fit.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Graph, Error> {
        let path = path.as_ref();
        self.read_file(path).map_err(|cause| cause.with_path(Some(path)))
    }

    /// Reads the bytes of an ONNX file into a graph, as [`from_bytes`] does, with these options.
    ///
    /// # Errors
    /// As [`read`](Self::read), and if the model has external data.
    pub fn read_bytes(&self, bytes: &[u8]) -> Result<Graph, Error> {
        import(&Source::Bytes(bytes), None, &self.edits()).map_err(|cause| cause.with_path(None))
    }

    fn read_file(&self, path: &Path) -> Result<Graph> {
        let source = Source::open(path)?;
        let folder = ModelFolder::of(path)?;
        import(&source, Some(&folder), &self.edits())
    }

    fn edits(&self) -> Edits<'_> {
        Edits {
            outputs: self.outputs.as_deref(),
            replacements: &self.weights,
            weights_as_inputs: &self.weights_as_inputs,
            evaluation_mode: self.evaluation_mode.unwrap_or(!self.weights.is_empty()),
            defers_weights: self.defers_weights,
        }
    }
}

/// Reads an ONNX file, and any external data from its folder, into a graph.
///
/// # Errors
/// If a file cannot be read, or the model is invalid, past a limit or not supported.
pub fn read(path: impl AsRef<Path>) -> Result<Graph, Error> {
    ReadOptions::new().read(path)
}

/// Reads the bytes of an ONNX file into a graph.
///
/// # Errors
/// As [`read`], and if the model has external data.
pub fn from_bytes(bytes: &[u8]) -> Result<Graph, Error> {
    ReadOptions::new().read_bytes(bytes)
}

/// Whether an ONNX file keeps tensors in other files, so that its bytes are not the whole model. No
/// tensor is read.
///
/// # Errors
/// If the file cannot be read, or is not an ONNX model.
pub fn has_external_data(path: impl AsRef<Path>) -> Result<bool, Error> {
    let path = path.as_ref();
    let model = Source::open(path).and_then(|source| parse_model(&source));
    Ok(model.map_err(|cause| cause.with_path(Some(path)))?.has_external_data())
}

mod sealed {
    pub trait Sealed: Sized {}
    impl Sealed for bandwise_graph::Model {}
}

/// Gives [`Model`] its constructors from ONNX.
pub trait Load: sealed::Sealed {
    /// Loads an ONNX file with the default options.
    ///
    /// # Errors
    /// As [`read`] and [`Model::new`].
    fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::load_with(path, Options::default())
    }

    /// Loads an ONNX file.
    ///
    /// # Errors
    /// As [`read`] and [`Model::new`].
    fn load_with(path: impl AsRef<Path>, options: Options) -> Result<Self, Error>;

    /// Loads the bytes of an ONNX file.
    ///
    /// # Errors
    /// As [`from_bytes`] and [`Model::new`].
    fn load_bytes(bytes: &[u8], options: Options) -> Result<Self, Error>;
}

impl Load for Model {
    fn load_with(path: impl AsRef<Path>, options: Options) -> Result<Self, Error> {
        let path = path.as_ref();
        let graph = ReadOptions::new().defer_weights(true).read(path)?;
        Self::new(graph, options).map_err(|cause| ErrorKind::Graph(cause).with_path(Some(path)))
    }

    fn load_bytes(bytes: &[u8], options: Options) -> Result<Self, Error> {
        let graph = from_bytes(bytes)?;
        Self::new(graph, options).map_err(|cause| ErrorKind::Graph(cause).with_path(None))
    }
}
