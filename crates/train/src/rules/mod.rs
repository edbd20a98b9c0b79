//! One row for each operator that has a gradient. In a rule, `g` is the gradient of its result.

mod attention;
pub(crate) mod batch_norm;
pub(crate) mod conv;
mod elementwise;
mod index;
mod norm;
mod product;
mod reduce;
mod resample;
mod views;

// What every rule's file takes with `use super::*`.
use bandwise_graph::op::{self, Reduction};
use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;

use crate::backward::Backward;
use crate::builder::{Builder, axis_of};
use crate::error::Result;
use crate::source::Node;

pub(crate) type Rule = fn(&mut Backward, &Node, Value) -> Result<()>;

pub(crate) fn lookup(op: &Op) -> Option<Rule> {
    Some(match op {
        Op::Activation(_) => elementwise::activation,
        Op::Abs
        | Op::Neg
        | Op::Reciprocal
        | Op::Sqrt
        | Op::Exp
        | Op::Log
        | Op::Erf
        | Op::Sin
        | Op::Cos => elementwise::function,
        Op::Elementary(_) => elementwise::elementary,
        Op::Add | Op::Sub | Op::Mul | Op::Div | Op::Rem | Op::Mod => elementwise::arithmetic,
        Op::Pow => elementwise::power,
        Op::Min | Op::Max => elementwise::extreme,
        Op::PRelu => elementwise::prelu,
        Op::Where => elementwise::select,
        Op::Clip => elementwise::clip,
        Op::Dropout { .. } => elementwise::dropout,
        Op::MatMul => product::matmul,
        Op::Einsum(_) => product::einsum,
        Op::Attention(_) => attention::attention,
        Op::RotaryEmbedding(_) => attention::rotary,
        Op::Conv(_) | Op::ConvTranspose(_) => conv::conv,
        Op::MaxPool(_) => resample::max_pool,
        Op::AveragePool(_) => resample::average_pool,
        Op::Resize(_) => resample::resize,
        Op::Pad(_) => resample::pad,
        Op::BatchNorm(_) | Op::TrainingBatchNorm(_) => norm::constant_batch_norm,
        Op::InstanceNorm(_) | Op::GroupNorm(_) => norm::group_norm,
        Op::LayerNorm(_) => norm::layer_norm,
        Op::LocalResponseNorm(_) => norm::local_response,
        Op::Softmax { .. } | Op::LogSoftmax { .. } => norm::softmax,
        Op::Reduce(..) | Op::GlobalAveragePool | Op::GlobalMaxPool => reduce::reduce,
        Op::CumSum(_) => reduce::running_sum,
        Op::Identity
        | Op::Cast(_)
        | Op::Reshape { .. }
        | Op::Flatten { .. }
        | Op::Squeeze
        | Op::Unsqueeze => views::reshape,
        Op::Transpose(_)
        | Op::MatrixTranspose
        | Op::MoveAxis { .. }
        | Op::DepthToSpace(_)
        | Op::SpaceToDepth(_)
        | Op::Triangle { .. } => views::rearrange,
        Op::Expand => |b, node, g| b.give(node.input(0), |_| Ok(g)),
        Op::Tile => views::tile,
        Op::Slice => views::slice,
        Op::Split { .. } => views::split,
        Op::Concat { .. } => views::concat,
        Op::Gather { .. } => index::gather,
        Op::GatherElements { .. } | Op::TopK(_) => index::gather_elements,
        Op::GatherNd { .. } => index::gather_nd,
        Op::ScatterNd(None | Some(Reduction::Sum))
        | Op::ScatterElements { reduction: None | Some(Reduction::Sum), .. } => index::scatter,
        _ => return None,
    })
}

/// Whether a node's float results vary smoothly with an input, if that is a float too.
pub(crate) fn carries(op: &Op, position: usize) -> bool {
    match op {
        Op::Sign | Op::Ceil | Op::Floor | Op::Round => false,
        Op::Resize(_) | Op::Dropout { .. } => position == 0,
        Op::BatchNorm(_) | Op::TrainingBatchNorm(_) => position < 3,
        _ => true,
    }
}
