//! Reductions and cumulative sums and products.
//!
//! The axes of a reduction are an attribute at first. They are an input from opset 13 for
//! ReduceSum, and from opset 18 for all the others.

use bandwise_graph::op::{ArgExtreme, CumSum, Reduce, Reduction};
use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;

use crate::context::ImportContext;
use crate::error::Result;
use crate::node::Node;
use crate::recipe::{Recipe, direct, direct_with_lists, single_output};

const AXES_INPUT_OPSET: i64 = 18;
const SUM_AXES_INPUT_OPSET: i64 = 13;

/// ReduceSum, in every opset.
pub(super) fn sum(node: &mut Node) -> Result<Recipe> {
    translate(node, SUM_AXES_INPUT_OPSET, |context, reducer, x| {
        reducer.apply(context, Reduction::Sum, x)
    })
}

/// ReduceL2, ReduceMax, ReduceMean, ReduceMin and ReduceProd, in every opset.
pub(super) fn plain(node: &mut Node, reduction: Reduction) -> Result<Recipe> {
    translate(node, AXES_INPUT_OPSET, move |context, reducer, x| {
        reducer.apply(context, reduction, x)
    })
}

/// ReduceL1, in every opset: `sum(|x|)`.
pub(super) fn l1(node: &mut Node) -> Result<Recipe> {
    translate(node, AXES_INPUT_OPSET, |context, reducer, x| {
        let magnitudes = context.apply(Op::Abs, &[x])?;
        reducer.apply(context, Reduction::Sum, magnitudes)
    })
}

/// ReduceSumSquare, in every opset: `sum(x²)`.
pub(super) fn sum_square(node: &mut Node) -> Result<Recipe> {
    translate(node, AXES_INPUT_OPSET, |context, reducer, x| {
        let squares = context.apply(Op::Mul, &[x, x])?;
        reducer.apply(context, Reduction::Sum, squares)
    })
}

/// ReduceLogSum, in every opset: `log(sum(x))`.
pub(super) fn log_sum(node: &mut Node) -> Result<Recipe> {
    translate(node, AXES_INPUT_OPSET, |context, reducer, input| {
        let x = integers_to_f64(context, input)?;
        let sum = reducer.apply(context, Reduction::Sum, x)?;
        let result = context.apply(Op::Log, &[sum])?;
        context.cast_like(result, input)
    })
}

/// ReduceLogSumExp, in every opset: `log(sum(exp(x - shift))) + shift`. The shift is the largest
/// element, so that no exponential overflows, or 0 if that element is not finite.
pub(super) fn log_sum_exp(node: &mut Node) -> Result<Recipe> {
    translate(node, AXES_INPUT_OPSET, |context, reducer, input| {
        let x = integers_to_f64(context, input)?;
        let largest = reducer.keeping_axes().apply(context, Reduction::Max, x)?;
        let magnitude = context.apply(Op::Abs, &[largest])?;
        let is_finite = context.apply_with_scalar(Op::Less, magnitude, f32::INFINITY)?;
        let shift = context.where_or(is_finite, largest, 0.0)?;

        let shifted = context.apply(Op::Sub, &[x, shift])?;
        let exponentials = context.apply(Op::Exp, &[shifted])?;
        let sum = reducer.apply(context, Reduction::Sum, exponentials)?;
        let logarithm = context.apply(Op::Log, &[sum])?;
        // The shift's reduced axes have size 1, so reducing it again only gives it the result's
        // shape.
        let shift = reducer.apply(context, Reduction::Max, shift)?;
        let result = context.apply(Op::Add, &[logarithm, shift])?;
        context.cast_like(result, input)
    })
}

fn integers_to_f64(context: &mut ImportContext, x: Value) -> Result<Value> {
    if context.element_type(x)?.is_integer() { context.cast(x, ElementType::F64) } else { Ok(x) }
}

/// Reduces values over the axes, and with the options, that one node states.
struct Reducer {
    options: Reduce,
    axes: Option<Value>,
}

impl Reducer {
    fn apply(&self, context: &mut ImportContext, reduction: Reduction, x: Value) -> Result<Value> {
        context.apply_optional(Op::Reduce(reduction, self.options.clone()), &[Some(x), self.axes])
    }

    /// A reducer over the same axes that keeps them, with size 1.
    fn keeping_axes(&self) -> Self {
        Self { options: self.options.clone().keep_axes(true), axes: self.axes }
    }
}

/// Translates a reduction whose axes are an input from opset `axes_input_opset`. `formula` gets the
/// node's reducer and its first input.
fn translate(
    node: &mut Node,
    axes_input_opset: i64,
    formula: impl FnOnce(&mut ImportContext, Reducer, Value) -> Result<Value> + 'static,
) -> Result<Recipe> {
    let options = Reduce::new().keep_axes(node.flag_or("keepdims", true)?);
    if node.opset >= axes_input_opset {
        let options = options.empty_means_none(node.flag_or("noop_with_empty_axes", false)?);
        return single_output(move |context| {
            let ([x], [axes]) = context.required_and_optional_inputs()?;
            formula(context, Reducer { options, axes }, x)
        });
    }
    let axes = node.ints("axes")?;
    single_output(move |context| {
        let [x] = context.exact_inputs()?;
        let axes = context.optional_list(axes.as_deref())?;
        formula(context, Reducer { options, axes }, x)
    })
}

/// ArgMax, in every opset.
pub(super) fn arg_max(node: &mut Node) -> Result<Recipe> {
    direct(Op::ArgMax(arg_extreme_options(node)?))
}

/// ArgMin, in every opset.
pub(super) fn arg_min(node: &mut Node) -> Result<Recipe> {
    direct(Op::ArgMin(arg_extreme_options(node)?))
}

fn arg_extreme_options(node: &mut Node) -> Result<ArgExtreme> {
    Ok(ArgExtreme::new()
        .axis(node.axis_or("axis", 0)?)
        .keep_axis(node.flag_or("keepdims", true)?)
        .last(node.flag_or("select_last_index", false)?))
}

/// CumSum, from opset 11.
pub(super) fn cum_sum(node: &mut Node) -> Result<Recipe> {
    direct(Op::CumSum(cumulative_options(node)?))
}

/// CumProd, from opset 26.
pub(super) fn cum_prod(node: &mut Node) -> Result<Recipe> {
    direct(Op::CumProd(cumulative_options(node)?))
}

fn cumulative_options(node: &mut Node) -> Result<CumSum> {
    let is_exclusive = node.flag_or("exclusive", false)?;
    let is_reversed = node.flag_or("reverse", false)?;
    Ok(CumSum::new().exclusive(is_exclusive).reverse(is_reversed))
}

/// LogCumSumExp, from opset 29.
pub(super) fn log_cum_sum_exp(node: &mut Node) -> Result<Recipe> {
    let axis = node.int_or("axis", 0)?;
    direct_with_lists(Op::LogCumSumExp(CumSum::new()), vec![Some(vec![axis])])
}
