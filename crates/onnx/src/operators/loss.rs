//! The losses of classifiers.

use super::*;

/// With `of_scores`, the first input is scores, and their log-probabilities are a second output.
pub(super) fn negative_log_likelihood(node: &mut Node, of_scores: bool) -> Result<Recipe> {
    let reductions =
        [("mean", Some(Reduction::Mean)), ("sum", Some(Reduction::Sum)), ("none", None)];
    let (reduction, ignored) =
        (node.choice("reduction", &reductions)?, node.optional_int("ignore_index")?);
    recipe(move |site| {
        let [x, targets] = site.leading(1)?;
        let logs = if of_scores { site.apply(Op::LogSoftmax { axis: 1 }, &[x])? } else { x };
        let sides =
            [site.cast(targets, ElementType::I64)?, site.scalar(ignored.unwrap_or(i64::MIN))?];
        let is_ignored = site.apply(Op::Equal, &sides)?;
        let counts = site.apply(Op::Not, &[is_ignored])?;
        let classes = site.keep(counts, sides[0], 0.0)?;
        let weights = match site.input(2) {
            Some(weights) => site.apply(Op::Gather { axis: 0 }, &[weights, classes])?,
            None => site.scalar_like(1.0, x)?,
        };
        let classes = site.along(Op::Unsqueeze, classes, &[1])?;
        let picked = site.apply(Op::GatherElements { axis: 1 }, &[logs, classes])?;
        let picked = site.along(Op::Squeeze, picked, &[1])?;
        let losses = site.apply(Op::Neg, &[picked])?;
        let losses = site.apply(Op::Mul, &[losses, weights])?;
        let (mut loss, weights) =
            (site.keep(counts, losses, 0.0)?, site.keep(counts, weights, 0.0)?);
        let sum = Op::Reduce(Reduction::Sum, Reduce::new().keep_axes(false));
        if reduction.is_some() {
            loss = site.apply(sum.clone(), &[loss])?;
        }
        if reduction == Some(Reduction::Mean) {
            let total = site.apply(sum, &[weights])?;
            loss = site.apply(Op::Div, &[loss, total])?;
        }
        Ok([loss].into_iter().chain(of_scores.then_some(logs)).collect())
    })
}
