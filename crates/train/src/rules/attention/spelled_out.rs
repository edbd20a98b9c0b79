//! The gradient of attention that an exporter has spelled out:
//!
//! ```text
//! products = queries × transposed keys                (either may be scaled)
//! scores   = products, with any scales and masks      (by Mul, Div, Add and Where)
//! weights  = softmax(scores), over the last axis
//! guarded  = where(is_nan(weights), 0, weights)       (optional)
//! result   = guarded × values
//! ```
//!
//! The gradient goes from the result straight to the queries, the keys and the values. Nothing then
//! reads the scores or the weights, so the model fuses the forward pass too. If another node does
//! read them, its gradient takes the ordinary rules, and the two terms add up.

use std::ops::RangeInclusive;

use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;

use super::fused::{self, Operands, Scoring};
use crate::builder::resolve_axis;
use crate::error::Result;
use crate::node::Node;
use crate::positions::DATA;
use crate::positions::operand::{LEFT, RIGHT};
use crate::positions::where_input::{CONDITION, IF_FALSE, IF_TRUE};
use crate::rules::context::RuleContext;

/// The most nodes between the products and the softmax.
const MAX_ADJUSTMENTS: usize = 8;
/// The magnitudes of the scales that move from the queries or the keys to the scores. An extreme
/// scale stays, since it may be what keeps the products in range.
const MOVABLE_SCALES: RangeInclusive<f32> = 1.0 / 1024.0..=1024.0;

/// Attention that was found among a graph's nodes.
pub(in crate::rules) struct SpelledOutAttention {
    scores: Scores,
    values: Value,
}

/// Scores that are an adjusted product.
struct Scores {
    queries: Value,
    transposed_keys: Value,
    scoring: Scoring,
}

impl SpelledOutAttention {
    /// The attention that ends in this matrix product, if there is one that the fused gradient takes.
    pub(in crate::rules) fn ending_in(cx: &RuleContext, product: &Node) -> Option<Self> {
        let guarded = behind_copies(cx, product.input(LEFT)?);
        let values = product.input(RIGHT)?;
        let weights = behind_nan_guard(cx, guarded).unwrap_or(guarded);
        if !cx.needs_gradient(weights) || !is_matrices(cx, values) {
            return None;
        }

        let softmax = cx.producer(weights)?;
        let Op::Softmax { axis } = softmax.op else { return None };
        let rank = cx.rank(weights);
        if resolve_axis(axis, rank) + 1 != rank {
            return None;
        }
        let scores = match_scores(cx, softmax.input(DATA)?, MAX_ADJUSTMENTS)?;
        Some(Self { scores, values })
    }

    /// Adds the gradients of the queries, the keys and the values.
    pub(in crate::rules) fn add_gradients(
        self,
        cx: &mut RuleContext,
        output_grad: Value,
    ) -> Result<()> {
        let Scores { queries, transposed_keys, scoring } = self.scores;
        let saved_transposed_keys = cx.saved(transposed_keys)?;
        let operands = Operands {
            queries: cx.saved(queries)?,
            keys: cx.matrix_transpose(saved_transposed_keys)?,
            values: cx.saved(self.values)?,
        };
        let gradients = fused::gradients(cx, operands, scoring, output_grad)?;
        cx.add_gradient(queries, |_| Ok(gradients.queries))?;
        cx.add_gradient(transposed_keys, |cx| cx.matrix_transpose(gradients.keys))?;
        cx.add_gradient(self.values, |_| Ok(gradients.values))
    }
}

/// Whether a value is one or more matrices of `f32` that are not empty.
fn is_matrices(cx: &RuleContext, value: Value) -> bool {
    cx.rank(value) >= 2 && cx.element_count(value) > 0 && cx.type_of(value) == ElementType::F32
}

/// The value that reaches `value` through nodes that change nothing, such as casts to the same type.
fn behind_copies(cx: &RuleContext, mut value: Value) -> Value {
    while let Some(node) = cx.producer(value)
        && matches!(node.op, Op::Identity | Op::Cast(_))
        && let Some(source) = node.input(DATA)
        && cx.type_of(source) == cx.type_of(value)
    {
        value = source;
    }
    value
}

