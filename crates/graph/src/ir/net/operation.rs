//! The stages that a net computes with, and what the passes have to know of each.

use std::sync::Arc;

use bandwise_band::Stage;
use bandwise_simd::dot::Lane;
use bandwise_tensor::stages::{
    Attention, Conv, ConvWithRowMeans, Fold, Function, Fused, GatedConv, Layer, LayerNorm, Lookup,
    LowPrecision, MatMul, Pad, Reduce, RuntimeWeights, Softmax, VolumeConv,
};
use bandwise_view::Layout;

/// The axis of an image that holds its channels.
const CHANNEL_AXIS: usize = 1;

/// The stage that a step runs. Stages that rewrites look into have a variant of their own.
#[derive(Clone, Debug)]
pub(crate) enum Operation {
    Elementwise(Function),
    /// Several elementwise functions in one pass over memory.
    Fused(Arc<Fused>),
    Conv(Arc<Conv<'static>>),
    /// A 1×1 convolution that first multiplies each channel of its input by a gate.
    GatedConv(Arc<GatedConv<'static>>),
    /// A convolution that also writes the mean of each row of its result.
    ConvWithRowMeans(Arc<ConvWithRowMeans<'static>>),
    /// A convolution over three spatial axes.
    Volume(Arc<VolumeConv<'static>>),
    MatMul(Arc<MatMul<'static>>),
    /// A convolution or a matrix product in int8 or `bf16`.
    LowPrecision(Arc<LowPrecision>),
    /// A table lookup for each int8 element.
    Lookup(Arc<Lookup>),
    Attention(Arc<Attention>),
    LayerNorm(Arc<LayerNorm>),
    Softmax(Softmax),
    Reduce(Arc<Reduce>),
    Pad {
        stage: Arc<Pad<'static>>,
        /// If the stage only puts zeros around an image: `[before, after]` for the rows and for the
        /// columns. A convolution that follows can take those as its own padding.
        zero_border: Option<[[u32; 2]; 2]>,
    },
    /// Any other stage.
    Other(Arc<dyn Stage>, Traits),
}

/// The order in memory that a step wants for its outputs.
///
/// The two `Only` orders are demands, for which placement adds copies. The others are preferences:
/// an output that is part of a concat, or is an output of the net, may come in any order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    RowMajor,
    /// Every input and output must be dense and row-major.
    OnlyRowMajor,
    /// The last axis of every input and output must be contiguous.
    OnlyRows,
    /// Axis 1 is innermost.
    ChannelsLast,
    /// The order of the first input, which has the output's rank.
    LikeFirst,
    /// The order of the first input that is as large as the output, or else row-major.
    LikeLargest,
}

impl Order {
    /// Whether a step with this order can take an operand as it is.
    pub(crate) fn admits(self, layout: &Layout) -> bool {
        match self {
            Self::OnlyRowMajor => layout.is_row_major(),
            Self::OnlyRows => match layout.shape().last() {
                None | Some(1) => true,
                Some(_) => layout.strides().last() == Some(&1),
            },
            Self::RowMajor | Self::ChannelsLast | Self::LikeFirst | Self::LikeLargest => true,
        }
    }
}

/// What the passes have to know of a step, whatever its stage.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Traits {
    /// What profiles and errors call the step.
    pub(crate) kind: &'static str,
    pub(crate) order: Order,
    /// Whether a few rows of the output need only a few rows of the same image. Such a step may join
    /// a band chain, if it works on images.
    pub(crate) is_local: bool,
    /// The number of multiply-adds for each output element of an [`Operation::Other`].
    pub(crate) multiply_adds: f32,
    /// Whether the output starts as a copy of the first input, which the stage changes in place. The
    /// stage is then given only the other inputs. If the output is the larger, the copy lies at the
    /// start of each axis, and the stage writes all the rest.
    pub(crate) updates_first_input: bool,
}

impl Traits {
    /// The traits of a step that works on whole tensors.
    pub(crate) fn whole(kind: &'static str, order: Order) -> Self {
        Self { kind, order, is_local: false, multiply_adds: 0.0, updates_first_input: false }
    }

    /// The traits of a step that [is local](Self::is_local).
    pub(crate) fn local(kind: &'static str, order: Order) -> Self {
        Self { is_local: true, ..Self::whole(kind, order) }
    }

    /// The operation that runs `stage`, and has these traits.
    pub(crate) fn of(self, stage: impl Stage + 'static) -> Operation {
        Operation::Other(Arc::new(stage), self)
    }
}

impl Operation {
    /// The stage, for planning and running.
    pub(crate) fn stage(&self) -> Arc<dyn Stage> {
        match self {
            Self::Elementwise(function) => Arc::new(*function),
            Self::Fused(stage) => stage.clone(),
            Self::Conv(stage) => stage.clone(),
            Self::GatedConv(stage) => stage.clone(),
            Self::ConvWithRowMeans(stage) => stage.clone(),
            Self::Volume(stage) => stage.clone(),
            Self::MatMul(stage) => stage.clone(),
            // Making a `dyn Stage` of these two would link their kernels.
            Self::LowPrecision(stage) if cfg!(feature = "quantized") => stage.clone(),
            Self::Lookup(stage) if cfg!(feature = "quantized") => stage.clone(),
            Self::LowPrecision(_) | Self::Lookup(_) => {
                unreachable!(
                    "a build without the feature `quantized` refuses what makes these steps"
                )
            }
            Self::Attention(stage) => stage.clone(),
            Self::LayerNorm(stage) => stage.clone(),
            Self::Softmax(stage) => Arc::new(*stage),
            Self::Reduce(stage) => stage.clone(),
            Self::Pad { stage, .. } => stage.clone(),
            Self::Other(stage, _) => stage.clone(),
        }
    }

    /// The bytes of a layer's bias, of which each plan has its own copy.
    pub(crate) fn bias_bytes(&self) -> usize {
        let bias = match self {
            Self::Conv(stage) => &stage.epilogue.bias,
            Self::GatedConv(stage) => &stage.conv().epilogue.bias,
            Self::ConvWithRowMeans(stage) => &stage.conv().epilogue.bias,
            Self::Volume(stage) => &stage.epilogue.bias,
            Self::MatMul(stage) => &stage.epilogue.bias,
            Self::LowPrecision(stage) => &stage.epilogue.bias,
            _ => return 0,
        };
        bias.as_deref().map_or(0, size_of_val)
    }

    pub(crate) fn traits(&self) -> Traits {
        use Order::{ChannelsLast, LikeFirst, LikeLargest, RowMajor};

        match self {
            Self::Elementwise(function) => Traits::local(function_kind(*function), LikeLargest),
            Self::Fused(fused) if fused.parts().len() > 1 => {
                Traits::whole("Elementwise", LikeFirst)
            }
            Self::Fused(_) => Traits::local("Elementwise", LikeLargest),
            Self::Conv(conv) => Traits {
                is_local: matches!(conv.runtime_weights, RuntimeWeights::None),
                ..Traits::whole(conv_kind(conv.filter.geometry().transposed), ChannelsLast)
            },
            Self::GatedConv(_) | Self::ConvWithRowMeans(_) => Traits::local("Conv", ChannelsLast),
            Self::Volume(conv) => {
                Traits::local(conv_kind(conv.filter.geometry().planar.transposed), ChannelsLast)
            }
            Self::MatMul(_) => Traits::whole("MatMul", RowMajor),
            Self::LowPrecision(stage) => low_precision_traits(stage),
            Self::Lookup(_) => Traits::local("Lookup", LikeFirst),
            // Queries are heads cut from wide rows, and the result is wanted as such rows again.
            Self::Attention(_) => Traits::whole("Attention", LikeFirst),
            // A norm or a softmax over the channels alone works on each pixel by itself.
            Self::LayerNorm(norm) => Traits {
                is_local: norm.axes == (CHANNEL_AXIS..CHANNEL_AXIS + 1),
                ..Traits::whole("LayerNorm", LikeFirst)
            },
            Self::Softmax(softmax) => Traits {
                is_local: softmax.axis == CHANNEL_AXIS,
                ..Traits::whole("Softmax", LikeFirst)
            },
            Self::Reduce(reduce) if matches!(reduce.fold, Fold::Values(_)) => {
                Traits::whole(reduce.name, LikeFirst)
            }
            Self::Reduce(reduce) => Traits::whole(reduce.name, RowMajor),
            Self::Pad { .. } => Traits::local("Pad", LikeFirst),
            Self::Other(_, traits) => *traits,
        }
    }
}

fn low_precision_traits(stage: &LowPrecision) -> Traits {
    let is_bf16 = matches!(stage.lane(), Lane::Bf16 | Lane::WideBf16);
    match &stage.layer {
        Layer::Conv(_) => Traits::local("ConvInteger", Order::ChannelsLast),
        Layer::MatMul { .. } if is_bf16 => Traits::whole("MatMulBf16", Order::RowMajor),
        Layer::MatMul { .. } => Traits::whole("MatMulInteger", Order::RowMajor),
    }
}

/// What profiles and errors call a convolution.
fn conv_kind(is_transposed: bool) -> &'static str {
    if is_transposed { "ConvTranspose" } else { "Conv" }
}

/// What profiles and errors call an elementwise function.
fn function_kind(function: Function) -> &'static str {
    match function {
        Function::Cast => "Cast",
        Function::Map(_) => "Map",
        Function::Combine(_) | Function::Clamp => "Combine",
        Function::ScaleAndShift => "ScaleShift",
        Function::Compare(_) => "Compare",
        Function::Logic(_) => "Logic",
        Function::Select => "Select",
        Function::Quantize { .. } => "Quantize",
        Function::Dequantize => "Dequantize",
    }
}
