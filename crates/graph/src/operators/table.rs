//! One row for each operator: its name, its signature, and the function that lowers it.

use bandwise_simd::Activation;
use bandwise_storage::ElementType;

use super::elementwise::{self as each, Binary, Comparison, Logic, Unary};
use super::signature::Domain::{self, Any, Bool, Comparable, Float, Number, Single};
use super::signature::Input::{self, Data, Integer};
use super::signature::{Output, Signature};
use super::{
    Lowered, conv, index, matmul, norm, pad, pool, power, reduce, resize, scatter, sequence, shape,
    suppression,
};
use crate::compile::Site;
use crate::error::Fault;
use crate::op::{Interpolation, Op, Reduction};

pub(crate) struct Operator<'a> {
    name: &'static str,
    pub(crate) signature: Signature,
    lower: Box<dyn Fn(&mut Site) -> Lowered + 'a>,
}

impl Operator<'_> {
    pub(crate) fn name(&self) -> &'static str {
        self.name
    }

    /// The types of the outputs, if the inputs are acceptable.
    pub(crate) fn check(&self, inputs: &[Option<ElementType>]) -> Result<Vec<ElementType>, Fault> {
        self.signature.check(inputs)
    }

    /// Emits the node's steps and finishes each of its outputs.
    pub(crate) fn lower(&self, site: &mut Site) -> Lowered {
        (self.lower)(site)
    }
}

fn row<'a>(
    name: &'static str,
    signature: Signature,
    lower: impl Fn(&mut Site) -> Lowered + 'a,
) -> Operator<'a> {
    Operator { name, signature, lower: Box::new(lower) }
}

const fn takes(domain: Domain, inputs: &'static [Input]) -> Signature {
    Signature::new(domain, inputs)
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
    row(name, one(domain), move |site| each::unary(site, function))
}

