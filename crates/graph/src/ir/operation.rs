//! The stages that a net computes with, and what placement has to know of each.

use std::sync::Arc;

use bandwise_band::{Schedule, Stage};
use bandwise_simd::dot::Lane;
use bandwise_tensor::stages::{
    Attention, Conv, Fold, Function, Fused, Layer, LayerNorm, Lookup, MatMul, Narrow, Pad, Reduce,
    Softmax, VolumeConv,
};

use bandwise_view::Layout;

use crate::error::{Error, Fault};
use crate::ir::operators::family::within;
use crate::ir::weights::weight_count;
use crate::ir::{Net, Node};

/// A stage. Those that rewrites look into have a variant of their own.
#[derive(Clone, Debug)]
pub(crate) enum Operation {
    Elementwise(Function),
    Fused(Arc<Fused>),
    Conv(Arc<Conv<'static>>),
    Volume(Arc<VolumeConv<'static>>),
    MatMul(Arc<MatMul<'static>>),
    Narrow(Arc<Narrow>),
    Lookup(Arc<Lookup>),
    Attention(Arc<Attention>),
    LayerNorm(Arc<LayerNorm>),
    Softmax(Softmax),
    Reduce(Arc<Reduce>),
    /// With `[before, after]` for rows and columns, if all that it does is put zeros around an image.
    Pad(Arc<Pad<'static>>, Option<[[u32; 2]; 2]>),
    Other(Arc<dyn Stage>, Traits),
}

/// The order in memory that a step would like for its outputs. One that is part of a concat or of
/// the net's outputs may come in any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    RowMajor,
    /// Every input and output must be dense and row-major. Placement adds the copies.
    OnlyRowMajor,
    /// The last axis of every input and output must be contiguous. Placement adds the copies.
    OnlyRows,
    /// Axis 1 innermost.
    ChannelsLast,
    /// That of the first input, which has the output's rank.
    LikeFirst,
    /// That of the first input that is as large as the output, or else row-major.
    LikeLargest,
}

impl Order {
    /// Whether a step can take an operand as it is.
    pub(crate) fn admits(self, layout: &Layout) -> bool {
        match self {
            Self::OnlyRowMajor => layout.is_row_major(),
            Self::OnlyRows => {
                layout.shape().last().is_none_or(|&len| len == 1)
                    || layout.strides().last() == Some(&1)
            }
            _ => true,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Traits {
    /// What profiles and errors call it.
    pub(crate) kind: &'static str,
    pub(crate) order: Order,
    /// Whether it may join a band chain, if it works on images.
    pub(crate) is_local: bool,
    /// Those of each output, as the definitions of convolutions and products count them.
    pub(crate) multiply_adds: f32,
}

impl Traits {
    /// A step over whole tensors.
    pub(crate) fn whole(kind: &'static str, order: Order) -> Self {
        Self { kind, order, is_local: false, multiply_adds: 0.0 }
    }

    /// A step of which a few rows need only a few rows of the same image.
    pub(crate) fn local(kind: &'static str, order: Order) -> Self {
        Self { is_local: true, ..Self::whole(kind, order) }
    }

    pub(crate) fn of(self, stage: impl Stage + 'static) -> Operation {
        Operation::Other(Arc::new(stage), self)
    }
}

impl Operation {
    pub(crate) fn stage(&self) -> Arc<dyn Stage> {
        match self {
            Self::Elementwise(function) => Arc::new(*function),
            Self::Fused(stage) => stage.clone(),
            Self::Conv(stage) => stage.clone(),
            Self::Volume(stage) => stage.clone(),
            Self::MatMul(stage) => stage.clone(),
            Self::Narrow(stage) => within!(QUANTIZED, stage.clone()),
            Self::Lookup(stage) => within!(QUANTIZED, stage.clone()),
            Self::Attention(stage) => stage.clone(),
            Self::LayerNorm(stage) => stage.clone(),
            Self::Softmax(stage) => Arc::new(*stage),
            Self::Reduce(stage) => stage.clone(),
            Self::Pad(stage, _) => stage.clone(),
            Self::Other(stage, _) => stage.clone(),
        }
    }

    pub(crate) fn traits(&self) -> Traits {
        use Order::{ChannelsLast, LikeFirst, LikeLargest, RowMajor};
        let per_pixel = |is_local, kind| Traits { is_local, ..Traits::whole(kind, LikeFirst) };
        match self {
            Self::Elementwise(function) => Traits::local(function_kind(*function), LikeLargest),
            Self::Fused(fused) if fused.parts().len() > 1 => {
                Traits::whole("Elementwise", LikeFirst)
            }
            Self::Fused(_) => Traits::local("Elementwise", LikeLargest),
            Self::Conv(conv) => {
                let kind = if conv.filter.geometry().transposed { "ConvTranspose" } else { "Conv" };
                Traits { is_local: conv.lent == 0, ..Traits::whole(kind, ChannelsLast) }
            }
            Self::Volume(conv) if conv.filter.geometry().planar.transposed => {
                Traits::local("ConvTranspose", ChannelsLast)
            }
            Self::Volume(_) => Traits::local("Conv", ChannelsLast),
            Self::MatMul(_) => Traits::whole("MatMul", RowMajor),
            Self::Narrow(narrow) => match (&narrow.layer, narrow.lane()) {
                (Layer::Conv(_), Lane::Bf16 | Lane::WideBf16) => {
                    Traits::local("ConvBf16", ChannelsLast)
                }
                (Layer::Conv(_), _) => Traits::local("ConvInteger", ChannelsLast),
                (Layer::MatMul(..), Lane::Bf16 | Lane::WideBf16) => {
                    Traits::whole("MatMulBf16", RowMajor)
                }
                (Layer::MatMul(..), _) => Traits::whole("MatMulInteger", RowMajor),
            },
            Self::Lookup(_) => Traits::local("Lookup", LikeFirst),
            // Queries are heads cut from wide rows, and the result is wanted as such rows again.
            Self::Attention(_) => Traits::whole("Attention", LikeFirst),
            Self::LayerNorm(norm) => per_pixel(norm.axes == (1..2), "LayerNorm"),
            Self::Softmax(softmax) => per_pixel(softmax.axis == 1, "Softmax"),
            Self::Reduce(reduce) if matches!(reduce.fold, Fold::Values(_)) => {
                Traits::whole(reduce.name, LikeFirst)
            }
            Self::Reduce(reduce) => Traits::whole(reduce.name, RowMajor),
            Self::Pad(..) => Traits::local("Pad", LikeFirst),
            Self::Other(_, traits) => *traits,
        }
    }

    /// What a report says of a node that does this.
    pub(crate) fn label(&self, net: &Net, node: &Node) -> Label {
        let (traits, result) = (self.traits(), &net.values[node.outputs[0]]);
        // Each weight of a convolution meets each pixel of one side once.
        let pixels = |transposed| {
            let side = if transposed { &net.values[node.inputs[0]] } else { result };
            side.len() / side.shape[1]
        };
        let [count, each] = match self {
            Self::Conv(conv) => {
                [pixels(conv.filter.geometry().transposed), weight_count(&conv.filter)]
            }
            Self::Volume(conv) => [
                pixels(conv.filter.geometry().planar.transposed),
                conv.filter.shape().iter().product(),
            ],
            Self::Narrow(narrow) => match &narrow.layer {
                Layer::Conv(conv) => {
                    [pixels(conv.filter().geometry().transposed), conv.filter().weight_count()]
                }
                Layer::MatMul(panels, _) => [result.len(), panels.shape()[0]],
            },
            Self::MatMul(product) => [result.len(), product.depth],
            Self::Attention(it) => {
                [result.len() / it.width, it.len.saturating_mul(it.depth + it.width)]
            }
            _ => [result.len(), traits.multiply_adds as usize],
        };
        let multiply_adds = (count as u64).saturating_mul(each as u64);
        Label { name: node.name.clone(), kind: traits.kind, multiply_adds, time: 0.0 }
    }
}

fn function_kind(function: Function) -> &'static str {
    match function {
        Function::Cast => "Cast",
        Function::Map(_) => "Map",
        Function::Combine(_) | Function::Clamp => "Combine",
        Function::ScaleAndShift => "ScaleShift",
        Function::Compare(_) => "Compare",
        Function::Logic(_) => "Logic",
        Function::Select => "Select",
        Function::Quantize(_) => "Quantize",
        Function::Dequantize => "Dequantize",
    }
}

/// What a report says of a step.
#[derive(Clone, Debug)]
pub(crate) struct Label {
    pub(crate) name: Arc<str>,
    pub(crate) kind: &'static str,
    pub(crate) multiply_adds: u64,
    /// The predicted time, in nanoseconds.
    pub(crate) time: f64,
}

impl Label {
    pub(crate) fn blame(&self, fault: Fault) -> Error {
        fault.at(&self.name, self.kind)
    }

    pub(crate) fn copy(name: &Arc<str>) -> Self {
        Self { name: name.clone(), kind: "Copy", multiply_adds: 0, time: 0.0 }
    }
}

/// Stages that run together, a band at a time.
#[derive(Debug)]
pub(crate) struct Chained {
    pub(crate) schedule: Arc<Schedule<'static>>,
    /// One for each node of the schedule.
    pub(crate) labels: Vec<Label>,
}
