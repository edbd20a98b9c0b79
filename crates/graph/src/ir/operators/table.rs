//! One row for each operator: its name, its signature, and the function that lowers it.
//!
//! A signature starts with a [`Domain`], such as `Float`: the element types that the operator's data
//! may have. Then come its inputs, in capitals. The documentation of [`Op`] says what each means.
//!
//! `audio_row`, `quantized_row` and `sampling_row` are rows that need the Cargo feature of that name.

use bandwise_ops::scan::Accumulation;
use bandwise_ops::{Binary, Comparison, Logic, Unary};
use bandwise_simd::Activation;
use bandwise_storage::ElementType::{self, F32, I32, I64, U8};

use super::operator::{Operator, audio_row, quantized_row, row, sampling_row};
use super::signature::Domain::{Any, Comparable, Float, Number, Single};
use super::signature::{Domain, Input, Output, Signature, takes};
use super::{
    attention, audio, blocks, conv, deform_conv, einsum, elementwise, generate, index,
    integer_layers, inverse, key_padding, kv_cache, matmul, norm, pad, pool, power, quantization,
    recurrent, reduce, resize, rotary, sampling, scan, selection, sequence, shape, shuffle,
};
use crate::error::Fault;
use crate::ir::op::{Interpolation, Reduction};
use crate::ir::{Info, Lowered, Lowering, Op, lower_custom};

/// An input of the operator's own element type.
const DATA: Input = Input::Data;
/// An input of any integer type, such as indices, axes or a shape.
const INTEGERS: Input = Input::Integer;
/// An input of any numeric type, such as scales or a threshold.
const NUMBERS: Input = Input::Number;

