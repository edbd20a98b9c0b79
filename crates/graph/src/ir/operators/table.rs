//! One row for each operator: its name, its signature, and the function that lowers it.

use bandwise_ops::raw::Accumulation;
use bandwise_simd::Activation;

use super::elementwise::{self as each, Logic};
use super::signature::Domain::{Any, Bool, Comparable, Float, Number, Single};
use super::signature::Input::{Data, Integer};
use super::signature::{Signature, takes};
use super::*;

/// Emits a node's steps, and gives its outputs.
pub(crate) enum Lower<'a> {
    One(Box<dyn Emit<Id> + 'a>),
    Several(Box<dyn Emit<Ids> + 'a>),
}

/// The table of a `dyn Fn` would hold a second copy of each function, for `FnOnce`.
pub(crate) trait Emit<Outputs> {
    fn emit(&self, cx: &mut Lowering) -> Result<Outputs, Fault>;
}

impl<Outputs, F: Fn(&mut Lowering) -> Result<Outputs, Fault>> Emit<Outputs> for F {
    fn emit(&self, cx: &mut Lowering) -> Result<Outputs, Fault> {
        self(cx)
    }
}

impl Lower<'_> {
    pub(crate) fn emit(&self, cx: &mut Lowering) -> Result<Ids, Fault> {
        match self {
            Self::One(lower) => Ok(Ids::from_elem(lower.emit(cx)?, 1)),
            Self::Several(lower) => lower.emit(cx),
        }
    }
}

pub(crate) struct Operator<'a> {
    pub(crate) name: &'static str,
    pub(crate) signature: Signature,
    pub(crate) lower: Lower<'a>,
}

/// An operator with one output.
fn row<'a>(
    name: &'static str,
    signature: Signature,
    lower: impl Fn(&mut Lowering) -> Lowered + 'a,
) -> Operator<'a> {
    Operator { name, signature, lower: Lower::One(Box::new(lower)) }
}

/// An operator with several.
fn several<'a>(
    name: &'static str,
    signature: Signature,
    lower: impl Fn(&mut Lowering) -> Result<Ids, Fault> + 'a,
) -> Operator<'a> {
    Operator { name, signature, lower: Lower::Several(Box::new(lower)) }
}

const fn one(domain: Domain) -> Signature {
    takes(domain, &[Data])
}

const fn two(domain: Domain) -> Signature {
    takes(domain, &[Data, Data])
}

/// Data and one list of integers.
const fn indexed(domain: Domain) -> Signature {
    takes(domain, &[Data, Integer])
}

const fn scattering(reduction: Option<Reduction>) -> Signature {
    takes(if reduction.is_some() { Number } else { Any }, &[Data, Integer, Data])
}