/// Matches `value = where(is_nan(x), 0, x)`, and returns `x`.
fn behind_nan_guard(cx: &RuleContext, value: Value) -> Option<Value> {
    let select = cx.producer(value)?;
    let x = select.input(IF_FALSE)?;
    let test = cx.producer(select.input(CONDITION)?)?;
    let is_guard = matches!((&select.op, &test.op), (Op::Where, Op::IsNan))
        && test.input(DATA) == Some(x)
        && fixed_number(cx, select.input(IF_TRUE)?) == Some(0.0)
        && cx.shape(x) == cx.shape(value);
    is_guard.then_some(x)
}

/// Matches `value = queries × transposed keys`, followed by at most `max_adjustments` nodes. The
/// scores need a gradient and the masks must not, which tells one from the other.
fn match_scores(cx: &RuleContext, value: Value, max_adjustments: usize) -> Option<Scores> {
    let value = behind_copies(cx, value);
    let node = cx.producer(value)?;
    if matches!(node.op, Op::MatMul) {
        return match_products(cx, node);
    }

    let remaining_adjustments = max_adjustments.checked_sub(1)?;
    let match_earlier_scores = |earlier: Value| {
        if cx.shape(earlier) != cx.shape(value) {
            return None;
        }
        match_scores(cx, earlier, remaining_adjustments)
    };
    let mut scores;
    match node.op {
        Op::Add => {
            let left = node.input(LEFT)?;
            let right = node.input(RIGHT)?;
            let (earlier, mask) = match (cx.needs_gradient(left), cx.needs_gradient(right)) {
                (true, false) => (left, right),
                (false, true) => (right, left),
                _ => return None,
            };
            scores = match_earlier_scores(earlier)?;
            scores.scoring.add(mask);
        }
        Op::Where => {
            let replaces_if = !cx.needs_gradient(node.input(IF_TRUE)?);
            let (replacement, kept) =
                if replaces_if { (IF_TRUE, IF_FALSE) } else { (IF_FALSE, IF_TRUE) };
            let score = fixed_number(cx, node.input(replacement)?)?;
            scores = match_earlier_scores(node.input(kept)?)?;
            scores.scoring.replace(node.input(CONDITION)?, replaces_if, score);
        }
        _ => {
            let scaled = match_scaled(cx, value)?;
            scores = match_earlier_scores(scaled.value)?;
            scores.scoring.scale(scaled.factor);
        }
    }
    Some(scores)
}

/// Takes a matrix product as that of queries and transposed keys, and moves their scales to it.
fn match_products(cx: &RuleContext, product: &Node) -> Option<Scores> {
    let mut scoring = Scoring::default();
    let mut without_scale = |operand: Value| match match_scaled(cx, operand) {
        Some(scaled) if MOVABLE_SCALES.contains(&scaled.factor.abs()) => {
            scoring.scale(scaled.factor);
            scaled.value
        }
        _ => operand,
    };
    let queries = without_scale(product.input(LEFT)?);
    let transposed_keys = without_scale(product.input(RIGHT)?);

    let are_matrices = is_matrices(cx, queries) && is_matrices(cx, transposed_keys);
    are_matrices.then_some(Scores { queries, transposed_keys, scoring })
}

/// A value times a number that is not trained.
struct Scaled {
    value: Value,
    factor: f32,
}

/// Matches `value = x * number`, `number * x` or `x / number`, where `x` has the shape of `value`.
fn match_scaled(cx: &RuleContext, value: Value) -> Option<Scaled> {
    let node = cx.producer(value)?;
    if !matches!(node.op, Op::Mul | Op::Div) {
        return None;
    }
    let left = node.input(LEFT)?;
    let right = node.input(RIGHT)?;
    let scaled = match (&node.op, fixed_number(cx, left), fixed_number(cx, right)) {
        (Op::Mul, _, Some(factor)) => Scaled { value: left, factor },
        (Op::Mul, Some(factor), None) => Scaled { value: right, factor },
        (Op::Div, _, Some(divisor)) => Scaled { value: left, factor: 1.0 / divisor },
        _ => return None,
    };
    (scaled.factor.is_normal() && cx.shape(scaled.value) == cx.shape(value)).then_some(scaled)
}

/// The one element of a constant that needs no gradient.
fn fixed_number(cx: &RuleContext, value: Value) -> Option<f32> {
    if cx.element_count(value) != 1 || cx.needs_gradient(value) {
        return None;
    }
    cx.known_elements(value).ok()??.first().copied()
}
