//! The table of operators. To support another, add its row.

mod constant;
mod elementwise;
mod image;
mod index;
mod linear;
mod reduce;
mod shape;

use bandwise_graph::Op;
use bandwise_graph::op::Reduction;
use bandwise_simd::Activation;

use crate::error::Result;
use crate::node::Node;
use crate::site::{Recipe, direct};

/// The newest version of the standard operators whose rules are known here.
pub(crate) const NEWEST_OPSET: i64 = 29;

/// An operator's name, the oldest opset in which it is supported, and its translation.
type Row = (&'static str, i64, fn(&mut Node) -> Result<Recipe>);

pub(crate) fn find(name: &str) -> Option<&'static Row> {
    TABLE.binary_search_by(|row| row.0.cmp(name)).ok().map(|position| &TABLE[position])
}

/// In byte order. An opset below 7 is where the form that opset 7 has came in.
static TABLE: &[Row] = &[
    ("Abs", 6, |_| direct(Op::Abs)),
    ("Add", 7, |_| direct(Op::Add)),
    ("And", 7, |_| direct(Op::And)),
    ("ArgMax", 1, |node| direct(Op::ArgMax(reduce::arg_extreme(node)?))),
    ("ArgMin", 1, |node| direct(Op::ArgMin(reduce::arg_extreme(node)?))),
    ("AveragePool", 7, image::average_pool),
    ("BatchNormalization", 7, reduce::batch_norm),
    ("Cast", 6, elementwise::cast),
    ("CastLike", 15, elementwise::cast_like),
    ("Ceil", 6, |_| direct(Op::Ceil)),
    ("Clip", 6, elementwise::clip),
    ("Concat", 4, shape::concat),
    ("Constant", 1, constant::constant),
    ("ConstantOfShape", 9, constant::constant_of_shape),
    ("Conv", 1, image::conv),
    ("ConvTranspose", 1, image::conv_transpose),
    ("Cos", 7, |_| direct(Op::Cos)),
    ("CumSum", 11, reduce::cum_sum),
    ("DepthToSpace", 1, |node| direct(Op::DepthToSpace(image::blocks(node)?))),
    ("Div", 7, |_| direct(Op::Div)),
    ("Dropout", 7, elementwise::dropout),
    ("Elu", 6, |node| direct(Activation::Elu(node.float("alpha", 1.0)?))),
    ("Equal", 7, |_| direct(Op::Equal)),
    ("Erf", 9, |_| direct(Op::Erf)),
    ("Exp", 6, |_| direct(Op::Exp)),
    ("Expand", 8, |_| direct(Op::Expand)),
    ("Flatten", 1, |node| direct(Op::Flatten { axis: node.axis("axis", 1)? })),
    ("Floor", 6, |_| direct(Op::Floor)),
    ("Gather", 1, |node| direct(Op::Gather { axis: node.axis("axis", 0)? })),
    ("GatherElements", 11, |node| direct(Op::GatherElements { axis: node.axis("axis", 0)? })),
    ("GatherND", 11, index::gather_nd),
    ("Gelu", 20, elementwise::gelu),
    ("Gemm", 7, linear::gemm),
    ("GlobalAveragePool", 1, |_| direct(Op::GlobalAveragePool)),
    ("GlobalMaxPool", 1, |_| direct(Op::GlobalMaxPool)),
    ("Greater", 7, |_| direct(Op::Greater)),
    ("GreaterOrEqual", 12, |_| direct(Op::GreaterOrEqual)),
    ("GroupNormalization", 18, reduce::group_norm),
    ("HardSigmoid", 6, elementwise::hard_sigmoid),
    ("HardSwish", 14, |_| direct(Activation::HardSwish)),
    ("Identity", 1, elementwise::identity),
    ("InstanceNormalization", 6, |node| direct(Op::InstanceNorm(reduce::norm(node)?))),
    ("IsInf", 10, elementwise::is_inf),
    ("IsNaN", 9, |_| direct(Op::IsNan)),
    ("LRN", 1, reduce::local_response_norm),
    ("LayerNormalization", 17, reduce::layer_norm),
    ("LeakyRelu", 6, |node| direct(Activation::LeakyRelu(node.float("alpha", 0.01)?))),
    ("Less", 7, |_| direct(Op::Less)),
    ("LessOrEqual", 12, |_| direct(Op::LessOrEqual)),
    ("Log", 6, |_| direct(Op::Log)),
    ("LogSoftmax", 1, |node| reduce::softmax(node, |axis| Op::LogSoftmax { axis })),
    ("MatMul", 1, |_| direct(Op::MatMul)),
    ("Max", 6, |_| elementwise::fold(Op::Max)),
    ("MaxPool", 1, image::max_pool),
    ("Mean", 6, elementwise::mean),
    ("Min", 6, |_| elementwise::fold(Op::Min)),
    ("Mish", 18, |_| direct(Activation::Mish)),
    ("Mod", 10, |node| direct(if node.flag("fmod", false)? { Op::Rem } else { Op::Mod })),
    ("Mul", 7, |_| direct(Op::Mul)),
    ("Neg", 6, |_| direct(Op::Neg)),
    ("NonMaxSuppression", 10, index::non_max_suppression),
    ("Not", 1, |_| direct(Op::Not)),
    ("Or", 7, |_| direct(Op::Or)),
    ("PRelu", 7, |_| direct(Op::PRelu)),
    ("Pad", 2, image::pad),
    ("Pow", 7, |_| direct(Op::Pow)),
    ("Range", 11, constant::range),
    ("Reciprocal", 6, |_| direct(Op::Reciprocal)),
    ("ReduceL2", 1, |node| reduce::reduce(node, Reduction::L2, 18)),
    ("ReduceMax", 1, |node| reduce::reduce(node, Reduction::Max, 18)),
    ("ReduceMean", 1, |node| reduce::reduce(node, Reduction::Mean, 18)),
    ("ReduceMin", 1, |node| reduce::reduce(node, Reduction::Min, 18)),
    ("ReduceProd", 1, |node| reduce::reduce(node, Reduction::Product, 18)),
    ("ReduceSum", 1, |node| reduce::reduce(node, Reduction::Sum, 13)),
    ("Relu", 6, elementwise::relu),
    ("Reshape", 5, |node| direct(Op::Reshape { zero_copies: !node.flag("allowzero", false)? })),
    ("Resize", 10, image::resize),
    ("Round", 11, |_| direct(Op::Round)),
    ("ScatterND", 11, index::scatter_nd),
    ("Shape", 1, shape::shape),
    ("Sigmoid", 6, |_| direct(Activation::Sigmoid)),
    ("Sign", 9, |_| direct(Op::Sign)),
    ("Sin", 7, |_| direct(Op::Sin)),
    ("Size", 1, |_| direct(Op::Size)),
    ("Slice", 1, shape::slice),
    ("Softmax", 1, |node| reduce::softmax(node, |axis| Op::Softmax { axis })),
    ("Softplus", 1, |_| direct(Activation::Softplus)),
    ("SpaceToDepth", 1, |node| direct(Op::SpaceToDepth(image::blocks(node)?))),
    ("Split", 2, shape::split),
    ("Sqrt", 6, |_| direct(Op::Sqrt)),
    ("Squeeze", 1, |node| shape::with_axes(node, Op::Squeeze)),
    ("Sub", 7, |_| direct(Op::Sub)),
    ("Sum", 6, |_| elementwise::fold(Op::Add)),
    ("Tanh", 6, |_| direct(Activation::Tanh)),
    ("Tile", 6, |_| direct(Op::Tile)),
    ("TopK", 1, index::top_k),
    ("Transpose", 1, |node| direct(Op::Transpose(node.sizes("perm")?))),
    ("Trilu", 14, |node| direct(Op::Triangle { upper: node.flag("upper", true)? })),
    ("Unsqueeze", 1, |node| shape::with_axes(node, Op::Unsqueeze)),
    ("Upsample", 7, image::upsample),
    ("Where", 9, |_| direct(Op::Where)),
    ("Xor", 7, |_| direct(Op::Xor)),
];

#[cfg(test)]
mod tests {
    use super::TABLE;

    #[test]
    fn the_table_can_be_searched() {
        assert!(TABLE.is_sorted_by(|a, b| a.0 < b.0));
    }
}