/// The row of an operator.
pub(crate) fn lookup(op: &Op) -> Operator<'_> {
    match op {
        // Functions of one element.
        Op::Activation(activation) => activation_row(*activation),
        Op::Abs => unary_row("Abs", Number, Unary::Abs),
        Op::Neg => unary_row("Neg", Number, Unary::Neg),
        Op::Sign => unary_row("Sign", Number, Unary::Sign),
        Op::Ceil => unary_row("Ceil", Number, Unary::Ceil),
        Op::Floor => unary_row("Floor", Number, Unary::Floor),
        Op::Round => unary_row("Round", Number, Unary::Round),
        Op::Reciprocal => unary_row("Reciprocal", Float, Unary::Reciprocal),
        Op::Sqrt => unary_row("Sqrt", Float, Unary::Sqrt),
        Op::Exp => unary_row("Exp", Float, Unary::Exp),
        Op::Log => unary_row("Log", Float, Unary::Log),
        Op::Erf => unary_row("Erf", Float, Unary::Erf),
        Op::Sin => unary_row("Sin", Float, Unary::Sin),
        Op::Cos => unary_row("Cos", Float, Unary::Cos),
        Op::Elementary(function) => unary_row("Elementary", Float, Unary::Elementary(*function)),
        Op::Not => row("Not", unary(Domain::Bool), elementwise::not),
        Op::IsNan => row("IsNan", unary(Float).giving(ElementType::Bool), elementwise::is_nan),
        Op::IsInf { positive, negative } => {
            let signature = unary(Float).giving(ElementType::Bool);
            row("IsInf", signature, |cx| elementwise::is_infinite(cx, *positive, *negative))
        }
        Op::Cast(to) => {
            row("Cast", unary(Any).giving(*to), |cx| elementwise::cast(cx, cx.input(0), *to))
        }
        Op::BitCast(to) => {
            row("BitCast", unary(Any).giving(*to), |cx| elementwise::bit_cast(cx, *to))
        }

        // Functions of several elements, which broadcast.
        Op::Add => binary_row("Add", Number, Binary::Add),
        Op::Sub => binary_row("Sub", Number, Binary::Sub),
        Op::Mul => binary_row("Mul", Number, Binary::Mul),
        Op::Div => binary_row("Div", Number, Binary::Div),
        Op::Rem => binary_row("Rem", Number, Binary::Rem),
        Op::Mod => binary_row("Mod", Number, Binary::Mod),
        Op::Min => binary_row("Min", Number, Binary::Min),
        Op::Max => binary_row("Max", Number, Binary::Max),
        Op::PRelu => binary_row("PRelu", Number, Binary::Prelu),
        Op::Pow => row("Pow", takes(Number, &[DATA, NUMBERS]), power::power),
        Op::And => logic_row("And", Logic::And),
        Op::Or => logic_row("Or", Logic::Or),
        Op::Xor => logic_row("Xor", Logic::Xor),
        Op::BitAnd => binary_row("BitAnd", Domain::Integer, Binary::BitAnd),
        Op::BitOr => binary_row("BitOr", Domain::Integer, Binary::BitOr),
        Op::BitXor => binary_row("BitXor", Domain::Integer, Binary::BitXor),
        Op::ShiftLeft => binary_row("ShiftLeft", Domain::Integer, Binary::ShiftLeft),
        Op::ShiftRight => binary_row("ShiftRight", Domain::Integer, Binary::ShiftRight),
        Op::Equal => comparison_row("Equal", Comparison::Equal),
        Op::Less => comparison_row("Less", Comparison::Less),
        Op::LessOrEqual => comparison_row("LessOrEqual", Comparison::LessOrEqual),
        Op::Greater => comparison_row("Greater", Comparison::Greater),
        Op::GreaterOrEqual => comparison_row("GreaterOrEqual", Comparison::GreaterOrEqual),
        Op::Where => row("Where", takes(Any, &[Input::Bool, DATA, DATA]), |cx| {
            elementwise::select(cx, cx.input(0), cx.input(1), cx.input(2))
        }),
        Op::Clip => row("Clip", unary(Number).optional(&[DATA, DATA]), elementwise::clip),

        // Linear algebra.
        Op::MatMul => row("MatMul", binary(Number), matmul::matmul),
        Op::Einsum(equation) => {
            row("Einsum", unary(Number).variadic(DATA), |cx| einsum::einsum(cx, equation))
        }
        Op::Inverse => row("Inverse", unary(Float), inverse::inverse),

        // Images.
        Op::Conv(_) => row("Conv", CONVOLUTION, conv::conv),
        Op::ConvTranspose(_) => row("ConvTranspose", CONVOLUTION, conv::conv),
        Op::MaxPool(options) => row("MaxPool", unary(Number), |cx| pool::max_pool(cx, options)),
        Op::MaxPoolIndices { pool: options, column_major } => {
            row("MaxPoolIndices", unary(Number).giving(I64), |cx| {
                pool::max_pool_indices(cx, options, *column_major)
            })
        }
        Op::AveragePool(options) => {
            row("AveragePool", unary(Float), |cx| pool::average_pool(cx, options))
        }
        Op::GlobalMaxPool => {
            row("GlobalMaxPool", unary(Number), |cx| reduce::global_pool(cx, Reduction::Max))
        }
        Op::GlobalAveragePool => {
            row("GlobalAveragePool", unary(Float), |cx| reduce::global_pool(cx, Reduction::Mean))
        }
        Op::Resize(options) => {
            // Inputs: x, scales?, sizes?, region?
            let only_copies = matches!(options.interpolation, Interpolation::Nearest(_));
            let domain = if only_copies { Any } else { Number };
            let signature = unary(domain).optional(&[NUMBERS, INTEGERS, NUMBERS]);
            row("Resize", signature, |cx| resize::resize(cx, options))
        }
        Op::Pad(mode) => {
            // Inputs: x, pads, value?, axes?
            row("Pad", with_integers(Any).optional(&[DATA, INTEGERS]), |cx| pad::pad(cx, *mode))
        }
        Op::DepthToSpace(blocks) => {
            row("DepthToSpace", unary(Any), |cx| shuffle::depth_to_space(cx, blocks))
        }
        Op::SpaceToDepth(blocks) => {
            row("SpaceToDepth", unary(Any), |cx| shuffle::space_to_depth(cx, blocks))
        }
        Op::Col2Im(options) => {
            // Inputs: columns, size, kernel
            let signature = takes(Number, &[DATA, INTEGERS, INTEGERS]);
            row("Col2Im", signature, |cx| pool::col2im(cx, options))
        }

        // Sampling images between their pixels.
        Op::GridSample(options) => {
            let signature = takes(Single, &[DATA, NUMBERS]);
            sampling_row("GridSample", signature, |cx| sampling::grid_sample(cx, options))
        }
        Op::AffineGrid { align_corners } => {
            let signature = with_integers(Float);
            sampling_row("AffineGrid", signature, |cx| sampling::affine_grid(cx, *align_corners))
        }
        Op::RoiAlign(options) => {
            // Inputs: x, boxes, images
            let signature = takes(Single, &[DATA, DATA, INTEGERS]);
            sampling_row("RoiAlign", signature, |cx| sampling::roi_align(cx, options))
        }
        Op::MaxRoiPool(options) => {
            sampling_row("MaxRoiPool", binary(Single), |cx| sampling::max_roi_pool(cx, options))
        }
        Op::DeformConv { conv: options, offset_groups } => {
            // Inputs: x, weights, offsets, bias?, factors?
            sampling_row("DeformConv", ternary(Single).optional(&[DATA, DATA]), |cx| {
                deform_conv::deform_conv(cx, options, *offset_groups)
            })
        }

        // Attention.
        Op::Attention(options) => {
            // Inputs: queries, keys, values, mask?, past keys?, past values?, lengths?
            let signature =
                ternary(Single).optional(&[Input::Any, DATA, DATA, INTEGERS]).output_count(4);
            row("Attention", signature, |cx| attention::attention(cx, options))
        }
        Op::GroupQueryAttention(options) => {
            row("GroupQueryAttention", GROUP_QUERY_ATTENTION, |cx| {
                attention::group_query::group_query_attention(cx, options)
            })
        }
        Op::TensorScatter { axis, circular } => {
            let signature = binary(Domain::Any).optional(&[INTEGERS]);
            row("TensorScatter", signature, |cx| kv_cache::tensor_scatter(cx, *axis, *circular))
        }
        Op::KeyPaddingMask => {
            let signature = with_integers(Domain::Integer).giving(ElementType::Bool);
            row("KeyPaddingMask", signature, key_padding::key_padding_mask)
        }
        Op::RotaryEmbedding(options) => {
            let signature = ternary(Float).optional(&[INTEGERS]);
            row("RotaryEmbedding", signature, |cx| rotary::rotary_embedding(cx, options))
        }

        // Recurrent layers and audio.
        Op::Recurrent(options) => {
            // Inputs: products, weights, bias?, lengths?, state?, cell?, peepholes?
            let signature =
                binary(Single).optional(&[DATA, INTEGERS, DATA, DATA, DATA]).output_count(3);
            audio_row("Recurrent", signature, |cx| recurrent::recurrent(cx, options))
        }
        Op::Dft(options) => {
            // Inputs: x, length?, axis?
            let signature = unary(Float).optional(&[INTEGERS, INTEGERS]);
            audio_row("Dft", signature, |cx| audio::dft(cx, options))
        }
        Op::Stft { one_sided } => {
            // Inputs: x, step, window?, length?
            let signature = with_integers(Float).optional(&[DATA, INTEGERS]);
            audio_row("Stft", signature, |cx| audio::stft(cx, *one_sided))
        }
        Op::MelWeights => {
            // Inputs: bands, length, sample rate, lowest, highest
            let inputs = &[INTEGERS, INTEGERS, INTEGERS, NUMBERS, NUMBERS];
            audio_row("MelWeights", takes(Any, inputs).giving(F32), audio::mel_weights)
        }

        // Normalisations.
        Op::BatchNorm(options) => {
            row("BatchNorm", BATCH_NORM, |cx| norm::batch_norm(cx, options.epsilon))
        }
        Op::TrainingBatchNorm(options) => {
            row("TrainingBatchNorm", BATCH_NORM.extra_outputs(STATISTICS), |cx| {
                norm::training_batch_norm(cx, options.epsilon)
            })
        }
        Op::InstanceNorm(options) => {
            row("InstanceNorm", ternary(Single), |cx| norm::instance_norm(cx, options.epsilon))
        }
        Op::GroupNorm(options) => row("GroupNorm", ternary(Single), |cx| {
            norm::group_norm(cx, options.groups, options.epsilon)
        }),
        Op::LayerNorm(options) => {
            let signature = unary(Single).optional(&[DATA, DATA]).extra_outputs(STATISTICS);
            row("LayerNorm", signature, |cx| norm::layer_norm(cx, options))
        }
        Op::LocalResponseNorm(options) => {
            row("LocalResponseNorm", unary(Single), |cx| norm::local_response_norm(cx, options))
        }
        Op::Softmax { axis } => row("Softmax", unary(Float), |cx| norm::softmax(cx, *axis)),
        Op::LogSoftmax { axis } => {
            row("LogSoftmax", unary(Float), |cx| norm::log_softmax(cx, *axis))
        }

        // Reductions and running totals.
        Op::Reduce(reduction, options) => {
            let only_compares = matches!(reduction, Reduction::Max | Reduction::Min);
            let domain = if only_compares { Comparable } else { Number };
            let signature = unary(domain).optional(&[INTEGERS]);
            row("Reduce", signature, |cx| reduce::reduce(cx, *reduction, options))
        }
        Op::ArgMax(options) => {
            row("ArgMax", unary(Comparable).giving(I64), |cx| reduce::arg_max(cx, options))
        }
        Op::ArgMin(options) => {
            row("ArgMin", unary(Comparable).giving(I64), |cx| reduce::arg_min(cx, options))
        }
        Op::CumSum(options) => row("CumSum", with_integers(Number), |cx| {
            scan::cumulative(cx, Accumulation::Sum, options)
        }),
        Op::CumProd(options) => row("CumProd", with_integers(Number), |cx| {
            scan::cumulative(cx, Accumulation::Product, options)
        }),
        Op::LogCumSumExp(options) => row("LogCumSumExp", with_integers(Float), |cx| {
            scan::cumulative(cx, Accumulation::LogSumExp, options)
        }),

        // Selections.
        Op::TopK(options) => {
            let signature = with_integers(Number).extra_outputs(&[Output::Fixed(I64)]);
            row("TopK", signature, |cx| scan::top_k(cx, options))
        }
        Op::NonMaxSuppression(format) => {
            // Inputs: boxes, scores, limit?, overlap?, threshold?
            let signature = binary(Single).optional(&[INTEGERS, NUMBERS, NUMBERS]).giving(I64);
            row("NonMaxSuppression", signature, |cx| selection::non_max_suppression(cx, *format))
        }
        Op::NonZero => row("NonZero", unary(Comparable).giving(I64), selection::nonzero),
        Op::Unique(options) => {
            let signature = unary(Comparable).extra_outputs(&[Output::Fixed(I64); 3]);
            row("Unique", signature, |cx| selection::unique(cx, options))
        }

        // Shapes and views.
        Op::Identity => row("Identity", unary(Any), |cx| Ok(cx.input(0))),
        Op::Reshape { zero_copies } => {
            row("Reshape", with_integers(Any), |cx| shape::reshape(cx, *zero_copies))
        }
        Op::Flatten { axis } => row("Flatten", unary(Any), |cx| shape::flatten(cx, *axis)),
        Op::Squeeze => row("Squeeze", unary(Any).optional(&[INTEGERS]), shape::squeeze),
        Op::Unsqueeze => row("Unsqueeze", with_integers(Any), shape::unsqueeze),
        Op::Transpose(order) => row("Transpose", unary(Any), |cx| shape::transpose(cx, order)),
        Op::MatrixTranspose => row("MatrixTranspose", unary(Any), shape::matrix_transpose),
        Op::MoveAxis { from, to } => {
            row("MoveAxis", unary(Any), |cx| shape::move_axis(cx, cx.input(0), *from, *to))
        }
        Op::Expand => row("Expand", with_integers(Any), shape::expand),
        Op::Slice => {
            // Inputs: x, starts, ends, axes?, steps?
            let signature = takes(Any, &[DATA, INTEGERS, INTEGERS]).optional(&[INTEGERS, INTEGERS]);
            row("Slice", signature, shape::slice)
        }
        Op::Split { axis, parts } => {
            let signature = unary(Any).optional(&[INTEGERS]).output_count(*parts);
            row("Split", signature, |cx| shape::split(cx, *axis, *parts))
        }
        Op::Concat { axis } => {
            let signature = unary(Any).variadic(DATA);
            row("Concat", signature, |cx| shape::concat(cx, &cx.all_inputs(), *axis))
        }
        Op::Tile => row("Tile", with_integers(Any), shape::tile),
        Op::Shape { start, end } => {
            row("Shape", unary(Any).giving(I64), |cx| shape::shape(cx, *start, *end))
        }
        Op::Size => row("Size", unary(Any).giving(I64), shape::size),

        // Indexing.
        Op::Triangle { upper } => {
            row("Triangle", unary(Any).optional(&[INTEGERS]), |cx| index::triangle(cx, *upper))
        }
        Op::Gather { axis } => row("Gather", with_integers(Any), |cx| index::gather(cx, *axis)),
        Op::GatherElements { axis } => {
            row("GatherElements", with_integers(Any), |cx| index::gather_elements(cx, *axis))
        }
        Op::GatherNd { batch_axes } => {
            row("GatherNd", with_integers(Any), |cx| index::gather_nd(cx, *batch_axes))
        }
        Op::ScatterNd(reduction) => {
            row("ScatterNd", scatter(*reduction), |cx| index::scatter_nd(cx, *reduction))
        }
        Op::ScatterElements { axis, reduction } => {
            let signature = scatter(*reduction);
            row("ScatterElements", signature, |cx| index::scatter_elements(cx, *axis, *reduction))
        }

        // Ranges and random numbers.
        Op::Range => row("Range", ternary(Number), generate::range),
        Op::Random { stream } => {
            row("Random", takes(Any, &[INTEGERS]).giving(F32), |cx| generate::random(cx, *stream))
        }
        Op::Dropout { stream } => {
            let mask = &[Output::Fixed(ElementType::Bool)];
            let signature = takes(Float, &[DATA, NUMBERS]).extra_outputs(mask);
            row("Dropout", signature, |cx| generate::dropout(cx, *stream))
        }

        // Quantisation.
        Op::Quantize(options) => {
            // Inputs: x, scale, zero point
            let signature = takes(Domain::Integer, &[NUMBERS, NUMBERS, DATA]);
            quantized_row("Quantize", signature, |cx| quantization::quantize(cx, options))
        }
        Op::Dequantize(options) => {
            // Inputs: x, scale, zero point?
            let signature = takes(Domain::Integer, &[DATA, NUMBERS]).optional(&[DATA]).giving(F32);
            quantized_row("Dequantize", signature, |cx| quantization::dequantize(cx, options))
        }
        Op::ScaleAndZero => {
            let signature = unary(Single).extra_outputs(&[Output::Fixed(U8)]);
            quantized_row("ScaleAndZero", signature, quantization::scale_and_zero)
        }
        Op::Lookup => {
            // Inputs: x, table
            let signature = takes(Domain::Int8, &[Input::Int8, DATA]);
            quantized_row("Lookup", signature, quantization::look_up)
        }
        Op::ConvInteger(_) => quantized_row("ConvInteger", INTEGER_PRODUCT, conv::conv),
        Op::MatMulInteger => {
            quantized_row("MatMulInteger", INTEGER_PRODUCT, integer_layers::matmul_integer)
        }
        Op::BlockMatMul(options) => {
            quantized_row("BlockMatMul", blocks::MATMUL_SIGNATURE, |cx| blocks::matmul(cx, options))
        }
        Op::BlockGather(options) => {
            row("BlockGather", blocks::GATHER_SIGNATURE, |cx| blocks::gather(cx, options))
        }
        Op::IntegerLayer(layer) => {
            quantized_row(lookup(layer).name, INTEGER_LAYER, integer_layers::integer_layer)
        }

        Op::Sequence(action) => {
            row("Sequence", sequence::signature(*action), |cx| sequence::sequence(cx, *action))
        }

        // These signatures are placeholders: `control::check` finds the types of these operators.
        Op::If(..) => row("If", takes(Any, &[]), control_flow),
        Op::Loop(_) => row("Loop", takes(Any, &[]), control_flow),
        Op::Deferred(tensor) => {
            let signature = takes(Any, &[]).giving(tensor.element_type());
            row("Deferred", signature, |cx| Ok(cx.net.push_value(Info::of(tensor.read()?))))
        }
        Op::Custom(custom) => {
            let signature = takes(Any, &[]).variadic(Input::Any);
            row(custom.name(), signature, |cx| lower_custom(cx, custom))
        }
    }
}

