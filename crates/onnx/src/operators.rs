//! The table of operators. To support another, add its row, and its name to `docs/operators.md`.

mod activation;
mod attention;
mod audio;
mod constant;
mod control;
mod elementwise;
mod experimental;
mod image;
mod index;
mod linear;
mod loop_inputs;
mod loss;
mod microsoft;
mod norm;
mod pool;
mod qlinear;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod sequence;
mod shape;

// What every operator's file takes with `use super::*`.
use bandwise_graph::Value;
use bandwise_graph::op::*;
use bandwise_simd::Activation;
use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;

use crate::error::{Result, invalid};
use crate::node::{Node, saturate};
use crate::site::{Recipe, Site, direct, formula, recipe, with_inputs, with_lists};

/// The newest version of the standard operators whose rules are known here.
pub(crate) const NEWEST_OPSET: i64 = 29;

/// An operator's name, the oldest opset in which it is supported, and its translation.
type Row = (&'static str, i64, fn(&mut Node) -> Result<Recipe>);

pub(crate) fn find(domain: &str, name: &str) -> Option<&'static Row> {
    let table = match domain {
        "" => TABLE,
        "com.microsoft" => microsoft::TABLE,
        _ => return None,
    };
    table.binary_search_by(|row| row.0.cmp(name)).ok().map(|position| &table[position])
}

