//! Adds the stage that computes attention's three gradients together, and keeps no scores.

use std::sync::Arc;

use bandwise_graph::Value;

use crate::builder::Builder;
use crate::error::Result;
use crate::stages::attention::{Adjustment, AttentionGradient, HeadSize, Window};

/// The queries `[.., queries, depth]`, the keys `[.., keys, depth]` and the values
/// `[.., keys, width]` of attention, or their gradients. The leading axes broadcast.
#[derive(Clone, Copy)]
pub(super) struct Operands {
    pub(super) queries: Value,
    pub(super) keys: Value,
    pub(super) values: Value,
}

/// What attention does to the products of its queries and keys, before the softmax. No gradient
/// flows to any part of it.
#[derive(Default)]
pub(super) struct Scoring {
    adjustments: Vec<Adjustment>,
    /// The masks that the adjustments read. Each broadcasts to the scores.
    masks: Vec<Value>,
    pub(super) window: Window,
}

impl Scoring {
    /// Multiplies the scores so far by a factor.
    pub(super) fn scale(&mut self, factor: f32) {
        match self.adjustments.last_mut() {
            Some(Adjustment::Scale(earlier)) if (*earlier * factor).is_normal() => {
                *earlier *= factor;
            }
            _ => self.adjustments.push(Adjustment::Scale(factor)),
        }
    }

    /// Adds a mask of `f32` to the scores so far.
    pub(super) fn add(&mut self, mask: Value) {
        self.adjustments.push(Adjustment::Add { mask: self.masks.len() });
        self.masks.push(mask);
    }

    /// Replaces the scores so far by `score`, wherever a mask of `bool` equals `replaces_if`.
    pub(super) fn replace(&mut self, mask: Value, replaces_if: bool, score: f32) {
        self.adjustments.push(Adjustment::Replace { mask: self.masks.len(), replaces_if, score });
        self.masks.push(mask);
    }
}

/// Computes the gradients of operands that are not empty. Each has the leading axes of
/// `output_grad`, so that of a broadcast operand is still to be summed.
pub(super) fn gradients(
    builder: &mut Builder,
    operands: Operands,
    scoring: Scoring,
    output_grad: Value,
) -> Result<Operands> {
    let [queries, width] = matrix_shape(builder, output_grad);
    let [keys, depth] = matrix_shape(builder, operands.keys);
    let size = HeadSize { queries, keys, depth, width };

    let mut inputs = vec![operands.queries, operands.keys, operands.values, output_grad];
    for mask in scoring.masks {
        // The stage broadcasts a mask along every axis but that of the keys.
        let mut shape = builder.owned_shape(mask);
        shape.pop();
        shape.push(keys);
        inputs.push(builder.expand(mask, &shape)?);
    }

    let head_axes = builder.rank(output_grad) - 2;
    let padded_shape = [&builder.shape(output_grad)[..head_axes], &size.padded_gradient()].concat();
    let stage = AttentionGradient {
        size,
        adjustments: scoring.adjustments,
        window: scoring.window,
        head_axes,
    };
    let [queries_grad, keys_grad, values_grad] =
        builder.add_stage(Arc::new(stage), &inputs, &padded_shape)?;
    Ok(Operands {
        queries: without_padding(builder, queries_grad, operands.queries)?,
        keys: without_padding(builder, keys_grad, operands.keys)?,
        values: without_padding(builder, values_grad, operands.values)?,
    })
}

/// The sizes of a value's last two axes.
fn matrix_shape(builder: &Builder, matrices: Value) -> [usize; 2] {
    *builder.shape(matrices).last_chunk().expect("the operands of attention are matrices")
}

/// Crops each matrix of a padded gradient to the size of its operand's.
fn without_padding(builder: &mut Builder, mut gradient: Value, operand: Value) -> Result<Value> {
    let row_axis = builder.rank(gradient) - 2;
    for (axis, len) in (row_axis..).zip(matrix_shape(builder, operand)) {
        if builder.shape(gradient)[axis] > len {
            gradient = builder.slice(gradient, axis, 0..len)?;
        }
    }
    Ok(gradient)
}
