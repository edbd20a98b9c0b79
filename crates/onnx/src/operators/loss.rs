//! The losses of classifiers.

use bandwise_graph::op::{Reduce, Reduction};
use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;

use crate::context::ImportContext;
use crate::error::Result;
use crate::node::Node;
use crate::recipe::{Recipe, recipe, single_output};

/// NegativeLogLikelihoodLoss, from opset 12.
pub(super) fn negative_log_likelihood(node: &mut Node) -> Result<Recipe> {
    let loss = Loss::read(node)?;
    single_output(move |context| {
        let ([log_probabilities, targets], [weights]) = context.required_and_optional_inputs()?;
        loss.add(context, log_probabilities, targets, weights)
    })
}

/// SoftmaxCrossEntropyLoss, from opset 12: the negative log-likelihood of the scores' log-softmax,
/// which is the second output.
pub(super) fn softmax_cross_entropy(node: &mut Node) -> Result<Recipe> {
    let loss = Loss::read(node)?;
    recipe(move |context| {
        let ([scores, targets], [weights]) = context.required_and_optional_inputs()?;
        let log_probabilities = context.apply(Op::LogSoftmax { axis: 1 }, &[scores])?;
        let result = loss.add(context, log_probabilities, targets, weights)?;
        Ok(vec![result, log_probabilities])
    })
}

/// How the losses of the samples are combined.
#[derive(Clone, Copy)]
enum LossReduction {
    /// The sum of the losses is divided by the sum of the samples' weights.
    Mean,
    Sum,
    None,
}

/// The attributes of a negative log-likelihood.
struct Loss {
    reduction: LossReduction,
    /// The target that marks a sample which does not count.
    ignore_index: i64,
}

impl Loss {
    fn read(node: &mut Node) -> Result<Self> {
        let reductions = [
            ("mean", LossReduction::Mean),
            ("sum", LossReduction::Sum),
            ("none", LossReduction::None),
        ];
        let reduction = node.choice("reduction", &reductions)?;
        // By default the ignored target is a number that no class has.
        let ignore_index = node.int_or("ignore_index", i64::MIN)?;
        Ok(Self { reduction, ignore_index })
    }

    /// Adds the loss, which is `-log_probabilities[target] * class_weights[target]` for each
    /// sample.
    fn add(
        &self,
        context: &mut ImportContext,
        log_probabilities: Value,
        targets: Value,
        class_weights: Option<Value>,
    ) -> Result<Value> {
        let targets = context.cast(targets, ElementType::I64)?;
        let ignore_index = context.scalar(self.ignore_index)?;
        let is_ignored = context.apply(Op::Equal, &[targets, ignore_index])?;
        let is_counted = context.apply(Op::Not, &[is_ignored])?;
        // An ignored target may be out of range, so class 0 stands in for it.
        let classes = context.where_or(is_counted, targets, 0.0)?;
        let weights = match class_weights {
            Some(class_weights) => {
                context.apply(Op::Gather { axis: 0 }, &[class_weights, classes])?
            }
            None => context.scalar_like(1.0, log_probabilities)?,
        };

        let classes = context.apply_with_list(Op::Unsqueeze, classes, &[1])?;
        let picked =
            context.apply(Op::GatherElements { axis: 1 }, &[log_probabilities, classes])?;
        let picked = context.apply_with_list(Op::Squeeze, picked, &[1])?;
        let losses = context.apply(Op::Neg, &[picked])?;
        let losses = context.apply(Op::Mul, &[losses, weights])?;
        let losses = context.where_or(is_counted, losses, 0.0)?;
        let weights = context.where_or(is_counted, weights, 0.0)?;

        match self.reduction {
            LossReduction::None => Ok(losses),
            LossReduction::Sum => sum_all(context, losses),
            LossReduction::Mean => {
                let total_loss = sum_all(context, losses)?;
                let total_weight = sum_all(context, weights)?;
                context.apply(Op::Div, &[total_loss, total_weight])
            }
        }
    }
}

fn sum_all(context: &mut ImportContext, x: Value) -> Result<Value> {
    context.apply(Op::Reduce(Reduction::Sum, Reduce::new().keep_axes(false)), &[x])
}