/// Control flow is never lowered to steps: a branch is inlined, and the runtime itself runs a loop.
fn control_flow(_: &mut Lowering) -> Lowered {
    Err(Fault::NeedsData)
}

fn activation_row(activation: Activation) -> Operator<'static> {
    let function = Unary::from(activation);
    match activation {
        Activation::Relu => unary_row("Relu", Number, function),
        Activation::Tanh | Activation::Sigmoid | Activation::Gelu | Activation::GeluTanh => {
            unary_row("Activation", Float, function)
        }
        _ => unary_row("Activation", Single, function),
    }
}

fn unary_row(name: &'static str, domain: Domain, function: Unary) -> Operator<'static> {
    row(name, unary(domain), move |cx| elementwise::map(cx, function, cx.input(0)))
}

fn binary_row(name: &'static str, domain: Domain, function: Binary) -> Operator<'static> {
    row(name, binary(domain), move |cx| {
        elementwise::combine(cx, function, cx.input(0), cx.input(1))
    })
}

fn logic_row(name: &'static str, function: Logic) -> Operator<'static> {
    row(name, binary(Domain::Bool), move |cx| {
        elementwise::logic(cx, function, cx.input(0), cx.input(1))
    })
}

fn comparison_row(name: &'static str, comparison: Comparison) -> Operator<'static> {
    row(name, binary(Comparable).giving(ElementType::Bool), move |cx| {
        elementwise::compare(cx, comparison, cx.input(0), cx.input(1))
    })
}

/// The signature with one data input.
const fn unary(domain: Domain) -> Signature {
    takes(domain, &[DATA])
}

/// The signature with two data inputs.
const fn binary(domain: Domain) -> Signature {
    takes(domain, &[DATA, DATA])
}

/// The signature with three data inputs.
const fn ternary(domain: Domain) -> Signature {
    takes(domain, &[DATA, DATA, DATA])
}

/// The signature with one data input and then integers, such as indices, axes or a shape.
const fn with_integers(domain: Domain) -> Signature {
    takes(domain, &[DATA, INTEGERS])
}

/// The signature of a scatter: data, indices and updates. Only numbers can be reduced.
const fn scatter(reduction: Option<Reduction>) -> Signature {
    let domain = if reduction.is_some() { Number } else { Any };
    takes(domain, &[DATA, INTEGERS, DATA])
}

/// Images and weights, and perhaps a bias.
const CONVOLUTION: Signature = binary(Single).optional(&[DATA]);

/// Queries, and the optional inputs below. The outputs are the result, all keys and all values.
const GROUP_QUERY_ATTENTION: Signature = unary(Single)
    .optional(&[
        DATA,     // keys
        DATA,     // values
        DATA,     // past keys
        DATA,     // past values
        INTEGERS, // last positions
        INTEGERS, // total length
        DATA,     // cosines
        DATA,     // sines
        INTEGERS, // position ids
        DATA,     // bias
        DATA,     // sinks
    ])
    .output_count(3);

/// Data, and a scale, a bias, a mean and a variance for each of its channels.
const BATCH_NORM: Signature = takes(Single, &[DATA, NUMBERS, NUMBERS, NUMBERS, NUMBERS]);

/// The outputs in which a norm gives the mean and the spread that it found.
const STATISTICS: &[Output] = &[Output::Fixed(F32); 2];

/// Two int8 operands, and perhaps the zero points of each.
const INTEGER_PRODUCT: Signature =
    takes(Domain::Int8, &[DATA, Input::Int8]).optional(&[DATA, Input::Int8]).giving(I32);

/// Two int8 operands, and then a bias, the zero points of each operand, and the scales.
const INTEGER_LAYER: Signature = takes(Domain::Int8, &[DATA, Input::Int8])
    .optional(&[NUMBERS, DATA, INTEGERS, NUMBERS])
    .giving(F32);
