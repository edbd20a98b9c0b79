//! Layers that find their weights by PyTorch's names.

use std::collections::HashSet;

use bandwise_simd::Activation;
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};

use super::graph::op::{self, Op};
use super::graph::{Graph, Value};
use crate::error::{Error, Result};

/// A layer that is called `name` reads the weights `name.weight`, `name.bias` and so on, as a PyTorch
/// checkpoint names them. It fails as [`Graph::node`] does, or if a weight that it needs is missing.
///
/// ```
/// use bandwise_graph::{Graph, Model, Options, Port};
/// use bandwise_storage::ElementType;
/// use bandwise_tensor::Tensor;
///
/// let mut net = Graph::from_weights([("fc.weight", Tensor::from([[1.0f32, 2.0], [-1.0, 0.0]]))])?;
/// let x = net.input(Port::new("x", ElementType::F32))?;
/// let y = net.linear("fc", x)?;
/// let y = net.relu(y)?;
/// net.output("y", y)?;
/// let outputs = Model::new(net, Options::new())?.run([("x", &Tensor::from([[3.0f32, 4.0]]))])?;
/// assert_eq!(outputs.tensor::<f32>("y")?.to_vec(), [11.0, 0.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[allow(clippy::missing_errors_doc, reason = "every layer fails in the same ways, described above")]
impl Graph {
    /// A graph with these named weights, such as all of a file's. Floats become `f32`.
    pub fn from_weights(
        weights: impl IntoIterator<Item = (impl AsRef<str>, impl Into<AnyTensor>)>,
    ) -> Result<Self> {
        let mut graph = Self::new();
        for (name, tensor) in weights {
            let tensor: AnyTensor = tensor.into();
            let stored_type = tensor.element_type();
            let wanted_type = if stored_type.is_float() { ElementType::F32 } else { stored_type };
            let tensor =
                tensor.cast(wanted_type).map_err(|error| Error::Memory(error.to_string()))?;
            graph.weight(name.as_ref(), tensor)?;
        }
        Ok(graph)
    }

    /// The float weights that nothing reads. If there are any, the network is not the checkpoint's.
    pub fn unused_weights(&self) -> Vec<&str> {
        let mut used = HashSet::new();
        for node in self.nodes() {
            used.extend(node.inputs.into_iter().flatten());
        }
        used.extend(self.outputs().map(|(_, value)| value));

        let mut unused = Vec::new();
        for (name, value) in self.weights() {
            let is_float = self.element_type(value).is_ok_and(ElementType::is_float);
            if is_float && !used.contains(&value) {
                unused.push(name);
            }
        }
        unused
    }

    /// Adds PyTorch's `Conv1d`, `Conv2d` or `Conv3d`, according to the rank of the weights.
    pub fn conv(&mut self, name: &str, x: Value, options: op::Conv) -> Result<Value> {
        self.layer(name, Op::Conv(options), x, &["weight", "bias"])
    }

    /// Adds `ConvTranspose1d`, `2d` or `3d`, according to the rank of the weights.
    pub fn conv_transpose(
        &mut self,
        name: &str,
        x: Value,
        options: op::ConvTranspose,
    ) -> Result<Value> {
        self.layer(name, Op::ConvTranspose(options), x, &["weight", "bias"])
    }

    /// Adds `BatchNorm1d`, `2d` or `3d`, which normalises by its running statistics.
    pub fn batch_norm(&mut self, name: &str, x: Value) -> Result<Value> {
        let parameters = ["weight", "bias", "running_mean", "running_var"];
        self.layer(name, Op::BatchNorm(op::Norm::new()), x, &parameters)
    }

    /// Adds a `GroupNorm` layer.
    pub fn group_norm(&mut self, name: &str, x: Value, groups: usize) -> Result<Value> {
        let options = op::GroupNorm::new().groups(groups);
        self.layer(name, Op::GroupNorm(options), x, &["weight", "bias"])
    }

    /// Adds a `LayerNorm` over the last axis.
    pub fn layer_norm(&mut self, name: &str, x: Value) -> Result<Value> {
        self.layer(name, Op::LayerNorm(op::LayerNorm::new()), x, &["weight", "bias"])
    }

    /// Adds a `Linear` layer, whose weights are `[outputs, inputs]`.
    pub fn linear(&mut self, name: &str, x: Value) -> Result<Value> {
        let weights = self.parameter(name, "weight")?;
        let transposed = self.apply(Op::MatrixTranspose, &[weights])?;
        let product = self.node(name, Op::MatMul, &[Some(x), Some(transposed)])?[0];
        match self.parameter(name, "bias").ok() {
            Some(bias) => self.add(product, bias),
            None => Ok(product),
        }
    }

    /// Adds an `Embedding` layer, which picks a row of its weights for each index.
    pub fn embedding(&mut self, name: &str, indices: Value) -> Result<Value> {
        let table = self.parameter(name, "weight")?;
        Ok(self.node(name, Op::Gather { axis: 0 }, &[Some(table), Some(indices)])?[0])
    }

    /// Adds `MaxPool2d(size, stride, padding)`.
    pub fn max_pool2d(
        &mut self,
        x: Value,
        size: usize,
        stride: usize,
        padding: usize,
    ) -> Result<Value> {
        let options = op::Pool::new().size([size; 2]).strides([stride; 2]).padding(padding);
        self.apply(Op::MaxPool(options), &[x])
    }

    /// Adds the mean of each channel, as `[batch, channels]`.
    pub fn global_avg_pool(&mut self, x: Value) -> Result<Value> {
        let means = self.apply(Op::GlobalAveragePool, &[x])?;
        self.apply(Op::Flatten { axis: 1 }, &[means])
    }

    /// Adds a `Dropout` layer. The graph that a trainer gives for inference is without it.
    pub fn dropout(&mut self, x: Value, ratio: f32) -> Result<Value> {
        let ratio = self.constant(Tensor::scalar(ratio));
        // The node's position gives it a stream of random numbers that no other node has.
        let stream = self.nodes.len() as u64;
        self.apply(Op::Dropout { stream }, &[x, ratio])
    }

    /// Adds a `ReLU`.
    pub fn relu(&mut self, x: Value) -> Result<Value> {
        self.apply(Activation::Relu, &[x])
    }

    /// Adds a node that sums two values.
    pub fn add(&mut self, left: Value, right: Value) -> Result<Value> {
        self.apply(Op::Add, &[left, right])
    }

    /// Adds a node that reads `x` and then these parameters of the layer. A bias may be missing.
    fn layer(&mut self, name: &str, op: Op, x: Value, parameters: &[&str]) -> Result<Value> {
        let mut inputs = vec![Some(x)];
        for &parameter in parameters {
            match self.parameter(name, parameter) {
                Ok(value) => inputs.push(Some(value)),
                Err(_) if parameter == "bias" => inputs.push(None),
                Err(error) => return Err(error),
            }
        }
        Ok(self.node(name, op, &inputs)?[0])
    }

    /// The weight that is named `layer.parameter`.
    fn parameter(&self, layer: &str, parameter: &str) -> Result<Value> {
        self.find_weight(&format!("{layer}.{parameter}"))
    }
}
