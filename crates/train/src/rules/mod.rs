//! The gradient rules, and the table that gives each operator its rule.
//!
//! A rule is given the gradient of a node's output. It adds the nodes that compute the gradients of
//! that node's inputs.
//!
//! In the formulas, `x` is an input and `y` is the output. `dx` and `dy` are the gradients of the loss
//! with respect to them. The code calls such a gradient `input_grad` or `output_grad`.

mod attention;
pub(crate) mod batch_norm;
mod batch_norm_gradient;
mod context;
pub(crate) mod conv;
mod einsum;
mod elementwise;
mod index;
mod norm;
mod product;
mod reduce;
mod resample;
mod slices;
mod views;

use bandwise_graph::op::Reduction;
use bandwise_graph::{Op, Value};

pub(crate) use self::batch_norm_gradient::fused_batch_norm;
pub(crate) use self::context::RuleContext;
use crate::error::Result;
use crate::node::Node;

/// The function that differentiates an operator, with the operator's options bound to it.
pub(crate) struct Rule<'a>(Box<RuleFunction<'a>>);

type RuleFunction<'a> = dyn Fn(&mut RuleContext, &Node, Value) -> Result<()> + 'a;

impl<'a> Rule<'a> {
    fn new(function: fn(&mut RuleContext, &Node, Value) -> Result<()>) -> Self {
        Self(Box::new(function))
    }

    /// A rule whose function also takes the operator's options.
    fn with<T: Copy + 'a>(
        function: fn(&mut RuleContext, &Node, T, Value) -> Result<()>,
        options: T,
    ) -> Self {
        Self(Box::new(move |cx, node, output_grad| function(cx, node, options, output_grad)))
    }

    /// Adds the gradients of a node's inputs, given the gradient of its output.
    pub(crate) fn apply(
        &self,
        cx: &mut RuleContext,
        node: &Node,
        output_grad: Value,
    ) -> Result<()> {
        (self.0)(cx, node, output_grad)
    }
}

/// The rule for a node's operator, or the error that says there is none.
pub(crate) fn rule_for(node: &Node) -> Result<Rule<'_>> {
    let rule = match &node.op {
        Op::Activation(activation) => Rule::with(elementwise::activation, *activation),
        Op::Abs
        | Op::Neg
        | Op::Reciprocal
        | Op::Sqrt
        | Op::Exp
        | Op::Log
        | Op::Erf
        | Op::Sin
        | Op::Cos
        | Op::Elementary(_) => Rule::new(elementwise::function),
        Op::Add => Rule::new(elementwise::add),
        Op::Sub => Rule::new(elementwise::sub),
        Op::Mul => Rule::new(elementwise::mul),
        Op::Div => Rule::new(elementwise::div),
        Op::Rem | Op::Mod => Rule::new(elementwise::remainder),
        Op::Pow => Rule::new(elementwise::power),
        Op::Min | Op::Max => Rule::new(elementwise::min_or_max),
        Op::PRelu => Rule::new(elementwise::prelu),
        Op::Where => Rule::new(elementwise::select),
        Op::Clip => Rule::new(elementwise::clip),
        Op::Dropout { .. } => Rule::new(elementwise::dropout),

        Op::MatMul => Rule::new(product::matmul),
        Op::Einsum(equation) => Rule::with(einsum::einsum, &equation[..]),
        Op::Attention(options) => Rule::with(attention::attention, options),
        Op::RotaryEmbedding(_) => Rule::new(attention::rotary_embedding),
        Op::Conv(_) | Op::ConvTranspose(_) => Rule::new(conv::conv),

        Op::MaxPool(options) => Rule::with(resample::max_pool, options),
        Op::AveragePool(options) => Rule::with(resample::average_pool, options),
        Op::Resize(options) => Rule::with(resample::resize, options),
        Op::Pad(mode) => Rule::with(resample::pad, *mode),

        Op::BatchNorm(options) => Rule::with(norm::unfused_batch_norm, options),
        // The forward pass replaces this operator, so its rule is never applied. The entry only tells
        // the check of a user's graph that a gradient can pass.
        Op::TrainingBatchNorm(_) => Rule::new(|_, _, _| {
            unreachable!("the forward pass turns it into a BatchNorm or a FusedBatchNorm")
        }),
        Op::InstanceNorm(options) => Rule::with(norm::instance_norm, options),
        Op::GroupNorm(options) => Rule::with(norm::group_norm, options),
        Op::LayerNorm(options) => Rule::with(norm::layer_norm, options),
        Op::LocalResponseNorm(options) => Rule::with(norm::local_response_norm, options),
        Op::Softmax { axis } => Rule::with(norm::softmax, *axis),
        Op::LogSoftmax { axis } => Rule::with(norm::log_softmax, *axis),

        Op::Reduce(reduction, options) => Rule::with(reduce::reduce, (*reduction, options)),
        Op::GlobalAveragePool => Rule::with(reduce::global_pool, Reduction::Mean),
        Op::GlobalMaxPool => Rule::with(reduce::global_pool, Reduction::Max),
        Op::CumSum(options) => Rule::with(reduce::cumulative_sum, options),

        Op::Identity
        | Op::Cast(_)
        | Op::Reshape { .. }
        | Op::Flatten { .. }
        | Op::Squeeze
        | Op::Unsqueeze => Rule::new(views::reshape),
        Op::Transpose(_)
        | Op::MatrixTranspose
        | Op::MoveAxis { .. }
        | Op::DepthToSpace(_)
        | Op::SpaceToDepth(_)
        | Op::Triangle { .. } => Rule::new(views::rearrange),
        Op::Expand => Rule::new(views::expand),
        Op::Tile => Rule::new(views::tile),
        Op::Slice => Rule::new(views::slice),
        Op::Split { axis, .. } => Rule::with(views::split, *axis),
        Op::Concat { axis } => Rule::with(views::concat, *axis),

        Op::Gather { axis } => Rule::with(index::gather, *axis),
        Op::GatherElements { axis } => Rule::with(index::gather_elements, *axis),
        Op::TopK(options) => Rule::with(index::top_k, options.axis),
        Op::GatherNd { batch_axes } => Rule::with(index::gather_nd, *batch_axes),
        Op::ScatterNd(None | Some(Reduction::Sum))
        | Op::ScatterElements { reduction: None | Some(Reduction::Sum), .. } => {
            Rule::new(index::scatter)
        }

        other => return Err(node.refusal(format!("there is no rule for {}", other.name()))),
    };
    Ok(rule)
}
