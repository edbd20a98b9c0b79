//! One row for each operator: its name, its signature, and the function that lowers it.

use bandwise_simd::Activation;

use super::elementwise::{self as each, Logic};
use super::signature::Domain::{Any, Bool, Comparable, Float, Number, Single};
use super::signature::Input::{Data, Integer};
use super::signature::{Signature, takes};
use super::*;

/// Emits a node's steps, and gives its outputs.
type Lower<'a> = dyn Fn(&mut Lowering) -> Result<Ids, Fault> + 'a;

pub(crate) struct Operator<'a> {
    pub(crate) name: &'static str,
    pub(crate) signature: Signature,
    pub(crate) lower: Box<Lower<'a>>,
}

/// An operator with one output.
fn row<'a>(
    name: &'static str,
    signature: Signature,
    lower: impl Fn(&mut Lowering) -> Lowered + 'a,
) -> Operator<'a> {
    Operator { name, signature, lower: Box::new(move |cx| Ok(Ids::from_elem(lower(cx)?, 1))) }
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

fn unary(name: &'static str, domain: Domain, function: Unary) -> Operator<'static> {
    row(name, one(domain), move |cx| each::map(cx, function, cx.input(0)))
}

fn binary(name: &'static str, function: Binary) -> Operator<'static> {
    row(name, two(Number), move |cx| each::combine(cx, function, cx.input(0), cx.input(1)))
}

fn logic(name: &'static str, function: Logic) -> Operator<'static> {
    row(name, two(Bool), move |cx| each::logic(cx, function))
}

fn compare(name: &'static str, comparison: Comparison) -> Operator<'static> {
    row(name, two(Comparable).giving(BOOL), move |cx| each::compare(cx, comparison))
}

const BOOL: ElementType = ElementType::Bool;
const I64: ElementType = ElementType::I64;
const STATISTICS: &[Output] = &[Output::Fixed(ElementType::F32); 2];

#[rustfmt::skip]
pub(crate) fn lookup(op: &Op) -> Operator<'_> {
    match op {
        Op::Activation(Activation::Relu) => unary("Relu", Number, Activation::Relu.into()),
        Op::Activation(activation) => unary("Activation", Single, (*activation).into()),
        Op::Abs => unary("Abs", Number, Unary::Abs),
        Op::Neg => unary("Neg", Number, Unary::Neg),
        Op::Sign => unary("Sign", Number, Unary::Sign),
        Op::Ceil => unary("Ceil", Number, Unary::Ceil),
        Op::Floor => unary("Floor", Number, Unary::Floor),
        Op::Round => unary("Round", Number, Unary::Round),
        Op::Reciprocal => unary("Reciprocal", Float, Unary::Reciprocal),
        Op::Sqrt => unary("Sqrt", Float, Unary::Sqrt),
        Op::Exp => unary("Exp", Single, Unary::Exp),
        Op::Log => unary("Log", Single, Unary::Log),
        Op::Erf => unary("Erf", Single, Unary::Erf),
        Op::Sin => unary("Sin", Single, Unary::Sin),
        Op::Cos => unary("Cos", Single, Unary::Cos),
        Op::Not => row("Not", one(Bool), each::not),
        Op::IsNan => row("IsNan", one(Float).giving(BOOL), each::is_nan),
        Op::IsInf { positive, negative } => row("IsInf", one(Float).giving(BOOL), |cx| each::is_infinite(cx, *positive, *negative)),
        Op::Cast(to) => row("Cast", one(Any).giving(*to), |cx| each::cast(cx, cx.input(0), *to)),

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
        Op::Equal => compare("Equal", Comparison::Equal),
        Op::Less => compare("Less", Comparison::Less),
        Op::LessOrEqual => compare("LessOrEqual", Comparison::LessOrEqual),
        Op::Greater => compare("Greater", Comparison::Greater),
        Op::GreaterOrEqual => compare("GreaterOrEqual", Comparison::GreaterOrEqual),
        Op::Where => row("Where", takes(Any, &[Input::Bool, Data, Data]), each::select),
        Op::Clip => row("Clip", one(Number).optional(&[Data, Data]), each::clip),

        Op::MatMul => row("MatMul", two(Number), matmul::matmul),
        Op::Conv(_) => row("Conv", two(Single).optional(&[Data]), conv::conv),
        Op::ConvTranspose(_) => row("ConvTranspose", two(Single).optional(&[Data]), conv::conv),
        Op::MaxPool(options) => row("MaxPool", one(Number), |cx| pool::pool(cx, options, false)),
        Op::AveragePool(options) => row("AveragePool", one(Float), |cx| pool::pool(cx, options, true)),
        Op::GlobalMaxPool => row("GlobalMaxPool", one(Number), |cx| reduce::global_pool(cx, Reduction::Max)),
        Op::GlobalAveragePool => row("GlobalAveragePool", one(Float), |cx| reduce::global_pool(cx, Reduction::Mean)),
        Op::Resize(options) => {
            let domain = if matches!(options.interpolation, Interpolation::Nearest(_)) { Any } else { Number };
            row("Resize", one(domain).optional(&[Input::Number, Integer]), |cx| resize::resize(cx, options))
        }
        Op::Pad(mode) => row("Pad", indexed(Any).optional(&[Data, Integer]), |cx| pad::pad(cx, *mode)),
        Op::DepthToSpace(blocks) => row("DepthToSpace", one(Any), |cx| resize::shuffle(cx, blocks, true)),
        Op::SpaceToDepth(blocks) => row("SpaceToDepth", one(Any), |cx| resize::shuffle(cx, blocks, false)),

        Op::BatchNorm(options) => row("BatchNorm", takes(Single, &[Data, Input::Number, Input::Number, Input::Number, Input::Number]), |cx| norm::batch_norm(cx, options.epsilon)),
        Op::InstanceNorm(options) => row("InstanceNorm", takes(Single, &[Data; 3]), |cx| norm::group_norm(cx, None, options.epsilon)),
        Op::GroupNorm(options) => row("GroupNorm", takes(Single, &[Data; 3]), |cx| norm::group_norm(cx, Some(options.groups), options.epsilon)),
        Op::LayerNorm(options) => Operator { name: "LayerNorm", signature: one(Single).optional(&[Data, Data]).also(STATISTICS), lower: Box::new(|cx| norm::layer_norm(cx, options)) },
        Op::LocalResponseNorm(options) => row("LocalResponseNorm", one(Single), |cx| norm::local_response(cx, options)),
        Op::Softmax { axis } => row("Softmax", one(Single), |cx| norm::softmax(cx, *axis, false)),
        Op::LogSoftmax { axis } => row("LogSoftmax", one(Single), |cx| norm::softmax(cx, *axis, true)),

        Op::Reduce(reduction, options) => {
            let domain = if matches!(reduction, Reduction::Max | Reduction::Min) { Comparable } else { Number };
            row("Reduce", one(domain).optional(&[Integer]), |cx| reduce::reduce(cx, *reduction, options))
        }
        Op::ArgMax(options) => row("ArgMax", one(Comparable).giving(I64), |cx| reduce::arg_extreme(cx, options, true)),
        Op::ArgMin(options) => row("ArgMin", one(Comparable).giving(I64), |cx| reduce::arg_extreme(cx, options, false)),
        Op::CumSum(options) => row("CumSum", indexed(Number), |cx| sequence::cumulative_sum(cx, options)),
        Op::TopK(options) => Operator { name: "TopK", signature: indexed(Number).also(&[Output::Fixed(I64)]), lower: Box::new(|cx| sequence::top_k(cx, options)) },
        Op::NonMaxSuppression(format) => row("NonMaxSuppression", two(Single).optional(&[Integer, Input::Number, Input::Number]).giving(I64), |cx| suppression::non_max_suppression(cx, *format)),

        Op::Identity => row("Identity", one(Any), |cx| Ok(cx.input(0))),
        Op::Reshape { zero_copies } => row("Reshape", indexed(Any), |cx| shape::reshape(cx, *zero_copies)),
        Op::Flatten { axis } => row("Flatten", one(Any), |cx| shape::flatten(cx, *axis)),
        Op::Squeeze => row("Squeeze", one(Any).optional(&[Integer]), shape::squeeze),
        Op::Unsqueeze => row("Unsqueeze", indexed(Any), shape::unsqueeze),
        Op::Transpose(order) => row("Transpose", one(Any), |cx| shape::transpose(cx, order)),
        Op::MatrixTranspose => row("MatrixTranspose", one(Any), shape::matrix_transpose),
        Op::Expand => row("Expand", indexed(Any), shape::expand),
        Op::Slice => row("Slice", takes(Any, &[Data, Integer, Integer]).optional(&[Integer; 2]), shape::slice),
        Op::Split { axis, parts } => Operator { name: "Split", signature: one(Any).optional(&[Integer]).times(*parts), lower: Box::new(|cx| shape::split(cx, *axis, *parts)) },
        Op::Concat { axis } => row("Concat", one(Any).variadic(), |cx| shape::concat(cx, *axis)),
        Op::Tile => row("Tile", indexed(Any), shape::tile),
        Op::Triangle { upper } => row("Triangle", one(Any).optional(&[Integer]), |cx| index::triangle(cx, *upper)),
        Op::Gather { axis } => row("Gather", indexed(Any), |cx| index::gather(cx, *axis)),
        Op::GatherElements { axis } => row("GatherElements", indexed(Any), |cx| index::gather_elements(cx, *axis)),
        Op::GatherNd { batch_axes } => row("GatherNd", indexed(Any), |cx| index::gather_nd(cx, *batch_axes)),
        Op::ScatterNd(reduction) => {
            let domain = if reduction.is_some() { Number } else { Any };
            row("ScatterNd", takes(domain, &[Data, Integer, Data]), |cx| index::scatter_nd(cx, *reduction))
        }

        Op::Shape { start, end } => row("Shape", one(Any).giving(I64), |cx| shape::shape(cx, *start, *end)),
        Op::Size => row("Size", one(Any).giving(I64), shape::size),
        Op::Range => row("Range", takes(Number, &[Data; 3]), sequence::range),
    }
}