fn binary(name: &'static str, function: Binary) -> Operator<'static> {
    row(name, two(Number), move |site| each::binary(site, function))
}

fn logic(name: &'static str, function: Logic) -> Operator<'static> {
    row(name, two(Bool), move |site| each::logic(site, function))
}

fn compare(name: &'static str, comparison: Comparison) -> Operator<'static> {
    row(name, two(Comparable).giving(BOOL), move |site| each::compare(site, comparison))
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
        Op::IsInf { positive, negative } => row("IsInf", one(Float).giving(BOOL), |site| each::is_infinite(site, *positive, *negative)),
        Op::Cast(to) => row("Cast", one(Any).giving(*to), |site| each::convert(site, *to)),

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
        Op::MaxPool(options) => row("MaxPool", one(Number), |site| pool::pool(site, options, false)),
        Op::AveragePool(options) => row("AveragePool", one(Float), |site| pool::pool(site, options, true)),
        Op::GlobalMaxPool => row("GlobalMaxPool", one(Number), |site| reduce::global_pool(site, Reduction::Max)),
        Op::GlobalAveragePool => row("GlobalAveragePool", one(Float), |site| reduce::global_pool(site, Reduction::Mean)),
        Op::Resize(options) => {
            let domain = if matches!(options.interpolation, Interpolation::Nearest(_)) { Any } else { Number };
            row("Resize", one(domain).optional(&[Input::Number, Integer]), |site| resize::resize(site, options))
        }
        Op::Pad(mode) => row("Pad", indexed(Any).optional(&[Data, Integer]), |site| pad::pad(site, *mode)),
        Op::DepthToSpace(blocks) => row("DepthToSpace", one(Any), |site| resize::shuffle(site, blocks, true)),
        Op::SpaceToDepth(blocks) => row("SpaceToDepth", one(Any), |site| resize::shuffle(site, blocks, false)),

        Op::BatchNorm(options) => row("BatchNorm", takes(Single, &[Data, Input::Number, Input::Number, Input::Number, Input::Number]), |site| norm::batch_norm(site, options.epsilon)),
        Op::InstanceNorm(options) => row("InstanceNorm", takes(Single, &[Data; 3]), |site| norm::group_norm(site, None, options.epsilon)),
        Op::GroupNorm(options) => row("GroupNorm", takes(Single, &[Data; 3]), |site| norm::group_norm(site, Some(options.groups), options.epsilon)),
        Op::LayerNorm(options) => row("LayerNorm", one(Single).optional(&[Data, Data]).also(STATISTICS), |site| norm::layer_norm(site, options)),
        Op::LocalResponseNorm(options) => row("LocalResponseNorm", one(Single), |site| norm::local_response(site, options)),
        Op::Softmax { axis } => row("Softmax", one(Single), |site| norm::softmax(site, *axis, false)),
        Op::LogSoftmax { axis } => row("LogSoftmax", one(Single), |site| norm::softmax(site, *axis, true)),

        Op::Reduce(reduction, options) => {
            let domain = if matches!(reduction, Reduction::Max | Reduction::Min) { Comparable } else { Number };
            row("Reduce", one(domain).optional(&[Integer]), |site| reduce::reduce(site, *reduction, options))
        }
        Op::ArgMax(options) => row("ArgMax", one(Comparable).giving(I64), |site| reduce::arg_extreme(site, options, true)),
        Op::ArgMin(options) => row("ArgMin", one(Comparable).giving(I64), |site| reduce::arg_extreme(site, options, false)),
        Op::CumSum(options) => row("CumSum", indexed(Number), |site| sequence::cumulative_sum(site, options)),
        Op::TopK(options) => row("TopK", indexed(Number).also(&[Output::Fixed(I64)]), |site| sequence::top_k(site, options)),
        Op::NonMaxSuppression(format) => row("NonMaxSuppression", two(Single).optional(&[Integer, Input::Number, Input::Number]).giving(I64), |site| suppression::non_max_suppression(site, *format)),

        Op::Identity => row("Identity", one(Any), shape::identity),
        Op::Reshape { zero_copies } => row("Reshape", indexed(Any), |site| shape::reshape(site, *zero_copies)),
        Op::Flatten { axis } => row("Flatten", one(Any), |site| shape::flatten(site, *axis)),
        Op::Squeeze => row("Squeeze", one(Any).optional(&[Integer]), shape::squeeze),
        Op::Unsqueeze => row("Unsqueeze", indexed(Any), shape::unsqueeze),
        Op::Transpose(order) => row("Transpose", one(Any), |site| shape::transpose(site, order)),
        Op::MatrixTranspose => row("MatrixTranspose", one(Any), shape::matrix_transpose),
        Op::Expand => row("Expand", indexed(Any), shape::expand),
        Op::Slice => row("Slice", takes(Any, &[Data, Integer, Integer]).optional(&[Integer; 2]), shape::slice),
        Op::Split { axis, parts } => row("Split", one(Any).optional(&[Integer]).times(*parts), |site| shape::split(site, *axis, *parts)),
        Op::Concat { axis } => row("Concat", one(Any).variadic(), |site| shape::concat(site, *axis)),
        Op::Tile => row("Tile", indexed(Any), shape::tile),
        Op::Triangle { upper } => row("Triangle", one(Any).optional(&[Integer]), |site| index::triangle(site, *upper)),
        Op::Gather { axis } => row("Gather", indexed(Any), |site| index::gather(site, *axis)),
        Op::GatherElements { axis } => row("GatherElements", indexed(Any), |site| index::gather_elements(site, *axis)),
        Op::GatherNd { batch_axes } => row("GatherNd", indexed(Any), |site| index::gather_nd(site, *batch_axes)),
        Op::ScatterNd(reduction) => {
            let domain = if reduction.is_some() { Number } else { Any };
            row("ScatterNd", takes(domain, &[Data, Integer, Data]), |site| scatter::scatter_nd(site, *reduction))
        }

        Op::Shape { start, end } => row("Shape", one(Any).giving(I64), |site| shape::shape(site, *start, *end)),
        Op::Size => row("Size", one(Any).giving(I64), shape::size),
        Op::Range => row("Range", takes(Number, &[Data; 3]), sequence::range),
    }
}