fn unary(name: &'static str, domain: Domain, function: Unary) -> Operator<'static> {
    row(name, one(domain), move |cx| each::map(cx, function, cx.input(0)))
}

fn binary(name: &'static str, function: Binary) -> Operator<'static> {
    row(name, two(Number), move |cx| each::combine(cx, function, cx.input(0), cx.input(1)))
}

fn bitwise(name: &'static str, function: Binary) -> Operator<'static> {
    Operator { signature: two(Domain::Integer), ..binary(name, function) }
}

fn logic(name: &'static str, function: Logic) -> Operator<'static> {
    row(name, two(Bool), move |cx| each::logic(cx, function))
}

fn compare(name: &'static str, comparison: Comparison) -> Operator<'static> {
    row(name, two(Comparable).giving(BOOL), move |cx| each::compare(cx, comparison))
}

const BOOL: ElementType = ElementType::Bool;
const F32: ElementType = ElementType::F32;
const I64: ElementType = ElementType::I64;
const OF_BYTES: Signature = takes(Domain::Byte, &[Data, Input::Byte])
    .optional(&[Data, Input::Byte])
    .giving(ElementType::I32);
const INTEGER_LAYER: Signature = takes(Domain::Byte, &[Data, Input::Byte])
    .optional(&[Input::Number, Data, Integer, Input::Number])
    .giving(F32);
const STATISTICS: &[Output] = &[Output::Fixed(F32); 2];

#[rustfmt::skip]
pub(crate) fn lookup(op: &Op) -> Operator<'_> {
    match op {
        Op::Activation(Activation::Relu) => unary("Relu", Number, Activation::Relu.into()),
        Op::Activation(activation @ (Activation::Tanh | Activation::Sigmoid | Activation::Gelu | Activation::GeluTanh)) => unary("Activation", Float, (*activation).into()),
        Op::Activation(activation) => unary("Activation", Single, (*activation).into()),
        Op::Abs => unary("Abs", Number, Unary::Abs),
        Op::Neg => unary("Neg", Number, Unary::Neg),
        Op::Sign => unary("Sign", Number, Unary::Sign),
        Op::Ceil => unary("Ceil", Number, Unary::Ceil),
        Op::Floor => unary("Floor", Number, Unary::Floor),
        Op::Round => unary("Round", Number, Unary::Round),
        Op::Reciprocal => unary("Reciprocal", Float, Unary::Reciprocal),
        Op::Sqrt => unary("Sqrt", Float, Unary::Sqrt),
        Op::Exp => unary("Exp", Float, Unary::Exp),
        Op::Log => unary("Log", Float, Unary::Log),
        Op::Erf => unary("Erf", Float, Unary::Erf),
        Op::Sin => unary("Sin", Float, Unary::Sin),
        Op::Cos => unary("Cos", Float, Unary::Cos),
        Op::Elementary(function) => unary("Elementary", Float, Unary::Elementary(*function)),
        Op::Not => row("Not", one(Bool), each::not),
        Op::IsNan => row("IsNan", one(Float).giving(BOOL), each::is_nan),
        Op::IsInf { positive, negative } => row("IsInf", one(Float).giving(BOOL), |cx| each::is_infinite(cx, *positive, *negative)),
        Op::Cast(to) => row("Cast", one(Any).giving(*to), |cx| each::cast(cx, cx.input(0), *to)),
        Op::BitCast(to) => row("BitCast", one(Any).giving(*to), |cx| each::bit_cast(cx, *to)),

        Op::Add => binary("Add", Binary::Add),
        Op::Sub => binary("Sub", Binary::Sub),
        Op::Mul => binary("Mul", Binary::Mul),
        Op::Div => binary("Div", Binary::Div),
        Op::Rem => binary("Rem", Binary::Rem),
        Op::Mod => binary("Mod", Binary::Mod),
        Op::Min => binary("Min", Binary::Min),
        Op::Max => binary("Max", Binary::Max),
        Op::PRelu => binary("PRelu", Binary::Prelu),
        Op::Pow => row("Pow", takes(Number, &[Data, Input::Number]), power::power),
        Op::And => logic("And", Logic::And),
        Op::Or => logic("Or", Logic::Or),
        Op::Xor => logic("Xor", Logic::Xor),
        Op::BitAnd => bitwise("BitAnd", Binary::BitAnd),
        Op::BitOr => bitwise("BitOr", Binary::BitOr),
        Op::BitXor => bitwise("BitXor", Binary::BitXor),
        Op::ShiftLeft => bitwise("ShiftLeft", Binary::ShiftLeft),
        Op::ShiftRight => bitwise("ShiftRight", Binary::ShiftRight),
        Op::Equal => compare("Equal", Comparison::Equal),
        Op::Less => compare("Less", Comparison::Less),
        Op::LessOrEqual => compare("LessOrEqual", Comparison::LessOrEqual),
        Op::Greater => compare("Greater", Comparison::Greater),
        Op::GreaterOrEqual => compare("GreaterOrEqual", Comparison::GreaterOrEqual),
        Op::Where => row("Where", takes(Any, &[Input::Bool, Data, Data]), each::select),
        Op::Clip => row("Clip", one(Number).optional(&[Data, Data]), each::clip),

        Op::MatMul => row("MatMul", two(Number), matmul::matmul),
        Op::Einsum(equation) => row("Einsum", one(Number).variadic(Data), |cx| einsum::einsum(cx, equation)),
        Op::Inverse => row("Inverse", one(Float), inverse::inverse),
        Op::Conv(_) => row("Conv", two(Single).optional(&[Data]), conv::conv),
        Op::ConvTranspose(_) => row("ConvTranspose", two(Single).optional(&[Data]), conv::conv),
        Op::MaxPool(options) => row("MaxPool", one(Number), |cx| pool::pool(cx, options, false)),
        Op::MaxPoolIndices { pool, column_major } => row("MaxPoolIndices", one(Number).giving(I64), |cx| pool::indices(cx, pool, *column_major)),
        Op::AveragePool(options) => row("AveragePool", one(Float), |cx| pool::pool(cx, options, true)),
        Op::GlobalMaxPool => row("GlobalMaxPool", one(Number), |cx| reduce::global_pool(cx, Reduction::Max)),
        Op::GlobalAveragePool => row("GlobalAveragePool", one(Float), |cx| reduce::global_pool(cx, Reduction::Mean)),
        Op::Resize(options) => {
            let domain = if matches!(options.interpolation, Interpolation::Nearest(_)) { Any } else { Number };
            row("Resize", one(domain).optional(&[Input::Number, Integer, Input::Number]), |cx| resize::resize(cx, options))
        }
        Op::Pad(mode) => row("Pad", indexed(Any).optional(&[Data, Integer]), |cx| pad::pad(cx, *mode)),
        Op::DepthToSpace(blocks) => row("DepthToSpace", one(Any), |cx| resize::shuffle(cx, blocks, true)),
        Op::SpaceToDepth(blocks) => row("SpaceToDepth", one(Any), |cx| resize::shuffle(cx, blocks, false)),
        Op::Col2Im(options) => row("Col2Im", takes(Number, &[Data, Integer, Integer]), |cx| pool::fold_columns(cx, options)),
        Op::GridSample(options) => row("GridSample", takes(Single, &[Data, Input::Number]), |cx| within!(SAMPLING, sampling::grid_sample(cx, options))),
        Op::AffineGrid { align_corners } => row("AffineGrid", indexed(Float), |cx| within!(SAMPLING, sampling::affine_grid(cx, *align_corners))),
        Op::RoiAlign(options) => row("RoiAlign", takes(Single, &[Data, Data, Integer]), |cx| within!(SAMPLING, sampling::pool_boxes(cx, options))),
        Op::MaxRoiPool(options) => row("MaxRoiPool", two(Single), |cx| within!(SAMPLING, sampling::pool_boxes(cx, options))),
        Op::DeformConv { conv, offset_groups } => row("DeformConv", takes(Single, &[Data; 3]).optional(&[Data; 2]), |cx| within!(SAMPLING, sampling::deform_conv(cx, conv, *offset_groups))),

        Op::Attention(options) => several("Attention", takes(Single, &[Data; 3]).optional(&[Input::Any, Data, Data, Integer]).times(4), |cx| attention::attention(cx, options)),
        Op::KeyPaddingMask => row("KeyPaddingMask", indexed(Domain::Integer).giving(BOOL), key_padding::seen_keys),
        Op::RotaryEmbedding(options) => row("RotaryEmbedding", takes(Float, &[Data; 3]), |cx| attention::rotary(cx, options)),
        Op::Recurrent(options) => several("Recurrent", two(Single).optional(&[Data, Integer, Data, Data, Data]).times(3), |cx| within!(AUDIO, recurrent::recurrent(cx, options))),
        Op::Dft(options) => row("Dft", one(Float).optional(&[Integer; 2]), |cx| within!(AUDIO, audio::dft(cx, options))),
        Op::Stft { one_sided } => row("Stft", indexed(Float).optional(&[Data, Integer]), |cx| within!(AUDIO, audio::stft(cx, *one_sided))),
        Op::MelWeights => row("MelWeights", takes(Any, &[Integer, Integer, Integer, Input::Number, Input::Number]).giving(F32), |cx| within!(AUDIO, audio::mel_weights(cx))),

        Op::BatchNorm(options) => row("BatchNorm", takes(Single, &[Data, Input::Number, Input::Number, Input::Number, Input::Number]), |cx| norm::batch_norm(cx, options.epsilon)),
        Op::TrainingBatchNorm(options) => several("TrainingBatchNorm", takes(Single, &[Data, Input::Number, Input::Number, Input::Number, Input::Number]).also(STATISTICS), |cx| norm::training_batch_norm(cx, options.epsilon)),
        Op::Dropout { stream } => several("Dropout", takes(Float, &[Data, Input::Number]).also(&[Output::Fixed(BOOL)]), |cx| generate::dropout(cx, *stream)),
        Op::InstanceNorm(options) => row("InstanceNorm", takes(Single, &[Data; 3]), |cx| norm::group_norm(cx, None, options.epsilon)),
        Op::GroupNorm(options) => row("GroupNorm", takes(Single, &[Data; 3]), |cx| norm::group_norm(cx, Some(options.groups), options.epsilon)),
        Op::LayerNorm(options) => several("LayerNorm", one(Single).optional(&[Data, Data]).also(STATISTICS), |cx| norm::layer_norm(cx, options)),
        Op::LocalResponseNorm(options) => row("LocalResponseNorm", one(Single), |cx| norm::local_response(cx, options)),
        Op::Softmax { axis } => row("Softmax", one(Float), |cx| norm::softmax(cx, *axis, false)),
        Op::LogSoftmax { axis } => row("LogSoftmax", one(Float), |cx| norm::softmax(cx, *axis, true)),

        Op::Reduce(reduction, options) => {
            let domain = if matches!(reduction, Reduction::Max | Reduction::Min) { Comparable } else { Number };
            row("Reduce", one(domain).optional(&[Integer]), |cx| reduce::reduce(cx, *reduction, options))
        }
        Op::ArgMax(options) => row("ArgMax", one(Comparable).giving(I64), |cx| reduce::arg_extreme(cx, options, true)),
        Op::ArgMin(options) => row("ArgMin", one(Comparable).giving(I64), |cx| reduce::arg_extreme(cx, options, false)),
        Op::CumSum(options) => row("CumSum", indexed(Number), |cx| scan::cumulative(cx, Accumulation::Sum, options)),
        Op::CumProd(options) => row("CumProd", indexed(Number), |cx| scan::cumulative(cx, Accumulation::Product, options)),
        Op::LogCumSumExp(options) => row("LogCumSumExp", indexed(Float), |cx| scan::cumulative(cx, Accumulation::LogSumExp, options)),
        Op::TopK(options) => several("TopK", indexed(Number).also(&[Output::Fixed(I64)]), |cx| scan::top_k(cx, options)),
        Op::NonMaxSuppression(format) => row("NonMaxSuppression", two(Single).optional(&[Integer, Input::Number, Input::Number]).giving(I64), |cx| selection::non_max_suppression(cx, *format)),
        Op::NonZero => row("NonZero", one(Comparable).giving(I64), selection::nonzero),
        Op::Unique(options) => several("Unique", one(Comparable).also(&[Output::Fixed(I64); 3]), |cx| selection::unique(cx, options)),

        Op::Identity => row("Identity", one(Any), |cx| Ok(cx.input(0))),
        Op::Reshape { zero_copies } => row("Reshape", indexed(Any), |cx| shape::reshape(cx, *zero_copies)),
        Op::Flatten { axis } => row("Flatten", one(Any), |cx| shape::flatten(cx, *axis)),
        Op::Squeeze => row("Squeeze", one(Any).optional(&[Integer]), shape::squeeze),
        Op::Unsqueeze => row("Unsqueeze", indexed(Any), shape::unsqueeze),
        Op::Transpose(order) => row("Transpose", one(Any), |cx| shape::transpose(cx, order)),
        Op::MatrixTranspose => row("MatrixTranspose", one(Any), shape::matrix_transpose),
        Op::MoveAxis { from, to } => row("MoveAxis", one(Any), |cx| shape::move_axis(cx, cx.input(0), *from, *to)),
        Op::Expand => row("Expand", indexed(Any), shape::expand),
        Op::Slice => row("Slice", takes(Any, &[Data, Integer, Integer]).optional(&[Integer; 2]), shape::slice),
        Op::Split { axis, parts } => several("Split", one(Any).optional(&[Integer]).times(*parts), |cx| shape::split(cx, *axis, *parts)),
        Op::Concat { axis } => row("Concat", one(Any).variadic(Data), |cx| shape::concat(cx, &cx.all_inputs(), *axis)),
        Op::Tile => row("Tile", indexed(Any), shape::tile),
        Op::Triangle { upper } => row("Triangle", one(Any).optional(&[Integer]), |cx| index::triangle(cx, *upper)),
        Op::Gather { axis } => row("Gather", indexed(Any), |cx| index::gather(cx, *axis)),
        Op::GatherElements { axis } => row("GatherElements", indexed(Any), |cx| index::gather_elements(cx, *axis)),
        Op::GatherNd { batch_axes } => row("GatherNd", indexed(Any), |cx| index::gather_nd(cx, *batch_axes)),
        Op::ScatterNd(reduction) => row("ScatterNd", scattering(*reduction), |cx| index::scatter(cx, None, *reduction)),
        Op::ScatterElements { axis, reduction } => row("ScatterElements", scattering(*reduction), |cx| index::scatter(cx, Some(*axis), *reduction)),

        Op::Shape { start, end } => row("Shape", one(Any).giving(I64), |cx| shape::shape(cx, *start, *end)),
        Op::Size => row("Size", one(Any).giving(I64), shape::size),
        Op::Range => row("Range", takes(Number, &[Data; 3]), generate::range),
        Op::Random { stream } => row("Random", takes(Any, &[Integer]).giving(F32), |cx| generate::random(cx, *stream)),

        Op::Quantize(options) => row("Quantize", takes(Domain::Integer, &[Input::Number, Input::Number, Data]), |cx| within!(QUANTIZED, quantized::quantize(cx, options))),
        Op::Dequantize(options) => row("Dequantize", takes(Domain::Integer, &[Data, Input::Number]).optional(&[Data]).giving(F32), |cx| within!(QUANTIZED, quantized::dequantize(cx, options))),
        Op::ScaleAndZero => several("ScaleAndZero", one(Single).also(&[Output::Fixed(ElementType::U8)]), |cx| within!(QUANTIZED, quantized::scale_and_zero(cx))),
        Op::ConvInteger(_) => row("ConvInteger", OF_BYTES, conv::conv),
        Op::MatMulInteger => row("MatMulInteger", OF_BYTES, |cx| within!(QUANTIZED, quantized::matmul(cx))),
        Op::IntegerLayer(layer) => row(lookup(layer).name, INTEGER_LAYER, |cx| within!(QUANTIZED, quantized::integer_layer(cx))),
        Op::Lookup => row("Lookup", takes(Domain::Byte, &[Input::Byte, Data]), |cx| within!(QUANTIZED, quantized::look_up(cx))),

        Op::Custom(op::Custom { stage, outputs, shape, multiply_adds }) => several(stage.name(), one(Single).variadic(Data).times(*outputs), |cx| {
            let traits = Traits { multiply_adds: *multiply_adds, ..Traits::whole(stage.name(), Order::OnlyRows) };
            cx.emit_typed(Operation::Other(stage.clone(), traits).into(), &cx.all_inputs(), &vec![F32; *outputs], shape)
        }),
        // Their subgraphs give their types. Branches are inlined, and a run takes a loop on its own.
        Op::If(..) => row("If", takes(Any, &[]), |_| Err(Fault::NeedsData)),
        Op::Loop(_) => row("Loop", takes(Any, &[]), |_| Err(Fault::NeedsData)),
        Op::Sequence(action) => several("Sequence", sequence::signature(*action), |cx| sequence::lower(cx, *action)),
    }
}
