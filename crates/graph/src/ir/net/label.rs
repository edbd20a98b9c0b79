//! What profiles, explanations and errors say of a step.

use std::sync::Arc;

use bandwise_conv::Filter;
use bandwise_tensor::stages::Layer;

use super::operation::Operation;
use super::{Info, Net, Node};
use crate::error::{Error, Fault};

/// The description of a step in a report.
#[derive(Clone, Debug)]
pub(crate) struct Label {
    /// The name of the graph's node that the step comes from.
    pub(crate) name: Arc<str>,
    /// The kind of operation, such as `Conv`.
    pub(crate) kind: &'static str,
    pub(crate) multiply_adds: u64,
    /// The predicted time, in nanoseconds.
    pub(crate) time: f64,
}

impl Label {
    /// The label of a copy that is made for the node with this name.
    pub(crate) fn copy(name: &Arc<str>) -> Self {
        Self { name: name.clone(), kind: "Copy", multiply_adds: 0, time: 0.0 }
    }

    /// Turns a fault into an error that names this step.
    pub(crate) fn blame(&self, fault: Fault) -> Error {
        fault.at(&self.name, self.kind)
    }
}

impl Operation {
    /// The label of a node that does this operation. Its time is not predicted yet.
    pub(crate) fn label(&self, net: &Net, node: &Node) -> Label {
        Label {
            name: node.name.clone(),
            kind: self.traits().kind,
            multiply_adds: self.multiply_adds(net, node),
            time: 0.0,
        }
    }

    /// The multiply-adds of a node, as the definitions of convolutions and products count them.
    fn multiply_adds(&self, net: &Net, node: &Node) -> u64 {
        let result = &net.values[node.outputs[0]];
        // Each weight of a convolution meets each pixel of the output once. In a transposed
        // convolution it meets each pixel of the input.
        let convolution = |is_transposed: bool, weight_count: usize| {
            let image = if is_transposed { &net.values[node.inputs[0]] } else { result };
            saturating_product(pixel_count(image), weight_count)
        };

        match self {
            Self::Conv(conv) => {
                convolution(conv.filter.geometry().transposed, weight_count(&conv.filter))
            }
            Self::GatedConv(stage) => convolution(false, weight_count(&stage.conv().filter)),
            Self::ConvWithRowMeans(stage) => {
                // The last pixel of each row is its mean.
                let row_count = result.shape[0] * result.shape[2];
                let pixels = pixel_count(result) - row_count;
                saturating_product(pixels, weight_count(&stage.conv().filter))
            }
            Self::Volume(conv) => {
                let weights = conv.filter.shape().iter().product();
                convolution(conv.filter.geometry().planar.transposed, weights)
            }
            Self::LowPrecision(stage) => match &stage.layer {
                Layer::Conv(conv) => {
                    convolution(conv.filter().geometry().transposed, conv.filter().weight_count())
                }
                Layer::MatMul { panels, .. } => {
                    let [depth, _columns] = panels.shape();
                    saturating_product(result.len(), depth)
                }
            },
            Self::MatMul(product) => saturating_product(result.len(), product.depth),
            Self::Attention(attention) => {
                // Each query is multiplied with every key, and then weights every value.
                let queries = result.len() / attention.width;
                let per_query = attention.len.saturating_mul(attention.depth + attention.width);
                saturating_product(queries, per_query)
            }
            _ => saturating_product(result.len(), self.traits().multiply_adds as usize),
        }
    }
}

fn saturating_product(left: usize, right: usize) -> u64 {
    (left as u64).saturating_mul(right as u64)
}

/// The number of pixels in a batch of images, whose channels are axis 1.
fn pixel_count(images: &Info) -> usize {
    images.len() / images.shape[1]
}

/// The number of weights that a filter had before it was packed.
fn weight_count(filter: &Filter) -> usize {
    let [rows, columns] = filter.kernel();
    let channels_per_group = filter.input_channels() / filter.geometry().groups;
    channels_per_group * filter.output_channels() * rows * columns
}