/// In byte order. An opset below 7 is where the form that opset 7 has came in. ONNX Runtime writes
/// the layer norms into any opset.
#[rustfmt::skip]
static TABLE: &[Row] = &[
    ("Abs", 6, |_| direct(Op::Abs)),
    ("Acos", 7, |_| direct(Op::Elementary(Elementary::Acos))),
    ("Acosh", 9, |_| direct(Op::Elementary(Elementary::Acosh))),
    ("Add", 7, |_| direct(Op::Add)),
    ("Affine", 1, experimental::affine),
    ("AffineGrid", 20, |node| direct(Op::AffineGrid { align_corners: node.flag("align_corners", false)? })),
    ("And", 7, |_| direct(Op::And)),
    ("ArgMax", 1, |node| direct(Op::ArgMax(reduce::arg_extreme(node)?))),
    ("ArgMin", 1, |node| direct(Op::ArgMin(reduce::arg_extreme(node)?))),
    ("Asin", 7, |_| direct(Op::Elementary(Elementary::Asin))),
    ("Asinh", 9, |_| direct(Op::Elementary(Elementary::Asinh))),
    ("Atan", 7, |_| direct(Op::Elementary(Elementary::Atan))),
    ("Atanh", 9, |_| direct(Op::Elementary(Elementary::Atanh))),
    ("Attention", 23, attention::attention),
    ("AveragePool", 7, pool::average),
    ("BatchNormalization", 7, norm::batch_norm),
    ("Bernoulli", 15, random::bernoulli),
    ("BitCast", 26, elementwise::bit_cast),
    ("BitShift", 11, elementwise::bit_shift),
    ("BitwiseAnd", 18, |_| direct(Op::BitAnd)),
    ("BitwiseNot", 18, elementwise::bit_not),
    ("BitwiseOr", 18, |_| direct(Op::BitOr)),
    ("BitwiseXor", 18, |_| direct(Op::BitXor)),
    ("BlackmanWindow", 17, |node| audio::window(node, [0.42, -0.5, 0.08])),
    ("Cast", 6, elementwise::cast),
    ("CastLike", 15, elementwise::cast_like),
    ("Ceil", 6, |_| direct(Op::Ceil)),
    ("Celu", 12, activation::celu),
    ("CenterCropPad", 18, image::center_crop_pad),
    ("Clip", 6, elementwise::clip),
    ("Col2Im", 18, image::col2im),
    ("Compress", 9, index::compress),
    ("Concat", 4, shape::concat),
    ("ConcatFromSequence", 11, sequence::concat),
    ("Constant", 1, constant::constant),
    ("ConstantOfShape", 9, constant::constant_of_shape),
    ("Conv", 1, image::conv),
    ("ConvInteger", 10, image::conv_integer),
    ("ConvTranspose", 1, image::conv_transpose),
    ("Cos", 7, |_| direct(Op::Cos)),
    ("Cosh", 9, |_| direct(Op::Elementary(Elementary::Cosh))),
    ("Crop", 1, experimental::crop),
    ("CumProd", 26, |node| direct(Op::CumProd(reduce::running(node)?))),
    ("CumSum", 11, |node| direct(Op::CumSum(reduce::running(node)?))),
    ("DFT", 17, audio::dft),
    ("DeformConv", 19, image::deform_conv),
    ("DepthToSpace", 1, |node| direct(Op::DepthToSpace(image::blocks(node)?))),
    ("DequantizeLinear", 10, quantize::dequantize_linear),
    ("Div", 7, |_| direct(Op::Div)),
    ("Dropout", 7, random::dropout),
    ("DynamicQuantizeLinear", 11, |_| recipe(|site| Ok(quantize::dynamically(site, site.exactly::<1>()?[0])?.into()))),
    ("DynamicSlice", 1, |_| direct(Op::Slice)),
    ("Einsum", 12, |node| direct(Op::Einsum(node.required("equation", Node::optional_text)?))),
    ("Elu", 6, |node| direct(Activation::Elu(node.float("alpha", 1.0)?))),
    ("Equal", 7, |_| direct(Op::Equal)),
    ("Erf", 9, |_| direct(Op::Erf)),
    ("Exp", 6, |_| direct(Op::Exp)),
    ("Expand", 8, |_| direct(Op::Expand)),
    ("Expm1", 29, |_| direct(Op::Elementary(Elementary::Expm1))),
    ("EyeLike", 9, constant::eye_like),
    ("Flatten", 1, |node| direct(Op::Flatten { axis: node.axis("axis", 1)? })),
    ("Floor", 6, |_| direct(Op::Floor)),
    ("GRU", 7, recurrent::gru),
    ("Gather", 1, |node| direct(Op::Gather { axis: node.axis("axis", 0)? })),
    ("GatherElements", 11, |node| direct(Op::GatherElements { axis: node.axis("axis", 0)? })),
    ("GatherND", 11, index::gather_nd),
    ("GeGLU", 29, activation::geglu),
    ("Gelu", 20, |node| direct(activation::gelu(node)?)),
    ("Gemm", 7, linear::gemm),
    ("GlobalAveragePool", 1, |_| direct(Op::GlobalAveragePool)),
    ("GlobalLpPool", 2, pool::global_lp),
    ("GlobalMaxPool", 1, |_| direct(Op::GlobalMaxPool)),
    ("Greater", 7, |_| direct(Op::Greater)),
    ("GreaterOrEqual", 12, |_| direct(Op::GreaterOrEqual)),
    ("GridSample", 16, resize::grid_sample),
    ("GroupNormalization", 18, norm::group_norm),
    ("HammingWindow", 17, audio::hamming),
    ("HannWindow", 17, |node| audio::window(node, [0.5, -0.5])),
    ("HardSigmoid", 6, activation::hard_sigmoid),
    ("HardSwish", 14, |_| direct(Activation::HardSwish)),
    ("Hardmax", 1, |node| reduce::softmax(node, reduce::hardmax)),
    ("Identity", 1, elementwise::identity),
    ("If", 1, control::branch),
    ("ImageScaler", 1, experimental::image_scaler),
    ("InstanceNormalization", 6, |node| direct(Op::InstanceNorm(norm::norm(node)?))),
    ("IsInf", 10, elementwise::is_inf),
    ("IsNaN", 9, |_| direct(Op::IsNan)),
    ("LRN", 1, norm::local_response_norm),
    ("LSTM", 7, recurrent::lstm),
    ("LayerNormalization", 1, norm::layer_norm),
    ("LeakyRelu", 6, |node| direct(Activation::LeakyRelu(node.float("alpha", 0.01)?))),
    ("Less", 7, |_| direct(Op::Less)),
    ("LessOrEqual", 12, |_| direct(Op::LessOrEqual)),
    ("Log", 6, |_| direct(Op::Log)),
    ("Log1p", 29, |_| direct(Op::Elementary(Elementary::Log1p))),
    ("LogCumSumExp", 29, reduce::log_cum_sum_exp),
    ("LogSoftmax", 1, |node| reduce::softmax(node, |site, x, axis| site.apply(Op::LogSoftmax { axis }, &[x]))),
    ("Loop", 1, loop_inputs::repeat),
    ("LpNormalization", 1, norm::lp_norm),
    ("LpPool", 2, pool::lp),
    ("MatMul", 1, |_| direct(Op::MatMul)),
    ("MatMulInteger", 10, |_| direct(Op::MatMulInteger)),
    ("Max", 6, |_| elementwise::fold(Op::Max)),
    ("MaxPool", 1, pool::max),
    ("MaxRoiPool", 1, resize::max_roi_pool),
    ("MaxUnpool", 9, pool::max_unpool),
    ("Mean", 6, elementwise::mean),
    ("MeanVarianceNormalization", 1, norm::mean_variance),
    ("MelWeightMatrix", 17, audio::mel_weights),
    ("Min", 6, |_| elementwise::fold(Op::Min)),
    ("Mish", 18, |_| direct(Activation::Mish)),
    ("Mod", 10, |node| direct(if node.flag("fmod", false)? { Op::Rem } else { Op::Mod })),
    ("Mul", 7, |_| direct(Op::Mul)),
    ("Multinomial", 7, random::multinomial),
    ("Neg", 6, |_| direct(Op::Neg)),
    ("NegativeLogLikelihoodLoss", 12, |node| loss::negative_log_likelihood(node, false)),
    ("NonMaxSuppression", 10, index::non_max_suppression),
    ("NonZero", 9, |_| direct(Op::NonZero)),
    ("Not", 1, |_| direct(Op::Not)),
    ("OneHot", 9, index::one_hot),
    ("Or", 7, |_| direct(Op::Or)),
    ("PRelu", 7, |_| direct(Op::PRelu)),
    ("Pad", 2, image::pad),
    ("ParametricSoftplus", 1, |node| activation::parametric(node, Activation::Softplus)),
    ("Pow", 7, |_| direct(Op::Pow)),
    ("QLinearConv", 10, qlinear::conv),
    ("QLinearMatMul", 10, qlinear::matmul),
    ("QuantizeLinear", 10, quantize::quantize_linear),
    ("RMSNormalization", 23, norm::rms_norm),
    ("RNN", 7, |node| recurrent::layer(node, Cell::Simple)),
    ("RandomNormal", 1, random::normal),
    ("RandomNormalLike", 1, random::normal),
    ("RandomUniform", 1, random::uniform),
    ("RandomUniformLike", 1, random::uniform),
    ("Range", 11, constant::range),
    ("Reciprocal", 6, |_| direct(Op::Reciprocal)),
    ("ReduceL1", 1, reduce::l1),
    ("ReduceL2", 1, |node| reduce::reduce(node, Reduction::L2, 18)),
    ("ReduceLogSum", 1, reduce::log_sum),
    ("ReduceLogSumExp", 1, reduce::log_sum_exp),
    ("ReduceMax", 1, |node| reduce::reduce(node, Reduction::Max, 18)),
    ("ReduceMean", 1, |node| reduce::reduce(node, Reduction::Mean, 18)),
    ("ReduceMin", 1, |node| reduce::reduce(node, Reduction::Min, 18)),
    ("ReduceProd", 1, |node| reduce::reduce(node, Reduction::Product, 18)),
    ("ReduceSum", 1, |node| reduce::reduce(node, Reduction::Sum, 13)),
    ("ReduceSumSquare", 1, reduce::sum_square),
    ("Relu", 6, activation::relu),
    ("Reshape", 5, |node| direct(Op::Reshape { zero_copies: !node.flag("allowzero", false)? })),
    ("Resize", 10, resize::resize),
    ("ReverseSequence", 10, index::reverse_sequence),
    ("RoiAlign", 10, resize::roi_align),
    ("RotaryEmbedding", 23, attention::rotary),
    ("Round", 11, |_| direct(Op::Round)),
    ("STFT", 17, |node| direct(Op::Stft { one_sided: node.flag("onesided", true)? })),
    ("Scale", 1, experimental::scale),
    ("ScaledTanh", 1, |node| activation::parametric(node, Activation::Tanh)),
    ("Scan", 8, control::scan),
    ("Scatter", 9, index::scatter_elements),
    ("ScatterElements", 11, index::scatter_elements),
    ("ScatterND", 11, |node| direct(Op::ScatterNd(index::reduction(node)?))),
    ("Selu", 6, activation::selu),
    ("SequenceAt", 11, |_| sequence::act(Sequence::At)),
    ("SequenceConstruct", 11, |_| sequence::act(Sequence::Of)),
    ("SequenceEmpty", 11, sequence::empty),
    ("SequenceErase", 11, |_| sequence::act(Sequence::Erase)),
    ("SequenceInsert", 11, |_| sequence::act(Sequence::Insert)),
    ("SequenceLength", 11, |_| sequence::act(Sequence::Length)),
    ("SequenceMap", 17, control::sequence_map),
    ("Shape", 1, shape::shape),
    ("Shrink", 9, activation::shrink),
    ("Sigmoid", 6, |_| direct(Activation::Sigmoid)),
    ("Sign", 9, |_| direct(Op::Sign)),
    ("SimplifiedLayerNormalization", 1, norm::rms_norm),
    ("Sin", 7, |_| direct(Op::Sin)),
    ("Sinh", 9, |_| direct(Op::Elementary(Elementary::Sinh))),
    ("Size", 1, |_| direct(Op::Size)),
    ("Slice", 1, shape::slice),
    ("Softmax", 1, |node| reduce::softmax(node, |site, x, axis| site.apply(Op::Softmax { axis }, &[x]))),
    ("SoftmaxCrossEntropyLoss", 12, |node| loss::negative_log_likelihood(node, true)),
    ("Softplus", 1, |_| direct(Activation::Softplus)),
    ("Softsign", 1, activation::softsign),
    ("SpaceToDepth", 1, |node| direct(Op::SpaceToDepth(image::blocks(node)?))),
    ("Split", 2, shape::split),
    ("SplitToSequence", 11, sequence::split),
    ("Sqrt", 6, |_| direct(Op::Sqrt)),
    ("Squeeze", 1, |node| shape::with_axes(node, Op::Squeeze)),
    ("Sub", 7, |_| direct(Op::Sub)),
    ("Sum", 6, |_| elementwise::fold(Op::Add)),
    ("SwiGLU", 28, activation::swiglu),
    ("Swish", 24, |node| activation::swish(node, 1.0)),
    ("Tan", 7, |_| direct(Op::Elementary(Elementary::Tan))),
    ("Tanh", 6, |_| direct(Activation::Tanh)),
    ("ThresholdedRelu", 1, activation::thresholded_relu),
    ("Tile", 6, |_| direct(Op::Tile)),
    ("TopK", 1, index::top_k),
    ("Transpose", 1, |node| direct(Op::Transpose(node.sizes("perm")?))),
    ("Trilu", 14, |node| direct(Op::Triangle { upper: node.flag("upper", true)? })),
    ("Unique", 11, index::unique),
    ("Unsqueeze", 1, |node| shape::with_axes(node, Op::Unsqueeze)),
    ("Upsample", 7, resize::upsample),
    ("Where", 9, |_| direct(Op::Where)),
    ("Xor", 7, |_| direct(Op::Xor)),
];

#[cfg(test)]
mod tests {
    use super::{TABLE, microsoft};

    #[test]
    fn the_tables_can_be_searched() {
        assert!([TABLE, microsoft::TABLE].iter().all(|table| table.is_sorted_by(|a, b| a.0 < b.0)));
    }

    /// The names in the second column of the first table under a heading.
    fn listed<'a>(manual: &'a str, heading: &str) -> Vec<&'a str> {
        let lines = manual
            .lines()
            .skip_while(|line| *line != heading)
            .skip_while(|line| !line.starts_with('|'));
        let rows = lines.take_while(|line| line.starts_with('|')).skip(2);
        let mut names: Vec<_> =
            rows.flat_map(|row| row.split('|').nth(2).unwrap().trim().split(", ")).collect();
        names.sort_unstable();
        names
    }

    #[test]
    fn the_manual_lists_every_operator_once() {
        let manual = include_str!("../../../docs/operators.md");
        for (heading, table) in
            [("## Operators", TABLE), ("## Files from ONNX Runtime's optimiser", microsoft::TABLE)]
        {
            assert_eq!(listed(manual, heading), Vec::from_iter(table.iter().map(|row| row.0)));
        }
        assert!(manual.contains(&format!("There are {}.", TABLE.len())));
    }
}
