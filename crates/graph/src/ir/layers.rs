//! Layers that find their weights by PyTorch's names.

use bandwise_simd::Activation;
use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;

use crate::error::{Error, Result};
use crate::ir::{Graph, Op, Value, op};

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
#[allow(clippy::missing_errors_doc, reason = "they are the same for all")]
impl Graph {
    /// A graph with these named weights, such as all of a file's. Floats become `f32`.
    pub fn from_weights(
        weights: impl IntoIterator<Item = (impl AsRef<str>, impl Into<AnyTensor>)>,
    ) -> Result<Self> {
        let mut graph = Self::new();
        for (name, tensor) in weights {
            let tensor: AnyTensor = tensor.into();
            let of = if tensor.element_type().is_float() {
                ElementType::F32
            } else {
                tensor.element_type()
            };
            graph.weight(
                name.as_ref(),
                tensor.cast(of).map_err(|error| Error::Memory(error.to_string()))?,
            )?;
        }
        Ok(graph)
    }

    /// The float weights that nothing reads. If there are any, the network is not the checkpoint's.
    pub fn unused_weights(&self) -> Vec<&str> {
        let read = self
            .nodes()
            .flat_map(|node| node.inputs)
            .flatten()
            .chain(self.outputs().map(|(_, value)| value));
        let read: std::collections::HashSet<_> = read.collect();
        let is_unused = |value| {
            !read.contains(&value) && self.element_type(value).is_ok_and(ElementType::is_float)
        };
        self.weights().filter_map(|(name, value)| is_unused(value).then_some(name)).collect()
    }

    /// Adds a node that reads `x` and then these weights. A bias may be missing.
    fn layer(&mut self, name: &str, op: Op, x: Value, parts: &[&str]) -> Result<Value> {
        let mut inputs = vec![Some(x)];
        for &part in parts {
            let weight = self.find_weight(&format!("{name}.{part}"));
            inputs.push(if part == "bias" { weight.ok() } else { Some(weight?) });
        }
        Ok(self.node(name, op, &inputs)?[0])
    }

    /// `Conv1d`, `Conv2d` or `Conv3d`, as the weights have it.
    pub fn conv(&mut self, name: &str, x: Value, options: op::Conv) -> Result<Value> {
        self.layer(name, Op::Conv(options), x, &["weight", "bias"])
    }

    /// `ConvTranspose2d` and its kin.
    pub fn conv_transpose(
        &mut self,
        name: &str,
        x: Value,
        options: op::ConvTranspose,
    ) -> Result<Value> {
        self.layer(name, Op::ConvTranspose(options), x, &["weight", "bias"])
    }

    /// `BatchNorm2d` and its kin, by their running statistics.
    pub fn batch_norm(&mut self, name: &str, x: Value) -> Result<Value> {
        self.layer(
            name,
            Op::BatchNorm(op::Norm::new()),
            x,
            &["weight", "bias", "running_mean", "running_var"],
        )
    }

    /// `GroupNorm`.
    pub fn group_norm(&mut self, name: &str, x: Value, groups: usize) -> Result<Value> {
        self.layer(name, Op::GroupNorm(op::GroupNorm::new().groups(groups)), x, &["weight", "bias"])
    }

    /// `LayerNorm` over the last axis.
    pub fn layer_norm(&mut self, name: &str, x: Value) -> Result<Value> {
        self.layer(name, Op::LayerNorm(op::LayerNorm::new()), x, &["weight", "bias"])
    }

    /// `Linear`, whose weights are `[outputs, inputs]`.
    pub fn linear(&mut self, name: &str, x: Value) -> Result<Value> {
        let weights =
            self.apply(Op::MatrixTranspose, &[self.find_weight(&format!("{name}.weight"))?])?;
        let product = self.node(name, Op::MatMul, &[Some(x), Some(weights)])?[0];
        self.find_weight(&format!("{name}.bias"))
            .map_or(Ok(product), |bias| self.add(product, bias))
    }

    /// `Embedding`.
    pub fn embedding(&mut self, name: &str, indices: Value) -> Result<Value> {
        let table = self.find_weight(&format!("{name}.weight"))?;
        Ok(self.node(name, Op::Gather { axis: 0 }, &[Some(table), Some(indices)])?[0])
    }

    /// `MaxPool2d(size, stride, padding)`.
    pub fn max_pool2d(
        &mut self,
        x: Value,
        size: usize,
        stride: usize,
        padding: usize,
    ) -> Result<Value> {
        self.apply(
            Op::MaxPool(op::Pool::new().size([size; 2]).strides([stride; 2]).padding(padding)),
            &[x],
        )
    }

    /// The mean of each channel, as `[batch, channels]`.
    pub fn global_avg_pool(&mut self, x: Value) -> Result<Value> {
        let means = self.apply(Op::GlobalAveragePool, &[x])?;
        self.apply(Op::Flatten { axis: 1 }, &[means])
    }

    /// `Dropout`. The graph that a trainer gives for inference is without it.
    pub fn dropout(&mut self, x: Value, ratio: f32) -> Result<Value> {
        let ratio = self.constant(bandwise_tensor::Tensor::scalar(ratio));
        self.apply(Op::Dropout { stream: self.nodes.len() as u64 }, &[x, ratio])
    }

    /// `ReLU`.
    pub fn relu(&mut self, x: Value) -> Result<Value> {
        self.apply(Activation::Relu, &[x])
    }

    /// The sum.
    pub fn add(&mut self, left: Value, right: Value) -> Result<Value> {
        self.apply(Op::Add, &[left, right])
    }
}
