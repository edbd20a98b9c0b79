//! The adjustments that attention makes to its scores: scaling, capping and masking.
//!
//! The attention stage makes them a block at a time, and never holds all the scores. Where a node
//! gives its scores as an output, the same adjustments are emitted again as steps of their own.

use bandwise_ops::{Binary, Comparison, Unary};
use bandwise_storage::ElementType;
use bandwise_tensor::stages::{Adjustment, Function};

use crate::error::{Fault, ensure};
use crate::ir::operators::axes::broadcast;
use crate::ir::operators::elementwise::{apply, combine, compare, select};
use crate::ir::operators::generate::arange;
use crate::ir::operators::matmul::multiply;
use crate::ir::{Id, Ids, Lowered, Lowering};

/// The sizes of the scores. Several heads of queries may share one head of keys, as a group.
#[derive(Clone, Copy)]
pub(super) struct ScoresShape {
    pub(super) batch: usize,
    /// The number of heads of the keys and values.
    pub(super) groups: usize,
    pub(super) heads_per_group: usize,
    pub(super) queries: usize,
    pub(super) keys: usize,
}

impl ScoresShape {
    /// The shape of the scores as the stage sees them.
    pub(super) fn grouped(self) -> [usize; 5] {
        [self.batch, self.groups, self.heads_per_group, self.queries, self.keys]
    }

    /// The shape of the scores as the node's inputs and outputs see them.
    pub(super) fn ungrouped(self) -> [usize; 4] {
        [self.batch, self.groups * self.heads_per_group, self.queries, self.keys]
    }
}

/// The inputs and the adjustments of an attention stage, while they are being collected.
pub(super) struct Scoring {
    pub(super) shape: ScoresShape,
    /// The queries, the transposed keys and the values, and then all that the adjustments read.
    pub(super) inputs: Ids,
    pub(super) adjustments: Vec<Adjustment>,
}

impl Scoring {
    /// Adds an adjustment that applies a function to each score.
    pub(super) fn map(&mut self, function: Unary) {
        let function = Function::Map(function);
        self.adjustments.push(Adjustment::Apply { function, operands: [None; 3] });
    }

    /// Adds an adjustment that combines the scores, on the left, with `right`.
    pub(super) fn combine(
        &mut self,
        cx: &mut Lowering,
        function: Binary,
        right: Id,
    ) -> Result<(), Fault> {
        let right = self.add_input(cx, right)?;
        let function = Function::Combine(function);
        self.adjustments.push(Adjustment::Apply { function, operands: [None, Some(right), None] });
        Ok(())
    }

    /// Adds an adjustment that keeps the scores where `mask` holds, and hides the others.
    pub(super) fn keep_where(&mut self, cx: &mut Lowering, mask: Id) -> Result<(), Fault> {
        let hidden = hidden_score(cx)?;
        let mask = self.add_input(cx, mask)?;
        let hidden = self.add_input(cx, hidden)?;
        let operands = [Some(mask), None, Some(hidden)];
        self.adjustments.push(Adjustment::Apply { function: Function::Select, operands });
        Ok(())
    }

    /// Adds an adjustment that hides the keys more than `before` places before each query, or more
    /// than `after` places after it. `positions` holds the place of each query among the keys.
    pub(super) fn keep_window(
        &mut self,
        cx: &mut Lowering,
        positions: Id,
        before: i64,
        after: i64,
    ) -> Result<(), Fault> {
        let positions = self.add_input(cx, positions)?;
        self.adjustments.push(Adjustment::Window { positions, before, after });
        Ok(())
    }

    /// Adds an input that broadcasts to `[batch, heads, queries, keys]`, and returns its position.
    fn add_input(&mut self, cx: &mut Lowering, value: Id) -> Result<usize, Fault> {
        let shape = cx.shape_of(value);
        let scores_shape = self.shape.ungrouped();
        ensure!(
            broadcast(&shape, &scores_shape)?[..] == scores_shape,
            "a mask {shape:?} is larger than the scores {scores_shape:?}"
        );

        let mut padded_shape = [1; 4];
        padded_shape[4 - shape.len()..].copy_from_slice(&shape);
        let [batch, heads, queries, keys] = padded_shape;
        let grouped_shape = if heads == 1 {
            [batch, 1, 1, queries, keys]
        } else {
            [batch, self.shape.groups, self.shape.heads_per_group, queries, keys]
        };
        self.inputs.push(cx.reshape(value, &grouped_shape)?);
        Ok(self.inputs.len() - 1)
    }

    /// Emits steps that compute all the scores, with the first `adjustment_count` adjustments.
    pub(super) fn emit_scores(&self, cx: &mut Lowering, adjustment_count: usize) -> Lowered {
        let mut scores = multiply(cx, self.inputs[0], self.inputs[1])?;
        for &adjustment in &self.adjustments[..adjustment_count] {
            scores = match adjustment {
                Adjustment::Apply { function, operands } => {
                    let operands = operands.map(|operand| match operand {
                        Some(position) => self.inputs[position],
                        None => scores,
                    });
                    let operand_count = match function {
                        Function::Map(_) => 1,
                        Function::Select => 3,
                        _ => 2,
                    };
                    apply(cx, function, &operands[..operand_count], ElementType::F32)?
                }
                Adjustment::Window { positions, before, after } => {
                    let is_seen =
                        self.emit_window_mask(cx, self.inputs[positions], before, after)?;
                    let hidden = hidden_score(cx)?;
                    select(cx, is_seen, scores, hidden)?
                }
            };
        }
        Ok(scores)
    }

    /// Emits the mask of the keys in each query's window. A key is in it if clamping the key's
    /// distance from the query to the window changes nothing.
    fn emit_window_mask(
        &self,
        cx: &mut Lowering,
        positions: Id,
        before: i64,
        after: i64,
    ) -> Lowered {
        let key_positions = arange(cx, self.shape.keys)?;
        let distances = combine(cx, Binary::Sub, key_positions, positions)?;
        let least = cx.constant(&[-before], &[])?;
        let most = cx.constant(&[after], &[])?;
        let clamped = apply(cx, Function::Clamp, &[distances, least, most], ElementType::I64)?;
        compare(cx, Comparison::Equal, distances, clamped)
    }
}

/// The score of a key that a query does not see.
fn hidden_score(cx: &mut Lowering) -> Lowered {
    cx.constant(&[f32::NEG_INFINITY], &[])
}
